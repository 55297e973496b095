"""What a caller gets from a call that is not over. test_conformance.py has their outcomes."""

import asyncio
import contextlib
import functools
import io
import threading

import anyio
import pytest
from support import Down, down, ended, until_async

from tripword import Limits, Rejected

pytestmark = pytest.mark.anyio
only_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])


def traced(function):
    return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))


async def echo(value):
    await anyio.sleep(0)
    return value


def rows():
    yield 1


@pytest.fixture
def queue(clock):
    """One slot, and a queue that a blocked thread would never leave."""
    return Limits(max_requests=1, max_pending_requests=9, pending_timeout="1h", clock=clock)


async def test_call_async_awaits_its_turn_before_it_calls(make, queue):
    breaker, held, called, seen = make(limits=queue), queue.acquire(), [], []

    def fetch(number):
        called.append(number)
        return echo(number) if number else number

    async def ask(number):
        seen.append(await breaker.call_async(fetch, number=number))

    async with anyio.create_task_group() as group:
        for number in range(3):
            group.start_soon(ask, number)
        await until_async(lambda: queue.usage("pending").in_use == 3)
        assert not called
        held.release()
    assert (sorted(seen), ended(breaker)) == ([0, 1, 2], {"successes": 3})


async def test_nothing_blocks_an_event_loop_for_a_slot(make, queue):
    breaker = make(limits=queue)
    calls = [
        lambda: breaker.call(lambda: echo(1)),
        lambda: breaker(traced(echo))(1),
        lambda: next(breaker(rows)()),
        breaker.acquire,
        queue.acquire,
    ]
    with queue.acquire():
        for call in calls:
            with pytest.raises(Rejected, match=r"no request slot.*call_async"):
                call()
    assert (queue.usage("pending").in_use, queue.usage().overflows) == (0, len(calls))
    assert breaker.snapshot().rejected == len(calls) - 1


async def test_a_plain_fallback_can_be_awaited_if_a_wrapped_async_def_could(breaker):
    breaker.force_open()
    assert await breaker(traced(echo), fallback=lambda error, value: "stale")(1) == "stale"


def test_a_wrapper_that_runs_its_async_def_stays_plain(breaker):
    blocking = functools.wraps(echo)(lambda value: asyncio.run(echo(value)))
    guarded = breaker(blocking, fallback=lambda error, value: "stale")
    assert guarded(1) == 1
    breaker.force_open()
    assert guarded(1) == "stale"


def test_what_has_other_uses_is_returned_as_it_is(breaker):
    class Response:
        def __init__(self):
            self.status = 200

        def __enter__(self): ...

        def __exit__(self, *error): ...

    class Model(type):
        def __getattr__(cls, field):
            return field

    values = [
        Model("Row", (), {})(),
        None,
        io.StringIO(),
        threading.Lock(),
        Response(),
        iter([]),
        Response,
        rows,
    ] * 2
    for value in values:
        assert breaker.call(lambda it: it, value) is value
    assert ended(breaker) == {"successes": len(values)}


def test_a_class_that_becomes_a_context_manager_is_seen_anew(breaker):
    class Late: ...

    breaker.call(Late), breaker.call(Late)
    Late.__enter__, Late.__exit__ = down, down
    with pytest.raises(Down), breaker.call(Late):
        pass
    assert ended(breaker) == {"successes": 2, "failures": 1}


@only_asyncio
async def test_a_future_is_returned_as_it_is(breaker, anyio_backend):
    pending, done = (asyncio.get_running_loop().create_future() for _ in range(2))
    done.set_result(1)
    assert [breaker.call(lambda it: it, future) for future in (pending, done)] == [pending, done]
    assert ended(breaker) == {"successes": 1}


class Client:
    host = "cache"

    def __await__(self):
        return echo(self).__await__()

    def __len__(self):
        return 3

    def close(self):
        return "closed"


async def test_an_awaitable_client_keeps_its_uses_and_each_await_is_a_call(make, queue):
    breaker, real = make(limits=queue), Client()
    client = breaker.call(lambda: real)
    client.port = 6379
    assert (client.host, real.port, len(client), client.close()) == ("cache", 6379, 3, "closed")
    assert isinstance(client, Client) and repr(client) == repr(real)
    assert queue.usage().in_use == 0
    assert await client is await client is real
    assert ended(breaker) == {"ignored": 1, "successes": 2}
    breaker.force_open()
    with pytest.raises(Rejected):
        await client


async def test_a_fallback_answers_an_awaitable_that_cannot_be_entered(breaker):
    class Request:
        __await__ = __aenter__ = __aexit__ = down

    guarded = breaker(Request, fallback=lambda error: "stale", fallback_on_failure=True)
    async with guarded() as response:
        assert response == await guarded() == "stale"


def test_a_block_is_classified_by_what_it_was_given(make):
    breaker = make(classify=lambda status: status)
    with breaker.call(contextlib.nullcontext, 503):
        pass
    with breaker.call(contextlib.suppress, Down):
        down()
    assert ended(breaker) == {"failures": 2}


def test_a_blocks_own_time_is_not_counted(make, clock):
    breaker = make(slow_call=2)

    @breaker
    @contextlib.contextmanager
    def connection(delay):
        yield clock.advance(delay)

    with connection(1):
        clock.advance(60)
    with connection(3):
        pass
    assert ended(breaker) == {"successes": 1, "failures": 1}


@only_asyncio
async def test_call_timeout_cancels_entering(make, anyio_backend):
    breaker = make(call_timeout="5ms", fail_on=Down, consecutive_failures=1)

    @breaker
    @contextlib.asynccontextmanager
    async def connection():
        yield await anyio.sleep_forever()

    with pytest.raises(TimeoutError):
        async with connection():
            pass
    assert breaker.snapshot().last_failure == "timeout"


def test_a_context_manager_that_decorates_guards_each_call(breaker):
    @breaker(contextlib.contextmanager(rows))()
    def lookup():
        raise Down

    for error in (Down, Down, Down, Rejected):
        with pytest.raises(error):
            lookup()
