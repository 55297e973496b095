"""Results that come before their work is done, and how each is followed to its end."""

from __future__ import annotations

import functools
import sys
from collections.abc import Awaitable, Callable, Generator
from types import GeneratorType
from typing import Any, Literal

from ._native import Permit, Rest, running_loop, settle
from ._native import class_has as _has
from ._stand_in import class_of, stand_in
from ._waiting import step_within

_CO_ITERABLE_COROUTINE = 0x100

Follow = Callable[[Rest, Any], object]
"""Takes over a call, and gives what its caller gets in place of the result."""


def how_to_follow(result: object, was_awaited: bool) -> Follow | Literal[False] | None:
    """False if `result` is a plain value, and None if all of its class are."""
    kind = class_of(result)
    if _has(kind, "add_done_callback"):
        is_stream = _has(kind, "__next__") or _has(kind, "__aiter__")
        return _follow_future if _has(kind, "result") and not is_stream else _follow_call
    if _is_generator_based_coroutine(result):
        return Rest.coroutine
    if _has(kind, "__await__"):
        # Awaiting a client gives the client.
        return not was_awaited and _follow_awaitable
    if _has(kind, "__enter__") or _has(kind, "__aenter__"):
        if kind.__module__ == "contextlib":
            return _follow_block
        if _has_public_names(kind):
            return None
        return all(name.startswith("_") for name in dir(result)) and _follow_block
    if _has(kind, "__next__") and _has(kind, "throw"):
        return Rest.generator
    if _has(kind, "__anext__") and _has(kind, "athrow"):
        return Rest.async_generator
    return None


async def call_and_await(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    result = function(*args, **(kwargs or {}))
    return await result if is_awaitable(result) else result


def is_awaitable(result: object) -> bool:
    return _has(type(result), "__await__") or _is_generator_based_coroutine(result)


def _is_generator_based_coroutine(result: Any) -> bool:
    return type(result) is GeneratorType and bool(result.gi_code.co_flags & _CO_ITERABLE_COROUTINE)


@functools.lru_cache(maxsize=256)
def _has_public_names(kind: type) -> bool:
    return any(not name.startswith("_") for base in kind.__mro__ for name in vars(base))


def _give_up(rest: Rest) -> None:
    if permit := rest.take():
        permit.ignore()


class _EndingOnError:
    """A block whose exception ends a call, and whose clean exit does not."""

    def __init__(self, permit: Permit) -> None:
        self._permit = permit

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if error is not None:
            self._permit.__exit__(kind, error, traceback)


async def _in_time(permit: Permit, step: Awaitable[Any]) -> Any:
    if (left := permit.time_left) is None:
        return await step
    expired: list[bool] = []
    try:
        return await step_within(left, step, expired)
    finally:
        if expired:
            permit.failure(label="timeout")


def _follow_awaitable(rest: Rest, awaitable: Any) -> object:
    if _has(class_of(awaitable), "throw"):
        return stand_in(awaitable, _Coroutine(rest, awaitable))
    # A client or a query may be kept for long, and never awaited.
    if _has_public_names(class_of(awaitable)):
        _give_up(rest)
    return stand_in(awaitable, _Awaitable(rest, awaitable))


class _Awaitable:
    """Awaiting it is a call, and so is entering it."""

    def __init__(self, rest: Rest, target: Any) -> None:
        self._rest, self._target = rest, target
        self._entries: list[list[Any]] = []

    def __await__(self) -> Generator[Any, Any, Any]:
        return self._rest.coroutine(_await(self._target)).__await__()

    async def __aenter__(self) -> object:
        # It stays empty if a fallback answers.
        entered: list[Any] = []
        value = await self._rest.coroutine(_enter(self._target, entered))
        self._entries.append(entered)
        return value

    async def __aexit__(self, *error: object) -> object:
        return await self._target.__aexit__(*error) if self._entries.pop() else None


class _Coroutine(_Awaitable):
    """A task can drive it too."""

    @functools.cached_property
    def _driven(self) -> Any:
        return self._rest.coroutine(self._target)

    def __next__(self) -> Any:
        return self._driven.send(None)

    def send(self, value: object) -> Any:
        return self._driven.send(value)

    def throw(self, *error: object) -> Any:
        return self._driven.throw(*error)

    def close(self) -> Any:
        return self._driven.close()


async def _await(target: Any) -> object:
    return await target


async def _enter(target: Any, entered: list[Any]) -> object:
    entered.append(await target.__aenter__())
    return entered[0]


def _follow_block(rest: Rest, manager: Any) -> object:
    return stand_in(manager, _Block(rest, manager))


class _Block:
    """Each block is a call. It is timed as a stream is, so the block's own time is not counted."""

    def __init__(self, rest: Rest, target: Any) -> None:
        self._rest, self._target = rest, target
        self._entries: list[tuple[Permit, object]] = []

    def __enter__(self) -> object:
        rest = self._rest
        permit = rest.take() or rest.breaker.acquire(priority=rest.priority)
        with _EndingOnError(permit.__enter__()):
            return self._entered(permit, self._target.__enter__())

    async def __aenter__(self) -> object:
        rest = self._rest
        permit = rest.take() or await rest.breaker.acquire_async(priority=rest.priority)
        with _EndingOnError(permit.__enter__()):
            return self._entered(permit, await _in_time(permit, self._target.__aenter__()))

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> object:
        permit, value = self._leaving()
        with _EndingOnError(permit):
            swallowed = self._target.__exit__(kind, error, traceback)
        settle(permit, value) if error is None else permit.__exit__(kind, error, traceback)
        return swallowed

    async def __aexit__(self, kind: Any, error: Any, traceback: Any) -> object:
        permit, value = self._leaving()
        with _EndingOnError(permit):
            swallowed = await self._target.__aexit__(kind, error, traceback)
        settle(permit, value) if error is None else permit.__exit__(kind, error, traceback)
        return swallowed

    def _entered(self, permit: Permit, value: object) -> object:
        permit.item_arrived()
        self._entries.append((permit, value))
        return value

    def _leaving(self) -> tuple[Permit, object]:
        permit, value = self._entries.pop()
        permit.item_awaited()
        return permit, value

    # Those of `contextlib` are decorators too, which enter a new one for each call.

    def __call__(self, *args: object, **kwargs: object) -> object:
        if not hasattr(self._target, "_recreate_cm"):
            return self._target(*args, **kwargs)
        _give_up(self._rest)
        return class_of(self._target).__call__(self, *args, **kwargs)

    def _recreate_cm(self) -> _Block:
        return _Block(self._rest, self._target._recreate_cm())


def _follow_future(rest: Rest, future: Any) -> object:
    permit = rest.take()
    assert permit is not None
    # Added to a future of asyncio that is done, a callback would wait for the loop's next turn.
    if hasattr(future, "done") and future.done():
        _report(permit, future)
    else:
        future.add_done_callback(functools.partial(_report, permit))
    return future


def _report(permit: Permit, future: Any) -> None:
    if hasattr(future, "cancelled") and future.cancelled():
        return permit.abandon()
    try:
        if hasattr(future, "_asyncio_future_blocking"):
            # `exception()` would silence asyncio's warning about one that nobody retrieves.
            error = getattr(future, "_exception", None)
        else:
            error = future.exception() if hasattr(future, "exception") else None
        if error is None:
            return settle(permit, future.result())
    except Exception as raised:
        error = raised
    permit.__exit__(type(error), error, None)


def _follow_call(rest: Rest, call: Any) -> object:
    permit = rest.take()
    assert permit is not None
    # The callback must not keep the watch, whose end shows that its reader has left.
    readers: list[None] = []
    call.add_done_callback(functools.partial(_on_done, permit, readers))
    return stand_in(call, _Call(permit, readers, call))


_asking: set[object] = set()


def _on_done(permit: Permit, readers: list[None], call: Any) -> None:
    if hasattr(call, "result"):
        _report(permit, call)
    elif not readers and (loop := running_loop()):
        task = loop.create_task(_ask_how_it_ended(permit, call))
        _asking.add(task)
        task.add_done_callback(_asking.discard)


async def _ask_how_it_ended(permit: Permit, call: Any) -> None:
    try:
        if hasattr(call, "__await__"):
            settle(permit, await call)
        elif hasattr(call, "wait_for_connection"):
            # A stream of grpc.aio raises its status here, and gives up no item.
            await call.wait_for_connection()
            permit.success()
    except (Exception, sys.modules["asyncio"].CancelledError) as error:
        permit.__exit__(type(error), error, None)


class _Call:
    """A call that runs by itself. Its reader may learn of its end before a callback does."""

    _items: Any = None
    _has_yielded = False

    def __init__(self, permit: Permit, readers: list[None], target: Any) -> None:
        self._permit, self._readers, self._target = permit, readers, target

    def __await__(self) -> Generator[Any, Any, Any]:
        return self._result().__await__()

    async def _result(self) -> object:
        with _EndingOnError(self._permit):
            value = await self._read(self._target)
        settle(self._permit, value)
        return value

    async def _read(self, step: Awaitable[Any]) -> object:
        self._readers.append(None)
        try:
            return await _in_time(self._permit, step)
        finally:
            self._readers.pop()

    def __iter__(self) -> _Call:
        return self

    def __next__(self) -> object:
        self._permit.item_awaited()
        with _EndingOnError(self._permit):
            if self._items is None:
                self._items = iter(self._target)
            try:
                return self._arrived(next(self._items))
            except StopIteration:
                self._permit.success()
                raise

    def __aiter__(self) -> _Call:
        return self

    async def __anext__(self) -> object:
        self._permit.item_awaited()
        with _EndingOnError(self._permit):
            if self._items is None:
                self._items = aiter(self._target)
            try:
                return self._arrived(await self._read(anext(self._items)))
            except StopAsyncIteration:
                self._permit.success()
                raise

    def _arrived(self, item: object) -> object:
        self._permit.item_arrived()
        self._has_yielded = True
        return item

    def __del__(self) -> None:
        if self._has_yielded:
            self._permit.success()
