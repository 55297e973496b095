"""Every shape of callable, with every shape of result and every ending, against one table."""

import asyncio
import concurrent.futures
import contextlib
import functools
import gc
import types

import pytest
from support import Down, ended

from tripword import Breaker, Limits, Rejected


class Mistake(Exception):
    pass


class NotFound(Exception):
    pass


def from_a_rejection():
    error = Down()
    error.__cause__ = Rejected("other", "open")
    return error


# How the work ends, and the one tally that it must add to.
TABLE = {
    "answers": (lambda: None, "successes"),
    "fails": (Down, "failures"),
    "raises what ignore picks": (Mistake, "ignored"),
    "raises what succeed_on picks": (NotFound, "successes"),
    "is rejected by another breaker": (lambda: Rejected("other", "open"), "ignored"),
    "raises from a rejection": (from_a_rejection, "ignored"),
    "is cancelled": (asyncio.CancelledError, "abandoned"),
}


# Shapes of result. Each puts `work` off in its own way, and says how a caller gets it done.


async def as_it_is(result):
    return result


async def awaited(result):
    return await result


async def as_a_task(result):
    return await asyncio.create_task(result)


async def iterated(result):
    return list(result)[-1]


async def iterated_async(result):
    return [item async for item in result][-1]


async def entered(result):
    with result as value:
        return value


async def entered_async(result):
    async with result as value:
        return value


async def waited_for(result):
    result.run()
    return result.result()


def generator(work):
    yield "first"
    yield work()


async def async_generator(work):
    yield "first"
    await asyncio.sleep(0)
    yield work()


async def coroutine(work):
    await asyncio.sleep(0)
    return work()


@types.coroutine
def generator_based_coroutine(work):
    yield
    return work()


class Awaitable:
    def __init__(self, work):
        self._work = work

    def __await__(self):
        return coroutine(self._work).__await__()


class Request(Awaitable):
    """As aiohttp's `session.get` returns."""

    def __init__(self, work):
        self._coroutine = coroutine(work)

    def __await__(self):
        return self._coroutine.__await__()

    def send(self, value):
        return self._coroutine.send(value)

    def throw(self, *error):
        return self._coroutine.throw(*error)

    def close(self):
        self._coroutine.close()

    async def __aenter__(self):
        return await self._coroutine

    async def __aexit__(self, *error): ...


class Query(Awaitable):
    def limit(self, count): ...


def asyncio_task(work):
    return asyncio.ensure_future(coroutine(work))


class ThreadFuture(concurrent.futures.Future):
    def __init__(self, work):
        super().__init__()
        self._work = work

    def run(self):
        try:
            self.set_result(self._work())
        except BaseException as error:
            self.set_exception(error)


class Call:
    """As grpc.aio's: it tells that it is done, but not how."""

    def __init__(self, work):
        self._work, self._callbacks = work, []

    def add_done_callback(self, callback):
        self._callbacks.append(callback)

    async def _run(self):
        try:
            return await coroutine(self._work)
        finally:
            for callback in self._callbacks:
                callback(self)


class UnaryCall(Call):
    def __await__(self):
        return self._run().__await__()


class StreamCall(Call):
    async def __aiter__(self):
        yield "first"
        yield await self._run()


class SyncStreamCall(Call):
    def __iter__(self):
        return generator(self._work)


@contextlib.contextmanager
def fails_to_enter(work):
    yield work()


@contextlib.contextmanager
def fails_to_leave(work):
    yield "answer"
    work()


@contextlib.asynccontextmanager
async def async_fails_to_enter(work):
    yield await coroutine(work)


@contextlib.asynccontextmanager
async def async_fails_to_leave(work):
    yield "answer"
    await coroutine(work)


class Manager:
    def __init__(self, work):
        self._work = work

    def __enter__(self):
        return self._work

    def __exit__(self, *error): ...

    async def __aenter__(self):
        return self._work

    async def __aexit__(self, *error): ...


async def in_its_block(result):
    with result as work:
        return work()


async def in_its_async_block(result):
    async with result as work:
        return await coroutine(work)


RESULTS = {
    "value": (lambda work: work(), as_it_is),
    "generator": (generator, iterated),
    "generator expression": (lambda work: (work() for _ in "a"), iterated),
    "async generator": (async_generator, iterated_async),
    "coroutine": (coroutine, awaited),
    "coroutine in a task": (coroutine, as_a_task),
    "generator-based coroutine": (generator_based_coroutine, awaited),
    "awaitable": (Awaitable, awaited),
    "request": (Request, awaited),
    "request in a task": (Request, as_a_task),
    "request, entered": (Request, entered_async),
    "query": (Query, awaited),
    "task": (asyncio_task, awaited),
    "thread's future": (ThreadFuture, waited_for),
    "unary call": (UnaryCall, awaited),
    "stream call": (StreamCall, iterated_async),
    "sync stream call": (SyncStreamCall, iterated),
    "entering": (fails_to_enter, entered),
    "leaving": (fails_to_leave, entered),
    "block": (Manager, in_its_block),
    "async entering": (async_fails_to_enter, entered_async),
    "async leaving": (async_fails_to_leave, entered_async),
    "async block": (Manager, in_its_async_block),
}

# A probe carries the calls that its work makes, unless that runs apart from its caller.
RUN_BY_THEMSELVES = {"task", "thread's future", "unary call", "stream call", "sync stream call"}


# Shapes of callable. Each guards `make`, and gives what is called with the work.


def traced(function):
    return functools.wraps(function)(lambda *args: function(*args))


def member(name, dress=lambda guarded: guarded):
    def guard(breaker, make):
        function = dress(breaker(lambda owner, work: make(work)))
        return getattr(type("Shop", (), {name: function})(), name)

    return guard


def of_callable_object(breaker, make):
    class Service:
        def __call__(self, work):
            return make(work)

    return breaker(Service())


def of_class_getitem(breaker, make):
    class Table:
        @breaker
        def __class_getitem__(cls, work):
            return make(work)

    return lambda work: Table[work]


def copied_by_its_parts(breaker, make):
    guarded = breaker(make)
    return types.FunctionType(guarded.__code__, {}, closure=guarded.__closure__)


CALLABLES = {
    "decorated": lambda breaker, make: breaker(make),
    "call": lambda breaker, make: functools.partial(breaker.call, make),
    "lambda": lambda breaker, make: breaker(lambda work: make(work)),
    "partial": lambda breaker, make: breaker(functools.partial(make)),
    "callable object": of_callable_object,
    "method": member("lookup"),
    "class method": member("lookup", classmethod),
    "__init_subclass__": member("__init_subclass__"),
    "__class_getitem__": of_class_getitem,
    "decorator above": lambda breaker, make: traced(breaker(make)),
    "decorator below": lambda breaker, make: breaker(traced(make)),
    "lru_cache below": lambda breaker, make: breaker(functools.lru_cache(0)(make)),
    "breaker above": lambda breaker, make: Breaker("outer")(traced(breaker(make))),
    "breaker below": lambda breaker, make: breaker(traced(Breaker("inner")(make))),
    "copy": copied_by_its_parts,
}


@pytest.fixture
def limits():
    return Limits(max_requests=9)


@pytest.fixture
def breaker(make, limits):
    return make(limits=limits, ignore=Mistake, succeed_on=NotFound)


def check(make, limits, shape, use):
    """`use(breaker, work)` makes a guarded call, and gets its work done."""
    for ending, (make_error, tally) in TABLE.items():
        breaker, error = make(limits=limits, ignore=Mistake, succeed_on=NotFound), make_error()

        def work(error=error, breaker=breaker):
            assert limits.usage().in_use == 1
            assert not {"successes", "failures"} & ended(breaker).keys()
            if error:
                raise error
            return "answer"

        async def main(breaker=breaker, work=work):
            try:
                return await use(breaker, work)
            except BaseException as raised:
                return raised

        seen, tallies = asyncio.run(main()), ended(breaker)
        assert seen == (error or "answer") or type(seen) is asyncio.CancelledError, ending
        if shape == "query":
            # To make it is no call.
            tallies["ignored"] -= 1
        assert {name: count for name, count in tallies.items() if count} == {tally: 1}, ending
        assert limits.usage().in_use == 0, ending


@pytest.mark.parametrize("shape", RESULTS)
@pytest.mark.parametrize("callable_", CALLABLES)
def test_the_work_decides_the_outcome(make, limits, callable_, shape):
    produce, consume = RESULTS[shape]
    check(
        make,
        limits,
        shape,
        lambda breaker, work: consume(CALLABLES[callable_](breaker, produce)(work)),
    )


@pytest.mark.parametrize("shape", [name for name, it in RESULTS.items() if it[1] is awaited])
def test_call_async_awaits_what_is_returned(make, limits, shape):
    produce = RESULTS[shape][0]
    check(make, limits, None, lambda breaker, work: breaker.call_async(produce, work))


# Awaiting a client gives the client, so such a result of an `async def` is a plain value.
@pytest.mark.parametrize(
    "shape", [name for name, it in RESULTS.items() if it[0] not in (Awaitable, Request, Query)]
)
def test_the_result_of_an_async_def_is_followed_too(make, limits, shape):
    produce, consume = RESULTS[shape]

    async def produce_later(work):
        await asyncio.sleep(0)
        return produce(work)

    async def use(breaker, work):
        return await consume(await breaker(produce_later)(work))

    check(make, limits, shape, use)


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize("shape", [name for name in RESULTS if name not in ("value", "task")])
@pytest.mark.parametrize("callable_", ["lambda", "breaker above", "breaker below"])
def test_work_that_is_never_done_is_no_success_and_keeps_no_slot(breaker, limits, callable_, shape):
    result = CALLABLES[callable_](breaker, lambda work: RESULTS[shape][0](work))(pytest.fail)
    assert limits.usage().in_use == (shape != "query")
    del result
    if limits.usage().in_use:
        gc.collect()
    assert ended(breaker) == {"ignored" if shape == "query" else "abandoned": 1}
    assert limits.usage().in_use == 0


@pytest.mark.parametrize("shape", RESULTS)
@pytest.mark.parametrize("callable_", CALLABLES)
def test_three_failures_open_it_and_a_probe_closes_it(make, clock, callable_, shape):
    breaker, (produce, consume), shared = make(), RESULTS[shape], Down()
    guarded = CALLABLES[callable_](breaker, produce)

    def work():
        raise shared

    async def main():
        for error in (Down, Down, Down, Rejected):
            with pytest.raises(error):
                await consume(guarded(work))
        clock.advance(10)
        await consume(guarded(int if shape in RUN_BY_THEMSELVES else breaker(int)))

    asyncio.run(main())
    assert breaker.state == "closed"
