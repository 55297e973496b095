"""The native module's own ways into a method, and what it keeps across a fork."""

import contextlib
import gc
import inspect
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import Down, ended, run_python

from tripword import Breaker, Limits, Permit, Pool, Rejected


def test_a_method_with_a_shortcut_is_still_a_method(breaker):
    assert "priority" in inspect.signature(breaker.acquire).parameters
    assert breaker.acquire.__self__ is breaker and Breaker.acquire.__doc__
    with contextlib.ExitStack() as stack:
        stack.enter_context(Breaker.acquire(breaker))
        stack.enter_context(breaker.acquire(priority="high"))
    assert ended(breaker) == {"successes": 2}
    shortcut = vars(Permit)["__exit__"]
    for wrong in (
        lambda: breaker.acquire(1),
        lambda: breaker.acquire().__exit__(),
        lambda: shortcut(),
        lambda: shortcut(Limits().acquire(), None, None, None),
        lambda: shortcut.__get__(7)(None, None, None),
    ):
        with pytest.raises(TypeError):
            wrong()


def test_a_breaker_takes_its_name_in_either_way():
    assert Breaker(name="a", cool_down=1).name == Breaker("a", cool_down=1).name == "a"
    for args in ((), ("a", "b")):
        with pytest.raises(TypeError):
            Breaker(*args)
    with pytest.raises(TypeError):
        Breaker("a", name="b")


class Holder:
    def judge(self, *args):
        return "success"


@pytest.mark.parametrize(
    "hold",
    [
        lambda it: Breaker("b", classify=it.judge).acquire().__exit__,
        lambda it: Breaker("b", classify=it.judge).acquire_async().__aexit__,
        lambda it: Pool("p", ["a"])(it.judge),
        lambda it: Pool("p", ["a"])(lambda endpoint: 0, fallback=it.judge),
        lambda it: (guarded := Breaker("b")(lambda: 0), setattr(guarded, "holder", it)),
    ],
)
def test_a_cycle_is_collected(hold):
    holder = Holder()
    holder.held, gone = hold(holder), weakref.ref(holder)
    del holder
    gc.collect()
    assert gone() is None


def test_an_exception_class_that_changes_is_judged_anew(make):
    class Odd(Down):
        pass

    breaker = make()
    for bases in ((Down,), (Down,), (Rejected,)):
        Odd.__bases__ = bases
        with contextlib.suppress(Odd), breaker.acquire():
            raise Odd("supplier", "open")
    assert ended(breaker) == {"failures": 2, "ignored": 1}


@pytest.mark.skipif(sys.platform != "linux", reason="it needs fork")
def test_a_forked_child_exits_while_a_daemon_thread_is_in_a_call():
    """That thread is given the stack of the parent's, which was the last to make a call."""
    run_python("""
        import os, sys, threading, time, warnings
        from tripword import Breaker
        warnings.simplefilter("ignore")
        inside = threading.Semaphore(0)

        @Breaker("b")
        def linger():
            inside.release()
            while True:
                time.sleep(0.0001)

        class Late:
            def __del__(self, sleep=time.sleep):
                sleep(0.05)

        def start():
            threading.Thread(target=linger, daemon=True).start()
            inside.acquire()

        start()
        if child := os.fork():
            os._exit(abs(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])))
        start()
        sys.modules["late"] = Late()
    """)


@pytest.mark.skipif(sys.platform != "linux", reason="it needs fork")
def test_a_fork_while_another_thread_makes_its_first_call_leaves_no_lock_held():
    run_python("""
        import _thread, functools, os, signal, sys, threading, warnings
        from tripword import Breaker
        warnings.simplefilter("ignore")
        breaker, go = Breaker("b"), threading.Lock()
        call = functools.partial(breaker.call, functools.partial(int))

        # No bytecode runs between these, so the other thread's wish for the GIL is still open.
        steps = [functools.partial(go.release), functools.partial(sum, range(10**7)), call]
        go.acquire()
        _thread.start_new_thread(list, (map(functools.partial.__call__, steps),))
        go.acquire()
        sys.setswitchinterval(10)
        sum(range(10**6))
        if child := os.fork():
            sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        signal.alarm(60)
        os._exit(call())
    """)


def test_threads_share_the_shortcuts_and_a_pools_function_while_the_collector_runs():
    breaker, pool = Breaker("b"), Pool("p", ["a"])
    fetch = pool(lambda endpoint, *, n: n)

    def work(_):
        for n in range(2000):
            with breaker.acquire():
                assert fetch(n=n) == n
            if n % 500 == 0:
                gc.collect(0)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))
    assert ended(breaker) == ended(pool["a"]) == {"successes": 8000}
