# The lab's random draws and pictures, and the default policy against a real server.

.PHONY: lab-draws lab-pictures test-lab lint-lab
test: test-lab
lint: lint-lab

LAB := cargo run -q --locked --release -p tripword-cli --no-default-features -- lab

# Takes the command's flags, as in `make lab-draws FLAGS="--replay 17"`.
lab-draws:
	$(LAB) draws $(FLAGS)

lab-pictures:
	$(LAB) survey --plot docs/images/goodput.svg
	cd docs/images && $(LAB) $$(sed -n 's/^$$ tripword lab \(.* --plot lab.svg\)$$/\1/p' ../lab.md) > /dev/null

test-lab: python-dev
	$(VENV)/bin/python -m pytest -q examples/crowded

lint-lab: python-dev
	$(VENV)/bin/mypy --strict examples/crowded/shop.py examples/crowded/warehouse.py
