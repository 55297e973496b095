"""Transports for httpx that give each origin a breaker."""

from __future__ import annotations

import functools
from collections.abc import Awaitable
from typing import TYPE_CHECKING, Any, TypeVar

import anyio
import httpx

import tripword

from . import Permit, Registry, parse_retry_after
from ._http import FAILURE, origin, outcome_of_status, record_error
from ._native import Body

if TYPE_CHECKING:
    from typing_extensions import Self

__all__ = ["AsyncTransport", "Rejected", "Transport"]

T = TypeVar("T")

_OUR_FAULT = (httpx.LocalProtocolError, httpx.PoolTimeout, httpx.UnsupportedProtocol)


class Rejected(tripword.Rejected, httpx.TransportError):
    """The origin's breaker did not let the request start."""


class Transport(httpx.BaseTransport):
    """Guards the requests of an ``httpx.Client``.

    ``breakers`` holds one breaker for each origin. ``transport`` sends the requests, and is where
    TLS, proxy and pool settings go.
    """

    def __init__(
        self, breakers: Registry | None = None, transport: httpx.BaseTransport | None = None
    ) -> None:
        self.breakers = Registry() if breakers is None else breakers
        self._transport = httpx.HTTPTransport() if transport is None else transport

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        url = request.url
        name = _origin(url.scheme, url.raw_host, url.port)
        try:
            permit = self.breakers._for_call(name).acquire()
        except tripword.Rejected as refusal:
            raise Rejected(*refusal.args) from refusal
        try:
            response = self._transport.handle_request(request)
        except BaseException as error:
            _record_error(permit, error)
            del permit  # A kept traceback would keep the breaker from eviction.
            raise
        _record_response(permit, response, _Body)
        return response

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        self._transport.__enter__()
        return self

    def __exit__(self, *args: Any, **kwargs: Any) -> None:
        self._transport.__exit__(*args, **kwargs)


class AsyncTransport(httpx.AsyncBaseTransport):
    """Guards the requests of an ``httpx.AsyncClient``, as `Transport` does."""

    def __init__(
        self, breakers: Registry | None = None, transport: httpx.AsyncBaseTransport | None = None
    ) -> None:
        self.breakers = Registry() if breakers is None else breakers
        self._transport = httpx.AsyncHTTPTransport() if transport is None else transport

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url = request.url
        name = _origin(url.scheme, url.raw_host, url.port)
        try:
            permit = await self.breakers._for_call(name).acquire_async()
        except tripword.Rejected as refusal:
            raise Rejected(*refusal.args) from refusal
        try:
            step, left = self._transport.handle_async_request(request), permit.time_left
            response = await (step if left is None else _within(left, step))
        except BaseException as error:
            _record_error(permit, error)
            del permit  # A kept traceback would keep the breaker from eviction.
            raise
        _record_response(permit, response, _AsyncBody)
        return response

    async def aclose(self) -> None:
        await self._transport.aclose()

    async def __aenter__(self) -> Self:
        await self._transport.__aenter__()
        return self

    async def __aexit__(self, *args: Any, **kwargs: Any) -> None:
        await self._transport.__aexit__(*args, **kwargs)


@functools.lru_cache(maxsize=1024)
def _origin(scheme: str, host: bytes, port: int | None) -> str:
    return origin(scheme, host.decode("ascii"), port)


async def _within(seconds: float, step: Awaitable[T]) -> T:
    """`step`, cut short at the policy's ``call_timeout``."""
    with anyio.move_on_after(seconds):
        return await step
    raise httpx.TimeoutException("the request ran past call_timeout")


def _record_error(permit: Permit, error: BaseException) -> None:
    from_network = isinstance(error, httpx.TransportError) and not isinstance(error, _OUR_FAULT)
    record_error(permit, error, from_network=from_network)


def _record_response(
    permit: Permit, response: httpx.Response, body: type[_Body | _AsyncBody]
) -> None:
    outcome = outcome_of_status(response.status_code)
    if outcome is FAILURE:
        permit.failure(parse_retry_after(response.headers.get("retry-after", "")))
    elif response.is_closed:
        permit.record(outcome)
    else:
        response.stream = body(response.stream, permit, outcome)


class _Body(Body, httpx.SyncByteStream):
    __iter__ = Body.chunks
    record_error = staticmethod(_record_error)


class _AsyncBody(Body, httpx.AsyncByteStream):
    __aiter__ = Body.async_chunks
    record_error = staticmethod(_record_error)
    within = staticmethod(_within)
