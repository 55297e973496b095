"""Guards the requests of an ``aiohttp.ClientSession``."""

from __future__ import annotations

import asyncio
import traceback
from typing import Any, TypeVar

import aiohttp
from aiohttp.http_exceptions import HttpProcessingError

import tripword

from . import Outcome, Permit
from ._clients import FAILURE, IGNORED, Breakers, Guard, Verdict, require
from ._http import of_response, of_status, origin
from ._native import respond

__all__ = ["CLASSIFICATION", "Rejected", "protect"]

S = TypeVar("S", bound=aiohttp.ClientSession)

_NETWORK_ERRORS = (
    aiohttp.ClientConnectionError,
    aiohttp.ClientPayloadError,
    asyncio.TimeoutError,
    HttpProcessingError,
)


class Rejected(tripword.Rejected, aiohttp.ClientConnectionError):
    """The breaker did not let the request start. aiohttp would rewrap or retry an ``OSError``."""


class _Guard(Guard):
    rejected = Rejected
    timed_out = aiohttp.ServerTimeoutError

    @classmethod
    def judge(cls, error: Exception) -> Verdict:
        cause = error.__cause__
        if isinstance(error, aiohttp.ClientResponseError):
            is_garbled = isinstance(cause, HttpProcessingError)
            return FAILURE if is_garbled else of_status(error.status, error.headers)
        # This is how it reports an error in an upload's generator, and a response that we closed.
        if type(error) is aiohttp.ClientConnectionError and not isinstance(cause, OSError):
            return IGNORED
        return FAILURE if isinstance(error, _NETWORK_ERRORS) and not _queued(error) else IGNORED

    async def middleware(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        url = request.url
        permit = self.begin(origin(url.scheme, url.raw_host or "", url.explicit_port))
        if isinstance(permit, Permit):
            sending = send(request)
        else:
            permit = await permit
            sending = self.in_time(permit, send(request))
        try:
            response = await sending
        except BaseException as error:
            self.raised(permit, _as_the_caller_sees(error, request))
            del permit  # A kept traceback would keep the breaker from eviction.
            raise
        if outcome := respond(permit, response, response.status):
            if response.connection is None or response.content.is_eof():
                permit.record(outcome)
            else:
                response.connection.add_callback(_Body(self, permit, outcome, response.content).end)
        return response


CLASSIFICATION = _Guard.classification(of_response)


def protect(session: S, breakers: Breakers) -> S:
    """Guards every request of `session`, inside its middlewares or the request's own."""
    require(session, "_request", "_middlewares")
    require(aiohttp.StreamReader, "_timer")
    require(aiohttp.BaseConnector, "_wait_for_available_connection")
    guard = _Guard(breakers)
    ours = (guard.middleware,)

    # A middleware of the session's would be dropped by a request that names its own.
    def request(method: str, url: Any, *, middlewares: Any = None, **options: Any) -> object:
        theirs = session._middlewares if middlewares is None else middlewares
        chain = (*theirs, *ours) if theirs else ours
        return type(session)._request(session, method, url, middlewares=chain, **options)

    if guard.claim(session):
        vars(session)["_request"] = request
    return session


def _as_the_caller_sees(error: BaseException, request: Any) -> BaseException:
    """While it connects, the total timeout is still a cancellation."""
    if isinstance(error, asyncio.CancelledError):
        try:
            request._timer.assert_timeout()
        except asyncio.TimeoutError as timeout:
            timeout.__cause__ = error
            return timeout
    return error


def _queued(error: BaseException | None) -> bool:
    """Whether it timed out in the queue of the session's own pool, which has no error for that."""
    while isinstance(error, asyncio.TimeoutError):
        error = error.__cause__
    frames = traceback.walk_tb(error.__traceback__ if error else None)
    return any(frame.f_code.co_name == "_wait_for_available_connection" for frame, _ in frames)


class _Body:
    """Holds the permit until the connection is released. It stands in for the body's timer, which
    surrounds each wait for data."""

    def __init__(self, guard: _Guard, permit: Permit, outcome: Outcome, content: Any) -> None:
        self._guard, self._permit, self._outcome, self._content = guard, permit, outcome, content
        self._timer, content._timer = content._timer, self
        self.assert_timeout = self._timer.assert_timeout
        self._alarm: asyncio.TimerHandle | None = None
        if content.total_bytes:
            permit.item_arrived()

    def __enter__(self) -> None:
        self._timer.__enter__()
        self._permit.item_awaited()
        if (left := self._permit.time_left) is not None:
            late = aiohttp.ServerTimeoutError("the call ran past call_timeout")
            self._alarm = asyncio.get_running_loop().call_later(
                left, self._content.set_exception, late
            )

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if self._alarm:
            self._alarm.cancel()
        try:
            self._timer.__exit__(kind, error, trace)
        except asyncio.TimeoutError as timeout:
            self._guard.raised(self._permit, timeout)
            raise
        if error:
            self._guard.raised(self._permit, error)
        self._permit.item_arrived()

    def end(self) -> None:
        self._content._timer = self._timer
        error = self._content.exception()
        if error is None or type(error) is aiohttp.ClientConnectionError:
            self._permit.record(self._outcome)
        else:
            self._guard.raised(self._permit, error)
