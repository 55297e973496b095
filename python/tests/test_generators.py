"""A generator of either kind is one call, from its first step to its end."""

import contextlib
import inspect

import anyio
import pytest
from support import Down, ended, trip, until_async

from tripword import Limits, Rejected

pytestmark = pytest.mark.anyio


def rows(*items):
    for item in items:
        if item is Down:
            raise Down
        yield item
    return "end"


async def async_rows(*items):
    for item in items:
        await anyio.sleep(0)
        if item is Down:
            raise Down
        yield item


async def listed(items):
    return [item async for item in items]


def test_a_generator_is_admitted_at_its_first_step(breaker):
    made = breaker(rows)(1)
    assert inspect.isgenerator(made)
    with pytest.raises(TypeError, match="just-started"):
        made.send(1)
    assert breaker.snapshot().admitted == 0
    trip(breaker)
    with pytest.raises(Rejected):
        next(made)
    assert list(made) == []


def test_a_generator_keeps_send_throw_and_its_return_value(breaker):
    @breaker
    def talk():
        try:
            yield (yield "first")
        except KeyError:
            yield "caught"
        return 1, 2

    def outer():
        yield (yield from talk())

    made = outer()
    assert [next(made), made.send("echo"), made.throw(KeyError())] == ["first", "echo", "caught"]
    assert ended(breaker) == {}
    assert next(made) == (1, 2)
    assert ended(breaker) == {"successes": 1}


def test_a_generator_that_is_closed_or_dropped_after_yielding_has_succeeded(breaker):
    closed, dropped, unstarted = (breaker(rows)(1, 2) for _ in range(3))
    next(closed), next(dropped)
    closed.close()
    unstarted.close()
    del dropped
    assert list(unstarted) == []
    assert ended(breaker) == {"successes": 2}


def test_a_generator_can_fail_part_way_and_fall_back(breaker):
    with pytest.raises(Down):
        list(breaker(rows)(1, Down))
    guarded = breaker(fallback=lambda error, *items: ["stale"], fallback_on_failure=True)(rows)
    assert [list(guarded(1, Down)) for _ in range(3)] == [[1, "stale"], [1, "stale"], ["stale"]]


@pytest.mark.parametrize("returned", [False, True])
@pytest.mark.parametrize(
    ("delays", "tally"), [((1, 1, 1), "successes"), ((3, 1), "failures"), ((1, 3, 1), "failures")]
)
async def test_slow_call_applies_to_each_item_and_not_to_the_readers_time(
    make, clock, returned, delays, tally
):
    breaker = make(slow_call=2)

    def paced():
        yield from map(clock.advance, delays)

    async def async_paced():
        for item in paced():
            yield item

    def guard(function):
        return breaker((lambda: function()) if returned else function)

    for _ in guard(paced)():
        clock.advance(60)
    async for _ in guard(async_paced)():
        clock.advance(60)
    with breaker.acquire() as permit:
        for _ in paced():
            permit.item_arrived()
            clock.advance(60)
            permit.item_awaited()
    assert ended(breaker) == {tally: 3}


def test_a_generator_makes_a_context_manager(breaker):
    with contextlib.contextmanager(breaker(rows))(1) as value:
        assert value == 1
    with pytest.raises(Down), contextlib.contextmanager(breaker(rows))(1):
        raise Down
    assert ended(breaker) == {"successes": 1, "failures": 1}


def test_a_generator_that_resumes_itself_gets_the_usual_error(breaker):
    @breaker
    def reentrant():
        yield next(made)

    made = reentrant()
    with pytest.raises(ValueError, match="already executing"):
        next(made)


async def test_an_async_generator_is_admitted_at_its_first_step(breaker):
    items = (None, (1, 2), StopIteration(3), KeyError())
    assert await listed(breaker(async_rows)(*items)) == list(items)
    made = breaker(async_rows)(1)
    assert inspect.isasyncgen(made)
    with pytest.raises(TypeError, match="just-started"):
        await made.asend(1)
    assert ended(breaker) == {"successes": 1}
    trip(breaker)
    with pytest.raises(Rejected):
        await anext(made)
    assert await listed(made) == []


async def test_an_async_generator_keeps_asend_athrow_and_aclose(breaker):
    cleaned = []

    @breaker
    async def talk():
        try:
            yield (yield "first")
        except KeyError:
            yield "caught"
        finally:
            await anyio.sleep(0)
            cleaned.append(ended(breaker))

    made = talk()
    assert (await anext(made), await made.asend("echo")) == ("first", "echo")
    assert await made.athrow(KeyError()) == "caught"
    await made.aclose()
    await made.aclose()
    await talk().aclose()
    assert (cleaned, ended(breaker)) == ([{}], {"successes": 1})


async def test_an_async_generator_makes_a_context_manager(breaker):
    manager = contextlib.asynccontextmanager(breaker(async_rows))
    async with manager(1) as value:
        assert value == 1
    with pytest.raises(Down):
        async with manager(1):
            raise Down
    assert ended(breaker) == {"successes": 1, "failures": 1}


@pytest.mark.filterwarnings("ignore::ResourceWarning")
async def test_leaving_an_async_generator_after_an_item_succeeds(breaker):
    async for _ in breaker(async_rows)(1, 2):
        break
    assert ended(breaker) == {"successes": 1}


async def stale_coroutine(error, *items):
    return ["stale"]


@pytest.mark.parametrize(
    "fallback", [lambda *_: ["stale"], lambda *_: async_rows("stale"), stale_coroutine]
)
async def test_an_async_generator_can_fail_part_way_and_fall_back(breaker, fallback):
    with pytest.raises(Down):
        await listed(breaker(async_rows)(1, Down))
    guarded = breaker(fallback=fallback, fallback_on_failure=True)(async_rows)
    seen = [await listed(guarded(1, Down)) for _ in range(3)]
    assert seen == [[1, "stale"], [1, "stale"], ["stale"]]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("pause", [0, 1])
async def test_call_timeout_cancels_an_async_generator(make, clock, pause, anyio_backend):
    breaker = make(call_timeout="5ms")

    @breaker
    async def hang():
        yield 1
        await anyio.sleep_forever()

    with pytest.raises(TimeoutError):
        async for _ in hang():
            clock.advance(pause)
    assert ended(breaker) == {"failures": 1}


@pytest.mark.filterwarnings("ignore:coroutine method .asend.")
async def test_an_async_generator_waits_its_turn_and_holds_its_slot_to_the_end(make, clock):
    limits = Limits(max_requests=1, max_pending_requests=1, clock=clock)
    made, held = make(limits=limits)(async_rows)(1, 2), limits.acquire()

    async def first():
        assert await anext(made) == 1

    async with anyio.create_task_group() as group:
        group.start_soon(first)
        await until_async(lambda: limits.usage("pending").in_use)
        with pytest.raises(RuntimeError, match="already running"):
            await anext(made)
        held.release()
    assert limits.usage().in_use == 1
    assert await listed(made) == [2]
    assert limits.usage().in_use == 0
