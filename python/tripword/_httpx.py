"""What httpx and httpx2 share. They differ in their classes, and in nothing that matters here."""

from __future__ import annotations

import functools
import sys
from collections.abc import AsyncGenerator, Awaitable
from typing import TYPE_CHECKING, Any, ClassVar

from . import Permit
from ._clients import FAILURE, IGNORED, Breakers, Guard, Verdict, require
from ._http import of_response, origin
from ._native import Body, Chunks

if TYPE_CHECKING:
    from typing_extensions import Self

# httpx2 closes a body's iterator only if it is one of these.
AsyncGenerator.register(Chunks)


def library_of(value: object) -> Any:
    """httpx or httpx2, if `value` is an instance of one of its classes."""
    packages = (kind.__module__.partition(".")[0] for kind in type(value).__mro__)
    return next((sys.modules[name] for name in packages if name in ("httpx", "httpx2")), None)


class SyncBody(Body):
    __slots__ = ()
    __iter__ = Body.chunks


class AsyncBody(Body):
    __slots__ = ()
    __aiter__ = Body.async_chunks


class HttpxGuard(Guard):
    bodies: ClassVar[tuple[type, type]] = SyncBody, AsyncBody

    def __init__(self, breakers: Breakers, library: Any) -> None:
        super().__init__(breakers)
        self.library, self.timed_out = library, library.TimeoutException
        self.body = _stream_class(self.bodies[0], library.SyncByteStream)
        self.async_body = _stream_class(self.bodies[1], library.AsyncByteStream)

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

    def admit(self, request: Any) -> Permit:
        url = request.url
        return self.acquire(origin(url.scheme, url.raw_host, url.port))

    def admit_async(self, request: Any) -> Awaitable[Permit]:
        url = request.url
        return self.acquire_async(origin(url.scheme, url.raw_host, url.port))


@functools.cache
def _stream_class(body: type, stream: type) -> type[Body]:
    return type(body.__name__, (body, stream), {})


class _Route:
    def __init__(self, guard: HttpxGuard, transport: Any) -> None:
        self.breakers = guard.breakers
        self._guard = guard
        self._transport = transport


class Route(_Route):
    """A transport that guards the requests of another."""

    def handle_request(self, request: Any) -> Any:
        guard = self._guard
        permit = guard.admit(request)
        try:
            response = self._transport.handle_request(request)
        except BaseException as error:
            guard.raised(permit, error)
            del permit  # A kept traceback would keep the breaker from eviction.
            raise
        response.stream = guard.body(guard, permit, request, response)
        return response

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        self._transport.__enter__()
        return self

    def __exit__(self, *args: Any, **kwargs: Any) -> None:
        self._transport.__exit__(*args, **kwargs)


class AsyncRoute(_Route):
    async def handle_async_request(self, request: Any) -> Any:
        guard = self._guard
        permit = await guard.admit_async(request)
        try:
            response = await guard.in_time(permit, self._transport.handle_async_request(request))
        except BaseException as error:
            guard.raised(permit, error)
            del permit  # A kept traceback would keep the breaker from eviction.
            raise
        response.stream = guard.async_body(guard, permit, request, response)
        return response

    async def aclose(self) -> None:
        await self._transport.aclose()

    async def __aenter__(self) -> Self:
        await self._transport.__aenter__()
        return self

    async def __aexit__(self, *args: Any, **kwargs: Any) -> None:
        await self._transport.__aexit__(*args, **kwargs)
