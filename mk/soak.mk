# Long runs of the Rust core, and one percent of each under `make test`.

.PHONY: test-soak soak-rust
test: test-soak
soak: soak-rust

SOAK_BUILD := --locked -p tripword --features host,valkey
SOAK_PARTS := threads kills restarts host-limits fleet-limits forks learners pools calls

# Under `make test`, test-rust has built it already.
test: SOAK_BUILD := $(RUST_TESTED)

test-soak: servers
	cargo build $(SOAK_BUILD) --example soak
	scripts/with-servers $(TARGET)/debug/examples/soak 1 600 $(SOAK_PARTS)

soak-rust: servers
	cargo build --release $(SOAK_BUILD) --example soak
	scripts/with-servers cargo run --release $(SOAK_BUILD) --example soak -- 100 $(SOAK_SECONDS) $(SOAK_PARTS)
