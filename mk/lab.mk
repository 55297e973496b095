# The lab's random draws and pictures.

.PHONY: lab-draws lab-pictures

LAB := cargo run -q --locked --release -p tripword-cli --no-default-features -- lab

# Takes the command's flags, as in `make lab-draws FLAGS="--replay 17"`.
lab-draws:
	$(LAB) draws $(FLAGS)

lab-pictures:
	$(LAB) survey --plot docs/images/goodput.svg
	cd docs/images && $(LAB) $$(sed -n 's/^$$ tripword lab \(.* --plot lab.svg\)$$/\1/p' ../lab.md) > /dev/null
