"""A pool's calls of functions that run later than they are called, and its decorator.

Such a function needs its endpoint to be called at all, so a forwarder of its own kind puts off both
the choice and the call until the first step.
"""

from __future__ import annotations

import functools
from collections.abc import Awaitable
from typing import Any

from . import _results
from ._errors import Rejected
from ._face import forwarders
from ._native import Permit, Pool, PoolCall, kind_of

_START = "_guarded_.start(args, kwargs)"
# In the order in which the native module numbers the kinds.
_CALLS = {
    "plain": _START,
    "coroutine": _START,
    "generator": _START,
    "async_generator": f"await {_START}",
}

FORWARDERS = tuple(
    forwarders(kind, "_guarded_, /, *args, **kwargs", call)(None) for kind, call in _CALLS.items()
)
"""For ``pool.call``. Each takes the `PoolCall` before the caller's arguments."""


async def after_turn(call: PoolCall, turn: Awaitable[Permit], args: Any, kwargs: Any) -> Any:
    try:
        permit = await turn
    except Rejected as rejection:
        started = call.resume(rejection, args, kwargs)
    else:
        started = call.resume(permit, args, kwargs)
    return await started


async def call_and_await(endpoint: str, function: Any, args: Any, kwargs: Any) -> Any:
    return await _results.call_and_await(function, (endpoint, *args), kwargs)


def pooled(pool: Pool, function: Any, *settings: Any) -> object:
    """A function like `function`, less the parameter that the pool fills in."""
    from inspect import Parameter, signature

    kind = kind_of(function)

    def forwarder(at: int) -> Any:
        make = forwarders(kind, "*args, **kwargs", _CALLS[kind])
        return functools.wraps(function)(make(PoolCall(pool, function, at, *settings)))

    try:
        declared = signature(function)
    except ValueError:  # Some built-in functions have no signature.
        return forwarder(0)

    parameters = list(declared.parameters.values())
    at = int(bool(parameters) and parameters[0].name in ("self", "cls"))
    try:
        declared.bind_partial(*[None] * (at + 1))
    except TypeError:
        raise TypeError(f"{function!r} needs a positional parameter for the endpoint") from None
    if parameters[at].kind != Parameter.VAR_POSITIONAL:
        del parameters[at]
    made = forwarder(at)
    made.__signature__ = declared.replace(parameters=parameters)
    return made
