"""An ``on`` for stamina that knows about breakers."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from tenacity import RetryCallState

from . import Rejected
from ._retries import hint, mark_retries

__all__ = ["rejections_and"]

_Errors = type[BaseException] | tuple[type[BaseException], ...]
_Hook = Callable[[Any], bool | float | timedelta]


def rejections_and(on: _Errors | _Hook = ()) -> _Hook:
    """Retries rejections, and whatever stamina would retry with `on`.

    It waits for a rejection's hint if that is longer than the backoff, and never retries a forced
    circuit. The calls of later attempts are marked as retries, so that retry limits apply to them.
    """

    def hook(error: BaseException) -> bool | float:
        if (wait := hint(error)) is None:
            return False
        answer = isinstance(error, Rejected) or (
            isinstance(error, on) if isinstance(on, (type, tuple)) else on(error)
        )
        if answer is False or answer is None:
            return False
        state = _state()
        mark_retries(state)
        if isinstance(answer, timedelta):
            answer = answer.total_seconds()
        if not wait:
            return answer
        return max(wait, state.retry_object.wait(state) if answer is True else answer)

    return hook


def _state() -> RetryCallState:
    """The loop that is asking. stamina gives its hook the exception alone."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals.get("__package__") == "stamina":
            for value in frame.f_locals.values():
                if isinstance(value, RetryCallState):
                    return value
    raise TypeError("rejections_and() is for the `on` of a stamina release that tripword supports")
