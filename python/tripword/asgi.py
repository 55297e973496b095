"""Answers a rejection with a 503 in any ASGI application, such as Starlette's or FastAPI's."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from . import Rejected
from .serving import BODY, CONTENT_TYPE, STATUS, retry_after

__all__ = ["Middleware"]

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]


class Middleware:
    """Answers 503 with Retry-After, unless the reply has begun."""

    def __init__(self, app: Callable[[Message, Receive, Send], Awaitable[None]]) -> None:
        self.app = app

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        begun = False

        async def watched(message: Message) -> None:
            nonlocal begun
            begun = begun or message["type"] == "http.response.start"
            await send(message)

        try:
            await self.app(scope, receive, watched)
        except Exception as error:
            rejections = [it for it in _members(error) if isinstance(it, Rejected)]
            if begun or len(rejections) != len(_members(error)):
                raise
            headers = [
                (b"content-type", CONTENT_TYPE.encode()),
                (b"content-length", b"%d" % len(BODY)),
                (b"retry-after", b"%d" % max(int(retry_after(it)) for it in rejections)),
            ]
            await send({"type": "http.response.start", "status": STATUS, "headers": headers})
            await send({"type": "http.response.body", "body": BODY})


def _members(error: BaseException) -> list[BaseException]:
    """A task group raises its tasks' rejections as an exception group."""
    group = getattr(error, "exceptions", None)
    if isinstance(group, tuple) and group:
        return [member for part in group for member in _members(part)]
    return [error]
