"""A wait for tenacity that knows about breakers."""

from __future__ import annotations

from collections.abc import Callable
from typing import cast

from tenacity import RetryCallState, wait_none
from tenacity.wait import wait_base

from ._retries import hint, mark_retries

__all__ = ["wait_for_breaker"]


class wait_for_breaker(wait_base):
    """Waits as `wait` does, or for a rejection's hint if that is longer.

    A forced circuit's rejection is raised at once. The calls of later attempts are marked as
    retries, so that the breakers' retry limits apply to them.
    """

    def __init__(self, wait: Callable[[RetryCallState], float] | None = None) -> None:
        self.wait = wait_none() if wait is None else wait

    def __call__(self, retry_state: RetryCallState) -> float:
        error = retry_state.outcome.exception() if retry_state.outcome else None
        if (seconds := hint(error)) is None:
            raise cast(BaseException, error)
        mark_retries(retry_state)
        return max(self.wait(retry_state), seconds)
