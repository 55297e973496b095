"""The body of a urllib3 response holds its call's permit, since reading it can still fail."""

from __future__ import annotations

import functools
from collections.abc import Callable, Generator
from typing import Any

import urllib3

from . import Outcome, Permit
from ._clients import Guard


def watch(raw: object, guard: Guard, permit: Permit, outcome: Outcome) -> None:
    """Ends the call when `raw` does: with `outcome`, unless it breaks."""
    if not isinstance(raw, urllib3.HTTPResponse) or raw.length_remaining == 0 or raw.isclosed():
        permit.record(outcome)
    else:
        # A proxy would no longer be a urllib3 response, and patched methods would make a
        # reference cycle that keeps the socket open.
        raw.__class__ = _body_class(type(raw))
        permit.item_paused()
        raw.calls += ((guard, permit, outcome),)  # type: ignore[attr-defined]


class _Body(urllib3.HTTPResponse):
    # One for each guard that the request went through.
    calls: tuple[tuple[Guard, Permit, Outcome], ...] = ()

    def read(
        self,
        amt: int | None = None,
        decode_content: bool | None = None,
        cache_content: bool = False,
    ) -> bytes:
        return self._watch(super().read, amt, decode_content, cache_content)

    def read1(self, amt: int | None = None, decode_content: bool | None = None) -> bytes:
        return self._watch(super().read1, amt, decode_content)

    def read_chunked(self, *args: Any, **kwargs: Any) -> Generator[bytes, None, None]:
        chunks = super().read_chunked(*args, **kwargs)
        while chunk := self._watch(next, chunks, b""):
            yield chunk

    def drain_conn(self) -> None:
        self._end()
        super().drain_conn()

    def close(self) -> None:
        self._end()
        super().close()

    def _watch(self, read: Callable[..., bytes], *args: object) -> bytes:
        calls = self.calls
        if not calls:
            return read(*args)
        # urllib3 closes a response before it raises some errors, and that is no verdict.
        self.calls = ()
        for _, permit, _ in calls:
            permit.item_awaited()
        try:
            data = read(*args)
        except BaseException as error:
            for guard, permit, _ in calls:
                guard.raised(permit, error)
            del calls, permit
            raise
        self.calls = calls
        if not self.isclosed():
            for _, permit, _ in calls:
                permit.item_arrived()
            return data
        if self.length_remaining:
            # botocore has urllib3 overlook a body that is cut short.
            cut = urllib3.exceptions.IncompleteRead(self.tell(), self.length_remaining)
            for guard, permit, _ in calls:
                guard.raised(permit, cut)
        self._end()
        return data

    def _end(self) -> None:
        # A response may be kept for long, and a permit would keep its breaker from eviction.
        calls, self.calls = self.calls, ()
        for _, permit, outcome in calls:
            permit.record(outcome)


@functools.cache
def _body_class(raw: type) -> type[_Body]:
    return raw if issubclass(raw, _Body) else type(raw.__name__, (_Body, raw), {})
