"""What the OpenAI and Anthropic SDKs share. Each attempt is a request of their HTTP client."""

from __future__ import annotations

import copy
import functools
import sys
from typing import Any

from . import Rejected
from ._clients import FAILURE, IGNORED, THROTTLED, Breakers, Verdict, require
from ._http import of_response
from ._httpx import HttpxGuard, library_of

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


def _error_event(request: Any) -> BaseException | None:
    """An SDK raises a stream's error event, and closes the body on the way out."""
    if (error := sys.exc_info()[1]) is None:
        return None
    # The error's request may be a copy without the key, but that has the same content.
    content = getattr(vars(error).get("request"), "stream", None)
    return error if content is request.stream else None


@functools.cache
def _with_guarded_copies(base: Any) -> type:
    """A subclass whose copies stay guarded when they are given another ``http_client``."""

    @functools.wraps(base.copy)
    def guarded_copy(self: Any, **options: Any) -> Any:
        made = base.copy(self, **options)
        made._protect = self._protect
        if not hasattr(made._client, "_tripword"):
            self._protect(made)
        return made

    fields = {"copy": guarded_copy, "with_options": guarded_copy, "__module__": base.__module__}
    is_one = hasattr(base, "_protect")
    return base if is_one else type(base.__name__, (base,), fields | {"_protect": None})


class SdkGuard(HttpxGuard):
    sdk: Any
    closing = _error_event

    @classmethod
    def install(cls, client: Any, breakers: Breakers) -> None:
        if not isinstance(client, cls.sdk._base_client.BaseClient):
            raise TypeError(f"cannot protect this client: it is no {cls.sdk.__name__} client")
        require(client, "_client", "copy")
        http = client._client
        require(http, "_transport")
        # One that the program passed in may have other users. The SDK's own closes when dropped.
        if not hasattr(http, "__del__"):
            http = copy.copy(http)
        cls(breakers, library_of(http)).protect(http)
        client._client = http
        client._protect = functools.partial(cls.install, breakers=breakers)
        client.__class__ = _with_guarded_copies(client.__class__)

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

    def reject(self, refusal: Rejected, request: Any) -> Rejected:
        """It gets what the SDK's errors have. OpenAI's leave the key out of their request."""
        rejection = super().reject(refusal, request)
        vars(rejection).update(vars(self.sdk.APIError(str(rejection), request, body=None)))
        return rejection
