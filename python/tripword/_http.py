"""What the HTTP clients share: one breaker per origin, and what a status says about it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from . import Outcome
from ._clients import SUCCESS, Verdict
from ._native import origin as origin


def url_origin(url: str) -> str:
    parts = urlsplit(url)
    return origin(parts.scheme, parts.hostname or "", parts.port)


def of_status(status: int, headers: Mapping[str, str] | None) -> Verdict:
    retry_after = headers.get("retry-after") if headers else None
    return Verdict(Outcome.of_http_status(status), retry_after, f"HTTP {status}")


def of_response(value: Any) -> Verdict:
    """The verdict on what a guarded function returned, which need not be a response."""
    status = getattr(value, "status_code", None) or getattr(value, "status", None)
    is_response = isinstance(status, int) and hasattr(value, "headers")
    return of_status(status, value.headers) if is_response and status else SUCCESS
