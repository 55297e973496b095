"""What the default policy learns, as Python sees it."""

import random
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
from support import PATIENCE, until, until_async

from tripword import Breaker, Deferral, Rejected


def test_the_default_is_adaptive_until_a_rule_is_named():
    named = [
        {},
        {"adaptive": False},
        {"failure_rate": 0.5},
        {"failure_rate": 0.5, "adaptive": True},
    ]
    assert [Breaker("b", **it).policy["adaptive"] for it in named] == [True, False, False, True]


def test_background_errors_lengthen_the_streak(clock):
    breaker = Breaker("supplier", clock=clock)
    snapshot = breaker.snapshot()
    assert (snapshot.streak_threshold, snapshot.learned_limit, snapshot.learned_rate) == (
        5,
        None,
        None,
    )
    draw = random.Random(1)
    for _ in range(2000):
        clock.advance("10ms")
        if permit := breaker.try_acquire():
            permit.record("failure" if draw.random() < 0.5 else "success")
    assert breaker.snapshot().streak_threshold > 5


@pytest.fixture
def paced(clock):
    """A breaker that has learned a quota of 10 calls a second, and has no turn left for now."""
    breaker, tokens = Breaker("supplier", clock=clock), 0
    for _ in range(1000):
        clock.advance("10ms")
        tokens = min(tokens + 0.1, 2)
        if permit := breaker.try_acquire():
            permit.success() if tokens >= 1 else permit.throttled()
            tokens -= tokens >= 1
    while permit := breaker.try_acquire():
        permit.success()
    assert 5 < breaker.snapshot().learned_rate < 20
    return breaker


@pytest.mark.anyio
async def test_on_an_event_loop_a_plain_call_is_shed_and_call_async_waits(paced, clock):
    with pytest.raises(Rejected, match="call_async") as caught:
        paced.call(int)
    shed = caught.value
    assert (shed.reason, shed.resource) == ("shed", "rate") and shed.retry_after > 0
    deferral = Deferral.after(None, shed, max_deferral="1m", now=clock.wall_time)
    assert Deferral.from_json(deferral.to_json()).reason == "shed"
    assert deferral.due == shed.not_before

    successes = paced.snapshot().successes
    async with anyio.create_task_group() as group:
        group.start_soon(paced.call_async, int)
        await anyio.wait_all_tasks_blocked()
        assert paced.snapshot().successes == successes
        clock.advance(1)
        await until_async(lambda: paced.snapshot().successes > successes)


def test_a_thread_waits_for_the_pace(paced, clock):
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(paced.call, int, "7")
        until(lambda: clock.advance("10ms") or call.done())
        assert call.result(PATIENCE) == 7
