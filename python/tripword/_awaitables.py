"""What a plain function returns to be awaited, other than a coroutine."""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable, Coroutine, Generator
from typing import Any

from ._native import Permit, settle


def shape_of(awaitable: Any) -> str | None:
    """Whether it is a "future", or "bare" and so can be replaced by a `Pending`.

    One with methods of its own, such as a client, is neither: it is the call's result.
    """
    if hasattr(type(awaitable), "_asyncio_future_blocking"):
        return "future"
    names = (name for base in type(awaitable).__mro__ for name in vars(base))
    is_bare = isinstance(awaitable, Coroutine) or all(name.startswith("_") for name in names)
    return "bare" if is_bare else None


def follow(permit: Permit, future: Any) -> object:
    """Ends `permit` when `future` is done, and returns the future."""

    def report(future: Any) -> None:
        if future.cancelled():
            permit.abandon()
        # `exception()` would silence asyncio's warning about one that nobody retrieves.
        elif (error := getattr(future, "_exception", None)) is not None:
            permit.__exit__(type(error), error, None)
        else:
            settle(permit, future.result())

    if future.done():
        report(future)
    else:
        future.add_done_callback(report)
    return future


class _Work:
    """Apart from its `Pending`, so that no cycle keeps a dropped call's permit."""

    entering = False
    entered: Any = None

    async def run(self, start: Callable[[], Any]) -> object:
        result = start()
        if self.entering and hasattr(result, "__aenter__"):
            value = await result.__aenter__()
            self.entered = result
            return value
        return await result if isinstance(result, Awaitable) else result


class Pending(Coroutine[Any, Any, object]):
    """Calls `function` and awaits its result, or under `async with` enters it."""

    def __init__(self, function: Callable[..., object], /, *args: object, **kwargs: object) -> None:
        self._work = _Work()
        # The native module puts a guarded coroutine in its place.
        self.coroutine = self._work.run(functools.partial(function, *args, **kwargs))

    def __await__(self) -> Generator[Any, Any, object]:
        return self.coroutine.__await__()

    def send(self, value: Any) -> Any:
        return self.coroutine.send(value)

    def throw(self, *error: Any) -> Any:
        return self.coroutine.throw(*error)

    def close(self) -> None:
        self.coroutine.close()

    def __aenter__(self) -> Awaitable[object]:
        self._work.entering = True
        return self.coroutine

    async def __aexit__(self, *error: object) -> object:
        entered = self._work.entered
        return None if entered is None else await entered.__aexit__(*error)


def as_awaitable(result: object) -> Pending:
    return Pending(lambda: result)
