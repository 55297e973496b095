# The database that the tests of the Python clients start for themselves.

POSTGRESQL := $(TOOLS)/postgresql/bin/postgres

test-ecosystem: $(POSTGRESQL)

$(POSTGRESQL):
	@command -v micromamba >/dev/null || { \
		echo 'The tests need micromamba to install PostgreSQL.' >&2; exit 1; }
	micromamba create --quiet --yes --prefix $(TOOLS)/postgresql --channel conda-forge postgresql=18

.PHONY: bench-clients
bench: bench-clients

bench-clients: python-dev $(VENV)/ecosystem-tools.stamp | $(BENCH_OUT)
	$(VENV)/bin/python benches/ecosystem/data_clients.py > $(BENCH_OUT)/data-clients.jsonl
	$(VENV)/bin/python benches/ecosystem/helpers.py > $(BENCH_OUT)/helpers.jsonl
