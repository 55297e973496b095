"""An adapter for requests that gives each origin a breaker."""

from __future__ import annotations

import functools
from collections.abc import Callable, Generator
from typing import Any
from urllib.parse import urlsplit

import requests
import urllib3
from requests.adapters import BaseAdapter, HTTPAdapter

import tripword

from . import Outcome, Permit, Registry, parse_retry_after
from ._http import FAILURE, origin, outcome_of_status, record_error

__all__ = ["Adapter", "Rejected"]

_NETWORK_ERRORS = (
    requests.ConnectionError,
    requests.Timeout,
    requests.exceptions.RetryError,
    urllib3.exceptions.HTTPError,
)


class Rejected(tripword.Rejected, requests.ConnectionError):
    """The origin's breaker did not let the request start."""


class Adapter(BaseAdapter):
    """Guards the requests of a ``requests.Session``. Mount it on ``http://`` and ``https://``.

    ``breakers`` holds one breaker for each origin. ``adapter`` sends the requests, and is where
    pool and retry settings go.
    """

    def __init__(
        self, breakers: Registry | None = None, adapter: BaseAdapter | None = None
    ) -> None:
        super().__init__()
        self.breakers = Registry() if breakers is None else breakers
        self._adapter = HTTPAdapter() if adapter is None else adapter

    def send(
        self, request: requests.PreparedRequest, *args: Any, **kwargs: Any
    ) -> requests.Response:
        permit = self._acquire(request)
        try:
            response = self._adapter.send(request, *args, **kwargs)
        except BaseException as error:
            _record_error(permit, error)
            del permit  # A kept traceback would keep the breaker from eviction.
            raise
        # Digest authentication sends its second request through this.
        response.connection = self  # type: ignore[assignment]
        _record_response(permit, response)
        return response

    def close(self) -> None:
        self._adapter.close()

    def _acquire(self, request: requests.PreparedRequest) -> Permit:
        try:
            # Less its path, so that the cache has one entry for a host.
            name = _origin("/".join((request.url or "").split("/", 3)[:3]))
        except ValueError as error:
            raise requests.exceptions.InvalidURL(error, request=request) from error
        try:
            return self.breakers._for_call(name).acquire()
        except tripword.Rejected as refusal:
            raise _rejection(refusal, request) from refusal


@functools.lru_cache(maxsize=1024)
def _origin(url: str) -> str:
    parts = urlsplit(url)
    return origin(parts.scheme, parts.hostname or "", parts.port)


def _rejection(refusal: Exception, request: requests.PreparedRequest) -> Rejected:
    rejection = Rejected(*refusal.args)
    rejection.request = request
    return rejection


def _record_error(permit: Permit, error: BaseException) -> None:
    record_error(permit, error, from_network=isinstance(error, _NETWORK_ERRORS))


def _record_response(permit: Permit, response: requests.Response) -> None:
    outcome = outcome_of_status(response.status_code)
    raw = response.raw
    if outcome is FAILURE:
        permit.failure(parse_retry_after(response.headers.get("retry-after", "")))
    elif not isinstance(raw, urllib3.HTTPResponse) or raw.length_remaining == 0 or raw.isclosed():
        permit.record(outcome)
    else:
        # A proxy would no longer be a urllib3 response, and patched methods would make a
        # reference cycle that keeps the socket open.
        raw.__class__ = _body_class(type(raw))
        raw.calls += ((permit, outcome),)  # type: ignore[attr-defined]


class _Body(urllib3.HTTPResponse):
    """Holds the permit until the body ends, since reading it can still fail."""

    # One for each `Adapter` that the request went through.
    calls: tuple[tuple[Permit, Outcome], ...] = ()

    def read(self, *args: Any, **kwargs: Any) -> bytes:
        if not self.calls:
            return super().read(*args, **kwargs)
        return self._watch(super().read, args, kwargs)

    def read1(self, *args: Any, **kwargs: Any) -> bytes:
        return self._watch(super().read1, args, kwargs)

    def read_chunked(self, *args: Any, **kwargs: Any) -> Generator[bytes, None, None]:
        chunks = super().read_chunked(*args, **kwargs)
        while chunk := self._watch(next, (chunks, b""), {}):
            yield chunk

    def drain_conn(self) -> None:
        self._end()
        super().drain_conn()

    def close(self) -> None:
        self._end()
        super().close()

    def _watch(
        self, read: Callable[..., bytes], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> bytes:
        calls = self.calls
        if not calls:
            return read(*args, **kwargs)
        # urllib3 closes a response before it raises some errors, and that is no verdict.
        self.calls = ()
        try:
            data = read(*args, **kwargs)
        except BaseException as error:
            for permit, _ in calls:
                _record_error(permit, error)
            del calls, permit
            raise
        self.calls = calls
        if self.isclosed():
            self._end()
        return data

    def _end(self) -> None:
        # A response may be kept for long, and a permit would keep its breaker from eviction.
        calls, self.calls = self.calls, ()
        for permit, outcome in calls:
            permit.record(outcome)


@functools.cache
def _body_class(raw: type) -> type[_Body]:
    return raw if issubclass(raw, _Body) else type(raw.__name__, (_Body, raw), {})
