"""Listeners, which may be async."""

from __future__ import annotations

import contextvars
import functools
import sys
from collections.abc import Callable, Coroutine
from typing import Any

from ._events import log
from ._guard import check_hook
from ._native import Transition, kind_of, running_loop
from ._waiting import trio_task

_ERROR = 40

# A loop keeps only weak references to its tasks.
_tasks: set[object] = set()


class Listening:
    """Calls a listener. A coroutine that it returns runs on the loop that registered it."""

    def __init__(self, listener: Callable[[Transition], object]) -> None:
        if not callable(listener):
            raise TypeError(f"a listener must be a function, not {type(listener).__name__}")
        check_hook("a listener", listener, ("plain", "coroutine"))
        self._listener = listener
        self._loop = running_loop()
        self._trio = trio_task() and sys.modules["trio"].lowlevel.current_trio_token()
        if kind_of(listener) == "coroutine":
            self._check_loop()

    def __call__(self, transition: Transition) -> None:
        try:
            work = self._listener(transition)
            if isinstance(work, Coroutine):
                return self._start(work, transition)
        except BaseException:
            transition._forget_error()
            raise
        transition._forget_error()

    def _check_loop(self) -> None:
        if not (self._loop or self._trio):
            raise TypeError(
                "outside an event loop a listener must be a plain function: "
                "add an async one from the loop that is to run it"
            )

    def _start(self, work: Coroutine[Any, Any, object], transition: Transition) -> None:
        run = functools.partial(_run, work, transition)
        try:
            self._check_loop()
            if self._trio:
                self._trio.run_sync_soon(sys.modules["trio"].lowlevel.spawn_system_task, run)
            else:
                # In an empty context, since it is no part of the call that made the change.
                self._loop.call_soon_threadsafe(self._spawn, run, context=contextvars.Context())
        except Exception:
            work.close()
            raise

    def _spawn(self, run: Callable[[], Coroutine[Any, Any, None]]) -> None:
        task = self._loop.create_task(run())
        _tasks.add(task)
        task.add_done_callback(_tasks.discard)


async def _run(work: Coroutine[Any, Any, object], transition: Transition) -> None:
    try:
        await work
    except Exception as error:
        log(_ERROR, f"breaker {transition.name!r}: a listener raised an exception", error)
    finally:
        transition._forget_error()
