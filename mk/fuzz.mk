# Coverage-guided fuzzing: `make fuzz`, or `make fuzz-urls FUZZ_SECONDS=60` for one target.
# `make test` only replays fuzz/corpus, in its Rust and C tests, with no instrumentation.

FUZZ_SECONDS ?= 600
FUZZ_PARSERS := values urls host_files records deferrals
FUZZ_TRIPLE = $(shell rustc --print host-tuple)
FUZZ_BUILT = $(TARGET)/fuzz/$(FUZZ_TRIPLE)/debug

.PHONY: fuzz fuzz-build fuzz-build-calls

# RUSTC_BOOTSTRAP lets the stable compiler use the sanitizer that it ships with. Naming the target
# keeps the instrumentation out of build scripts and macros. An opt-level alone would turn the
# overflow checks off. CXXFLAGS is for libFuzzer itself.
FUZZ_COVERAGE := level=4 inline-8bit-counters pc-table trace-compares
fuzz_cargo = RUSTC_BOOTSTRAP=1 RUSTFLAGS="--cfg fuzzing -Copt-level=1 -Cdebug-assertions -Zsanitizer=address \
	-Cpasses=sancov-module $(addprefix -Cllvm-args=-sanitizer-coverage-,$(FUZZ_COVERAGE))" \
	CXXFLAGS=-O2 CARGO_PROFILE_DEV_INCREMENTAL=false \
	cargo $(1) --locked --target $(FUZZ_TRIPLE) --target-dir $(TARGET)/fuzz

fuzz-build:
	$(call fuzz_cargo,build) -p tripword-fuzz

# The C target takes the libFuzzer that the others have built, and its `main`.
fuzz-build-calls: fuzz-build
	$(call fuzz_cargo,rustc) -p tripword-ffi --no-default-features --crate-type staticlib
	$(C_COMPILE) $(C_SANITIZE) -O1 -Dmain=run_tests -o $(FUZZ_BUILT)/calls \
		ffi/tests/check.c ffi/tests/c/fixture.c ffi/tests/c/fuzz.c $(FUZZ_BUILT)/libtripword.a \
		$$(ls -t $(FUZZ_BUILT)/build/libfuzzer-sys-*/out/libfuzzer.a | head -1) -lstdc++ $(C_SYSTEM_LIBS)

# New inputs gather in FUZZ_FOUND, and one that fails is written beside it. To run that one alone:
# `make fuzz-urls FUZZ_INPUTS=FILE`. Once the fault is fixed, it belongs in the corpus.
FUZZ_FOUND = $(TARGET)/fuzz/found/$*
FUZZ_INPUTS = $(FUZZ_FOUND) fuzz/corpus/$*
FUZZ_RUNS := $(addprefix fuzz-,$(FUZZ_PARSERS) calls)

fuzz: $(FUZZ_RUNS)
$(addprefix fuzz-,$(FUZZ_PARSERS)): fuzz-build
fuzz-calls: fuzz-build-calls

$(FUZZ_RUNS): fuzz-%:
	rm -rf $(FUZZ_FOUND).tmp && mkdir -p $(FUZZ_FOUND) $(FUZZ_FOUND).tmp
	FUZZ_TARGET=$* FUZZ_DIRECTORY=$(FUZZ_FOUND).tmp $(FUZZ_BUILT)/$(if $(filter calls,$*),calls,tripword-fuzz) \
		-max_total_time=$(FUZZ_SECONDS) -max_len=4096 -timeout=20 -malloc_limit_mb=64 \
		-dict=fuzz/dictionary -artifact_prefix=$(FUZZ_FOUND)- -print_final_stats=1 $(FUZZ_INPUTS)
