"""Guards the four kinds of call of a gRPC channel, sync or asyncio."""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import AsyncIterator, Coroutine
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import grpc
from grpc import StatusCode, aio

import tripword

from . import Breaker, Permit
from ._clients import FAILURE, IGNORED, SUCCESS, THROTTLED, Breakers, Guard, Verdict, require
from ._native import settle

__all__ = ["CLASSIFICATION", "Rejected", "aio_interceptors", "protect"]

Channel = TypeVar("Channel", grpc.Channel, aio.Channel)

_VERDICTS = {
    StatusCode.UNAVAILABLE: FAILURE,
    StatusCode.DEADLINE_EXCEEDED: FAILURE,
    StatusCode.INTERNAL: FAILURE,
    StatusCode.DATA_LOSS: FAILURE,
    StatusCode.UNKNOWN: FAILURE,
    StatusCode.RESOURCE_EXHAUSTED: THROTTLED,
    StatusCode.CANCELLED: IGNORED,
}
# gRPC reports these mistakes of the caller's with the codes of a server in trouble.
_OUR_FAULT = ("Exception serializing request!", "Exception iterating requests!", "larger than max")
_AIO_LISTS = [
    f"_{kind}_interceptors"
    for kind in ("unary_unary", "unary_stream", "stream_unary", "stream_stream")
]


class _LocalError(aio.AioRpcError):
    status = StatusCode.DEADLINE_EXCEEDED

    def __init__(self, message: str) -> None:
        super().__init__(self.status, aio.Metadata(), aio.Metadata(), message)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.details(),)


class Rejected(tripword.Rejected, _LocalError):
    """The server's breaker did not let the call start. Its ``code()`` is ``UNAVAILABLE``."""

    status = StatusCode.UNAVAILABLE


class _Guard(Guard):
    rejected = Rejected
    timed_out = _LocalError

    @classmethod
    def judge(cls, error: Exception) -> Verdict:
        if not isinstance(error, grpc.Call | aio.AioRpcError):
            return IGNORED
        code, details = error.code(), error.details() or ""
        if any(fault in details for fault in _OUR_FAULT):
            return IGNORED
        trailers: Any = error.trailing_metadata() or ()
        pushback = next((value for key, value in trailers if key == "grpc-retry-pushback-ms"), "")
        wait = int(pushback) / 1000 if pushback.isdecimal() and len(pushback) < 16 else None
        return Verdict(_VERDICTS.get(code, SUCCESS).outcome, wait, code.name)

    def __init__(self, breakers: Breakers, target: str) -> None:
        super().__init__(breakers)
        self.name = f"grpc://{target}"


class _Call:
    """Ends its permit when the status comes, whether or not anyone reads it."""

    def __init__(self, guard: _Guard, permit: Permit, streams: bool) -> None:
        self.guard, self.permit, self.streams, self.gave_items = guard, permit, streams, False
        if streams:
            permit.item_paused()

    def give_up(self) -> None:
        self.permit.record("success" if self.gave_items else "abandoned")

    def done(self, call: Any) -> None:
        if call is None or call.code() is StatusCode.CANCELLED:
            self.give_up()
        elif (error := call.exception()) is not None:
            self.guard.raised(self.permit, error)
        elif self.streams:
            self.permit.success()
        else:
            self.guard.answered(self.permit, call.result())

    def stream_done(self, call: Any) -> None:
        code = _ready(call.code())
        if code is StatusCode.CANCELLED:
            self.give_up()
        elif code is StatusCode.OK:
            self.permit.success()
        else:
            trailers, details = _ready(call.trailing_metadata()), _ready(call.details())
            self.guard.raised(self.permit, aio.AioRpcError(code, aio.Metadata(), trailers, details))

    async def items(self, call: Any) -> AsyncIterator[Any]:
        items, timed = aiter(call), self.permit.time_left is not None
        try:
            while True:
                # Shielded, so that a timeout is recorded before it cancels the call.
                step = asyncio.shield(anext(items)) if timed else anext(items)
                item = await self.guard.read_async(self.permit, step)
                self.gave_items = True
                yield item
        except StopAsyncIteration:
            return
        finally:
            call.cancel()


def _deadline(permit: Permit, named: float | None) -> float | None:
    """For a call with one reply: ``call_timeout``, unless the caller has named a shorter one."""
    left = permit.time_left
    return left if left is not None and (named is None or left < named) else named


def _ready(getter: Coroutine[Any, Any, Any]) -> Any:
    """Reads a finished call at once. A task would record it after its caller had gone on."""
    try:
        getter.send(None)
    except StopIteration as stop:
        return stop.value
    raise RuntimeError("a finished gRPC call has no status")


@grpc.Call.register
@grpc.Future.register
class _Replies:
    """A call that streams its replies, with its reads timed."""

    def __init__(self, call: Any, watch: _Call) -> None:
        self._call, self._watch = call, watch
        # A strong reference would keep a dropped stream from being cancelled.
        alive = weakref.ref(call)
        if not call.add_callback(lambda: watch.done(alive())):
            watch.done(call)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._call, name)

    def __iter__(self) -> _Replies:
        return self

    def __next__(self) -> Any:
        item = self._watch.guard.read(self._watch.permit, next, self._call)
        self._watch.gave_items = True
        return item

    def cancel(self) -> bool:
        if cancelled := bool(self._call.cancel()):
            self._watch.give_up()
        return cancelled


class _Interceptor(
    grpc.UnaryUnaryClientInterceptor,
    grpc.UnaryStreamClientInterceptor,
    grpc.StreamUnaryClientInterceptor,
    grpc.StreamStreamClientInterceptor,
):
    def __init__(self, guard: _Guard) -> None:
        self.guard = guard

    def intercept(self, start: Any, details: Any, request: Any, streams: bool = False) -> Any:
        watch = _Call(self.guard, self.guard.acquire(self.guard.name), streams)
        if not streams and (timeout := _deadline(watch.permit, details.timeout)) != details.timeout:
            details = SimpleNamespace(timeout=timeout)  # gRPC keeps the fields that are missing.
        try:
            call = start(details, request)
        except BaseException as error:
            self.guard.raised(watch.permit, error)
            raise
        if streams:
            return _Replies(call, watch)
        call.add_done_callback(watch.done)
        return call

    def intercept_stream(self, start: Any, details: Any, request: Any) -> Any:
        return self.intercept(start, details, request, streams=True)

    intercept_unary_unary = intercept_stream_unary = cast(Any, intercept)
    intercept_unary_stream = intercept_stream_stream = cast(Any, intercept_stream)


class _Unary(grpc.UnaryUnaryMultiCallable):  # type: ignore[type-arg]
    """A method with one request and one reply. A call that blocks needs no interceptor, which
    would cost several times as much as all the rest."""

    def __init__(self, guard: _Guard, plain: Any, intercepted: Any) -> None:
        self._guard, self._plain, self._intercepted = guard, plain, intercepted

    def __call__(self, request: Any, timeout: Any = None, *args: Any, **kwargs: Any) -> Any:
        guard = self._guard
        permit = guard.acquire(guard.name)
        try:
            reply = self._plain(request, _deadline(permit, timeout), *args, **kwargs)
        except BaseException as error:
            guard.raised(permit, error)
            raise
        settle(permit, reply)
        return reply

    def with_call(self, *args: Any, **kwargs: Any) -> Any:
        return self._intercepted.with_call(*args, **kwargs)

    def future(self, *args: Any, **kwargs: Any) -> Any:
        return self._intercepted.future(*args, **kwargs)


def _guarded(channel: Any, guard: _Guard) -> Any:
    # Two, since one that held its own method would be a cycle, and stay open until a collection.
    interceptor: Any = _Interceptor(guard)
    guarded, intercepted = (grpc.intercept_channel(channel, interceptor) for _ in range(2))
    vars(guarded)["unary_unary"] = lambda *args, **kwargs: _Unary(
        guard, channel.unary_unary(*args, **kwargs), intercepted.unary_unary(*args, **kwargs)
    )
    return guarded


class _AsyncInterceptor:
    streams = False
    is_unary = False

    def __init__(self, guard: _Guard) -> None:
        self.guard = guard

    async def intercept(self, start: Any, details: Any, request: Any) -> Any:
        guard = self.guard
        if not isinstance(permit := guard.begin(guard.name), Permit):
            permit = await permit
            if not self.streams:
                details = details._replace(timeout=_deadline(permit, details.timeout))
        try:
            call = await start(details, request)
        except BaseException as error:
            guard.raised(permit, error)
            raise
        if self.is_unary:
            await self.reply(permit, call)
        elif self.streams:
            watch = _Call(guard, permit, streams=True)
            call.add_done_callback(watch.stream_done)
            return watch.items(call)
        else:  # The caller needs the call now, to write to it. This task wakes before it does.
            call._tripword = asyncio.create_task(self.reply(permit, call))
        return call

    async def reply(self, permit: Permit, call: Any) -> None:
        try:
            settle(permit, await call)
        except BaseException as error:
            self.guard.raised(permit, error)
            if not isinstance(error, aio.AioRpcError):  # The caller gets that from `call`.
                raise

    intercept_unary_unary = intercept_unary_stream = intercept
    intercept_stream_unary = intercept_stream_stream = intercept


def _aio_interceptors(guard: _Guard) -> list[Any]:
    """A channel takes each interceptor for one kind of call alone. In the order of `_AIO_LISTS`."""
    return [kind(guard) for kind in _AIO_KINDS]


_AIO_KINDS = [
    type("_AsyncInterceptor", (_AsyncInterceptor, base), fields)
    for base, fields in (
        (aio.UnaryUnaryClientInterceptor, {"is_unary": True}),
        (aio.UnaryStreamClientInterceptor, {"streams": True}),
        (aio.StreamUnaryClientInterceptor, {}),
        (aio.StreamStreamClientInterceptor, {"streams": True}),
    )
]

CLASSIFICATION = _Guard.classification()
"""What counts, as keywords of a `Breaker`."""


def aio_interceptors(breaker: Breaker) -> list[aio.ClientInterceptor]:
    """What `protect` adds to an asyncio channel, for code that makes the channel from a list of
    interceptors. Put them last."""
    if not isinstance(breaker, Breaker):
        raise TypeError("an interceptor cannot see its target: pass a Breaker, as in hosts[target]")
    return _aio_interceptors(_Guard(breaker, breaker.name))


def protect(channel: Channel, breakers: Breakers) -> Channel:
    """Returns the channel to make stubs from: the same one for asyncio, and otherwise a new one."""
    inner: Any = channel
    if isinstance(channel, aio.Channel):
        require(inner, "_channel", *_AIO_LISTS)
        require(inner._channel, "target")
        guard = _Guard(breakers, inner._channel.target.decode())
        if guard.claim(channel):
            for kind, interceptor in zip(_AIO_LISTS, _aio_interceptors(guard), strict=True):
                getattr(channel, kind).append(interceptor)
        return channel
    while not hasattr(inner, "_target"):  # It has interceptors.
        require(inner, "_channel")
        inner = inner._channel
    guard = _Guard(breakers, inner._target)
    if not hasattr(channel, "_tripword"):
        channel = _guarded(channel, guard)
    guard.claim(channel)
    return channel
