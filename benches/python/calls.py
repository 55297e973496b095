"""A breaker and its limits on one thread, beside their peers.

Rows that say "time added" leave out the time of the same loop with no breaker. Arguments pick
groups by name.
"""

import asyncio
import contextlib
import itertools
import random
import threading
import time
from collections import defaultdict

import circuitbreaker
import purgatory
import pybreaker
import pyresilience
from contenders import (
    BY_HAND,
    NEVER,
    REJECTIONS,
    Decorator,
    Down,
    Function,
    added,
    async_decorators,
    decorators,
    flaky,
    lookup,
    loop,
    only,
    quote,
)
from measure import compare, report, run
from pyresilience import CircuitBreakerConfig, FallbackConfig, TimeoutConfig, resilient

import tripword


async def slow_quote(sku: int) -> int:
    await asyncio.sleep(0)
    return sku


def healthy() -> None:
    added("decorator", "f(1)", lookup, decorators())
    added("decorator, keyword arguments", "f(1, warehouse='s', fresh=True)", lookup, decorators())

    def shop(guard: Decorator) -> object:
        return type("Shop", (), {"lookup": guard(lookup)})()

    methods = {who: loop("s.lookup('s')", s=shop(guard)) for who, guard in decorators().items()}
    compare("method, time added", methods, bare=loop("s.lookup('s')", s=shop(lambda f: f)))
    callers = only(decorators(), "pybreaker")
    calls = {who: loop("b.call(f, 1)", b=breaker, f=lookup) for who, breaker in callers.items()}
    compare("call(), time added", calls, bare=loop("f(1)", f=lookup))


def coroutines() -> None:
    added("async decorator", "await f(1)", quote, async_decorators())
    added("async decorator, call suspends", "await f(1)", slow_quote, async_decorators())
    calls = {who: loop("await f(1)", f=guard(quote)) for who, guard in async_decorators().items()}
    calls["tripword"] = loop("await b.call_async(f, 1)", b=tripword.Breaker("bench"), f=quote)
    compare("call_async(), time added", calls, bare=loop("await f(1)", f=quote))
    timed = {
        "tripword": tripword.Breaker("bench", call_timeout=10),
        "circuitbreaker, asyncio.timeout": lambda f: circuitbreaker.circuit(with_timeout(f)),
        "pyresilience": resilient(
            circuit_breaker=CircuitBreakerConfig(), timeout=TimeoutConfig(10)
        ),
    }
    if hasattr(asyncio, "timeout"):
        added("async decorator, call_timeout", "await f(1)", slow_quote, timed)


def with_timeout(function: Function) -> Function:
    async def timed(*args: object) -> object:
        async with asyncio.timeout(10):
            return await function(*args)

    return timed


def failing() -> None:
    statement = "try: f(next(outcomes))\nexcept Down: pass"
    for share in (0.001, 0.03, 0.3):
        draw = random.Random(share)
        outcomes = itertools.cycle([draw.random() < share for _ in range(1000)] + [True])
        path = f"decorator, {share:.1%} random failures"
        added(path, statement, flaky, decorators(), outcomes=outcomes, Down=Down)
    outcomes = itertools.cycle([True] * 999 + [False])
    added("decorator, failing", statement, flaky, decorators(), outcomes=outcomes, Down=Down)


async def flaky_async(fails: bool) -> None:
    flaky(fails)


def failing_async() -> None:
    statement, peers = "try: await f(next(outcomes))\nexcept Down: pass", async_decorators(NEVER)
    outcomes = itertools.cycle([True] * 999 + [False])
    added("async decorator, failing", statement, flaky_async, peers, outcomes=outcomes, Down=Down)


def tripped(guard: Decorator) -> Function:
    guarded = guard(flaky)
    with contextlib.suppress(Down, *REJECTIONS):
        guarded(True)
    return guarded


def rejected() -> None:
    statement = "try: f(False)\nexcept rejection: pass"
    loops = {
        who: loop(statement, f=tripped(guard), rejection=rejection)
        for (who, guard), rejection in zip(decorators(1).items(), REJECTIONS, strict=True)
    }
    compare("rejection raised and caught", loops)
    ours = tripword.Breaker("bench", consecutive_failures=1, cool_down=3600)
    fallbacks = {
        "tripword": ours(fallback=lambda error, fails: None),
        "circuitbreaker": circuitbreaker.CircuitBreaker(1, 3600, None, None, lambda fails: None),
        "pyresilience": resilient(
            circuit_breaker=CircuitBreakerConfig(1, 3600),
            fallback=FallbackConfig(lambda error: None),
        ),
    }
    loops = {who: loop("f(False)", f=tripped(guard)) for who, guard in fallbacks.items()}
    compare("rejection answered by a fallback", loops)


def classifiers() -> None:
    success = tripword.Outcome.SUCCESS
    added("decorator, classify", "f(1)", lookup, decorators(classify=lambda value: success))
    predicates = {
        "tripword": tripword.Breaker("bench", fail_on=lambda error: False),
        "circuitbreaker": circuitbreaker.CircuitBreaker(None, None, lambda kind, error: False),
        "pybreaker": pybreaker.CircuitBreaker(exclude=[lambda error: True]),
        "pyresilience, by class": resilient(circuit_breaker=CircuitBreakerConfig(ignore_on=[Down])),
    }
    statement = "try: f(True)\nexcept Down: pass"
    added("decorator, exception excused by a predicate", statement, flaky, predicates, Down=Down)


def rules() -> None:
    for name, settings in {
        "time window": {"failure_rate": 0.5},
        "count window": {"failure_rate": 0.5, "window_calls": 100},
        "slow_call": {"slow_call": 10},
        "limits": {"limits": tripword.Limits(max_requests=100)},
        "retry_ratio": {"limits": tripword.Limits(retry_ratio=0.1)},
    }.items():
        added(f"decorator, {name}", "f(1)", lookup, decorators(**settings))


def blocks() -> None:
    factory, async_factory = (
        purgatory.SyncCircuitBreakerFactory(),
        purgatory.AsyncCircuitBreakerFactory(),
    )
    ours, config = tripword.Breaker("bench"), CircuitBreakerConfig()
    by_hand = loop(BY_HAND.format("b"), b=pyresilience.CircuitBreaker(config))
    permits = {
        "tripword": loop("with b.acquire(): pass", b=ours),
        "purgatory": loop("with b: pass", b=factory.get_breaker("bench")),
        "pybreaker": loop("with b.calling(): pass", b=pybreaker.CircuitBreaker()),
        "pyresilience": by_hand,
    }
    compare("acquire() block", permits)
    permits = {
        "tripword": loop("async with b.acquire_async(): pass", b=ours),
        "purgatory": loop("async with b: pass", b=asyncio.run(async_factory.get_breaker("bench"))),
        "pyresilience": by_hand,
    }
    compare("acquire_async() block", permits)
    for count in (1, 10_000):
        keys = itertools.cycle([f"host-{n}.example" for n in range(count)])
        theirs = defaultdict(lambda: pyresilience.CircuitBreaker(config))
        registries = {
            "tripword": loop("with r[next(k)].acquire(): pass", r=tripword.Registry(), k=keys),
            "purgatory": loop("with r.get_breaker(next(k)): pass", r=factory, k=keys),
            "pyresilience in a dict": loop(BY_HAND.format("r[next(k)]"), r=theirs, k=keys),
        }
        path = f"registry[key].acquire() block, {count:,} key{'s' * (count > 1)}"
        compare(path, registries, bare=loop("next(k)", k=keys), at_least=count)


def limits() -> None:
    slots = {
        "tripword": loop("with s.acquire(): pass", s=tripword.Limits(max_requests=9)),
        "BoundedSemaphore": loop("with s: pass", s=threading.BoundedSemaphore(9)),
    }
    compare("limits, take and release a slot", slots)
    slots = {
        "tripword": loop("async with s.acquire_async(): pass", s=tripword.Limits(max_requests=9)),
        "asyncio.Semaphore": loop("async with s: pass", s=asyncio.Semaphore(9)),
    }
    compare("limits, take and release a slot, async", slots)
    for waiters in (10, 10_000):
        for who, queue in {
            "tripword": our_queue,
            "asyncio.Semaphore, timeout": their_queue,
        }.items():
            best = min(asyncio.run(through(queue(), waiters)) for _ in range(3))
            report(f"limits, a turn in a queue of {waiters:,} tasks", who, best)


def our_queue() -> Function:
    slots = tripword.Limits(max_requests=1, max_pending_requests=10_000, pending_timeout=600)

    async def turn() -> None:
        async with slots.acquire_async():
            await asyncio.sleep(0)

    return turn


def their_queue() -> Function:
    slots = asyncio.Semaphore(1)

    async def turn() -> None:
        async with (
            asyncio.timeout(600) if hasattr(asyncio, "timeout") else contextlib.nullcontext()
        ):
            await slots.acquire()
        await asyncio.sleep(0)
        slots.release()

    return turn


async def through(turn: Function, waiters: int) -> float:
    turns = max(1, 2000 // waiters)

    async def waiter() -> None:
        for _ in range(turns):
            await turn()

    start = time.perf_counter()
    await asyncio.gather(*(waiter() for _ in range(waiters)))
    return (time.perf_counter() - start) / (waiters * turns) * 1e9


def upkeep() -> None:
    makers = {
        "tripword": loop("B('s', consecutive_failures=3, cool_down=10)", B=tripword.Breaker),
        "circuitbreaker": loop("B(3, 10, name='s')", B=circuitbreaker.CircuitBreaker),
        "pybreaker": loop("B(3, 10, name='s')", B=pybreaker.CircuitBreaker),
        "pyresilience": loop("B(C(3, 10))", B=pyresilience.CircuitBreaker, C=CircuitBreakerConfig),
    }
    compare("create a breaker", makers)
    breakers = decorators()
    states = {
        "tripword": loop("b.state", b=breakers["tripword"]),
        "circuitbreaker": loop("b.state", b=breakers["circuitbreaker"]),
        "pybreaker": loop("b.current_state", b=breakers["pybreaker"]),
        "pyresilience": loop("b.state", b=pyresilience.CircuitBreaker(CircuitBreakerConfig())),
    }
    compare("read the state", states)
    compare("snapshot", {"tripword": loop("b.snapshot()", b=breakers["tripword"])})
    clock = tripword.ManualClock()
    ours = tripword.Breaker("bench", consecutive_failures=1, cool_down=1, probes=1, clock=clock)
    statement = "try: f(True)\nexcept errors: pass\n{}\nf(False)"
    names = {"errors": (Down, *REJECTIONS), "clock": clock}
    at_once = resilient(circuit_breaker=CircuitBreakerConfig(1, 1e-9, 1))
    outages = {
        "tripword": loop(statement.format("clock.advance(1)"), f=ours(flaky), **names),
        "pybreaker": loop(statement.format(""), f=pybreaker.CircuitBreaker(1, 0)(flaky), **names),
        "pyresilience": loop(statement.format(""), f=at_once(flaky), **names),
    }
    compare("trip, probe and close", outages)


if __name__ == "__main__":
    run(
        [
            healthy,
            coroutines,
            failing,
            failing_async,
            rejected,
            classifiers,
            rules,
            blocks,
            limits,
            upkeep,
        ]
    )
