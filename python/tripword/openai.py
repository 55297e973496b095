"""Guards the requests of an OpenAI client."""

from __future__ import annotations

from typing import TypeVar

import openai

import tripword

from ._clients import Breakers
from ._http import of_response
from ._sdk import SdkGuard, Unsent

__all__ = ["CLASSIFICATION", "Rejected", "protect"]

C = TypeVar("C", bound=openai.OpenAI | openai.AsyncOpenAI)


class Rejected(tripword.Rejected, Unsent, openai.APIConnectionError):
    """The breaker did not let the request start. The SDK retries none of its own errors."""


class _Guard(SdkGuard):
    rejected = Rejected
    sdk = openai


CLASSIFICATION = _Guard.classification(of_response)


def protect(client: C, breakers: Breakers) -> C:
    """Guards every attempt of `client`, and of the copies that ``with_options`` makes of it."""
    _Guard.install(client, breakers)
    return client
