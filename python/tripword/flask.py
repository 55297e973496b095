"""Answers a rejection with a 503 in a Flask application."""

from __future__ import annotations

from flask import Blueprint, Flask, Response

from . import Rejected
from .serving import BODY, CONTENT_TYPE, STATUS, retry_after

__all__ = ["init_app"]


def init_app(app: Flask | Blueprint) -> None:
    """Makes `app` answer a rejection with a 503 and Retry-After."""
    app.register_error_handler(Rejected, _unavailable)


def _unavailable(rejection: Rejected) -> Response:
    headers = {"Retry-After": retry_after(rejection)}
    return Response(BODY, STATUS, headers, content_type=CONTENT_TYPE)
