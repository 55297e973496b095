"""Calls of one breaker inside each other."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
from support import Down, down, ended, run_python, trip

from tripword import Rejected


def test_a_block_inside_a_probes_block_rides_on_it(breaker, clock):
    trip(breaker)
    clock.advance(10)
    with breaker.acquire(), ThreadPoolExecutor(1) as pool:
        with breaker.acquire():
            assert pool.submit(breaker.try_acquire).result() is None
        assert breaker.state == "half_open"
    assert breaker.state == "closed"


@pytest.mark.anyio
async def test_an_async_block_carries_its_own_task_and_no_other(breaker, clock):
    async def other():
        assert breaker.try_acquire() is None

    trip(breaker)
    clock.advance(10)
    async with breaker.acquire_async(), anyio.create_task_group() as group:
        group.start_soon(other)
        async with breaker.acquire_async():
            await anyio.sleep(0)
    assert breaker.state == "closed"


def test_a_block_that_ended_on_another_thread_carries_nothing(breaker, clock):
    trip(breaker)
    clock.advance(10)
    permit = breaker.acquire().__enter__()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(permit.__exit__, Down, Down(), None).result()
        clock.advance(10)
        probe = pool.submit(lambda: breaker.acquire().__enter__()).result()
    assert probe.is_probe and breaker.try_acquire() is None


def by_calls(breaker, innermost):
    @breaker
    def descend(depth):
        return descend(depth - 1) if depth else innermost()

    return lambda: descend(5)


def by_blocks(breaker, innermost):
    def descend(depth):
        with breaker.acquire(), breaker.acquire():
            return descend(depth - 1) if depth else innermost()

    return lambda: descend(2)


def by_generators(breaker, innermost):
    @breaker
    def descend(depth):
        yield depth
        yield from descend(depth - 1) if depth else breaker.call(innermost)

    return lambda: list(descend(5))


def by_coroutines(breaker, innermost):
    @breaker
    async def descend(depth):
        try:
            return await descend(depth - 1) if depth else breaker.call(innermost)
        finally:
            await asyncio.sleep(0)

    return lambda: asyncio.run(descend(5))


def by_decorators(breaker, innermost):
    return breaker(breaker(breaker(innermost)))


@pytest.mark.parametrize("nest", [by_calls, by_blocks, by_generators, by_coroutines, by_decorators])
def test_a_failure_counts_once_on_its_way_out_and_again_in_another_call(breaker, clock, nest):
    shared = Down()

    def fail():
        raise shared

    call = nest(breaker, fail)
    for count in (1, 2, 3, 4):
        with pytest.raises(Down):
            call()
        assert ended(breaker)["failures"] == count
        clock.advance(10)
    assert (breaker.state, breaker.snapshot().failed_rounds) == ("half_open", 1)


def test_a_failure_counts_once_through_errors_raised_from_it(breaker):
    @breaker
    def descend(depth):
        try:
            descend(depth - 1) if depth else down()
        except Exception as error:
            raise LookupError from error

    with pytest.raises(LookupError):
        descend(4)
    assert ended(breaker) == {"failures": 1, "ignored": 4}


def test_each_breaker_on_the_way_counts_it(make):
    first, second = make("first"), make("second")
    with pytest.raises(Down):
        first(second(first(second(down))))()
    assert ended(first) == ended(second) == {"failures": 1, "ignored": 1}


def test_an_outer_call_that_fails_by_itself_counts(breaker):
    @breaker
    def descend(depth):
        with contextlib.suppress(Down):
            depth and descend(depth - 1)
        raise Down

    with pytest.raises(Down):
        descend(2)
    assert ended(breaker) == {"failures": 3}


def test_an_outer_fallback_answers_a_failure_that_was_counted_inside(breaker):
    assert breaker(breaker(down), fallback=type, fallback_on_failure=True)() is Down


@pytest.mark.anyio
@pytest.mark.parametrize("error", [Down, Down()])
async def test_tasks_that_fail_side_by_side_each_count(make, error):
    breaker = make(consecutive_failures=99)

    @breaker
    async def fail():
        await anyio.sleep(0)
        raise error

    async def ask():
        with contextlib.suppress(Down):
            await fail()
        with contextlib.suppress(Down):
            breaker.call(down)

    async with anyio.create_task_group() as group:
        for _ in range(20):
            group.start_soon(ask)
    assert ended(breaker) == {"failures": 40}


@pytest.mark.parametrize("depth", [1, 2, 5000])
def test_an_error_raised_from_a_rejection_is_ignored_at_any_depth(breaker, depth):
    for root, tally in (Rejected("inner", "open"), "ignored"), (Down(), "failures"):
        error = root
        for _ in range(depth):
            error, cause = LookupError(), error
            error.__cause__ = cause
        root.__cause__ = error.__cause__
        breaker.acquire().__exit__(LookupError, error, None)
        assert ended(breaker)[tally] == 1


@pytest.mark.parametrize("stack", [512 << 10, 8 << 20])
@pytest.mark.parametrize(
    "start", ["plain()", "through_call()", "next(rows())", "wait().send(None)"]
)
def test_deep_recursion_is_an_error_and_not_a_crash(stack, start):
    source = f"""
        import sys, threading, tripword
        breaker = tripword.Breaker("b")

        @breaker
        def plain(): plain()

        def through_call(): breaker.call(through_call)

        @breaker
        def rows(): yield from rows()

        @breaker
        async def wait(): await wait()

        def main():
            try:
                {start}
            except RecursionError:
                print(breaker.snapshot().failures, flush=True)

        sys.setrecursionlimit(1_000_000)
        threading.stack_size({stack})
        threading.Thread(target=main).start()
    """
    assert run_python(source).stdout == "1\n"
