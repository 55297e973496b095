"""Dresses a guarded callable as the function that it wraps."""

from __future__ import annotations

import functools
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Coroutine, Generator, Iterable
from types import FunctionType
from typing import Any

from ._enums import Priority
from ._native import Breaker, guard, kind_of


def _plain(*args: object, **kwargs: object) -> None: ...


async def _coroutine(*args: object, **kwargs: object) -> None: ...


def _generator(*args: object, **kwargs: object) -> Generator[None]:
    yield


async def _async_generator(*args: object, **kwargs: object) -> AsyncGenerator[None]:
    yield


# They lend their code's flags to callables that have no code of their own.
_FACES = {
    "plain": _plain,
    "coroutine": _coroutine,
    "generator": _generator,
    "async_generator": _async_generator,
}

# For each kind of function, the kinds of fallback whose answer its caller can use.
_FALLBACKS = {
    "plain": {"plain", "generator"},
    "coroutine": {"plain", "coroutine", "generator", "async_generator"},
    "generator": {"plain", "generator"},
    "async_generator": {"plain", "coroutine", "generator", "async_generator"},
}


def decorate(
    breaker: Breaker,
    fallback: Callable[..., object] | None,
    fallback_on_failure: bool,
    priority: Priority,
    function: Any,
) -> object:
    """What ``breaker(function, ...)`` returns, or without a function, the decorator."""
    if fallback is None and fallback_on_failure:
        raise TypeError("fallback_on_failure needs a fallback")
    if not (fallback is None or callable(fallback)):
        raise TypeError(f"fallback must be a function, not {type(fallback).__name__}")
    again = functools.partial(decorate, breaker, fallback, fallback_on_failure, priority)
    if function is None:
        return again
    if isinstance(function, classmethod | staticmethod):
        return type(function)(again(function.__func__))  # type: ignore[arg-type]

    kind = kind_of(function)
    if fallback is not None:
        _check_fallback(function, fallback)
    is_function = isinstance(function, FunctionType)
    face = function if is_function else _FACES[kind]
    guarded = guard(breaker, function, face, fallback, fallback_on_failure, priority)
    if is_function:
        return functools.update_wrapper(guarded, function)

    named = function
    while isinstance(named, functools.partial):
        named = named.func
    named = named if hasattr(named, "__qualname__") else type(named)
    functools.update_wrapper(guarded, named, updated=())
    guarded.__wrapped__ = function
    return guarded


def _check_fallback(function: Callable[..., object], fallback: Callable[..., object]) -> None:
    kind = kind_of(fallback)
    # Another decorator may hide an `async def`, and return its coroutine.
    while kind not in _FALLBACKS[kind_of(function)]:
        if not hasattr(function, "__wrapped__"):
            raise TypeError("an async fallback needs an async function to guard")
        function = function.__wrapped__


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
