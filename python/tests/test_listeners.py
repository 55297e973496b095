import asyncio
import contextlib
import threading
import weakref

import anyio
import pytest
from support import Down, trip, until_async


class Local:
    pass


def fail(local, error):
    raise error


def test_a_listener_sees_the_exception_and_nothing_keeps_it(make, clock):
    breaker, local, events, seen = make(consecutive_failures=1), Local(), [], []
    breaker.on_transition(events.append)
    breaker.on_transition(lambda event: seen.append(repr(event.error)))
    for error in Down, OSError:
        with contextlib.suppress(error):
            breaker.call(fail, local, error)
        clock.advance(10)
    breaker.acquire().failure(label="refused")
    assert seen == ["Down()", "None", "OSError()", "None", "None"]
    assert [event.label for event in events[::2]] == ["Down", "OSError", "refused"]
    gone = weakref.ref(local)
    del local
    assert (gone(), events[0].error) == (None, None)


@pytest.mark.anyio
@pytest.mark.parametrize("in_lambda", [False, True])
async def test_an_async_listener_runs_on_the_loop_that_added_it(make, caplog, in_lambda):
    breaker, seen, error = make(consecutive_failures=1), [], Down()

    async def listener(event):
        await anyio.sleep(0)
        seen.append((event, event.error, threading.get_ident()))
        raise KeyError

    breaker.on_transition((lambda event: listener(event)) if in_lambda else listener)
    await anyio.to_thread.run_sync(breaker.acquire().__exit__, Down, error, None)
    await until_async(lambda: "KeyError" in caplog.text)
    [(event, shown, thread)] = seen
    assert (event.new, shown, thread, event.error) == ("open", error, threading.get_ident(), None)


def test_a_listener_whose_loop_has_closed_is_logged(breaker, caplog):
    async def listener(event): ...

    async def add():
        breaker.on_transition(listener)

    asyncio.run(add())
    trip(breaker)
    assert "Event loop is closed" in caplog.text


def test_a_listener_that_could_never_run_is_refused(breaker):
    async def listener(event): ...

    for wrong, message in (
        (listener, "outside an event loop"),
        (lambda: 0, "one argument"),
        (1, "int"),
    ):
        with pytest.raises(TypeError, match=message):
            breaker.on_transition(wrong)
