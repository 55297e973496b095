"""Each library's decorator, set up alike, and the loops that call it."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from itertools import repeat
from typing import Any

import circuitbreaker
import purgatory
import pybreaker
import pyresilience
from measure import Loop, compare
from pyresilience import CircuitBreakerConfig, resilient

import tripword

Function = Callable[..., Any]
Decorator = Callable[[Function], Function]

NEVER = 60_000
"""A threshold that no benchmark's failures reach."""


class Down(Exception):
    pass


def lookup(sku: int, warehouse: str = "north", fresh: bool = False) -> int:
    return sku


async def quote(sku: int) -> int:
    return sku


def rows(count: int) -> Iterator[int]:
    yield from range(count)


async def async_rows(count: int) -> AsyncIterator[int]:
    for row in range(count):
        yield row


def flaky(fails: bool) -> None:
    if fails:
        raise Down


BY_HAND = """\
breaker = {}
if not breaker.allow_request(): raise RuntimeError
try: pass
except Exception: breaker.record_failure(); raise
breaker.record_success()"""
"""pyresilience's form of a block."""

REJECTIONS = (
    tripword.Rejected,
    circuitbreaker.CircuitBreakerError,
    pybreaker.CircuitBreakerError,
    purgatory.domain.model.OpenedState,
    pyresilience.CircuitOpenError,
)


def decorators(threshold: int = NEVER, **settings: Any) -> dict[str, Decorator]:
    """`settings` are for tripword alone: the peers run their plain breaker against them."""
    ours = {"consecutive_failures": threshold, "cool_down": 3600} | settings
    return {
        "tripword": tripword.Breaker("bench", **ours),
        "circuitbreaker": circuitbreaker.CircuitBreaker(threshold, 3600),
        "pybreaker": pybreaker.CircuitBreaker(threshold, 3600),
        "purgatory": purgatory.SyncCircuitBreakerFactory(threshold, 3600)("bench"),
        "pyresilience": resilient(circuit_breaker=CircuitBreakerConfig(threshold, 3600)),
    }


def async_decorators(threshold: int | None = None, **settings: Any) -> dict[str, Decorator]:
    """With no `threshold`, tripword has its default policy."""
    ours, theirs = {"consecutive_failures": threshold} if threshold else {}, threshold or NEVER
    return {
        "tripword": tripword.Breaker("bench", **ours, **settings),
        "circuitbreaker": circuitbreaker.CircuitBreaker(theirs),
        "purgatory": purgatory.AsyncCircuitBreakerFactory(theirs)("bench"),
        "pyresilience": resilient(circuit_breaker=CircuitBreakerConfig(theirs)),
    }


def only(contenders: Mapping[str, Decorator], *names: str) -> dict[str, Decorator]:
    return {who: contenders[who] for who in ("tripword", *names)}


def added(
    path: str,
    statement: str,
    function: Function,
    contenders: Mapping[str, Decorator],
    **names: Any,
) -> None:
    loops = {who: loop(statement, f=guard(function), **names) for who, guard in contenders.items()}
    bare = loop(statement, f=function, **names)
    compare(f"{path}, time added", loops, bare=bare)


def loop(statement: str, **names: Any) -> Loop:
    """A loop of its own for `statement`, so that the interpreter specialises it for one contender
    and pays for no call around it. It runs as an asyncio task if the statement is async."""
    is_async = "await " in statement or "async " in statement
    body = statement.replace("\n", "\n        ")
    source = f"def run(calls):\n    for _ in repeat(None, calls):\n        {body}"
    scope = {"repeat": repeat, **names}
    exec("async " * is_async + source, scope)
    run = scope["run"]
    return (lambda calls: _event_loop.run_until_complete(run(calls))) if is_async else run


_event_loop = asyncio.new_event_loop()
