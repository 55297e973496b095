"""Answers a rejection with a 503 in a Django project, under WSGI or ASGI."""

from __future__ import annotations

from django.http import HttpRequest, HttpResponse
from django.utils.deprecation import MiddlewareMixin

from . import Rejected
from .serving import BODY, CONTENT_TYPE, STATUS, retry_after

__all__ = ["Middleware"]


class Middleware(MiddlewareMixin):
    """For ``MIDDLEWARE``. Answers a view's rejection with a 503 and Retry-After."""

    def process_exception(self, request: HttpRequest, exception: Exception) -> HttpResponse | None:
        if not isinstance(exception, Rejected):
            return None
        headers = {"Retry-After": retry_after(exception)}
        return HttpResponse(BODY, CONTENT_TYPE, STATUS, headers=headers)
