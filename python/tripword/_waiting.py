"""Sleeping, in whatever the caller runs on: a thread, a greenlet, asyncio or trio."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Awaitable
from typing import Any

from ._native import Wait


def _asyncio_loop() -> Any:
    running_loop = getattr(sys.modules.get("asyncio"), "_get_running_loop", None)
    return running_loop and running_loop()


def _trio_task() -> Any:
    try:
        return sys.modules["trio"].lowlevel.current_task()
    except (KeyError, AttributeError, RuntimeError):
        return None


def current_task() -> int:
    """Tells this thread's tasks and greenlets apart."""
    loop = _asyncio_loop()
    task = (loop and sys.modules["asyncio"].current_task(loop)) or _trio_task()
    greenlet = getattr(sys.modules.get("greenlet"), "getcurrent", None)
    return id(task or (greenlet and greenlet()))


def _trio() -> Any:
    """The trio module if it runs the caller, and None if asyncio does."""
    if _trio_task() is not None:
        return sys.modules["trio"]
    if _asyncio_loop() is None:
        raise RuntimeError("waiting and call_timeout need asyncio or trio")
    return None


def block(wait: Wait) -> object:
    """Blocks until `wait` is over."""
    # A bare lock, since `wake` may be called from a destructor at any point.
    asleep = threading.Lock()
    asleep.acquire()

    def wake() -> None:
        with contextlib.suppress(RuntimeError):
            asleep.release()

    try:
        while isinstance(answer := wait.poll(wake), float):
            asleep.acquire(timeout=answer)
        return answer
    finally:
        wait.cancel()


async def await_turn(wait: Wait) -> object:
    """Awaits the end of `wait`."""
    try:
        trio = _trio()
        while True:
            nap = _TrioNap(trio) if trio else _AsyncioNap(_asyncio_loop())
            answer = wait.poll(nap.wake)
            if not isinstance(answer, float):
                return answer
            await nap.take(answer)
    finally:
        wait.cancel()


class _AsyncioNap:
    def __init__(self, loop: Any) -> None:
        self._loop = loop
        self._over = loop.create_future()

    def wake(self) -> None:
        # From the loop's own thread too: a destructor may call this while the loop is about to
        # sleep. The loop may have been closed.
        try:  # noqa: SIM105
            self._loop.call_soon_threadsafe(self._end)
        except RuntimeError:
            pass

    def _end(self) -> None:
        if not self._over.done():
            self._over.set_result(None)

    async def take(self, seconds: float) -> None:
        timer = self._loop.call_later(seconds, self._end)
        try:
            await self._over
        finally:
            timer.cancel()


class _TrioNap:
    def __init__(self, trio: Any) -> None:
        self._trio = trio
        self._token = trio.lowlevel.current_trio_token()
        self._over = trio.Event()

    def wake(self) -> None:
        with contextlib.suppress(self._trio.RunFinishedError):
            self._token.run_sync_soon(self._over.set)

    async def take(self, seconds: float) -> None:
        with self._trio.move_on_after(seconds):
            await self._over.wait()


class Deadline:
    """Cancels a call that runs past ``call_timeout``, in the caller's own task."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.expired = False

    async def run(self, body: Awaitable[object]) -> object:
        if trio := _trio():
            with trio.move_on_after(self._seconds):
                return await body
            self.expired = True
            raise TimeoutError("the call ran past call_timeout")

        import asyncio

        task: Any = asyncio.current_task()
        # Before 3.11 a task does not count its cancellations.
        counts = hasattr(task, "uncancel")
        cancels_before = task.cancelling() if counts else 0
        timer = task.get_loop().call_later(self._seconds, self._expire, task)
        try:
            return await body
        except asyncio.CancelledError as cancelled:
            if self.expired and not (counts and task.cancelling() > cancels_before + 1):
                raise TimeoutError("the call ran past call_timeout") from cancelled
            raise
        finally:
            timer.cancel()
            if self.expired and counts:
                task.uncancel()

    def _expire(self, task: Any) -> None:
        self.expired = True
        task.cancel()
