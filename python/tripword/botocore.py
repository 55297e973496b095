"""Guards the requests of a botocore or boto3 client."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterator
from typing import Any, TypeVar

import urllib3
from botocore import exceptions
from botocore.client import BaseClient
from botocore.eventstream import EventStream
from botocore.response import StreamingBody
from botocore.retries.standard import RetryContext, ThrottledRetryableChecker

import tripword

from . import Outcome, Permit
from ._clients import FAILURE, IGNORED, SUCCESS, THROTTLED, Breakers, Guard, Verdict, require
from ._http import url_origin
from ._native import settle
from ._urllib3 import watch

__all__ = ["CLASSIFICATION", "Rejected", "protect"]

Client = TypeVar("Client", bound=BaseClient)

_NETWORK_ERRORS = (
    exceptions.ConnectionError,
    exceptions.ConnectionClosedError,
    exceptions.IncompleteReadError,
    exceptions.ReadTimeoutError,
    exceptions.ResponseStreamingError,
    urllib3.exceptions.HTTPError,
)
_LONG_POLLS = {"ReceiveMessage", "GetActivityTask", "PollForActivityTask", "PollForDecisionTask"}
_THROTTLING = ThrottledRetryableChecker()


class _Unreachable(exceptions.EndpointConnectionError):
    fmt = "{message}"

    def __init__(self, message: str) -> None:
        super().__init__(message=message)


class Rejected(tripword.Rejected, _Unreachable):
    """The endpoint's breaker did not let the request start."""


class _Guard(Guard):
    rejected = Rejected
    errors: Any

    @classmethod
    def judge(cls, error: Exception) -> Verdict:
        if not isinstance(error, exceptions.ClientError):
            return FAILURE if isinstance(error, _NETWORK_ERRORS) else IGNORED
        reply: Any = error.response
        code, metadata = reply.get("Error", {}).get("Code") or "", reply.get("ResponseMetadata", {})
        status = metadata.get("HTTPStatusCode", 0)
        retry_after = metadata.get("HTTPHeaders", {}).get("retry-after")
        # In an event stream, codes start with a small letter.
        code = code[:1].upper() + code[1:]
        throttling = RetryContext(1, parsed_response={"Error": {"Code": code}})
        if _THROTTLING.is_retryable(throttling):
            return Verdict(THROTTLED.outcome, retry_after, code)
        if isinstance(error, exceptions.EventStreamError):
            return SUCCESS if code == "ValidationException" else FAILURE
        if status in (408, 429) or status >= 500:
            return Verdict(Outcome.of_http_status(status), retry_after, f"HTTP {status}")
        return SUCCESS

    def received(self, permit: Permit, reply: Any, status: int, operation: str) -> None:
        """Ends a call whose reply is an error, or may hold a stream."""
        if status >= 300:
            kind = self.errors.from_code(reply.get("Error", {}).get("Code"))
            return self.raised(permit, kind(reply, operation))
        for member in reply.values():
            if isinstance(member, StreamingBody):
                # Not the `Body`, since its `with` block hands out this stream.
                return watch(member._raw_stream, self, permit, Outcome.SUCCESS)  # type: ignore[attr-defined]
            if isinstance(member, EventStream):
                permit.item_paused()
                member.__class__ = _Events
                return vars(member).update(guard=self, permit=permit)
        self.answered(permit, reply)


@functools.cache
def _guarded(base: Any) -> type:
    """A subclass, since a patched method would make a cycle that keeps connections open."""

    def _get_response(self: Any, request: Any, operation: Any, context: Any) -> Any:
        """One attempt. botocore retries an error that this returns, but not one that it raises."""
        guard = self._tripword
        permit = guard.acquire_for_url(url_origin, request.url, context["retries"]["attempt"] > 1)
        if operation.name in _LONG_POLLS:
            permit.untimed()
        try:
            answer, failure = result = base._get_response(self, request, operation, context)
        except BaseException as error:
            guard.raised(permit, error)
            raise
        if failure is not None:
            guard.raised(permit, failure)
        elif answer[0].status_code >= 300 or request.stream_output:
            guard.received(permit, answer[1], answer[0].status_code, operation.name)
        else:
            settle(permit, answer[1])
        return result

    return type(base.__name__, (base,), {"_get_response": _get_response})


class _Events(EventStream):  # type: ignore[type-arg]
    """Holds the permit until the events end, since one of them may be an error."""

    guard: Guard
    permit: Permit

    def __iter__(self) -> Iterator[Any]:
        read = functools.partial(self.guard.read, self.permit, next, super().__iter__())
        try:
            yield from iter(read, None)
        finally:
            self.permit.success()

    def close(self) -> None:
        self.permit.success()
        super().close()


CLASSIFICATION = _Guard.classification()
"""What counts, as keywords of a `Breaker`."""


def protect(client: Client, breakers: Breakers) -> Client:
    """Guards `client`, and returns it. For a boto3 resource, pass its ``meta.client``.

    Each attempt is a call, and those after the first are marked as retries.
    """
    require(client, "_endpoint", "exceptions", "close")
    if inspect.iscoroutinefunction(client.close):
        raise TypeError("cannot protect an aiobotocore client: guard its calls with CLASSIFICATION")
    require(StreamingBody(None, 0), "_raw_stream")  # type: ignore[arg-type]
    endpoint = client._endpoint  # type: ignore[attr-defined]
    require(endpoint, "_get_response", "_update_retries_context")
    guard = _Guard(breakers)
    guard.errors = client.exceptions
    if guard.claim(endpoint):
        endpoint.__class__ = _guarded(endpoint.__class__)
    return client
