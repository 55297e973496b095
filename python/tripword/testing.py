"""Helpers for a program's own tests.

With ``pytest_plugins = ["tripword.testing"]`` in ``conftest.py``, every test starts with closed
breakers.
"""

from __future__ import annotations

import contextlib
import gc
import weakref
from collections.abc import Iterator

from . import Breaker, Pool, Registry, ScopeError, State
from ._native import on_creation

__all__ = ["held_open", "reset_all"]

# By identity, since the handles of one registry's breaker are equal.
_live: weakref.WeakValueDictionary[int, Breaker | Registry | Pool] = weakref.WeakValueDictionary()


def _track(made: object) -> None:
    if type(made) is Breaker or type(made) is Registry or type(made) is Pool:
        _live[id(made)] = made


def _start_tracking() -> None:
    """A program that never imports this module pays nothing for it."""
    on_creation(_track)
    for made in gc.get_referrers(Breaker, Registry, Pool):
        _track(made)


_start_tracking()


def reset_all() -> None:
    """Resets every live breaker, those of registries and pools and those that are shared too."""
    for owner in list(_live.values()):
        for breaker in [owner] if isinstance(owner, Breaker) else [owner[key] for key in owner]:
            # A breaker may outlive the store that an earlier test started for it.
            with contextlib.suppress(ScopeError):
                breaker.reset()


@contextlib.contextmanager
def held_open(breaker: Breaker) -> Iterator[Breaker]:
    """Rejects every call during the block, and then resets the breaker, unless it was forced."""
    forced = {State.FORCED_OPEN: breaker.force_open, State.FORCED_CLOSED: breaker.force_closed}
    restore = forced.get(breaker.state, breaker.reset)
    breaker.force_open()
    try:
        yield breaker
    finally:
        restore()


with contextlib.suppress(ModuleNotFoundError):
    import pytest

    __all__ += ["reset_breakers"]

    @pytest.fixture(autouse=True)
    def reset_breakers() -> Iterator[None]:
        """Resets every live breaker before and after each test."""
        reset_all()
        yield
        reset_all()
