# Every way to install tripword, tried outside the checkout.

.PHONY: test-packages
release-check: test-packages

test-packages: $(VENV)/python-tools.stamp
	MATURIN_PEP517_ARGS="--locked $(PYTHON_FEATURES)" scripts/check-packages $(VENV)/bin/python
