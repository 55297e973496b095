import asyncio
import gc
import inspect
import sys
import types
import warnings

import anyio
import pytest
from support import PATIENCE, Down, ended, trip

from tripword import Rejected

both = pytest.mark.anyio


async def echo(value):
    await anyio.sleep(0)
    if isinstance(value, Down):
        raise value
    return value


@types.coroutine
def pause():
    return (yield "paused")


@both
@pytest.mark.parametrize("value", [None, 0, (1, 2), (), StopIteration(1), KeyError()])
async def test_any_value_is_returned_as_it_is(breaker, value):
    assert await breaker(echo)(value) is value
    assert await breaker(breaker(echo))(value) is value


@both
async def test_an_exception_reaches_the_caller_with_its_traceback(breaker):
    error = Down()
    with pytest.raises(Down) as caught:
        await breaker(echo)(error)
    assert caught.value is error
    assert caught.traceback[-1].name == "echo"
    assert ended(breaker) == {"failures": 1}


def test_it_is_a_coroutine_to_asyncio_and_inspect(breaker):
    call = breaker(echo)(1)
    assert inspect.iscoroutine(call) and inspect.isawaitable(call) and asyncio.iscoroutine(call)
    assert inspect.getcoroutinestate(call) == inspect.CORO_CREATED

    async def main():
        task = asyncio.create_task(call)
        assert "echo" in repr(task)
        return await asyncio.gather(task, asyncio.wait_for(breaker(echo)(2), PATIENCE))

    assert asyncio.run(main()) == [1, 2]
    with pytest.raises(RuntimeError, match="reuse"):
        call.send(None)
    assert ended(breaker) == {"successes": 2}


def test_it_is_admitted_when_awaited_and_not_when_made(breaker):
    call = breaker(echo)(1)
    trip(breaker)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(Rejected):
            call.send(None)
        with pytest.raises(RuntimeError, match="reuse"):
            call.send(None)


def test_one_that_is_never_awaited_warns_and_counts_nothing(breaker):
    with pytest.warns(RuntimeWarning, match="'echo' was never awaited"):
        breaker(echo)(1)
    breaker(echo)(1).close()
    assert breaker.snapshot().admitted == 0


def test_closing_ignores_and_dropping_abandons(breaker):
    @breaker
    async def wait():
        return await pause()

    closed, dropped, sent = wait(), wait(), wait()
    assert [call.send(None) for call in (closed, dropped, sent)] == ["paused"] * 3
    closed.close()
    del dropped
    with pytest.raises(StopIteration) as stop:
        sent.send((1, 2))
    assert stop.value.value == (1, 2)
    assert ended(breaker) == {"ignored": 1, "abandoned": 1, "successes": 1}


@both
@pytest.mark.parametrize("fallback", [lambda error, value: type(error), None])
async def test_a_fallback_may_be_sync_or_async(breaker, fallback):
    async def async_fallback(error, value):
        await anyio.sleep(0)
        return type(error)

    guarded = breaker(fallback=fallback or async_fallback, fallback_on_failure=True)(echo)
    assert [await guarded(value=Down()) for _ in range(4)] == [Down, Down, Down, Rejected]


@both
async def test_classify_sees_the_awaited_value(make):
    breaker = make(classify=lambda value: value)
    for outcome in ("failure", "ignored", "success"):
        await breaker(echo)(outcome)
    assert ended(breaker) == {"failures": 1, "ignored": 1, "successes": 1}


@both
async def test_call_timeout_cancels_the_call_and_fails_whatever_the_classifiers_say(make):
    breaker, cleaned = make(call_timeout="5ms", fail_on=Down), []

    @breaker
    async def hang():
        try:
            await anyio.sleep_forever()
        finally:
            cleaned.append(True)

    with pytest.raises(TimeoutError, match="call_timeout"):
        await hang()
    await anyio.sleep(0.01)
    assert cleaned
    answered = breaker(fallback=type, fallback_on_failure=True)(anyio.sleep_forever)
    assert await answered() is TimeoutError
    assert ended(breaker) == {"failures": 2}


@both
async def test_calls_with_different_timeouts_each_meet_their_own(make):
    patient, hasty, done = make(call_timeout="1h"), make(call_timeout="5ms"), anyio.Event()
    assert await patient(echo)(1) == 1
    async with anyio.create_task_group() as group:
        group.start_soon(patient(done.wait))
        await anyio.sleep(0)
        for _ in range(2):
            with pytest.raises(TimeoutError):
                await hasty(anyio.sleep_forever)()
        done.set()
    assert ended(patient) == {"successes": 2}


def test_a_call_that_ended_in_time_is_not_cancelled_later(make):
    @make(call_timeout="5ms")
    async def quick():
        return 1

    async def main():
        await quick()
        await asyncio.sleep(0.03)

    asyncio.run(main())
    asyncio.run(main())


@both
async def test_an_outer_cancel_is_not_taken_for_call_timeout(make):
    breaker = make(call_timeout="1h")
    with anyio.move_on_after(0.001) as scope:
        await breaker(anyio.sleep_forever)()
    assert scope.cancelled_caught
    assert ended(breaker) == {"abandoned": 1}


def test_a_sync_call_sees_its_time_left_and_an_overrun_fails(make, clock):
    breaker = make(call_timeout=5)
    with breaker.acquire() as permit:
        clock.advance(2)
        assert permit.time_left == 3
    assert breaker.call(clock.advance, 5) is None
    assert ended(breaker) == {"successes": 1, "failures": 1}


@both
async def test_async_calls_leak_no_reference(make):
    breaker, token = make(call_timeout="1h"), object()
    guarded = breaker(fallback=lambda error, value: value)(echo)
    before = sys.getrefcount(token)
    for _ in range(5):
        await guarded(token)
        breaker.force_open()
        await guarded(value=token)
        breaker.reset()
    gc.collect()
    assert sys.getrefcount(token) == before
