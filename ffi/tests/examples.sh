#!/bin/sh
# Usage: examples.sh SUPPLIER STOCK_SERVICE. Runs the two examples, and checks their stories.
set -eu
story=$(mktemp)
trap 'status=$?; [ $status = 0 ] || cat "$story"; rm "$story"' EXIT

told() {
    for line in "$@"; do grep -q -e "$line" "$story"; done
}

"$1" > "$story"
told 'closed -> open (.*: timeout)' 'half_open -> open' 'half_open -> closed' 'confirmed: 3 in stock' \
    'availability unknown: the supplier did not answer'
# While the supplier hangs, nobody is told that anything is confirmed.
[ "$(sed -n '/^The supplier hangs/,/^The supplier recovers/p' "$story" | grep -c confirmed)" = 0 ]

"$2" > "$story" 2>&1
told 'closed -> open (.*: HTTP 503)' 'half_open -> closed' 'answers 503: 0 confirmed' 'recovers: [1-9]' \
    '^tripword_.*breaker="supplier"'
