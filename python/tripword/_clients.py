"""What every client module shares: admission, verdicts and streams."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, TypeAlias, TypeVar, cast

from . import Breaker, Outcome, Permit, Registry, Rejected, State
from ._native import Admitter, settle, settle_error
from ._waiting import within

T = TypeVar("T")

Breakers: TypeAlias = Registry | Breaker


class Verdict(NamedTuple):
    """What a module makes of an error or an answer, unless the breaker's settings say otherwise."""

    outcome: Outcome
    retry_after: float | str | None = None
    label: str | None = None
    """For an error, its class by default."""


SUCCESS = Verdict(Outcome.SUCCESS)
FAILURE = Verdict(Outcome.FAILURE)
IGNORED = Verdict(Outcome.IGNORED)
THROTTLED = Verdict(Outcome.THROTTLED)


class Guard:
    """The breakers of one client. Each module has a subclass, which knows its library."""

    rejected: ClassVar[type[Rejected]]
    """Both a `Rejected` and an error that the library's users already catch."""

    timed_out: type[Exception] = TimeoutError
    """What an async call raises when it is cut short at ``call_timeout``."""

    @classmethod
    def judge(cls, error: Exception) -> Verdict:
        """The verdict on any error. One that the library does not know is the caller's own."""
        raise NotImplementedError

    @classmethod
    def classification(cls, answer: Callable[[Any], Verdict] | None = None) -> Mapping[str, Any]:
        """`judge`, and the verdict on a return value, as keywords of a `Breaker`."""

        def verdict(result: object) -> Verdict:
            if isinstance(result, Exception):
                return cls.judge(result)
            return answer(result) if answer else SUCCESS

        def classify(result: object) -> Outcome:
            return verdict(result).outcome

        keywords = {"classify_error": classify, "retry_after": lambda it: verdict(it).retry_after}
        return MappingProxyType(keywords | ({"classify": classify} if answer else {}))

    def __init__(self, breakers: Breakers) -> None:
        if not isinstance(breakers, Breakers):
            raise TypeError(f"expected a Registry or a Breaker, not {type(breakers).__name__}")
        self.breakers = breakers
        self.admitter = admitter = Admitter(breakers, self.rejected, self.timed_out, self.judge)
        self.breaker_for, self.begin = admitter.breaker, admitter.begin
        self.acquire, self.acquire_for_url = admitter.acquire, admitter.acquire_for_url
        limits = breakers._breaker_limits if isinstance(breakers, Registry) else [breakers.limits]
        if any(it and it.settings()["max_connections"] is not None for it in limits):
            raise ValueError(
                "max_connections cannot apply, since the client opens its own connections:"
                " size its pool, or use max_requests"
            )

    def claim(self, client: object) -> bool:
        """Marks `client` as protected. False if it already is, by the same breakers."""
        present = vars(client).setdefault("_tripword", self)
        if present.breakers != self.breakers:
            raise ValueError(f"this {type(client).__name__} is already protected by other breakers")
        return present is self

    def state(self, name: str) -> State | None:
        try:
            return self.breaker_for(name).state
        except Rejected:  # The registry is full.
            return None

    def permit_if_free(self, name: str) -> Permit | None:
        """For a step that is never rejected, though its failure counts."""
        return self.breaker_for(name).try_acquire() if self.state(name) is State.CLOSED else None

    def answered(self, permit: Permit, value: object, verdict: Verdict = SUCCESS) -> None:
        """Ends a call that gave `value`."""
        settle(permit, value, *verdict)

    def raised(self, permit: Permit, error: BaseException) -> None:
        """Ends a call that raised `error`, which may be a cancellation."""
        settle_error(permit, error, *self.judge(error) if isinstance(error, Exception) else FAILURE)

    def read(self, permit: Permit, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        """A stream's next item. An error ends the call, and so does `StopIteration`."""
        permit.item_awaited()
        try:
            item = function(*args, **kwargs)
        except StopIteration:
            permit.success()
            raise
        except BaseException as error:
            self.raised(permit, error)
            raise
        permit.item_arrived()
        return item

    async def read_async(self, permit: Permit, step: Awaitable[T]) -> T:
        permit.item_awaited()
        try:
            item = await self.in_time(permit, step)
        except StopAsyncIteration:
            permit.success()
            raise
        except BaseException as error:
            self.raised(permit, error)
            raise
        permit.item_arrived()
        return item

    def in_time(self, permit: Permit, step: Awaitable[T]) -> Awaitable[T]:
        """`step`, cut short at ``call_timeout``."""
        left = permit.time_left
        return step if left is None else self.within(left, step)

    def within(self, seconds: float, step: Awaitable[T]) -> Awaitable[T]:
        return cast("Awaitable[T]", within(seconds, step, [], self.timed_out))


def require(owner: object, *attributes: str) -> None:
    """Checks for a library's private attributes, so that no release leaves a client unguarded."""
    for attribute in attributes:
        if not hasattr(owner, attribute):
            what = getattr(owner, "__name__", type(owner).__name__)
            raise TypeError(
                f"cannot protect this client, since {what} has no {attribute!r}: it is another"
                " kind of client, or from a release that tripword does not support"
            )
