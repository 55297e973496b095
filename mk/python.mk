# The Python package.

.PHONY: python-dev check-python test-python lint-python ruff bench-python
check-parts: check-python
test: test-python
lint: lint-python
bench: bench-python

# The wheel's features by default. For a quicker build: PYTHON_FEATURES="--no-default-features -F valkey".
PYTHON_FEATURES ?=
# The oldest, a recent and the free-threaded interpreter, each with its conda-forge package.
OTHER_PYTHONS := python3.10 python3.13 python3.14t
CONDA_python3.10 := python=3.10
CONDA_python3.13 := python=3.13
CONDA_python3.14t := python-freethreading=3.14

PYTHON_TOOLS := $(VENV)/python-tools.stamp
# Builds the native module in python/tripword/, and points the venv $(1) there.
develop = env -u CONDA_PREFIX VIRTUAL_ENV=$(1) $(VENV)/bin/maturin develop --profile $(PROFILE) --locked $(2)
PYTEST := -m pytest -q --ignore python/tests/ecosystem

$(PYTHON_TOOLS): python/requirements-dev.txt python/requirements-test.txt | $(VENV)/bin/python
	$(VENV)/bin/pip install -q -r $<
	touch $@

python-dev: $(PYTHON_TOOLS)
	$(call develop,$(VENV),$(PYTHON_FEATURES))

$(TOOLS)/venv-%/ready: python/requirements-test.txt
	if $* -c '' 2>/dev/null; then $* -m venv $(@D); else \
		micromamba create -q -y -p $(TOOLS)/$* -c conda-forge $(CONDA_$*) && \
		$(TOOLS)/$*/bin/$* -m venv $(@D); fi
	$(@D)/bin/pip install -q -r $<
	touch $@

.PHONY: $(OTHER_PYTHONS:%=%-dev) $(OTHER_PYTHONS:%=test-%)
$(OTHER_PYTHONS:%=%-dev): %-dev: $(TOOLS)/venv-%/built

# Cargo keeps one interpreter's build and would start again for each, so make decides for these.
PYTHON_NATIVE_SOURCES := Cargo.lock $(wildcard Cargo.toml */Cargo.toml) python/build.rs \
	$(shell find core/src python/src -name '*.rs')

$(OTHER_PYTHONS:%=$(TOOLS)/venv-%/built): override PROFILE := release
$(OTHER_PYTHONS:%=$(TOOLS)/venv-%/built): %/built: %/ready $(PYTHON_NATIVE_SOURCES) | $(PYTHON_TOOLS)
	$(call develop,$*,--no-default-features)
	touch $@

# These builds have no fleet store and no command, and these venvs no gevent and no mypy.
$(OTHER_PYTHONS:%=test-%): test-%: %-dev
	$(TOOLS)/venv-$*/bin/python $(PYTEST) --ignore python/tests/full

test-python: $(OTHER_PYTHONS:%=test-%) python-dev servers
	scripts/with-servers $(VENV)/bin/python $(PYTEST)

check-python: ruff python-dev
	$(VENV)/bin/python $(PYTEST) --ignore python/tests/full

ruff: $(PYTHON_TOOLS)
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check

lint-python: ruff python-dev
	$(VENV)/bin/mypy
	$(VENV)/bin/python -m mypy.stubtest tripword._native

bench-python: python3.14t-dev python-dev servers | $(BENCH_OUT)
	for rows in calls streams adaptive shared; do \
		scripts/with-servers $(VENV)/bin/python benches/python/$$rows.py || exit; \
	done > $(BENCH_OUT)/python.jsonl
	$(TOOLS)/venv-python3.14t/bin/pip install -q -r benches/python/requirements.txt
	$(TOOLS)/venv-python3.14t/bin/python benches/python/threads.py > $(BENCH_OUT)/python-threads.jsonl
