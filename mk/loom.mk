# The loom models. Their flag changes every crate, so they have a target folder of their own.

.PHONY: test-loom lint-loom mutants
test: test-loom
lint: lint-loom

LOOM_CARGO := RUSTFLAGS="--cfg loom" CARGO_TARGET_DIR=target/loom cargo

test-loom:
	$(LOOM_CARGO) test --release -p tripword-loom-tests

lint-loom:
	$(LOOM_CARGO) clippy -p tripword-loom-tests --all-targets -- -D warnings

mutants:
	loom-tests/mutants
