# Long runs of the Rust core, and one percent of each under `make test`.

.PHONY: test-soak soak-rust soak-fuzz
test: test-soak
soak: soak-rust soak-fuzz

SOAK_BUILD := --locked -p tripword --features host,valkey
SOAK_PARTS := threads kills restarts forks calls
FUZZ_SCALE ?= 100

# Under `make test`, test-rust has built it already.
test: SOAK_BUILD := $(RUST_TESTED)

test-soak: servers
	cargo build $(SOAK_BUILD) --example soak
	scripts/with-servers $(TARGET)/debug/examples/soak 1 600 $(SOAK_PARTS)

soak-rust: servers
	cargo build --release $(SOAK_BUILD) --example soak
	scripts/with-servers cargo run --release $(SOAK_BUILD) --example soak -- 100 $(SOAK_SECONDS) $(SOAK_PARTS)

# RUSTC_BOOTSTRAP lets the stable compiler use the sanitizer that it ships with. Naming the target
# keeps the sanitizer out of build scripts and macros. The tests of files, URLs and records start no
# new seed after SOAK_SECONDS.
ASAN_TEST = RUSTC_BOOTSTRAP=1 RUSTFLAGS="-Zsanitizer=address -Copt-level=1" \
	TRIPWORD_FUZZ_SCALE=$(FUZZ_SCALE) TRIPWORD_FUZZ_SECONDS=$(SOAK_SECONDS) \
	cargo test $(SOAK_BUILD) --target-dir target/asan --target $(shell rustc --print host-tuple)

soak-fuzz:
	$(ASAN_TEST) --test parse_fuzz
	$(ASAN_TEST) --test host files::
	$(ASAN_TEST) --test stores urls::
	$(ASAN_TEST) --lib fleet::protocol::record::
