"""Lets a streamed reply answer 503, by meeting its rejection before the status is sent."""

from __future__ import annotations

import math
from collections.abc import AsyncGenerator, AsyncIterable, Generator, Iterable
from typing import Any, TypeVar

from . import Rejected

__all__ = ["retry_after", "started", "started_async"]

T = TypeVar("T")

STATUS = 503
# A breaker's name may be an internal address, so the reply does not carry it.
BODY = b"Service Unavailable\n"
CONTENT_TYPE = "text/plain; charset=utf-8"
_NO_HINT = 5


def retry_after(rejection: Rejected) -> str:
    """The Retry-After header for `rejection`: its hint in whole seconds, or 5 if it has none."""
    hint = rejection.retry_after
    return str(_NO_HINT if hint is None else max(1, math.ceil(hint)))


def started(items: Iterable[T]) -> Generator[T, None, None]:
    """The same items, with the first one fetched now. So a rejection is raised here."""

    def relay() -> Generator[Any, None, None]:
        rest = iter(items)
        try:
            first = next(rest, rest)
            yield None
            if first is not rest:
                yield first
                yield from rest
        finally:
            if hasattr(rest, "close"):
                rest.close()

    next(stream := relay())
    return stream


async def started_async(items: AsyncIterable[T]) -> AsyncGenerator[T, None]:
    """`started`, for an async generator."""

    async def relay() -> AsyncGenerator[Any, None]:
        rest = aiter(items)
        try:
            first = await anext(rest, rest)
            yield None
            if first is not rest:
                yield first
                async for item in rest:
                    yield item
        finally:
            if hasattr(rest, "aclose"):
                await rest.aclose()

    await anext(stream := relay())
    return stream
