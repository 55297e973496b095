# Fleet scope. `test-rust` runs its tests with both stores.

.PHONY: test-fleet bench-fleet
test: test-fleet
bench: bench-fleet

# Without a built-in store, as those who bring their own build it.
test-fleet:
	cargo check --locked -p tripword --features fleet

bench-fleet: servers | $(BENCH_OUT)
	cargo build --locked --release -p tripword --features valkey --example fleet_bench
	scripts/with-servers cargo run --locked --release -p tripword --features valkey --example fleet_bench \
		> $(BENCH_OUT)/fleet.jsonl
