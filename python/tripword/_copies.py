"""Pickled breakers, registries, limits and clocks.

In its own process a pickle gives back the same object. In another it gives one that was built from
the same arguments, and the same one each time, so that a worker's circuit outlasts its tasks.
"""

from __future__ import annotations

import collections
import os
import weakref
from collections.abc import Callable
from typing import Any

_tokens: weakref.WeakKeyDictionary[Any, bytes] = weakref.WeakKeyDictionary()
_by_token: weakref.WeakValueDictionary[bytes, Any] = weakref.WeakValueDictionary()
_recently_built: collections.deque[object] = collections.deque(maxlen=1024)


class Untyped(str):
    """A setting's text from the environment, which the core reads as its key requires."""


def reduce(original: object, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, ...]:
    token = _tokens.setdefault(original, os.urandom(16))
    _by_token.setdefault(token, original)
    return revive, (token, type(original), args, keywords)


def revive(
    token: bytes, build: Callable[..., object], args: tuple[Any, ...], keywords: dict[str, Any]
) -> object:
    if (found := _by_token.get(token)) is None:
        found = _by_token.setdefault(token, build(*args, **keywords))
        _tokens[found] = token
        _recently_built.append(found)
    return found
