"""What tenacity and stamina, which is built on it, need to know of a breaker."""

from __future__ import annotations

import weakref

from tenacity import RetryCallState

from . import Reason, Rejected
from ._native import retrying


def _rejection(error: BaseException | None) -> Rejected | None:
    """`error`, or the rejection that it was raised from."""
    seen = set()
    while error is not None and id(error) not in seen:
        if isinstance(error, Rejected):
            return error
        seen.add(id(error))
        error = error.__cause__
    return None


def is_forced(error: BaseException) -> bool:
    rejection = _rejection(error)
    return rejection is not None and rejection.reason is Reason.FORCED_OPEN


def hint(error: BaseException | None) -> float:
    rejection = _rejection(error)
    return (rejection and rejection.retry_after) or 0


def mark_retries(state: RetryCallState) -> None:
    present = retrying.get(None)
    outer = present.running() if isinstance(present, _Mark) else []
    retrying.set(_Mark([*outer, weakref.ref(state)]))


class _Mark:
    """True while a later attempt of one of these nested loops runs.

    No hook runs after the last attempt, so the mark has to lapse by itself.
    """

    def __init__(self, loops: list[weakref.ref[RetryCallState]]) -> None:
        self._loops = loops

    def running(self) -> list[weakref.ref[RetryCallState]]:
        return [loop for loop in self._loops if (state := loop()) and state.outcome is None]

    def __bool__(self) -> bool:
        return bool(self.running())
