# The lab's random draws and pictures, and the default policy against a real server.

.PHONY: lab-command lab-draws lab-manual test-lab lint-lab
test: test-lab
lint: lint-lab

LAB := $(TARGET)/release/tripword

lab-command:
	cargo build -q --locked --release -p tripword-cli --no-default-features

# Takes the command's flags, as in `make lab-draws FLAGS="--replay 17"`.
lab-draws: lab-command
	$(LAB) lab draws $(FLAGS)

# After a change to the default policy. FLAGS=--quick leaves out the draws, which take minutes.
lab-manual: lab-command
	$(LAB) lab survey --plot docs/images/goodput.svg
	$(PYTHON) scripts/refresh-lab-manual $(LAB) $(FLAGS)

test-lab: python-dev
	$(VENV)/bin/python -m pytest -q examples/crowded

lint-lab: python-dev
	$(VENV)/bin/mypy --strict examples/crowded/shop.py examples/crowded/warehouse.py
