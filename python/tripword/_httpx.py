"""What httpx and httpx2 share. They differ in their classes, and in nothing that matters here."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

from . import Permit, Rejected
from ._clients import FAILURE, IGNORED, Breakers, Guard, Verdict, require
from ._http import of_response
from ._native import Gate

if TYPE_CHECKING:
    from typing_extensions import Self


def library_of(value: object) -> Any:
    """httpx or httpx2, if `value` is an instance of one of its classes."""
    packages = (kind.__module__.partition(".")[0] for kind in type(value).__mro__)
    return next((sys.modules[name] for name in packages if name in ("httpx", "httpx2")), None)


class HttpxGuard(Guard):
    closing: ClassVar[Callable[[Any], BaseException | None] | None] = None
    """Given the request when a body is closed, it may name an error that ends the call."""

    def __init__(self, breakers: Breakers, library: Any) -> None:
        super().__init__(breakers)
        # The gate reads this tuple, since the URL's properties would cost as much as all the rest.
        url = library.URL("s://u@h:1")
        require(url, "_uri_reference")
        if url._uri_reference[:4] != ("s", "u", "h", 1):
            raise TypeError(f"cannot protect this release of {library.__name__}: its URL changed")
        self.library, self.timed_out = library, library.TimeoutException

    @classmethod
    def judge(cls, error: Exception) -> Verdict:
        if (httpx := library_of(error)) is None:
            return IGNORED
        if isinstance(error, httpx.HTTPStatusError):
            return of_response(error.response)
        ours = (httpx.LocalProtocolError, httpx.PoolTimeout, httpx.UnsupportedProtocol)
        is_theirs = isinstance(error, httpx.TransportError) and not isinstance(error, ours)
        return FAILURE if is_theirs else IGNORED

    def protect(self, client: Any) -> None:
        """Guards each route of `client`: a proxy is a mount, which bypasses its transport."""
        require(client, "_transport", "_mounts")
        if library_of(client) is not self.library:
            raise TypeError(f"cannot protect this client: it is no {self.library.__name__} client")
        route = AsyncRoute if isinstance(client, self.library.AsyncClient) else Route

        def guarded(transport: Any) -> object:
            if isinstance(transport, route) and transport.breakers == self.breakers:
                transport = transport._transport
            return transport and route(self, transport)

        self.claim(client)
        client._transport = guarded(client._transport)
        client._mounts = {pattern: guarded(mount) for pattern, mount in client._mounts.items()}

    def reject(self, refusal: Rejected, request: Any) -> Rejected:
        return self.rejected(*refusal.args)


class _Route:
    _stream_class: ClassVar[str]

    def __init__(self, guard: HttpxGuard, transport: Any) -> None:
        stream_class = getattr(guard.library, self._stream_class)
        self._gate = Gate(guard.breakers, guard, stream_class, type(guard).closing)
        self.breakers = guard.breakers
        self._guard = guard
        self._transport = transport


class Route(_Route):
    """A transport that guards the requests of another."""

    _stream_class = "SyncByteStream"

    def handle_request(self, request: Any) -> Any:
        try:
            permit = self._gate.acquire(request, request.url._uri_reference)
        except Rejected as refusal:
            raise self._guard.reject(refusal, request) from refusal
        try:
            response = self._transport.handle_request(request)
        except BaseException as error:
            self._guard.raised(permit, error)
            del permit  # A kept traceback would keep the breaker from eviction.
            raise
        response.stream = self._gate.watch(
            permit, request, response, response.status_code, response.stream, response.is_closed
        )
        return response

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        self._transport.__enter__()
        return self

    def __exit__(self, *args: Any, **kwargs: Any) -> None:
        self._transport.__exit__(*args, **kwargs)


class AsyncRoute(_Route):
    _stream_class = "AsyncByteStream"

    async def handle_async_request(self, request: Any) -> Any:
        try:
            permit, left = self._gate.begin(request, request.url._uri_reference), None
            if not isinstance(permit, Permit):
                permit = await permit
                left = permit.time_left
        except Rejected as refusal:
            raise self._guard.reject(refusal, request) from refusal
        try:
            step = self._transport.handle_async_request(request)
            response = await (step if left is None else self._guard.within(left, step))
        except BaseException as error:
            self._guard.raised(permit, error)
            del permit  # A kept traceback would keep the breaker from eviction.
            raise
        response.stream = self._gate.watch(
            permit, request, response, response.status_code, response.stream, response.is_closed
        )
        return response

    async def aclose(self) -> None:
        await self._transport.aclose()

    async def __aenter__(self) -> Self:
        await self._transport.__aenter__()
        return self

    async def __aexit__(self, *args: Any, **kwargs: Any) -> None:
        await self._transport.__aexit__(*args, **kwargs)
