"""What the OpenAI and Anthropic SDKs share. Each attempt is a request of their HTTP client."""

from __future__ import annotations

import copy
import sys
from collections.abc import Coroutine
from typing import Any

from . import Permit, Rejected
from ._clients import FAILURE, IGNORED, THROTTLED, Breakers, Verdict, require
from ._http import of_response, origin
from ._httpx import AsyncBody, HttpxGuard, SyncBody, library_of
from ._native import Body

# What an error event in a stream says, by its code or its type. Any other is a failure.
_EVENTS = {
    "rate_limit_error": THROTTLED,
    "rate_limit_exceeded": THROTTLED,
    "invalid_request_error": IGNORED,
}


class Unsent(Exception):
    """Goes before an SDK's error among a rejection's bases, which cannot give that a request."""

    def __init__(self, message: str) -> None:
        vars(self).update(message=message, body=None)


def _heed_error_event(body: Body) -> None:
    """An SDK raises a stream's error event, and closes the body on the way out."""
    error = sys.exc_info()[1]
    # The error's request may be a copy without the key, but that has the same content.
    request = error and vars(error).get("request")
    if error and getattr(request, "stream", None) is body.request.stream:
        body.fail(error)


class _Body(SyncBody):
    def close(self) -> None:
        _heed_error_event(self)
        super().close()


class _AsyncBody(AsyncBody):
    def aclose(self) -> Coroutine[Any, Any, None]:
        _heed_error_event(self)
        return super().aclose()


class SdkGuard(HttpxGuard):
    sdk: Any
    bodies = _Body, _AsyncBody

    @classmethod
    def install(cls, client: Any, breakers: Breakers) -> None:
        if not isinstance(client, cls.sdk._base_client.BaseClient):
            raise TypeError(f"cannot protect this client: it is no {cls.sdk.__name__} client")
        require(client, "_client")
        http = client._client
        require(http, "_transport")
        # One that the program passed in may have other users. The SDK's own closes when dropped.
        if not hasattr(http, "__del__"):
            http = copy.copy(http)
        cls(breakers, library_of(http)).protect(http)
        client._client = http

    @classmethod
    def judge(cls, error: Exception) -> Verdict:
        if isinstance(error, cls.sdk.APIConnectionError):
            cause = error.__cause__
            return super().judge(cause) if isinstance(cause, Exception) else FAILURE
        if isinstance(error, cls.sdk.APIStatusError) and not error.response.is_success:
            return of_response(error.response)
        if type(error) is cls.sdk.APIError or isinstance(error, cls.sdk.APIStatusError):
            code, kind = (str(getattr(error, key, None)) for key in ("code", "type"))
            return _EVENTS.get(code) or _EVENTS.get(kind, FAILURE)
        return super().judge(error)

    def admit(self, request: Any) -> Permit:
        try:
            return self.acquire(*_attempt(request))
        except Rejected as rejection:
            self.complete(rejection, request)
            raise

    async def admit_async(self, request: Any) -> Permit:
        try:
            return await self.acquire_async(*_attempt(request))
        except Rejected as rejection:
            self.complete(rejection, request)
            raise

    def complete(self, rejection: Rejected, request: Any) -> None:
        """Gives a rejection what the SDK's errors have. OpenAI's leave the key out of it."""
        vars(rejection).update(vars(self.sdk.APIError(str(rejection), request, body=None)))


def _attempt(request: Any) -> tuple[str, bool]:
    url, is_retry = request.url, request.headers.get("x-stainless-retry-count", "0") != "0"
    return origin(url.scheme, url.raw_host, url.port), is_retry
