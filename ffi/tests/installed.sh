#!/bin/sh
# Usage: installed.sh CMAKE MAX_BYTES [MAKE_ARGUMENT...]
# Installs the C library outside the checkout, and uses it by each route.
set -eu
cmake=$1 max_bytes=$2
shift 2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Staged and then moved, as a package is.
${MAKE:-make} -s install DESTDIR="$work/stage" PREFIX=/opt/tripword "$@"
mv "$work/stage/opt/tripword" "$work/prefix"
cp ffi/tests/consumer/* "$work"
cd "$work"
lib=$work/prefix/lib
export PKG_CONFIG_PATH="$lib/pkgconfig"
version=$(pkg-config --modversion tripword)

check() {
    "$1" > output 2> log
    grep -x "$version opened after 5 calls" output
    # Transitions are logged with no set-up.
    grep -q '^tripword: breaker "supplier": closed -> open (consecutive_failures) at 2' log
}

${CC:-cc} -std=c99 -Wall -Wextra -Wpedantic -Werror main.c -o c_shared -Wl,-rpath,"$lib" \
    $(pkg-config --cflags --libs tripword)
${CXX:-c++} -std=c++20 -O2 -Wall -Wextra -Wpedantic -Werror main.cpp -o cpp_shared -Wl,-rpath,"$lib" \
    $(pkg-config --cflags --libs tripword)
"$cmake" -S . -B out -DCMAKE_PREFIX_PATH="$work/prefix" > /dev/null
"$cmake" --build out > /dev/null
for program in ./c_shared ./cpp_shared out/c_shared out/cpp_shared; do check $program; done

# A program that loads the library itself includes the header, and links nothing.
echo 'int main(void) { return 0; }' | ${CC:-cc} -include prefix/include/tripword.h -x c - -o loader

if [ "$(uname)" = Linux ]; then
    bytes=$(wc -c < "$lib/libtripword.so")
    echo "libtripword.so has $bytes bytes, of at most $max_bytes"
    [ "$bytes" -le "$max_bytes" ]
    readelf -d c_shared | grep -q 'NEEDED.*\[libtripword.so.1\]'
    # Each library exports what the header declares, and nothing else.
    grep -v '^ *#' prefix/include/tripword.h | tr '\n' ' ' | grep -o 'TRIPWORD_API [^(]*' |
        grep -o 'tripword_[a-z_]*$' | sort > declared
    nm -D --defined-only "$lib/libtripword.so" | awk '{ print $3 }' | sort | diff declared -
    nm -g --defined-only "$lib/libtripword.a" | awk '$3 { print $3 }' | sort | diff declared -
fi

# With the shared library gone, only static programs can link and run.
find "$lib" -maxdepth 1 -name 'libtripword*' ! -name '*.a' -exec rm {} +
${CC:-cc} main.c -o c_static $(pkg-config --static --cflags --libs tripword)
for program in ./c_static out/c_static; do check $program; done
