"""What tenacity and stamina, which is built on it, need to know of a breaker."""

from __future__ import annotations

import weakref

from tenacity import RetryCallState

from . import Reason, Rejected
from ._native import retrying


def hint(error: BaseException | None) -> float | None:
    """The seconds to stay away after `error`: 0 unless it is a rejection or was raised from one,
    and None if the circuit is forced open."""
    seen: tuple[int, ...] = ()
    while error is not None and id(error) not in seen:
        if isinstance(error, Rejected):
            return None if error.reason is Reason.FORCED_OPEN else error.retry_after or 0
        seen += (id(error),)
        error = error.__cause__
    return 0


def mark_retries(state: RetryCallState) -> None:
    mark = _Mark([weakref.ref(state)])
    if isinstance(outer := retrying.get(), _Mark):
        mark += [loop for loop in outer if (it := loop()) and it.outcome is None]
    retrying.set(mark)


class _Mark(list[weakref.ref[RetryCallState]]):
    """True while a later attempt of one of these nested loops runs.

    No hook runs after the last attempt, so the mark has to lapse by itself.
    """

    def __bool__(self) -> bool:
        may_go_on = False
        for loop in self:
            if state := loop():
                if state.outcome is None:
                    return True
                may_go_on = True
        if not may_go_on:
            retrying.set(False)  # So that later calls need not ask.
        return False
