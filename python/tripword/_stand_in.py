"""An object that passes for another, so that some of its methods can be watched."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

_NOT_PASSED_ON = {
    *("__class__", "__class_getitem__", "__init_subclass__", "__subclasshook__"),
    *("__new__", "__init__", "__del__", "__getattribute__", "__getattr__"),
}


def stand_in(target: object, watch: object) -> Any:
    """Behaves as `target`, but `watch` answers the methods that both have."""
    made: object = object.__new__(_class_for(class_of(target), class_of(watch)))
    object.__setattr__(made, "_tripword_target", target)
    object.__setattr__(made, "_tripword_watch", watch)
    return made


def class_of(value: object) -> Any:
    """Its real class, unless it is a stand-in. Other objects may only claim a `__class__`."""
    return value.__class__ if issubclass(type(value), _StandIn) else type(value)


class _StandIn:
    __slots__ = ("__weakref__", "_tripword_target", "_tripword_watch")

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self._tripword_target.__class__

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tripword_target, name)


@functools.lru_cache(maxsize=256)
def _class_for(target: type, watch: type) -> type:
    """Python looks for special methods on the class, so it must have the same as the target's."""
    watched = set(dir(watch)) - set(dir(object))
    methods = {
        name: _method("_tripword_watch" if name in watched else "_tripword_target", name)
        for name in set(dir(target)) - _NOT_PASSED_ON
        if name.startswith("__") or (name in watched and not name.startswith("_"))
        if callable(getattr(target, name, None))
    }
    return type(target.__name__, (_StandIn,), {"__slots__": (), **methods})


def _method(owner: str, name: str) -> Callable[..., object]:
    return lambda self, /, *args, **kwargs: getattr(getattr(self, owner), name)(*args, **kwargs)
