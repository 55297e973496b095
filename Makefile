# `make check` is for a working step, `make lint test` runs every linter and test, and
# `make release-check` tries each way to install. They install what they need under .tools/.
# Each part of the project adds its own targets to these, in mk/.

.DEFAULT_GOAL := build
.NOTPARALLEL:
.PHONY: build check check-parts test lint release-check bench bench-chart soak clean

PYTHON ?= python3
# The cargo profile of the C library and the Python module. `dev` builds several times sooner.
PROFILE := release
TARGET := $(or $(CARGO_TARGET_DIR),target)
TOOLS := $(CURDIR)/.tools
VENV := $(TOOLS)/venv
# Each benchmark program writes its rows here, as NAME.jsonl.
BENCH_OUT := $(CURDIR)/build/bench
# Repeats a benchmark, so that one disturbed moment does not decide a row.
thrice = for run in 1 2 3; do $(1) || exit; done
SOAK_SECONDS ?= 600

include $(wildcard mk/*.mk)

# The quick linters and tests: no fleet store, no server and no optimised build.
check:
	@$(MAKE) --no-print-directory check-parts PROFILE=dev \
		C_FEATURES=--no-default-features PYTHON_FEATURES=--no-default-features

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(BENCH_OUT):
	mkdir -p $@

bench:
	$(PYTHON) benches/report.py $(BENCH_OUT)/*.jsonl

# The README's chart, from the last `make bench`.
bench-chart: | $(VENV)/bin/python
	$(VENV)/bin/pip install -q matplotlib
	$(VENV)/bin/python benches/chart.py docs/images/speed.svg $(BENCH_OUT)/*.jsonl

clean:
	rm -rf build target .tools
