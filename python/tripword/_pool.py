"""A pool's decorator, and its calls of functions that run later than they are called.

Such a function needs its endpoint to be called at all, so a forwarder of its own kind puts off both
the choice and the call until the first step.
"""

from __future__ import annotations

import functools
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any

from ._enums import Priority
from ._native import Permit, Pool, call_permitted, kind_of
from ._results import is_awaitable


def _forwarder(pool: Pool, function: Any, priority: Priority | None = None, at: int = 0) -> Any:
    """A function of the same kind, which puts the endpoint among the arguments, at `at`."""

    def start(permit: Permit, args: tuple[object, ...], kwargs: dict[str, object]) -> Any:
        return call_permitted(permit, function, (*args[:at], permit.name, *args[at:]), kwargs)

    def plain(*args: object, **kwargs: object) -> object:
        return start(pool.acquire(priority=priority), args, kwargs)

    async def coroutine(*args: object, **kwargs: object) -> object:
        return await start(await pool.acquire_async(priority=priority), args, kwargs)

    def generator(*args: object, **kwargs: object) -> Generator[object, object, object]:
        return (yield from start(pool.acquire(priority=priority), args, kwargs))

    async def async_generator(*args: object, **kwargs: object) -> AsyncGenerator[object, object]:
        items = start(await pool.acquire_async(priority=priority), args, kwargs)
        step = items.asend(None)
        while True:
            try:
                item = await step
            except StopAsyncIteration:
                return
            try:
                step = items.asend((yield item))
            except GeneratorExit:
                await items.aclose()
                raise
            except BaseException as error:
                step = items.athrow(error)

    forwarders = (plain, coroutine, generator, async_generator)
    return {forwarder.__name__: forwarder for forwarder in forwarders}[kind_of(function)]


def call_later(pool: Pool) -> Callable[..., object]:
    """``pool.call``, for a function that is not plain."""
    return lambda function, /, *args, **kwargs: _forwarder(pool, function)(*args, **kwargs)


async def call_async(pool: Pool, function: Any, args: Any, kwargs: Any) -> Any:
    permit = await pool.acquire_async()
    result: Any = call_permitted(permit, function, (permit.name, *args), kwargs)
    return await result if is_awaitable(result) else result


def decorate(pool: Pool, priority: Priority, function: Any) -> object:
    """What ``pool(function, ...)`` returns, or without a function, the decorator."""
    from inspect import Parameter, signature

    if function is None:
        return functools.partial(decorate, pool, priority)
    if isinstance(function, classmethod | staticmethod):
        return type(function)(decorate(pool, priority, function.__func__))  # type: ignore[arg-type]
    kind_of(function)
    try:
        declared = signature(function)
    except ValueError:  # Some built-in functions have no signature.
        return functools.wraps(function)(_forwarder(pool, function, priority))

    parameters = list(declared.parameters.values())
    at = int(bool(parameters) and parameters[0].name in ("self", "cls"))
    try:
        declared.bind_partial(*[None] * (at + 1))
    except TypeError:
        raise TypeError(f"{function!r} needs a positional parameter for the endpoint") from None
    if parameters[at].kind != Parameter.VAR_POSITIONAL:
        del parameters[at]
    forwarder: Any = functools.wraps(function)(_forwarder(pool, function, priority, at))
    forwarder.__signature__ = declared.replace(parameters=parameters)
    return forwarder
