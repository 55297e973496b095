import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
from support import PATIENCE, ended, run_python, trip, until, until_async

from tripword import Limits, Rejected
from tripword._native import retrying


@pytest.fixture
def limits(clock):
    """One slot and a queue, whose waiters time out only when the clock is advanced."""
    return Limits(max_requests=1, max_pending_requests=100, clock=clock)


def pending(limits):
    return limits.usage("pending").in_use


def test_each_resource_and_priority_has_its_own_ceiling():
    limits = Limits(name="pool", max_connections=1, max_requests=0, high={"max_connections": 2})
    with limits.acquire("connection"), limits.acquire("connection", priority="high"):
        assert limits.try_acquire("connection") is None
        assert limits.try_acquire("connection", priority="high") is not None
        with pytest.raises(Rejected) as caught:
            limits.acquire()
    error, usage = caught.value, limits.usage("connection")
    assert (error.name, error.reason, error.resource) == ("pool", "overloaded", "request")
    assert (usage.in_use, usage.remaining, usage.peak, usage.overflows) == (0, 1, 1, 1)


def test_a_slot_is_given_back_once(limits):
    slot = limits.acquire(retry=True)
    assert limits.usage("retry").in_use == 1
    slot.release()
    slot.release()
    del slot
    limits.try_acquire(retry=True)
    assert limits.usage().in_use == limits.usage("retry").in_use == 0


def test_the_retry_budget_follows_the_traffic(make):
    breaker = make(limits=Limits(retry_budget_percent=20))
    held = [breaker.acquire() for _ in range(5)] + [breaker.acquire(retry=True) for _ in range(3)]
    with pytest.raises(Rejected, match="no retry slot"):
        breaker.acquire(retry=True)
    held += [breaker.acquire() for _ in range(42)]
    assert breaker.limits.usage("retry").limit == 10


def test_bad_keys_are_named_and_an_update_keeps_the_counts(limits):
    for bad, name in [({"max_request": 1}, "max_requests"), ({"high": 5}, "high")]:
        with pytest.raises(TypeError, match=name):
            Limits(**bad)
    with pytest.raises(ValueError, match="resource"):
        limits.acquire("socket")
    with pytest.raises(ValueError, match="timeout"):
        limits.acquire(timeout=-1)
    with limits.acquire():
        limits.update(max_requests=3, high={"max_retries": 1})
        assert limits.usage().remaining == 2
    assert limits.settings(priority="high")["max_retries"] == 1


def test_threads_are_served_in_order(make, limits):
    served, held = [], limits.acquire()
    guarded = make(limits=limits)(served.append)
    with ThreadPoolExecutor(5) as pool:
        for turn in range(5):
            pool.submit(guarded, turn)
            until(lambda turn=turn: pending(limits) == turn + 1)
        held.release()
    assert served == list(range(5))


def test_a_waiter_is_woken_and_does_not_sleep_out_its_timeout():
    limits = Limits(max_requests=1, max_pending_requests=2, pending_timeout="1h")

    async def wait():
        async with limits.acquire_async():
            pass

    for work in (limits.acquire, lambda: anyio.run(wait), lambda: anyio.run(wait, backend="trio")):
        held, thread = limits.acquire(), threading.Thread(target=work, daemon=True)
        thread.start()
        until(lambda: pending(limits))
        held.release()
        thread.join(PATIENCE)
        assert not thread.is_alive()


def test_a_wait_ends_at_the_callers_own_timeout():
    limits = Limits(max_requests=0, max_pending_requests=1, pending_timeout="1h")

    async def wait():
        await limits.acquire_async(timeout=0.005)

    with pytest.raises(Rejected, match="no request slot"):
        limits.acquire(timeout=0.005)
    for backend in ("asyncio", "trio"):
        with pytest.raises(Rejected, match="no request slot"):
            anyio.run(wait, backend=backend)


def test_a_blocked_thread_answers_ctrl_c():
    source = """
        import signal, threading, time, tripword
        signal.signal(signal.SIGINT, signal.default_int_handler)
        limits = tripword.Limits(max_requests=0, max_pending_requests=1, pending_timeout="1h")
        breaker = tripword.Breaker("b", limits=limits)

        def interrupt():
            while not limits.usage("pending").in_use:
                time.sleep(0.001)
            time.sleep(0.2)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

        threading.Thread(target=interrupt).start()
        try:
            breaker(fallback=print)(int)()
        except KeyboardInterrupt:
            print("interrupted", limits.usage("pending").in_use)
    """
    assert run_python(source).stdout == "interrupted 0\n"


@pytest.mark.anyio
async def test_tasks_are_served_in_order_and_a_cancelled_one_is_passed_over(make, limits):
    breaker, served, held = make(limits=limits), [], limits.acquire()
    scopes = [anyio.CancelScope() for _ in range(4)]

    @breaker
    async def serve(turn):
        served.append(turn)

    async def caller(turn):
        with scopes[turn]:
            await serve(turn)

    async with anyio.create_task_group() as group:
        for turn in range(4):
            group.start_soon(caller, turn)
            await until_async(lambda turn=turn: pending(limits) == turn + 1)
        scopes[1].cancel()
        await until_async(lambda: pending(limits) == 3)
        held.release()
    assert served == [0, 2, 3]
    assert (limits.usage().in_use, ended(breaker)) == (0, {"successes": 3})


def test_a_task_cancelled_as_it_is_given_the_slot_passes_it_on(limits):
    async def main():
        held = limits.acquire()
        first, second = (asyncio.create_task(limits.acquire_async()) for _ in range(2))
        await until_async(lambda: pending(limits) == 2)
        held.release()
        first.cancel()
        with await second:
            assert first.cancelled()

    asyncio.run(main())
    assert limits.usage().in_use == 0


@pytest.mark.anyio
async def test_a_waiter_meets_its_timeout_or_a_breaker_that_has_opened(make, limits, clock):
    breaker, reasons = make(limits=limits, consecutive_failures=1), []
    guarded = breaker(fallback=lambda error: reasons.append(error.reason))(anyio.sleep_forever)
    held = breaker.acquire()
    for end_the_wait in (lambda: clock.advance(1), held.failure):
        async with anyio.create_task_group() as group:
            group.start_soon(guarded)
            await until_async(lambda: pending(limits))
            end_the_wait()
    assert reasons == ["overloaded", "open"]
    assert limits.usage().in_use == 0


def test_a_call_refused_by_a_limit_uses_no_probe(make, clock):
    limits = Limits(max_requests=1, high={"max_requests": 1})
    breaker = make(limits=limits)
    trip(breaker)
    clock.advance(10)
    with limits.acquire():
        assert breaker.try_acquire() is None
        assert breaker(priority="high")(int)("7") == 7
    assert breaker.state == "closed"
    assert breaker.limits == limits


def test_the_ceiling_holds_under_threads():
    limits = Limits(max_requests=3, max_pending_requests=8, pending_timeout=PATIENCE)

    def work(_):
        for _ in range(300):
            with limits.acquire():
                threading.Event().wait(0.00001)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert limits.usage().peak <= 3
    assert limits.usage().in_use == pending(limits) == 0


def test_a_call_is_a_retry_while_the_context_says_so(make):
    breaker = make(limits=Limits(max_retries=0))
    token = retrying.set([True])
    try:
        for call in breaker(int), breaker.acquire:
            with pytest.raises(Rejected, match="no retry slot"):
                call()
        retrying.get().clear()
        assert breaker.call(int) == 0
    finally:
        retrying.reset(token)


def test_a_forked_child_starts_with_no_slot_and_no_waiter():
    source = """
        import os, threading, time, tripword, warnings
        warnings.simplefilter("ignore")
        limits = tripword.Limits(max_requests=1, max_pending_requests=1, pending_timeout="1h")
        with limits.acquire():
            threading.Thread(target=limits.acquire).start()
            while not limits.usage("pending").in_use:
                time.sleep(0.001)
            child = os.fork()
        if child:
            os.waitpid(child, 0)
        else:
            limits.acquire().release()
            print(limits.usage().in_use, limits.usage("pending").in_use, flush=True)
            os._exit(0)
    """
    assert run_python(source).stdout == "0 0\n"
