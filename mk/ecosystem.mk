# The Python package among its neighbours: HTTP clients, frameworks, servers and monitoring.

.PHONY: test-ecosystem lint-ecosystem bench-ecosystem soak-python
test: test-ecosystem
lint: lint-ecosystem
bench: bench-ecosystem
soak: soak-python

ECOSYSTEM_TOOLS := $(VENV)/ecosystem-tools.stamp
PYTHON_EXAMPLES := $(addprefix examples/,c_and_python celery fastapi gunicorn model_quota)
ECOSYSTEM_PYTEST := PATH="$(TOOLS)/bin:$$PATH" PYTHONPATH=python/tests/ecosystem \
	scripts/with-servers $(VENV)/bin/python -m pytest -q -p loopback

$(ECOSYSTEM_TOOLS): python/requirements-ecosystem.txt | $(VENV)/bin/python
	$(VENV)/bin/pip install -q -r $<
	touch $@

$(TOOLS)/bin/promtool:
	scripts/install-promtool $@

build/c/examples/caller: examples/c_and_python/caller.c c-library
	mkdir -p $(@D)
	$(CC) -std=c11 -Wall -Wextra -Werror -Iinclude $< -o $@ $(C_LINK)

test-ecosystem: python-dev servers $(ECOSYSTEM_TOOLS) $(TOOLS)/bin/promtool build/c/examples/caller
	$(ECOSYSTEM_PYTEST) python/tests/ecosystem $(PYTHON_EXAMPLES)

# mypy reads the integrations' libraries.
lint-python: $(ECOSYSTEM_TOOLS)

lint-ecosystem: python-dev $(ECOSYSTEM_TOOLS)
	$(VENV)/bin/mypy --strict examples/fastapi/stock_service.py examples/gunicorn/storefront.py \
		examples/c_and_python/caller.py examples/model_quota/batch.py

bench-ecosystem: python-dev $(ECOSYSTEM_TOOLS) | $(BENCH_OUT)
	$(VENV)/bin/python benches/ecosystem/integrations.py > $(BENCH_OUT)/ecosystem.jsonl

soak-python: python-dev servers $(ECOSYSTEM_TOOLS)
	SOAK_SECONDS=$(SOAK_SECONDS) $(ECOSYSTEM_PYTEST) --capture=no --timeout=0 \
		python/tests/ecosystem/test_stress.py
