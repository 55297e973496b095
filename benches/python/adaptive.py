"""Pools, and calls under the learners. No peer has either, so each runs its plain breaker."""

import random
import time

import pyresilience
from contenders import (
    BY_HAND,
    NEVER,
    Down,
    Function,
    added,
    async_decorators,
    async_rows,
    decorators,
    flaky,
    lookup,
    loop,
    only,
    quote,
)
from measure import compare, run

import tripword


def fetch(endpoint: str, sku: int) -> int:
    return sku


async def fetch_async(endpoint: str, sku: int) -> int:
    return sku


def pools() -> None:
    """A peer has a breaker for each endpoint, picks one at random, and does not try another."""
    for count in (10, 1000):
        names = [f"http://host-{n}.example:9200" for n in range(count)]
        pool, of = tripword.Pool("bench", names), f"pool of {count:,}"
        for kind, wait, function, contenders in (
            ("", "", fetch, decorators),
            ("async ", "await ", fetch_async, async_decorators),
        ):
            guarded: dict[str, list[tuple[str, Function]]] = {}
            for name in names:
                for who, guard in contenders().items():
                    guarded.setdefault(who, []).append((name, guard(function)))
            peers = {
                who: loop(f"e, f = pick(all)\n{wait}f(e, 1)", pick=random.choice, all=each)
                for who, each in guarded.items()
                if who != "tripword"
            }
            bare, method = loop(f"{wait}f('a', 1)", f=function), "call_async" if wait else "call"
            for way, ours in {
                f"{kind}decorator": loop(f"{wait}f(1)", f=pool(function)),
                f"{method}()": loop(f"{wait}p.{method}(f, 1)", p=pool, f=function),
            }.items():
                compare(f"{of}, {way}, time added", {"tripword": ours} | peers, bare=bare)
        theirs = [pyresilience.CircuitBreaker(pyresilience.CircuitBreakerConfig()) for _ in names]
        blocks = {
            "tripword": loop("with p.acquire() as permit: permit.name", p=pool),
            "pyresilience": loop(BY_HAND.format("pick(all)"), pick=random.choice, all=theirs),
        }
        compare(f"{of}, acquire() block", blocks)


def recovered() -> tripword.Breaker:
    """One that watches its calls for the next minute."""
    breaker = tripword.Breaker("bench")
    while breaker.state == "closed":
        breaker.acquire().failure()
    while breaker.state == "open":
        time.sleep(0.01)
    breaker.acquire().success()
    return breaker


def watched() -> None:
    added("a watched call", "f(1)", lookup, decorators() | {"tripword": recovered()})
    peers = async_decorators() | {"tripword": recovered()}
    added("a watched async call", "await f(1)", quote, peers)
    peers = only(async_decorators(), "circuitbreaker") | {"tripword": recovered()}
    added(
        "a watched async generator of 100 items", "async for r in f(100): pass", async_rows, peers
    )


def throttles() -> None:
    """A pace would have the calls sleep, so the first row has a fixed rule."""
    peers = decorators(NEVER, classify_error=lambda error: 429, retry_after=lambda error: "2")
    statement = "try: f(True)\nexcept Down: f(False)"
    added("a throttled call, and then a healthy one", statement, flaky, peers, Down=Down)

    clock = tripword.ManualClock()
    ours = tripword.Breaker("bench", clock=clock)
    while ours.snapshot().learned_rate is None:
        clock.advance(0.01)
        ours.acquire().success()
        ours.acquire().throttled()
    theirs = pyresilience.RateLimiter(pyresilience.RateLimiterConfig(max_calls=1, period=3600))
    while ours.try_acquire() or theirs.acquire():
        pass
    refusals = {
        "tripword": loop("assert not b.try_acquire()", b=ours),
        "pyresilience's rate limiter": loop("assert not b.acquire()", b=theirs),
    }
    compare("a call that the pace refuses", refusals)


if __name__ == "__main__":
    run([pools, watched, throttles])
