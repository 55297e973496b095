"""Calls whose work comes after they return, beside the one peer that follows generators.

It follows none that a plain function returns, nor any other such result: those rows have no peer.
"""

import contextlib
from concurrent.futures import Future

from contenders import added, async_decorators, async_rows, decorators, only, quote, rows
from measure import run

import tripword


def generators() -> None:
    for count in (1, 100, 10_000):
        for rule, settings in {"": {}, ", slow_call": {"slow_call": 10}}.items():
            items = f"{count:,} item{'s' * (count > 1)}{rule}"
            peers = only(decorators(**settings), "circuitbreaker")
            added(f"generator of {items}", f"for row in f({count}): pass", rows, peers)
            peers = only(async_decorators(**settings), "circuitbreaker")
            statement = f"async for row in f({count}): pass"
            added(f"async generator of {items}", statement, async_rows, peers)


def results() -> None:
    done: Future[int] = Future()
    done.set_result(1)
    for kind, statement, function in (
        ("coroutine", "await f(1)", lambda sku: quote(sku)),
        ("generator", "for row in f(1): pass", lambda count: rows(count)),
        ("async generator", "async for row in f(1): pass", lambda count: async_rows(count)),
        ("context manager", "with f(1): pass", contextlib.contextmanager(rows)),
        ("future", "f(1).result()", lambda sku: done),
    ):
        added(f"a returned {kind}", statement, function, {"tripword": tripword.Breaker("bench")})


if __name__ == "__main__":
    run([generators, results])
