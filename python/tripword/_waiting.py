"""Sleeping, in whatever the caller runs on: a thread, a greenlet, asyncio or trio."""

from __future__ import annotations

import contextlib
import contextvars
import math
import sys
import threading
from collections.abc import Awaitable, Callable
from typing import Any

from ._native import Wait, asyncio_task, running_loop

_TIMED_OUT = "the call ran past call_timeout"
_TASKS_COUNT_CANCELS = sys.version_info >= (3, 11)

_this_thread = threading.local()


def trio_task() -> Any:
    trio = sys.modules.get("trio")
    try:
        return trio and trio.lowlevel.current_task()
    except (AttributeError, RuntimeError):
        return None


def other_task() -> object:
    """The task of trio or the greenlet that this thread runs, if any."""
    greenlet = getattr(sys.modules.get("greenlet"), "getcurrent", None)
    return trio_task() or (greenlet and greenlet())


def runs_a_loop() -> bool:
    return bool(running_loop() or trio_task())


def _trio() -> Any:
    if not trio_task():
        raise RuntimeError("waiting and call_timeout need a task of asyncio or trio")
    return sys.modules["trio"]


class _Alarms:
    """Timers for an asyncio loop that cost little if they are cancelled early, as most are.

    They share one real timer, set for the earliest. Those that outlast it get one each.
    """

    def __init__(self, loop: Any) -> None:
        self.loop = loop
        self.unarmed: dict[Callable[[], None], float] = {}
        self.due = math.inf
        self._armed: dict[Callable[[], None], Any] = {}
        self._timer: Any = None

    def bring_forward(self, due: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        # In an empty context, so that it keeps no request's variables alive.
        context = contextvars.Context()
        self._timer, self.due = self.loop.call_at(due, self._arm, context=context), due

    def cancel(self, ring: Callable[[], None]) -> None:
        if self.unarmed.pop(ring, None) is None and (timer := self._armed.pop(ring, None)):
            timer.cancel()

    def _arm(self) -> None:
        unarmed, self.unarmed, self._timer, self.due = self.unarmed, {}, None, math.inf
        for ring, due in unarmed.items():
            self._armed[ring] = self.loop.call_at(due, ring)


def _set_alarm(loop: Any, seconds: float, ring: Callable[[], None]) -> _Alarms:
    alarms: _Alarms | None = getattr(_this_thread, "alarms", None)
    if alarms is None or alarms.loop is not loop:
        alarms = _this_thread.alarms = _Alarms(loop)
    due = alarms.unarmed[ring] = loop.time() + seconds
    if due < alarms.due:
        alarms.bring_forward(due)
    return alarms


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


class _Nap:
    """A task's sleep. It is one small object, since thousands may wait. Calling it rings it."""

    __slots__ = ("over",)

    over: Any

    def __call__(self) -> None:
        if not self.over.done():
            self.over.set_result(None)

    def wake(self) -> None:
        loop = self.over.get_loop()
        # While one of its tasks runs, the loop is on this thread and need not be woken.
        if (waker := asyncio_task()) and waker.get_loop() is loop:
            self.__call__()
        else:
            # The loop may have been closed.
            with contextlib.suppress(RuntimeError):
                loop.call_soon_threadsafe(self)


async def await_turn(wait: Wait) -> object:
    """Awaits the end of `wait`."""
    try:
        if not (task := asyncio_task()):
            return await _await_turn_in_trio(wait, _trio())
        loop = task.get_loop()
        nap = _Nap()
        while True:
            nap.over = loop.create_future()
            if not isinstance(answer := wait.poll(nap.wake), float):
                return answer
            alarms = _set_alarm(loop, answer, nap)
            try:
                await nap.over
            finally:
                alarms.cancel(nap)
    finally:
        wait.cancel()


async def _await_turn_in_trio(wait: Wait, trio: Any) -> object:
    token = trio.lowlevel.current_trio_token()

    def wake() -> None:
        with contextlib.suppress(trio.RunFinishedError):
            token.run_sync_soon(woken.set)

    while True:
        woken = trio.Event()
        if not isinstance(answer := wait.poll(wake), float):
            return answer
        with trio.move_on_after(answer):
            await woken.wait()


def step_within(
    seconds: float,
    step: Awaitable[object],
    expired: list[bool],
    error: type[Exception] = TimeoutError,
) -> Awaitable[object]:
    """`within` for a generator's step. Trio's scopes must nest, and it may yield inside its own."""
    return step if trio_task() else within(seconds, step, expired, error)


async def within(
    seconds: float, body: Awaitable[object], expired: list[bool], error: type[Exception]
) -> object:
    """Cancels `body` after `seconds`, in the caller's own task, adds to `expired` and raises."""
    if not (task := asyncio_task()):
        with _trio().move_on_after(seconds):
            return await body
        expired.append(True)
        raise error(_TIMED_OUT)

    def expire() -> None:
        expired.append(True)
        task.cancel()

    cancels_before = task.cancelling() if _TASKS_COUNT_CANCELS else 0
    alarms = _set_alarm(task.get_loop(), seconds, expire)
    try:
        return await body
    except sys.modules["asyncio"].CancelledError as cancelled:
        if expired and not (_TASKS_COUNT_CANCELS and task.cancelling() > cancels_before + 1):
            raise error(_TIMED_OUT) from cancelled
        raise
    finally:
        alarms.cancel(expire)
        if expired and _TASKS_COUNT_CANCELS:
            task.uncancel()
