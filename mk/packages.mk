# Every way to install tripword, tried outside the checkout.

.PHONY: test-packages
test: test-packages

test-packages: python-dev
	MATURIN_PEP517_ARGS="--locked $(PYTHON_FEATURES)" scripts/check-packages $(VENV)/bin/python
