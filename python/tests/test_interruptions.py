"""Exits, exceptions from outside the call, and a process in trouble."""

import asyncio
import contextlib
import gc
import subprocess
import sys
import threading
import weakref

import anyio
import pytest
from support import Down, down, ended, run_python, trip

from tripword import Registry, Rejected

if sys.version_info < (3, 11):
    from exceptiongroup import ExceptionGroup


def leave(_):
    sys.exit(7)


@pytest.mark.parametrize(
    "work",
    [
        "next(rows())",
        "fails()",
        "hooked().__anext__()",
        "hooked().asend(None)",
        "hooked().athrow(OSError)",
        "hooked().aclose()",
        "weakref.finalize(rows(), linger)",
        "Breaker('c', classify=Lingering())",
        "Breaker('c', fail_on=lambda error: Lingering()).call(int, '')",
        "[breaker.on_transition(lambda event: Lingering()), breaker.force_open()]",
        "breaker(Lingering())",
        "breaker(int, fallback=Lingering())",
        "setattr(breaker(lambda: 0), 'note', Lingering())",
        "weakref.finalize(breaker(lambda: 0), linger)",
        "Registry(classify=Lingering())",
        "weakref.finalize(Registry(), linger)",
        "weakref.finalize(Limits(), linger)",
        "Breaker('c', store=SlowPath())",
        "Registry(file=SlowPath())",
        "Registry.from_file(SlowPath())",
    ],
)
def test_the_interpreter_exits_while_a_daemon_thread_runs_a_finalizer_or_a_hook(work):
    run_python(f"""
        import gc, sys, threading, time, weakref
        from tripword import Breaker, Limits, Registry
        breaker, inside = Breaker("b"), threading.Semaphore(0)

        def linger(*_):
            inside.release()
            while True:
                time.sleep(0.0001)

        class Lingering:
            __del__ = __call__ = linger

        class SlowPath:
            __fspath__ = linger

        async def async_rows():
            yield

        def hooked():
            sys.set_asyncgen_hooks(firstiter=linger)
            return breaker.call(async_rows)

        class Late:
            def __del__(self, sleep=time.sleep):
                sleep(0.05)

        @breaker
        def rows():
            local = Lingering()
            yield

        @breaker(fallback=lambda error: None, fallback_on_failure=True)
        def fails():
            local = Lingering()
            raise OSError

        # Without the GIL, only the collector frees a decorated function.
        threading.Thread(target=lambda: (bool({work}), gc.collect()), daemon=True).start()
        inside.acquire()
        sys.modules["late"] = Late()
    """)


def test_a_collection_at_any_allocation_finds_no_half_made_object():
    run_python("""
        import gc
        from tripword import Breaker, Limits, Registry

        breaker, kept = Breaker("b"), []
        for threshold in range(1, 20):
            gc.set_threshold(threshold)
            for _ in range(200):
                kept += breaker(lambda: 0), Breaker("c"), Registry(), Limits()
                kept.append(breaker.call(lambda: (item for item in ())))
    """)


def test_an_exit_in_a_classifier_reaches_the_caller_after_the_call_is_recorded(make):
    breaker = make(classify=leave, fail_on=leave)

    async def nothing(): ...

    def block():
        with breaker.acquire():
            down()

    for call in breaker(int), breaker(down), block, lambda: breaker(nothing)().send(None):
        with pytest.raises(SystemExit, match="7"):
            call()
    assert ended(breaker) == {"ignored": 4}


def test_an_exit_in_a_listener_reaches_the_caller_after_the_other_listeners(make, clock):
    breaker, events = make(consecutive_failures=1), []
    breaker.on_transition(leave)
    breaker.on_transition(events.append)
    with pytest.raises(SystemExit):
        breaker.acquire().failure()
    clock.advance(10)
    for call in breaker(down), breaker.force_open:
        with pytest.raises(SystemExit):
            call()
    assert [event.new for event in events[:2]] == ["open", "half_open"]
    assert ended(breaker) == {"failures": 1, "abandoned": 1}


@pytest.mark.anyio
@pytest.mark.parametrize("error", [None, KeyError()])
async def test_call_timeout_spares_a_generator_whose_reader_is_late(make, clock, error):
    breaker, log = make(call_timeout="1h"), []

    @contextlib.asynccontextmanager
    @breaker
    async def connection():
        try:
            with anyio.CancelScope():
                yield
        finally:
            await anyio.sleep(0.005)
            log.append("closed")

    with contextlib.suppress(KeyError):
        async with connection():
            clock.advance("2h")
            if error:
                raise error
    assert (log, ended(breaker)) == (["closed"], {"failures" if error else "successes": 1})


@pytest.mark.anyio
async def test_a_fallback_does_not_answer_what_the_consumer_throws_in(breaker):
    guard = breaker(fallback=lambda error: ["stale"], fallback_on_failure=True)

    def connection():
        yield

    async def async_connection():
        yield

    with pytest.raises(KeyError), contextlib.contextmanager(guard(connection))():
        raise KeyError
    with pytest.raises(KeyError):
        async with contextlib.asynccontextmanager(guard(async_connection))():
            raise KeyError


def test_a_fallback_that_raises_its_errors_cause_makes_no_loop_of_contexts(breaker):
    def unwrap(error):
        raise error.__cause__

    @breaker(fallback=unwrap, fallback_on_failure=True)
    def lookup():
        try:
            down()
        except Down as error:
            raise OSError from error

    with pytest.raises(Down) as caught:
        lookup()
    assert caught.value.__context__ is None


@pytest.mark.anyio
@pytest.mark.parametrize("stop", [StopIteration, StopAsyncIteration])
async def test_a_stray_stop_in_a_fallback_is_not_taken_for_the_end(breaker, stop):
    def empty_cache(error):
        raise stop

    def rows():
        yield

    async def async_rows():
        yield

    guard = breaker(fallback=empty_cache)
    breaker.force_open()
    with pytest.raises(RuntimeError, match="fallback raised"):
        list(guard(rows)())
    for function in guard(anyio.sleep_forever), lambda: anext(guard(async_rows)()):
        with pytest.raises(RuntimeError, match="fallback raised"):
            await function()


@pytest.mark.anyio
@pytest.mark.parametrize("method", ["__anext__", "aclose"])
async def test_closing_a_step_does_not_free_a_generator_from_its_breaker(breaker, method):
    @breaker
    async def rows():
        yield 1

    breaker.force_open()
    made = rows()
    getattr(made, method)().close()
    # From 3.13 on, closing a step closes the generator.
    with pytest.raises(Rejected if made.ag_frame else StopAsyncIteration):
        await anext(made)


@pytest.mark.parametrize(
    ("options", "members", "outcome"),
    [
        ({}, [Rejected("inner", "open")], "ignored"),
        ({"fail_on": Exception}, [Rejected("inner", "open")], "ignored"),
        ({}, [Rejected("inner", "open"), Down()], "failures"),
        ({"ignore": KeyError}, [ExceptionGroup("", [KeyError()])], "ignored"),
        ({"succeed_on": KeyError}, [KeyError()], "successes"),
        ({"succeed_on": KeyError}, [Down(), KeyError()], "failures"),
        ({"fail_on": Down}, [KeyError(), ExceptionGroup("", [Down()])], "failures"),
        ({"fail_on": Down}, [KeyError()], "ignored"),
        ({"fail_on": ExceptionGroup}, [KeyError()], "failures"),
        ({"ignore": ExceptionGroup}, [Down()], "ignored"),
    ],
)
def test_an_exception_group_is_judged_by_its_members(make, options, members, outcome):
    breaker = make(**options)
    with pytest.raises(ExceptionGroup), breaker.acquire():
        raise ExceptionGroup("tasks", members)
    assert ended(breaker) == {outcome: 1}


def test_a_rejection_keeps_its_fields_when_its_args_are_edited(breaker):
    trip(breaker)
    with pytest.raises(Rejected) as caught:
        breaker.acquire()
    error, text = caught.value, str(caught.value)
    error.args = ("while looking up tea",)
    assert (error.name, error.retry_after, str(error)) == ("supplier", 10, text)


def test_nothing_is_imported_once_a_breaker_exists():
    source = """
        import sys, tripword
        breaker = tripword.Breaker("b", consecutive_failures=1)
        before = set(sys.modules)
        limits = tripword.Limits(max_requests=1, max_pending_requests=1, pending_timeout=0.001)
        held = limits.acquire()
        breaker.acquire().failure()
        for acquire in breaker.acquire, limits.acquire:
            try:
                eval("acquire()", {"__builtins__": {}, "acquire": acquire})
            except tripword.Rejected as error:
                str(error)
        print(set(sys.modules) - before)
    """
    assert run_python(source).stdout == "set()\n"


def test_another_thread_may_look_at_a_running_coroutine(breaker):
    @breaker
    async def busy():
        looking.wait()
        for _ in range(5000):
            await asyncio.sleep(0)

    def look():
        looking.set()
        while not done.is_set():
            assert call.cr_running in (True, False)

    call, looking, done = busy(), threading.Event(), threading.Event()
    looker = threading.Thread(target=look, daemon=True)
    looker.start()
    try:
        while not ended(breaker):
            with contextlib.suppress(StopIteration):
                call.send(None)
    finally:
        done.set()
        looker.join()
    assert ended(breaker) == {"successes": 1}


class Owner:
    def listen(self, event): ...


def test_a_cycle_through_one_keys_listener_is_collected():
    owner = Owner()
    owner.hosts = Registry()
    owner.hosts["a"].on_transition(owner.listen)
    gone = weakref.ref(owner)
    del owner
    gc.collect()
    assert gone() is None


def test_a_keys_listener_goes_when_the_key_is_evicted():
    hosts, owner = Registry(max_breakers=1), Owner()
    hosts["a"].on_transition(owner.listen)
    gone = weakref.ref(owner)
    del owner
    assert gone() is not None
    # The table frees what it has evicted in batches.
    for key in range(1000):
        hosts[str(key)]
    assert gone() is None


@pytest.mark.skipif(sys.platform != "linux", reason="it needs LD_PRELOAD")
def test_moving_the_wall_clock_neither_ends_nor_prolongs_a_cool_down(tmp_path, monkeypatch):
    shim, library = tmp_path / "shift.c", tmp_path / "shift.so"
    shim.write_text("""
        #include <sys/syscall.h>
        #include <time.h>
        #include <unistd.h>
        long shift;
        int clock_gettime(clockid_t clock, struct timespec *now) {
            int status = syscall(SYS_clock_gettime, clock, now);
            if (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE) now->tv_sec += shift;
            return status;
        }
    """)
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, shim], check=True)
    monkeypatch.setenv("LD_PRELOAD", str(library))
    source = """
        import ctypes, time, tripword
        YEAR, start = 365 * 86400, time.time()
        shift = ctypes.c_long.in_dll(ctypes.CDLL(None), "shift")
        long = tripword.Breaker("long", consecutive_failures=1, cool_down="1h")
        short = tripword.Breaker("short", consecutive_failures=1, cool_down="50ms")

        long.acquire().failure()
        shift.value = YEAR
        assert time.time() >= start + YEAR
        assert long.try_acquire() is None and 3000 < long.snapshot().time_left < 3601

        short.acquire().failure()
        shift.value = -YEAR
        while not (permit := short.try_acquire()):
            time.sleep(0.005)
        assert permit.is_probe
    """
    run_python(source)
