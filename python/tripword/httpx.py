"""Guards the requests of an httpx client."""

from __future__ import annotations

from typing import TypeVar

import httpx

import tripword

from . import Registry
from ._clients import Breakers
from ._http import of_response
from ._httpx import AsyncRoute, HttpxGuard, Route

__all__ = ["CLASSIFICATION", "AsyncTransport", "Rejected", "Transport", "protect"]

C = TypeVar("C", bound=httpx.Client | httpx.AsyncClient)


class Rejected(tripword.Rejected, httpx.TransportError):
    """The breaker did not let the request start."""


class _Guard(HttpxGuard):
    rejected = Rejected


CLASSIFICATION = _Guard.classification(of_response)


def protect(client: C, breakers: Breakers) -> C:
    """Guards every request of `client`, through its proxies and mounts too."""
    _Guard(breakers, httpx).protect(client)
    return client


class Transport(Route, httpx.BaseTransport):
    """Guards the requests that `transport` sends. TLS, proxy and pool settings go there."""

    def __init__(
        self, breakers: Breakers | None = None, transport: httpx.BaseTransport | None = None
    ) -> None:
        super().__init__(_Guard(breakers or Registry(), httpx), transport or httpx.HTTPTransport())


class AsyncTransport(AsyncRoute, httpx.AsyncBaseTransport):
    """`Transport` for an ``httpx.AsyncClient``."""

    def __init__(
        self, breakers: Breakers | None = None, transport: httpx.AsyncBaseTransport | None = None
    ) -> None:
        guard = _Guard(breakers or Registry(), httpx)
        super().__init__(guard, transport or httpx.AsyncHTTPTransport())
