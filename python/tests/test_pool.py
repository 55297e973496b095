"""A pool of endpoints."""

import asyncio
import collections
import contextlib
import copy
import gc
import inspect
import itertools
import os
import pickle
import weakref

import cloudpickle
import pytest

import tripword
from tripword import Cause, Limits, ManualClock, Pool, Reason, Rejected, State


def totals(pool):
    snapshots = [pool[name].snapshot() for name in pool]
    return sum(s.successes for s in snapshots), sum(s.failures for s in snapshots)


def test_calls_are_spread_and_get_their_arguments():
    pool = Pool("search", ["a", "b", "c"], clock=ManualClock())
    answers = [pool.call(lambda *args, **kwargs: (args, kwargs), "tea", n=1) for _ in range(300)]
    counts = collections.Counter(args[0] for args, _ in answers)
    assert all(args[1:] == ("tea",) and kwargs == {"n": 1} for args, kwargs in answers)
    assert sorted(counts) == ["a", "b", "c"] and min(counts.values()) > 70


def test_an_outlier_is_ejected_logged_and_counted(caplog):
    clock, events, turns = ManualClock(), [], itertools.count()
    pool = Pool("search", ["a", "b", "c"], clock=clock)
    pool.on_transition(events.append)

    def fetch(endpoint):
        clock.advance(0.01)
        if endpoint == "a" and next(turns) % 2 == 0:
            raise ConnectionError

    for _ in range(3000):
        with contextlib.suppress(ConnectionError):
            pool.call(fetch)
    a, b, _ = pool.endpoints()
    assert (a.name, a.state, a.ejected, a.ejections, a.in_flight) == ("a", State.CLOSED, True, 1, 0)
    assert (b.ejected, b.success_rate, b.latency) == (False, 1, pytest.approx(0.01))
    assert [(e.name, e.cause, e.label) for e in events] == [("a", Cause.EJECTED, "ConnectionError")]
    assert 'pool "search": endpoint "a": ejected' in caplog.text
    assert 'ejected{pool="search",breaker="a"} 1' in tripword.prometheus_text(pool)


def test_settings_and_classifiers_apply_to_each_endpoint():
    pool = Pool("search", ["a", "b"], consecutive_failures=1, cool_down=60, ignore=KeyError)
    with pytest.raises(KeyError):
        pool.call(lambda endpoint: {}[endpoint])
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            pool.call(lambda endpoint: 1 / 0)
    with pytest.raises(Rejected) as caught:
        pool.acquire()
    assert (caught.value.name, caught.value.reason) == ("search", Reason.NO_ENDPOINT)
    assert 0 < caught.value.retry_after <= 61
    assert pool.try_acquire() is None


def test_a_permit_names_an_endpoint_that_is_not_avoided():
    pool = Pool("search", ["a", "b"])
    for _ in range(20):
        with pool.acquire(avoid=["a"]) as permit:
            assert (permit.name, pool.endpoints()[1].in_flight) == ("b", 1)
    assert pool.try_acquire(avoid=["a", "b"]).name in pool


def test_the_list_can_change_under_a_call():
    pool = Pool("search", ["a"])
    with pool.acquire() as permit:
        pool.set_endpoints(name for name in "bc")
    assert permit.breaker.snapshot().successes == 1
    assert (list(pool), len(pool), "a" in pool) == (["b", "c"], 2, False)
    with pytest.raises(KeyError):
        pool["a"]


@pytest.mark.parametrize(
    ("endpoints", "error", "message"),
    [
        ([], ValueError, "at least one"),
        (["a", "a"], ValueError, "listed twice"),
        (map(str, itertools.count()), ValueError, "at most 10000"),
        ("http://a", TypeError, "a list of names"),
        ([1], TypeError, "a string"),
    ],
)
def test_a_bad_list_is_refused(endpoints, error, message):
    with pytest.raises(error, match=message):
        Pool("search", endpoints)


def plain(endpoint, fails):
    return endpoint * (1 // (not fails))


async def coroutine(endpoint, fails):
    await asyncio.sleep(0)
    return plain(endpoint, fails)


def generator(endpoint, fails):
    yield plain(endpoint, fails)


async def async_generator(endpoint, fails):
    yield plain(endpoint, fails)


async def outcome_of(result):
    if inspect.isawaitable(result):
        result = await result
    if hasattr(result, "__aiter__"):
        return "".join([item async for item in result])
    return "".join(result)


@pytest.mark.parametrize("way", ["call", "call_async", "decorator"])
@pytest.mark.parametrize(
    "function", [plain, coroutine, generator, async_generator, lambda *args: coroutine(*args)]
)
def test_every_kind_of_function_counts_when_its_work_is_done(way, function):
    pool = Pool("search", ["a"])
    call = pool(function) if way == "decorator" else lambda it: getattr(pool, way)(function, it)

    async def main():
        assert await outcome_of(call(False)) == "a"
        with pytest.raises(ZeroDivisionError):
            await outcome_of(call(True))

    asyncio.run(main())
    assert (totals(pool), pool.endpoints()[0].in_flight) == ((1, 1), 0)


KINDS = [plain, coroutine, generator, async_generator]


@pytest.mark.parametrize("function", KINDS)
def test_a_fallback_answers_a_rejection_and_if_asked_a_failure(function):
    pool, seen = Pool("search", ["a"]), []

    def fallback(error, fails):
        seen.append((type(error), fails))
        return "z"

    strict = pool(function, fallback=fallback)
    lenient = pool(fallback=fallback, fallback_on_failure=True)(function)

    async def main():
        with pytest.raises(ZeroDivisionError):
            await outcome_of(strict(True))
        assert await outcome_of(lenient(True)) == "z"
        assert await outcome_of(lenient(fails=False)) == "a"
        pool["a"].force_open()
        assert await outcome_of(strict(fails=False)) == "z"

    asyncio.run(main())
    assert (seen, totals(pool)) == ([(ZeroDivisionError, True), (Rejected, False)], (1, 2))


@pytest.mark.parametrize("function", [coroutine, async_generator])
def test_an_async_fallback_answers_a_wait_in_vain(function):
    limits = Limits(max_requests=1, max_pending_requests=1, pending_timeout=0.01)
    pool = Pool("search", ["a"], limits=limits)

    async def fallback(error, fails):
        return error.reason

    with pool.acquire():
        answer = asyncio.run(outcome_of(pool(function, fallback=fallback)(False)))
    assert answer == "overloaded"
    with pytest.raises(TypeError, match="async function"):
        pool(plain, fallback=fallback)


@pytest.mark.parametrize("function", KINDS[1:])
def test_wrong_arguments_are_no_failure_of_the_endpoint(function):
    pool = Pool("search", ["a"])
    with pytest.raises(TypeError):
        asyncio.run(outcome_of(pool(function)(1, 2, 3)))
    assert (totals(pool), pool.endpoints()[0].in_flight) == ((0, 0), 0)


def test_an_async_generator_gets_what_is_sent_and_thrown():
    pool = Pool("search", ["a"])

    @pool
    async def echo(endpoint):
        try:
            yield (yield endpoint)
        except KeyError:
            yield "caught"

    async def main():
        items = echo()
        steps = [await anext(items), await items.asend(7), await items.athrow(KeyError())]
        await items.aclose()
        return steps

    assert (asyncio.run(main()), totals(pool)) == (["a", 7, "caught"], (1, 0))


def test_a_decorated_function_that_is_copied_by_value_stays_guarded():
    pool = Pool("search", ["a"])
    fetch = pool(lambda endpoint, *more: (endpoint, *more), fallback=lambda error: "z")
    copied = pickle.loads(cloudpickle.dumps(fetch))
    assert copied(*range(9)) == ("a", *range(9))
    pool["a"].force_open()
    assert copied() == "z"


def test_a_decorated_method_gets_its_endpoint_after_self():
    pool = Pool("search", ["a"])

    class Client:
        @pool(priority="high")
        async def fetch(self, endpoint, query):
            return self, endpoint, query

    client = Client()
    assert asyncio.run(client.fetch("tea")) == (client, "a", "tea")
    assert inspect.iscoroutinefunction(Client.fetch)
    assert str(inspect.signature(Client.fetch)) == "(self, query)"
    with pytest.raises(TypeError, match="parameter for the endpoint"):
        pool(lambda: None)


def test_tasks_queue_for_the_pools_limits_and_the_loop_is_never_blocked():
    pool = Pool("search", ["a", "b"], limits=Limits(max_requests=1, max_pending_requests=10))

    async def main():
        async with pool.acquire_async():
            tasks = [asyncio.create_task(pool.call_async(coroutine, False)) for _ in range(5)]
            await asyncio.sleep(0)
            with pytest.raises(Rejected, match="call_async"):
                pool.call(plain, False)
        return await asyncio.gather(*tasks)

    assert set(asyncio.run(main())) <= {"a", "b"} and totals(pool) == (6, 0)


def test_a_copy_is_the_same_pool_and_a_cycle_is_collected():
    pool = Pool("search", ["a", "b"])
    assert copy.deepcopy(pool) is pool and pickle.loads(pickle.dumps(pool)) is pool
    assert pickle.loads(pickle.dumps(pool["a"])) == pool["a"]
    pool.on_transition(lambda event, kept=pool["a"]: None)
    gone = weakref.ref(pool)
    del pool
    gc.collect()
    assert gone() is None


def test_tasks_queue_for_limits_that_the_host_shares(tmp_path):
    store = tmp_path / "circuits"
    limits = Limits(name="all", scope="host", store=store, max_requests=1, max_pending_requests=9)
    pool = Pool("search", ["a", "b"], scope="host", store=store, limits=limits)

    async def main():
        await asyncio.gather(*(pool.call_async(coroutine, False) for _ in range(5)))

    asyncio.run(main())
    assert totals(pool) == (5, 0)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_does_not_count_its_parents_calls_as_load():
    pool = Pool("search", ["a"])
    with pool.acquire():
        if (child := os.fork()) == 0:
            os._exit(pool.endpoints()[0].in_flight)
        assert (os.waitpid(child, 0)[1], pool.endpoints()[0].in_flight) == (0, 1)
