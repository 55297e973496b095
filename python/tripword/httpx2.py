"""Guards the requests of an httpx2 client."""

from __future__ import annotations

from typing import TypeVar

import httpx2

import tripword

from ._clients import Breakers
from ._http import of_response
from ._httpx import HttpxGuard

__all__ = ["CLASSIFICATION", "Rejected", "protect"]

C = TypeVar("C", bound=httpx2.Client | httpx2.AsyncClient)


class Rejected(tripword.Rejected, httpx2.TransportError):
    """The breaker did not let the request start."""


class _Guard(HttpxGuard):
    rejected = Rejected


CLASSIFICATION = _Guard.classification(of_response)


def protect(client: C, breakers: Breakers) -> C:
    """Guards every request of `client`, through its proxies and mounts too."""
    _Guard(breakers, httpx2).protect(client)
    return client
