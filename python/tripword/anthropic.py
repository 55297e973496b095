"""Guards the requests of an Anthropic client."""

from __future__ import annotations

from typing import Any, TypeVar

import anthropic
from anthropic import _base_client

import tripword

from ._clients import Breakers, require
from ._http import of_response
from ._sdk import SdkGuard, Unsent

__all__ = ["CLASSIFICATION", "Rejected", "protect"]

C = TypeVar("C", bound=_base_client.BaseClient[Any, Any])


class Rejected(tripword.Rejected, Unsent, anthropic.APIConnectionError):
    """The breaker did not let the request start."""


class _Guard(SdkGuard):
    rejected = Rejected
    sdk = anthropic

    def reject(self, refusal: tripword.Rejected, request: Any) -> Any:
        rejection: Any = super().reject(refusal, request)
        # The SDK retries every other connection error.
        _base_client.errors_not_to_retry[id(rejection)] = rejection
        return rejection


CLASSIFICATION = _Guard.classification(of_response)


def protect(client: C, breakers: Breakers) -> C:
    """Guards every attempt of `client`, and of the copies that ``with_options`` makes of it."""
    require(_base_client, "errors_not_to_retry")
    _Guard.install(client, breakers)
    return client
