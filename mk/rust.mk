.PHONY: check-rust test-rust lint-rust bench-rust
check-parts: check-rust
test: test-rust
lint: lint-rust
bench: bench-rust

RUST_TESTED := --locked --workspace --all-features \
	--exclude tripword-loom-tests --exclude tripword-python --exclude tripword-benches

# Clippy has a folder of its own, or it and maturin would each undo the other's build of PyO3.
check-rust:
	cargo fmt --all --check
	cargo clippy --locked --target-dir $(TARGET)/clippy --no-default-features -F tripword/tower \
		-p tripword -p tripword-cli -p tripword-ffi -p tripword-python -- -D warnings
	cargo test --locked -p tripword --tests --quiet

# The default build first: it has no store, and needs no server.
test-rust: servers
	cargo test --locked -p tripword --lib --test protocol --test calls
	scripts/with-servers cargo test $(RUST_TESTED)
	cargo run --locked --example supplier
	cargo run --locked --example pool

lint-rust:
	cargo fmt --all --check
	cargo clippy --locked -p tripword -- -D warnings
	cargo clippy --locked --workspace --all-targets --all-features --exclude tripword-loom-tests -- -D warnings
	RUSTDOCFLAGS="-D warnings" cargo doc --locked -p tripword --no-deps --features host,tower,valkey

bench-rust: servers | $(BENCH_OUT)
	cargo build --locked --release -p tripword-benches
	$(call thrice,scripts/with-servers cargo run --locked --release -p tripword-benches) > $(BENCH_OUT)/rust.jsonl
