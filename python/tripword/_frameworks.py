"""The exceptions by which web frameworks answer a request."""

from __future__ import annotations

# Each with its status, or the attribute that has it. By name, so that none is imported.
_REPLIES: dict[tuple[str, str], int | str] = {
    ("aiohttp.web_exceptions", "HTTPException"): "status_code",
    ("django.core.exceptions", "BadRequest"): 400,
    ("django.core.exceptions", "PermissionDenied"): 403,
    ("django.core.exceptions", "SuspiciousOperation"): 400,
    ("django.http.response", "Http404"): 404,
    ("fastapi.exceptions", "RequestValidationError"): 422,
    ("rest_framework.exceptions", "APIException"): "status_code",
    ("starlette.exceptions", "HTTPException"): "status_code",
    ("werkzeug.exceptions", "HTTPException"): "code",
}
# A view may pass its dependency's trouble on as a timeout, a failed dependency or a throttle.
_TROUBLE = (408, 424, 429)


def blames_the_request(error: BaseException) -> bool | None:
    """Whether `error` is a reply that blames its request. None if its class is no reply."""
    # Through `getattr`, which gives the class the version that lets the answer be remembered.
    for kind in error.__class__.__mro__:
        if given := _REPLIES.get((kind.__module__, kind.__name__)):
            status = getattr(error, given, None) if isinstance(given, str) else given
            return isinstance(status, int) and status < 500 and status not in _TROUBLE
    return None
