# Fleet scope. `test-rust` runs its tests with both stores.

.PHONY: test-fleet bench-fleet
test: test-fleet
bench: bench-fleet

RELEASE := 84ca2ae
RELEASED := target/released-$(RELEASE)
RELEASED_REPLICA := $(RELEASED)/target/debug/examples/replica

# Without a built-in store, as those who bring their own build it; and beside replicas of release 0.1.
test-fleet: servers $(RELEASED_REPLICA)
	cargo check --locked -p tripword --features fleet
	TRIPWORD_TEST_RELEASED_REPLICA=$(CURDIR)/$(RELEASED_REPLICA) scripts/with-servers \
		cargo test --locked -p tripword --features valkey --test fleet -- --ignored released_replicas

$(RELEASED_REPLICA): core/tests/fleet/support/replica.rs
	mkdir -p $(RELEASED)
	git archive --output $(RELEASED)/source.tar $(RELEASE)
	tar -xf $(RELEASED)/source.tar -C $(RELEASED)
	cp $< $(RELEASED)/core/examples/replica.rs
	cd $(RELEASED) && cargo build --locked --target-dir target -p tripword --features valkey --example replica

bench-fleet: servers | $(BENCH_OUT)
	cargo build --locked --release -p tripword --features valkey --example fleet_bench
	scripts/with-servers cargo run --locked --release -p tripword --features valkey --example fleet_bench \
		> $(BENCH_OUT)/fleet.jsonl
	scripts/with-servers cargo test --locked -p tripword --features valkey --test fleet -- \
		--ignored --nocapture from_a_cold_start
