# The C library, and the C++ header over it.

PREFIX ?= /usr/local
# Both fleet stores by default. For Valkey alone: C_FEATURES="--no-default-features -F valkey".
C_FEATURES ?=
# STRIP=true installs the shared library with its symbols.
STRIP ?= strip

C_VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
C_ABI := $(shell sed -n 's/^const ABI: u32 = \(.*\);/\1/p' ffi/build.rs)
C_PROFILE := $(PROFILE:release=c-release)
C_BUILT := $(TARGET)/$(C_PROFILE:dev=debug)
C_OUT := build/c$(filter-out -release,-$(PROFILE))
C_LIB := $(C_OUT)/lib
C_HEADERS := $(wildcard include/*.h include/*.hpp include/tripword/*.hpp)
# How a program in this checkout links the shared library.
C_LINK := -L$(C_LIB) -Wl,-rpath,$(CURDIR)/$(C_LIB) -ltripword -pthread

CBINDGEN_VERSION := 0.29.4
CBINDGEN := $(TOOLS)/cbindgen-$(CBINDGEN_VERSION)/bin/cbindgen

ifeq ($(shell uname),Darwin)
C_SHARED := libtripword.dylib
C_SONAME := libtripword.$(C_ABI).dylib
C_SYSTEM_LIBS := -liconv -Wl,-framework,CoreFoundation -Wl,-framework,Security
c_archive = cp $< $@
else
C_SHARED := libtripword.so
C_SONAME := libtripword.so.$(C_ABI)
C_SYSTEM_LIBS := -lpthread -ldl -lm
# One object whose other symbols are local, so that it links beside any other Rust library.
c_archive = $(LD) -r --gc-sections --force-group-allocation --strip-debug $< -o $(C_OUT)/tripword.o \
		$$(nm -D --defined-only $(C_LIB)/$(C_SONAME) | sed 's/.* /-u /') \
	&& objcopy -w -G 'tripword_*' -R .llvmbc -R .llvmcmd $(C_OUT)/tripword.o \
	&& rm -f $@ && $(AR) rcs $@ $(C_OUT)/tripword.o
endif

.PHONY: c-library c-cargo install header lint-c

build: c-library
lint: lint-c

c-library: $(C_LIB)/$(C_SONAME) $(C_LIB)/libtripword.a

c-cargo:
	cargo build --locked --profile $(C_PROFILE) -p tripword-ffi $(C_FEATURES)

$(C_BUILT)/$(C_SHARED) $(C_BUILT)/libtripword.a: c-cargo ;

$(C_LIB)/$(C_SONAME): $(C_BUILT)/$(C_SHARED)
	mkdir -p $(@D)
	install $< $@
	ln -sf $(C_SONAME) $(@D)/$(C_SHARED)

$(C_LIB)/libtripword.a: $(C_BUILT)/libtripword.a $(C_LIB)/$(C_SONAME)
	$(c_archive)

c_fill = sed -e 's/@VERSION@/$(C_VERSION)/' -e 's/@SONAME@/$(C_SONAME)/' \
	-e 's/@SYSTEM_LIBS@/$(C_SYSTEM_LIBS)/' -e 's/@SYSTEM_LIB_LIST@/$(subst $() ,;,$(C_SYSTEM_LIBS))/'

$(C_OUT)/package/%: ffi/package/%.in Cargo.toml ffi/build.rs
	mkdir -p $(@D)
	$(c_fill) $< > $@

C_PACKAGE := $(patsubst ffi/%.in,$(C_OUT)/%,$(wildcard ffi/package/*.in))
C_ROOT = $(DESTDIR)$(PREFIX)

# After `make`, installing needs no cargo, which `sudo` seldom has on its PATH.
install: $(if $(shell command -v cargo),c-library) $(C_PACKAGE)
	install -d "$(C_ROOT)/include/tripword" "$(C_ROOT)/lib/pkgconfig" "$(C_ROOT)/lib/cmake/tripword"
	install -m 644 include/tripword.h include/tripword.hpp "$(C_ROOT)/include"
	install -m 644 include/tripword/*.hpp "$(C_ROOT)/include/tripword"
	install -m 755 $(C_LIB)/$(C_SONAME) "$(C_ROOT)/lib"
	$(STRIP) -x "$(C_ROOT)/lib/$(C_SONAME)"
	ln -sf $(C_SONAME) "$(C_ROOT)/lib/$(C_SHARED)"
	install -m 644 $(C_LIB)/libtripword.a "$(C_ROOT)/lib"
	install -m 644 $(filter %.pc,$(C_PACKAGE)) "$(C_ROOT)/lib/pkgconfig"
	install -m 644 $(filter %.cmake,$(C_PACKAGE)) "$(C_ROOT)/lib/cmake/tripword"

$(CBINDGEN):
	cargo install --debug --locked --root $(TOOLS)/cbindgen-$(CBINDGEN_VERSION) cbindgen@$(CBINDGEN_VERSION)

c_generate = $(CBINDGEN) --quiet --config ffi/cbindgen.toml ffi/src/lib.rs | $(PYTHON) ffi/finish_header.py

header: $(CBINDGEN)
	$(c_generate) > include/tripword.h

lint-c: $(CBINDGEN)
	$(c_generate) | diff -u include/tripword.h - || { echo 'Run `make header`.' >&2; exit 1; }

# Tests, examples and benchmarks.

.PHONY: check-c test-c test-c-api test-cpp test-c-examples test-c-installed test-c-docs
.PHONY: example-c example-cpp bench-c soak-c

check-parts: check-c
test: test-c
release-check: test-c-installed
bench: bench-c
soak: soak-c
test-c: test-c-api test-cpp test-c-examples test-c-docs

C_WARNINGS := -Wall -Wextra -Wpedantic -Wshadow -Werror
C_COMPILE := $(CC) -std=c11 -D_GNU_SOURCE -Iinclude $(C_WARNINGS)
CPP_COMPILE := $(CXX) -std=c++17 -Iinclude $(C_WARNINGS) -Wconversion
C_SANITIZE := -g -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
C_TEST_OBJECTS := $(patsubst ffi/%.c,$(C_OUT)/%.o,ffi/tests/check.c $(wildcard ffi/tests/c/*.c))

$(C_OUT)/tests/%.o: ffi/tests/%.c include/tripword.h $(wildcard ffi/tests/*.h ffi/tests/c/*.h)
	@mkdir -p $(@D)
	$(C_COMPILE) $(C_SANITIZE) -c $< -o $@

$(C_OUT)/tests/test-c: $(C_TEST_OBJECTS) | c-library
	$(CC) $(C_SANITIZE) $^ -o $@ $(C_LINK)

$(C_OUT)/tests/test-cpp-%: $(wildcard ffi/tests/cpp/*.cpp) $(C_OUT)/tests/check.o $(C_HEADERS) | c-library
	$(CPP_COMPILE) -f$* $(C_SANITIZE) $(filter %.cpp %.o,$^) -o $@ $(C_LINK)

$(C_OUT)/tests/test-fork: ffi/tests/check.c ffi/tests/c/fixture.c ffi/tests/c/fleet.c \
		$(C_OUT)/tests/test-c
	$(C_COMPILE) $(C_SANITIZE) -fno-sanitize=address -DFORK_BESIDE_WORKER $(filter %.c,$^) -o $@ $(C_LINK)

# The tests of a store that C_FEATURES leaves out.
c_lacks = $(if $(findstring no-default,$(C_FEATURES)),$(if $(findstring $(1),$(C_FEATURES)),,$(2)))

check-c: $(C_OUT)/tests/test-c lint-c
	$< -dynamodb -fleet_ -a_million_keys -random_calls

test-c-api: $(C_OUT)/tests/test-c $(C_OUT)/tests/test-fork servers
	scripts/with-servers $< $(call c_lacks,dynamodb,-dynamodb) $(call c_lacks,valkey,-fleet_)
	$(if $(call c_lacks,valkey,yes),,scripts/with-servers $(word 2,$^) forked)

test-cpp: $(C_OUT)/tests/test-cpp-exceptions $(C_OUT)/tests/test-cpp-no-exceptions servers
	$(foreach program,$(filter-out servers,$^), \
		scripts/with-servers $(program) $(call c_lacks,valkey,-fleet_) &&) true

# The system's CMake and libcurl if it has them, and otherwise our own.
CMAKE := $(or $(shell command -v cmake),$(TOOLS)/cmake/bin/cmake)
CURL_CONFIG := $(or $(shell command -v curl-config),$(TOOLS)/libcurl/bin/curl-config)

$(TOOLS)/cmake/bin/cmake:
	$(PYTHON) -m venv $(TOOLS)/cmake
	$(TOOLS)/cmake/bin/pip install --quiet cmake

$(TOOLS)/libcurl/bin/curl-config:
	@command -v micromamba > /dev/null || { echo "Install libcurl's development files." >&2; exit 1; }
	micromamba create --quiet -y -p $(TOOLS)/libcurl -c conda-forge libcurl

$(C_OUT)/examples/supplier: examples/c/supplier.c examples/c/http_supplier.h $(C_HEADERS) | c-library
	@mkdir -p $(@D)
	$(C_COMPILE) $< -o $@ $(C_LINK)

$(C_OUT)/examples/stock_service: examples/cpp/stock_service.cpp examples/c/http_supplier.h \
		$(C_HEADERS) | c-library $(CURL_CONFIG)
	@mkdir -p $(@D)
	$(CPP_COMPILE) $$($(CURL_CONFIG) --cflags) $< -o $@ $(C_LINK) $$($(CURL_CONFIG) --libs) \
		-Wl,-rpath,$$($(CURL_CONFIG) --prefix)/lib

example-c: $(C_OUT)/examples/supplier
	$<

example-cpp: $(C_OUT)/examples/stock_service
	$<

test-c-examples: $(C_OUT)/examples/supplier $(C_OUT)/examples/stock_service
	ffi/tests/examples.sh $^

# With both stores and with none, each within the size that the manual gives.
test-c-installed: | $(CMAKE)
	MAKE="$(MAKE)" ffi/tests/installed.sh $(CMAKE) 8000000 PROFILE=release C_FEATURES=
	MAKE="$(MAKE)" ffi/tests/installed.sh $(CMAKE) 1500000 PROFILE=release \
		C_FEATURES=--no-default-features C_OUT=build/c-no-stores

test-c-docs: c-library
	$(PYTHON) ffi/tests/doc_blocks.py "$(C_COMPILE) $(C_SANITIZE)" "$(CPP_COMPILE)" "$(C_LINK)" \
		README.md docs/*.md docs/*/*.md ffi/tests/manual-0.1.md

C_BENCH_HEADERS := $(wildcard benches/c/*.h) $(C_HEADERS)

$(C_OUT)/bench-c: benches/c/bench.c $(C_BENCH_HEADERS) | c-library
	$(C_COMPILE) -O2 $< -o $@ $(C_LINK)

$(C_OUT)/bench-features: benches/c/features.c $(C_BENCH_HEADERS) | c-library
	$(C_COMPILE) -O2 $< -o $@ $(C_LINK)

$(C_OUT)/bench-cpp: benches/c/bench_cpp.cpp $(C_BENCH_HEADERS) | c-library
	$(CPP_COMPILE) -O2 $< -o $@ $(C_LINK)

c_bench = $(call thrice,scripts/with-servers $(C_OUT)/bench-$(1) $(C_OUT)/circuits) > $(BENCH_OUT)/$(2).jsonl

bench-c: $(addprefix $(C_OUT)/bench-,c features cpp) servers | $(BENCH_OUT)
	mkdir -p $(C_OUT)/circuits
	$(call c_bench,c,c)
	$(call c_bench,features,c-features)
	$(call c_bench,cpp,cpp)

# In `make test`, ASan sees the library's allocations but not its reads and writes. Here the Rust is
# instrumented too, which takes unstable flags and a build of its own.
C_HOST_TRIPLE = $(shell rustc -vV | sed -n 's/^host: //p')
C_FUZZ_OBJECTS := $(addprefix $(C_OUT)/tests/,check.o c/fixture.o c/fuzz.o)

soak-c: $(C_FUZZ_OBJECTS)
	RUSTC_BOOTSTRAP=1 RUSTFLAGS="-Zsanitizer=address -Zexternal-clangrt -Copt-level=1 -Cdebug-assertions" \
		cargo rustc --locked -p tripword-ffi --no-default-features --crate-type staticlib \
		--target $(C_HOST_TRIPLE) --target-dir $(TARGET)/asan
	$(CC) $(C_SANITIZE) $^ $(TARGET)/asan/$(C_HOST_TRIPLE)/debug/libtripword.a $(C_SYSTEM_LIBS) \
		-o $(C_OUT)/tests/fuzz
	FUZZ_SECONDS=$(SOAK_SECONDS) FUZZ_SEED=$${FUZZ_SEED:-$$(date +%s)} $(C_OUT)/tests/fuzz
