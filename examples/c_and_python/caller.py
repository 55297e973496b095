"""Calls a supplier under a circuit that the whole machine shares, as caller.c does.

usage: python caller.py DIRECTORY
Each line of input is one call: "up" if the supplier would answer, "down" if it would fail.
"""

import sys

from tripword import Breaker, Rejected

supplier = Breaker(
    "supplier", consecutive_failures=3, probes=1, cool_down=1, scope="host", store=sys.argv[1]
)


@supplier
def call(up: bool) -> None:
    if not up:
        raise ConnectionError


for line in sys.stdin:
    try:
        call(line.startswith("up"))
        print("answered", flush=True)
    except ConnectionError:
        print("failed", flush=True)
    except Rejected as rejection:
        print(rejection.reason.value, flush=True)
