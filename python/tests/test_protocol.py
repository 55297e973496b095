"""The faults that users of other breakers have met, and the rest of the protocol."""

import asyncio
import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
from support import PATIENCE, Down, down, ended, record_events, run_python, trip, until, until_async

from tripword import Breaker, Rejected


def test_a_herd_of_threads_sends_only_the_probe_allowance(make, clock):
    breaker, release, reached = make(probes=2), threading.Event(), []
    trip(breaker)
    clock.advance(10)
    events = record_events(breaker)

    @breaker(fallback=lambda error: error.reason)
    def lookup():
        reached.append(True)
        release.wait(PATIENCE)

    with ThreadPoolExecutor(64) as pool:
        calls = [pool.submit(lookup) for _ in range(64)]
        until(lambda: sum(call.done() for call in calls) == 62 and len(reached) == 2)
        assert events == [("open", "half_open", "cool_down_elapsed")]
        release.set()
    assert [call.result() for call in calls].count("probing") == 62
    assert breaker.state == "closed"


@pytest.mark.anyio
async def test_a_herd_of_tasks_sends_only_the_probe_allowance(make, clock):
    breaker, release, reached, refused = make(probes=2), anyio.Event(), [], []
    trip(breaker)
    clock.advance(10)
    events = record_events(breaker)

    @breaker(fallback=refused.append)
    async def lookup():
        reached.append(True)
        await release.wait()

    async with anyio.create_task_group() as group:
        for _ in range(64):
            group.start_soon(lookup)
        await until_async(lambda: len(refused) + len(reached) == 64)
        assert (len(reached), len(events)) == (2, 1)
        release.set()
    assert breaker.state == "closed"


def test_a_thread_stopped_inside_a_transition_blocks_nobody(breaker, clock):
    inside, resume = threading.Event(), threading.Event()
    trip(breaker)
    clock.advance(10)
    breaker.on_transition(lambda event: (inside.set(), resume.wait(PATIENCE)))
    with ThreadPoolExecutor(1) as pool:
        probe = pool.submit(breaker.acquire)
        assert inside.wait(PATIENCE)
        with pytest.raises(Rejected, match="probing"):
            breaker.acquire()
        resume.set()
    assert probe.result().is_probe


def test_a_lost_probe_is_replaced_after_its_lease(breaker, clock):
    trip(breaker)
    clock.advance(10)
    lost = breaker.acquire()
    assert breaker.try_acquire() is None
    clock.advance(30)
    breaker.acquire().success()
    assert breaker.state == "closed"
    lost.failure()
    assert breaker.snapshot().consecutive_failures == 0


@pytest.mark.parametrize("end", [lambda p: p.ignore(), lambda p: p.abandon(), lambda p: None])
def test_a_probe_without_a_verdict_gives_its_slot_back(breaker, clock, end):
    trip(breaker)
    clock.advance(10)
    end(breaker.acquire())
    assert breaker.state == "half_open"
    breaker.acquire().success()
    assert breaker.state == "closed"


def test_ignored_is_not_success(breaker):
    for outcome in ("failure", "failure", "ignored", "failure"):
        breaker.acquire().record(outcome)
    assert breaker.state == "open"


def test_stragglers_do_not_move_the_deadline(breaker, clock):
    events = record_events(breaker)
    for at, permit in enumerate([breaker.acquire() for _ in range(10)]):
        clock.advance(9 if at == 3 else 0)
        permit.failure()
    assert len(events) == 1
    clock.advance(1)
    assert breaker.acquire().is_probe


def test_a_late_success_changes_no_state_and_frees_no_slot(breaker, clock):
    first, second = breaker.acquire(), breaker.acquire()
    trip(breaker)
    first.success()
    assert breaker.state == "open"
    clock.advance(10)
    probe = breaker.acquire()
    second.success()
    assert (breaker.state, breaker.try_acquire(), probe.is_probe) == ("half_open", None, True)


@pytest.mark.anyio
async def test_a_burst_of_cancels_is_harmless(breaker):
    breaker.acquire().failure()
    breaker.acquire().failure()
    async with anyio.create_task_group() as group:
        for _ in range(100):
            group.start_soon(breaker(anyio.sleep_forever))
        await until_async(lambda: breaker.snapshot().admitted == 102)
        group.cancel_scope.cancel()
    assert ended(breaker) == {"failures": 2, "abandoned": 100}
    assert breaker.state == "closed"
    breaker.acquire().failure()
    assert breaker.state == "open"


@pytest.mark.anyio
async def test_a_hanging_dependency_opens_under_the_callers_own_timeout(breaker, clock):
    @breaker
    async def hang():
        clock.advance(1)
        await anyio.sleep_forever()

    for _ in range(6):
        assert breaker.state == "closed"
        with pytest.raises(TimeoutError), anyio.fail_after(0.001):
            await hang()
    assert breaker.state == "open"


def test_rejections_neither_delay_the_probe_nor_count_for_an_outer_breaker(make, clock):
    inner, outer = make("inner"), make("outer")
    lookup = outer(fallback=pytest.fail, fallback_on_failure=True)(inner(lambda: "answer"))
    trip(inner)
    for _ in range(100):
        with pytest.raises(Rejected) as caught:
            lookup()
        assert caught.value.name == "inner"
        clock.advance("100ms")
    assert ended(outer) == {"ignored": 100}
    assert lookup() == "answer"


@pytest.mark.parametrize("scope", ["process", "host"])
def test_guarded_calls_are_not_serialised(scope, tmp_path):
    breaker = Breaker("supplier", scope=scope, store=tmp_path if scope == "host" else None)
    meet = breaker(threading.Barrier(8).wait)
    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(meet, [PATIENCE] * 8)) == list(range(8))


def test_the_tripping_call_gets_its_own_error(breaker):
    for _ in range(3):
        with pytest.raises(Down):
            breaker.call(down)
    with pytest.raises(Rejected):
        breaker.call(down)


def test_a_forced_state_never_lapses(breaker, clock):
    late = breaker.acquire()
    trip(breaker)
    breaker.force_open()
    clock.advance(3600)
    late.success()
    assert breaker.state == "forced_open"
    breaker.force_closed()
    for _ in range(10):
        breaker.acquire().failure()
    assert breaker.state == "forced_closed"
    breaker.reset()
    assert breaker.state == "closed"


def test_the_time_zone_does_not_move_a_hint():
    source = """
        import tripword
        from datetime import datetime, timezone
        breaker = tripword.Breaker("b", consecutive_failures=1, cool_down="1h")
        breaker.acquire().failure()
        before = datetime.now(timezone.utc)
        try:
            breaker.acquire()
        except tripword.Rejected as error:
            print(3300 < (error.not_before - before).total_seconds() < 3601)
    """
    assert run_python(source, env=os.environ | {"TZ": "XXX-14"}).stdout == "True\n"


def test_a_success_can_meet_the_rate(make):
    breaker = make(consecutive_failures=None, failure_rate=0.5, min_calls=10)
    events = record_events(breaker)
    for _ in range(9):
        breaker.acquire().failure()
    assert breaker.state == "closed"
    breaker.call(int)
    assert events == [("closed", "open", "failure_rate")]


@pytest.mark.parametrize("size", [1, 2, 17])
def test_a_count_window_equals_a_naive_model(make, clock, size):
    breaker = make(consecutive_failures=None, failure_count=size, window_calls=size)
    draw, window = random.Random(size), []
    for _ in range(500):
        clock.advance(draw.choice([0, 1, 86_400]))
        window = [*window, draw.random() < 0.6][-size:]
        breaker.acquire().record("failure" if window[-1] else "success")
        assert (breaker.state == "open") == (sum(window) == size)
        if breaker.state == "open":
            breaker.reset()
            window = []
        assert breaker.snapshot().window_failures == sum(window)


def test_a_time_window_forgets(make, clock):
    breaker = make(consecutive_failures=None, failure_count=2, window=10)
    breaker.acquire().failure()
    clock.advance(11)
    breaker.acquire().failure()
    assert breaker.state == "closed"
    clock.advance(9.9)
    breaker.acquire().failure()
    assert breaker.state == "open"


def test_a_slow_success_counts_as_a_failure(make, clock):
    breaker = make(slow_call=2)
    breaker.call(clock.advance, 1)
    breaker.call(clock.advance, 2)
    assert ended(breaker) == {"successes": 1, "failures": 1}


def test_a_dry_run_tallies_what_it_would_reject(make):
    breaker = make(dry_run=True)
    trip(breaker)
    assert breaker.call(int, "7") == 7
    assert (breaker.snapshot().rejected_for("open"), breaker.snapshot().let_through) == (1, 1)


def test_a_recursive_probe_rides_on_itself(breaker, clock):
    @breaker
    def depth(n):
        return n and 1 + depth(n - 1)

    trip(breaker)
    clock.advance(10)
    assert depth(5) == 5
    assert ended(breaker) == {"failures": 3, "successes": 1}


@pytest.mark.anyio
async def test_an_async_probe_carries_its_own_calls_but_not_tasks_that_it_spawns(breaker, clock):
    answers = []

    @breaker(fallback=lambda error: answers.append(error.reason))
    async def inner():
        await anyio.sleep(0)
        answers.append("rode")

    @breaker
    async def outer():
        await anyio.sleep(0)
        await inner()
        async with anyio.create_task_group() as group:
            group.start_soon(inner)

    trip(breaker)
    clock.advance(10)
    await outer()
    assert answers == ["rode", "probing"]
    assert breaker.state == "closed"


def test_nothing_rides_across_a_yield_or_into_another_task(breaker, clock):
    async def ask():
        return breaker.try_acquire()

    @breaker
    def rows():
        yield breaker.try_acquire(), asyncio.run(ask())

    trip(breaker)
    clock.advance(10)
    for own, other_task in rows():
        assert own is not None
        assert other_task is None
        assert breaker.try_acquire() is None


def test_tallies_are_exact_under_threads(make):
    breaker = make()
    breaker.force_closed()
    lookup, shared = breaker(int), [breaker.acquire() for _ in range(2000)]

    def work(_):
        for permit in shared:
            lookup()
            permit.failure()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert ended(breaker) == {"successes": 16_000, "failures": 2000}


def test_calls_that_hang_count_when_the_next_caller_comes_and_only_then(make, clock):
    breaker, release = make(call_timeout="100ms"), threading.Event()
    with ThreadPoolExecutor(3) as pool:
        try:
            inside = threading.Barrier(4)
            for _ in range(3):
                pool.submit(breaker.call, lambda: (inside.wait(PATIENCE), release.wait(PATIENCE)))
            inside.wait(PATIENCE)
            clock.advance("700ms")
            with pytest.raises(Rejected, match="timeout"):
                breaker.call(int)
        finally:
            release.set()
    assert ended(breaker) == {"failures": 3}


def test_a_small_window_needs_no_min_calls():
    assert Breaker("b", window_calls=10, failure_rate=0.5).policy["min_calls"] == 10


def test_a_cool_down_is_never_short(make, clock):
    breaker = make()
    clock.advance(0.0009)
    trip(breaker)
    clock.advance(9.9999)
    assert breaker.try_acquire() is None
