"""Dresses a guarded callable as the function that it wraps."""

from __future__ import annotations

import functools
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Coroutine, Generator, Iterable
from types import FunctionType
from typing import Any

from ._enums import Priority
from ._face import Face
from ._native import Breaker, Pool, guard, kind_of
from ._pool import pooled
from ._results import is_awaitable
from ._waiting import runs_a_loop

# For each kind of function, the kinds of fallback whose answer its caller can use.
_FALLBACKS = {
    "plain": {"plain", "generator"},
    "coroutine": {"plain", "coroutine", "generator", "async_generator"},
    "generator": {"plain", "generator"},
    "async_generator": {"plain", "coroutine", "generator", "async_generator"},
}


def decorate(
    owner: Breaker | Pool,
    fallback: Callable[..., object] | None,
    fallback_on_failure: bool,
    priority: Priority,
    function: Any,
) -> object:
    """What ``owner(function, ...)`` returns, or without a function, the decorator."""
    if fallback is None and fallback_on_failure:
        raise TypeError("fallback_on_failure needs a fallback")
    if not (fallback is None or callable(fallback)):
        raise TypeError(f"fallback must be a function, not {type(fallback).__name__}")
    again = functools.partial(decorate, owner, fallback, fallback_on_failure, priority)
    if function is None:
        return again
    if isinstance(function, classmethod | staticmethod):
        return type(function)(again(function.__func__))  # type: ignore[arg-type]

    kind = kind_of(function)
    if fallback is not None:
        fallback = _fitted(fallback, function)
    settings = (fallback, fallback_on_failure, priority)
    if isinstance(owner, Pool):
        return pooled(owner, function, *settings)
    face = Face(function, kind, functools.partial(_call_guarded, owner, function, settings))
    guarded = guard(owner, function, face, *settings)
    if isinstance(function, FunctionType):
        return functools.update_wrapper(guarded, function)

    named = function
    while isinstance(named, functools.partial):
        named = named.func
    named = named if hasattr(named, "__qualname__") else type(named)
    functools.update_wrapper(guarded, named, updated=())
    guarded.__wrapped__ = function
    return guarded


def _call_guarded(
    breaker: Breaker, function: Any, settings: Any, /, *args: object, **kwargs: object
) -> object:
    """What a copy of a guarded function runs."""
    return guard(breaker, function, None, *settings)(*args, **kwargs)


def _fitted(fallback: Callable[..., object], function: Any) -> Callable[..., object]:
    # Another decorator may hide an `async def`, and return its coroutine.
    kinds, seen = [], set()
    while callable(function) and id(function) not in seen:
        seen.add(id(function))
        kinds.append(kind_of(function))
        function = getattr(function, "__wrapped__", None)
    if not any(kind_of(fallback) in _FALLBACKS[kind] for kind in kinds):
        raise TypeError("an async fallback needs an async function to guard")
    hides_coroutine = kinds[0] == "plain" and "coroutine" in kinds
    return functools.partial(_awaitable_on_a_loop, fallback) if hides_coroutine else fallback


def _awaitable_on_a_loop(fallback: Any, /, *args: object, **kwargs: object) -> object:
    """Elsewhere, a function that wraps an `async def` may well run it to its end."""
    answer = fallback(*args, **kwargs)
    return _ready(answer) if runs_a_loop() and not is_awaitable(answer) else answer


async def _ready(answer: object) -> object:
    return answer


def check_hook(key: str, hook: Callable[..., object], kinds: tuple[str, ...] = ("plain",)) -> None:
    """Refuses a classifier or a listener that could never run."""
    from inspect import signature

    if (kind := kind_of(hook)) not in kinds:
        raise TypeError(f"{key} must be a plain function, not one of the kind {kind!r}")
    try:
        signature(hook, follow_wrapped=False).bind(None)
    except ValueError:
        pass  # Some built-in functions have no signature.
    except TypeError as error:
        raise TypeError(f"{key} must take one argument: {error}") from None


def as_generator(items: Iterable[object]) -> Generator[object, None, object]:
    """A fallback's answer, for the caller of a generator."""
    return (yield from items)  # type: ignore[func-returns-value]


def as_async_generator(items: Any) -> AsyncGenerator[object]:
    """A fallback's answer, for the caller of an async generator."""

    async def adapted(items: Any) -> AsyncGenerator[object]:
        if isinstance(items, Coroutine):
            items = await items
        if isinstance(items, AsyncIterable):
            async for item in items:
                yield item
        else:
            for item in items:
                yield item

    return items if isinstance(items, AsyncGenerator) else adapted(items)
