"""Guards the requests of a ``requests.Session``."""

from __future__ import annotations

from collections import UserDict
from collections.abc import ItemsView, Mapping
from typing import Any, TypeVar

import requests
import urllib3
from requests.adapters import BaseAdapter, HTTPAdapter

import tripword

from . import Registry
from ._clients import FAILURE, IGNORED, Breakers, Guard, Verdict, require
from ._http import of_response, url_origin
from ._native import respond
from ._urllib3 import watch

__all__ = ["CLASSIFICATION", "Adapter", "Rejected", "protect"]

S = TypeVar("S", bound=requests.Session)

_NETWORK_ERRORS = (
    requests.ConnectionError,
    requests.Timeout,
    requests.exceptions.ChunkedEncodingError,
    requests.exceptions.ContentDecodingError,
    requests.exceptions.RetryError,
    urllib3.exceptions.HTTPError,
)


class Rejected(tripword.Rejected, requests.ConnectionError):
    """The breaker did not let the request start."""


class _Guard(Guard):
    rejected = Rejected

    @classmethod
    def judge(cls, error: Exception) -> Verdict:
        if isinstance(error, requests.HTTPError) and error.response is not None:
            return of_response(error.response)
        is_ours = isinstance(error, urllib3.exceptions.EmptyPoolError | ValueError)
        return FAILURE if isinstance(error, _NETWORK_ERRORS) and not is_ours else IGNORED

    def __reduce__(self) -> tuple[Any, ...]:
        return _Guard, (self.breakers,)


CLASSIFICATION = _Guard.classification(of_response)


def protect(session: S, breakers: Breakers) -> S:
    """Guards every request of `session`, also through adapters that are mounted later."""
    require(session, "adapters")
    if _Guard(breakers).claim(session):
        session.adapters = _Adapters(breakers, session.adapters)
    return session


class Adapter(BaseAdapter):
    """Guards the requests that `adapter` sends, and stands in for it.

    In place of an adapter it takes the settings of an ``HTTPAdapter``.
    """

    breakers: Breakers
    _guard: _Guard
    _adapter: BaseAdapter

    def __init__(
        self, breakers: Breakers | None = None, adapter: BaseAdapter | None = None, **settings: Any
    ) -> None:
        if adapter is not None and settings:
            raise TypeError(f"give {', '.join(settings)} to the adapter that sends the requests")
        guard, adapter = _Guard(breakers or Registry()), adapter or HTTPAdapter(**settings)
        vars(self).update(breakers=guard.breakers, _guard=guard, _adapter=adapter)

    def send(
        self, request: requests.PreparedRequest, *args: Any, **kwargs: Any
    ) -> requests.Response:
        guard = self._guard
        try:
            permit = guard.acquire_for_url(url_origin, request.url or "")
        except ValueError as error:
            raise requests.exceptions.InvalidURL(error, request=request) from error
        except Rejected as rejection:
            rejection.request = request
            raise
        try:
            response = self._adapter.send(request, *args, **kwargs)
        except BaseException as error:
            guard.raised(permit, error)
            del permit  # A kept traceback would keep the breaker from eviction.
            raise
        # Digest authentication sends its second request through this.
        response.connection = self  # type: ignore[assignment]
        if outcome := respond(permit, response, response.status_code):
            watch(response.raw, guard, permit, outcome)
        return response

    def close(self) -> None:
        self._adapter.close()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._adapter, name)

    def __setattr__(self, name: str, value: object) -> None:
        is_theirs = not hasattr(Adapter, name) and hasattr(vars(self).get("_adapter"), name)
        object.__setattr__(self._adapter if is_theirs else self, name, value)


class _Adapters(UserDict[str, BaseAdapter]):
    """A session's adapters, each guarded as it is mounted."""

    def __init__(self, breakers: Breakers, adapters: Mapping[str, BaseAdapter]) -> None:
        self._breakers = breakers
        super().__init__(adapters)

    def __setitem__(self, prefix: str, adapter: BaseAdapter) -> None:
        is_guarded = isinstance(adapter, Adapter) and adapter.breakers == self._breakers
        self.data[prefix] = adapter if is_guarded else Adapter(self._breakers, adapter)

    def items(self) -> ItemsView[str, BaseAdapter]:
        return self.data.items()
