from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Awaitable,
    Callable,
    Coroutine,
    Generator,
    Iterable,
    Iterator,
)
from contextvars import ContextVar
from datetime import datetime, timedelta
from os import PathLike
from pathlib import Path
from socket import socket
from types import GenericAlias, TracebackType
from typing import (
    Any,
    Concatenate,
    Final,
    Literal,
    ParamSpec,
    Protocol,
    TypeAlias,
    TypedDict,
    TypeVar,
    final,
    overload,
    type_check_only,
)

from typing_extensions import Self, Unpack

from ._enums import Cause, Outcome, PolicySource, Priority, Reason, Resource, Scope, State
from ._errors import Rejected
from ._fallbacks import Checked, TakesAnything

__all__ = [
    "PROMETHEUS_CONTENT_TYPE",
    "Acquiring",
    "Admitter",
    "Breaker",
    "Command",
    "Deferral",
    "Endpoint",
    "Gate",
    "Limits",
    "ManualClock",
    "MetricFamily",
    "Permit",
    "Pool",
    "PoolCall",
    "Registry",
    "Rest",
    "Slot",
    "Snapshot",
    "Transition",
    "Usage",
    "Wait",
    "__version__",
    "asyncio_task",
    "class_has",
    "collect_metrics",
    "describe_rejection",
    "flush_all",
    "guard",
    "kind_of",
    "on_creation",
    "open_mailbox",
    "origin",
    "outcome_of_http_status",
    "parse_retry_after",
    "prometheus_text",
    "replace_mailbox",
    "respond",
    "retrying",
    "run_command",
    "run_mail",
    "running_loop",
    "settle",
    "settle_error",
]

_P = ParamSpec("_P")
_R = TypeVar("_R")
_T = TypeVar("_T")
_Fallback = TypeVar("_Fallback", bound=Callable[..., object])
_Stream = TypeVar("_Stream", bound=Iterator[Any] | AsyncIterator[Any])
_Granted = TypeVar("_Granted", covariant=True)
_Listener = TypeVar("_Listener", bound=Callable[[Transition], object])

# Seconds, a timedelta, or text such as "250ms" and "PT5S".
_Duration: TypeAlias = float | timedelta | str
_Errors: TypeAlias = type[BaseException] | tuple[type[BaseException], ...] | Callable[[Any], object]
# An int is an HTTP status.
_Outcome: TypeAlias = (
    Outcome | Literal["success", "failure", "throttled", "ignored", "abandoned"] | int
)
_Priority: TypeAlias = Priority | Literal["default", "high"]
_Resource: TypeAlias = (
    Resource | Literal["request", "pending", "connection", "connection_pool", "retry"]
)

__version__: Final[str]
PROMETHEUS_CONTENT_TYPE: Final[str]
"""The Content-Type of ``prometheus_text``."""

@type_check_only
class _Policy(TypedDict, total=False):
    adaptive: bool | None
    """Learns the streak, a ramp, a limit and a pace. Default: on, unless a trip rule is named."""
    consecutive_failures: int | None
    """Opens on this many failures in a row."""
    failure_count: int | None
    """Opens on this many failures in the window, whatever succeeded."""
    failure_rate: float | None
    """Opens when this fraction of the window's calls failed, and it holds ``min_calls``."""
    min_calls: int | None
    """The calls that ``failure_rate`` needs. Default: 20, or ``window_calls`` if less."""
    window: _Duration | None
    """A sliding time window. Default: 60 s."""
    window_calls: int | None
    """A window of the last calls, in place of a time window."""
    slow_call: _Duration | None
    """A success that took this long counts as a failure."""
    call_timeout: _Duration | None
    """A call that takes this long counts as a failure, and a guarded async one is cancelled."""
    cool_down: _Duration | None
    """How long the breaker stays open. Default: 5 s, or if adaptive 50 ms, growing to 2 s."""
    max_cool_down: _Duration | None
    """If larger than ``cool_down``, each failed round doubles the cool-down up to this."""
    jitter: float | None
    """Up to this fraction is added to each cool-down. Default: 0."""
    max_retry_after: _Duration | None
    """The longest Retry-After that is honoured. Default: 10 min."""
    probes: int | None
    """Probes in flight at once. Default: 2, or if adaptive 1."""
    close_after: int | None
    """Successful probes that close the breaker. Default: ``probes``."""
    probe_lease: _Duration | None
    """How long a probe holds its slot. Default: 30 s, or ``call_timeout`` if longer."""
    stall_after: _Duration | None
    """How long calls may be cancelled, with no success, before they count. Default: 3 s."""
    dry_run: bool | None
    """Lets through, and tallies as rejected, what ``open`` or ``probing`` would reject."""

@type_check_only
class _Settings(_Policy, total=False):
    scope: Scope | Literal["process", "host", "fleet"] | None
    """Who shares the circuit. Default: this process."""
    store: str | PathLike[str] | None
    """Host scope: a directory. Fleet scope: a valkey, redis, rediss or dynamodb URL."""
    max_staleness: _Duration | None
    """Fleet scope: how old the state that admits a call may be. Default: 1 s."""
    store_retry_delay: _Duration | None
    """Fleet scope: how long a store that failed is left alone. Default: 1 s."""
    on_store_outage: Literal["reject", "local"] | None
    """Fleet scope: whether calls are rejected without the store, or go on. Default: reject."""
    replica: str | None
    """Fleet scope: this process's name in the fleet. Default: its host name and process id."""
    store_timeout: _Duration | None
    """Fleet scope: the longest wait for the store. Default: 500 ms."""

@type_check_only
class _Options(_Settings, total=False):
    fail_on: _Errors | None
    succeed_on: _Errors | None
    ignore: _Errors | None
    classify: Callable[[Any], _Outcome] | None
    classify_error: Callable[[Any], _Outcome] | None
    retry_after: Callable[[Any], _Duration | None] | None
    clock: ManualClock | None
    limits: Limits | None

@type_check_only
class _RegistryOptions(_Options, total=False):
    max_breakers: int | None

@type_check_only
class _Limits(TypedDict, total=False):
    max_requests: int | None
    """Calls in flight. Default: unlimited."""
    max_pending_requests: int | None
    """Callers that may wait for a request or connection slot. Default: 0."""
    pending_timeout: _Duration | None
    """The longest that a caller waits. Default: 1 s."""
    max_connections: int | None
    """Open connections. Default: unlimited."""
    max_connection_pools: int | None
    """Connection pools. Default: unlimited."""
    max_retries: int | None
    """Retries in flight. Default: unlimited."""
    retry_budget_percent: float | None
    """Limits retries to this percentage of requests and pending callers."""
    min_retry_concurrency: int | None
    """The retries that the budget allows however thin the traffic is. Default: 3."""
    retry_ratio: float | None
    """Limits the retries started in the last 10 s to this fraction of the first attempts."""
    min_retries_per_second: float | None
    """The retries that ``retry_ratio`` allows however thin the traffic is. Default: 1."""

@final
class Breaker:
    """A circuit breaker for one dependency, and a decorator for the functions that call it.

    ``fail_on``, ``succeed_on`` and ``ignore`` each take an exception class, a tuple of them or a
    predicate. ``ignore`` wins over ``succeed_on``, and that over ``fail_on``, whose default is
    ``Exception``. ``classify`` turns a return value into an outcome or an HTTP status, and
    ``classify_error`` does so for an exception that those three leave open. ``retry_after`` reads
    the dependency's Retry-After from a failing exception or return value.

    Unpickled in its own process it is the same breaker, and in another, one with its settings.
    """

    def __new__(
        cls,
        name: str,
        *,
        fail_on: _Errors | None = None,
        succeed_on: _Errors | None = None,
        ignore: _Errors | None = None,
        classify: Callable[[Any], _Outcome] | None = None,
        classify_error: Callable[[Any], _Outcome] | None = None,
        retry_after: Callable[[Any], _Duration | None] | None = None,
        clock: ManualClock | None = None,
        limits: Limits | None = None,
        **settings: Unpack[_Settings],
    ) -> Self: ...
    @staticmethod
    def from_env(name: str, **options: Unpack[_Options]) -> Breaker:
        """A breaker whose settings come from the environment, over any that are given here.

        ``TRIPWORD_COOL_DOWN`` sets ``cool_down``, and for the breaker ``"supplier"``
        ``TRIPWORD_SUPPLIER_COOL_DOWN`` wins over that. A bad value raises ``ValueError``.
        """

    @overload
    def __call__(
        self,
        function: Callable[_P, Coroutine[Any, Any, _R]],
        /,
        *,
        fallback: Callable[Concatenate[Any, _P], _R | Awaitable[_R]],
        fallback_on_failure: bool = False,
        priority: _Priority | None = None,
    ) -> Callable[_P, Coroutine[Any, Any, _R]]:
        """Guards a function, a coroutine function, or a generator function of either kind.

        ``fallback(error, *args, **kwargs)`` answers in place of a call that this breaker rejects,
        and with ``fallback_on_failure`` of one that fails.
        """

    @overload
    def __call__(
        self,
        function: Callable[_P, _Stream],
        /,
        *,
        fallback: Callable[Concatenate[Any, _P], Iterable[Any] | AsyncIterable[Any]],
        fallback_on_failure: bool = False,
        priority: _Priority | None = None,
    ) -> Callable[_P, _Stream]: ...
    @overload
    def __call__(
        self,
        function: Callable[_P, _R],
        /,
        *,
        fallback: Callable[Concatenate[Any, _P], _R] | None = None,
        fallback_on_failure: bool = False,
        priority: _Priority | None = None,
    ) -> Callable[_P, _R]: ...
    @overload
    def __call__(
        self, /, *, fallback: None = None, priority: _Priority | None = None
    ) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]: ...
    @overload
    def __call__(
        self,
        /,
        *,
        fallback: TakesAnything[_R],
        fallback_on_failure: bool = False,
        priority: _Priority | None = None,
    ) -> Checked[Callable[..., _R]]: ...
    @overload
    def __call__(
        self,
        /,
        *,
        fallback: _Fallback,
        fallback_on_failure: bool = False,
        priority: _Priority | None = None,
    ) -> Checked[_Fallback]: ...
    def call(self, function: Callable[_P, _R], /, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        """Guards one call of ``function``, which may be of any kind that the decorator takes."""

    @overload
    async def call_async(
        self, function: Callable[_P, Awaitable[_R]], /, *args: _P.args, **kwargs: _P.kwargs
    ) -> _R:
        """Awaits its turn, calls ``function``, and awaits what that returns if it is awaitable."""

    @overload
    async def call_async(
        self, function: Callable[_P, _R], /, *args: _P.args, **kwargs: _P.kwargs
    ) -> _R: ...
    def acquire(
        self,
        *,
        priority: _Priority | None = None,
        retry: bool = False,
        timeout: _Duration | None = None,
    ) -> Permit:
        """A permit for one call. Raises ``Rejected``.

        It waits for a slot, the pace or a fleet's store, and for no longer than ``timeout``. On an
        event loop's thread it waits only for the store. A ``retry`` takes a retry slot too.
        """

    def try_acquire(
        self, *, priority: _Priority | None = None, retry: bool = False
    ) -> Permit | None:
        """A permit for one call, or None. It never waits."""

    def acquire_async(
        self,
        *,
        priority: _Priority | None = None,
        retry: bool = False,
        timeout: _Duration | None = None,
    ) -> Acquiring[Permit]:
        """``acquire`` for ``await`` and ``async with``. It never blocks the event loop."""

    @property
    def name(self) -> str: ...
    @property
    def state(self) -> State:
        """What the next caller will meet. It reads half-open as soon as the cool-down is over."""

    @property
    def scope(self) -> Scope: ...
    @property
    def policy(self) -> dict[str, Any]:
        """Every policy key with the value in effect. Durations are seconds."""

    @property
    def policy_source(self) -> PolicySource: ...
    @property
    def limits(self) -> Limits | None: ...
    def snapshot(self) -> Snapshot:
        """The state and the tallies."""

    def on_transition(self, listener: _Listener, /) -> _Listener:
        """Calls ``listener`` after each change of state. An error in it is logged.

        An async one runs on the event loop that added it.
        """

    def update(self, **policy: Unpack[_Policy]) -> None:
        """Merges keys into the policy, and keeps the state. On an error nothing changes."""

    def force_open(self) -> None:
        """Rejects every call until ``reset`` or ``force_closed``.

        Like those two, it raises ``ScopeError`` if a fleet's store did not take it.
        """

    def force_closed(self) -> None:
        """Admits and tallies every call, and never trips, until ``reset`` or ``force_open``."""

    def reset(self) -> None:
        """Closes the breaker, and clears everything but the tallies."""

    def flush(self) -> None:
        """Fleet scope: writes what is unwritten, and reads the store's state.

        It blocks for at most ``store_timeout``, or raises ``ScopeError``. In other scopes it
        does nothing.
        """

    @property
    def store_error(self) -> str | None:
        """Fleet scope: why the latest request to the store failed, until one succeeds."""

    def __deepcopy__(self, _memo: object) -> Self: ...
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...

@final
class Permit:
    """An admitted call. The first report ends it, and a second changes nothing.

    A ``with`` block that made no report succeeds on a clean exit, and has its exception
    classified. A permit that is dropped without a report is abandoned.
    """

    def success(self) -> None:
        """The dependency answered, even if the answer was "no"."""

    def failure(self, retry_after: _Duration | None = None, *, label: str | None = None) -> None:
        """The dependency failed. ``retry_after`` is seconds, or its Retry-After header.

        ``label`` names the kind of failure in logs and rejections. Never give it a message.
        """

    def throttled(self, retry_after: _Duration | None = None, *, label: str | None = None) -> None:
        """The dependency asked for fewer calls, as HTTP 429 does."""

    def ignore(self) -> None:
        """The call says nothing about the dependency."""

    def abandon(self) -> None:
        """The call was given up without a verdict."""

    def record(
        self, outcome: _Outcome, retry_after: _Duration | None = None, *, label: str | None = None
    ) -> None:
        """Ends the call with ``outcome``, or with that of an HTTP status, which is its label."""

    def item_arrived(self) -> None:
        """The call is a stream, which has given an item. Its time stops."""

    def item_awaited(self) -> None:
        """The stream's reader asks for the next item, whose time starts."""

    def item_paused(self) -> None:
        """The stream has begun, but its reader has not asked for an item yet: the clock stops."""

    def untimed(self) -> None:
        """The call waits by design, so ``slow_call`` and ``call_timeout`` do not apply to it."""

    @property
    def name(self) -> str:
        """The name of the breaker that admitted the call."""

    @property
    def breaker(self) -> Breaker: ...
    @property
    def is_probe(self) -> bool: ...
    @property
    def time_left(self) -> float | None:
        """The seconds left of ``call_timeout``, to pass to the client that makes the call."""

    def __enter__(self) -> Self: ...
    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
        /,
    ) -> None: ...
    async def __aenter__(self) -> Self: ...
    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
        /,
    ) -> None: ...

@final
class Acquiring(Coroutine[Any, Any, _Granted]):
    """A permit or a slot to come. Await it, or use it in ``async with``, once."""

    def __await__(self) -> Generator[Any, None, _Granted]: ...
    def __iter__(self) -> Self: ...
    def __next__(self) -> Any: ...
    def send(self, value: Any) -> Any: ...
    def throw(self, *error: Any) -> Any: ...
    def close(self) -> None: ...
    async def __aenter__(self) -> _Granted: ...
    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
        /,
    ) -> None: ...
    @classmethod
    def __class_getitem__(cls, key: Any) -> GenericAlias: ...

@final
class Snapshot:
    """A breaker's state and tallies, read at one time. Tallies are this process's.

    Once the calls have ended, ``admitted + let_through`` equals
    ``successes + failures + ignored + abandoned``.
    """

    name: Final[str]
    state: Final[State]
    scope: Final[Scope]
    policy_source: Final[PolicySource]
    consecutive_failures: Final[int]
    """The present streak; 0 unless closed."""
    streak_threshold: Final[int | None]
    """The streak that would open the circuit, named or learned."""
    learned_limit: Final[float | None]
    """The calls that may be in flight, while the breaker limits them."""
    learned_rate: Final[float | None]
    """The calls a second, while the breaker paces them."""
    last_failure: Final[str | None]
    """The label of the failure that last opened the circuit."""
    admitted: Final[int]
    rejected: Final[int]
    let_through: Final[int]
    """Of the rejected calls, those that ``dry_run`` let through."""
    successes: Final[int]
    failures: Final[int]
    ignored: Final[int]
    abandoned: Final[int]
    failed_rounds: Final[int]
    """Rounds of probes that have failed in this outage, at most 15."""
    probes_in_flight: Final[int]
    probes_succeeded: Final[int]
    window_calls: Final[int]
    """Calls in the window. Successes are among them only if a rule needs them."""
    window_failures: Final[int]
    time_left: Final[float | None]
    """The seconds left of the cool-down, while open."""
    snapshot_age: Final[float | None]
    """Fleet scope: the age in seconds of the state last read from the store."""
    store_outage: Final[bool]
    """Fleet scope: whether the store cannot be used now."""
    isolated: Final[bool]
    """Fleet scope: whether this replica's failures are taken to be its own, and not the fleet's."""
    store_errors: Final[int]
    """Fleet scope: requests to the store that failed."""

    def rejected_for(self, reason: Reason | str) -> int:
        """Calls rejected for ``reason``."""

    def transitions(self, old: State | str, new: State | str) -> int:
        """Events from ``old`` to ``new`` that this process has fired."""

    def __eq__(self, other: object, /) -> bool: ...

@final
class Transition:
    """One change of state. Its ``str`` is the line that is logged."""

    name: Final[str]
    old: Final[State]
    new: Final[State]
    cause: Final[Cause]
    at: Final[datetime]
    failed_rounds: Final[int]
    """Rounds of probes that have failed in this outage: 0 on first opening, at most 15."""
    peer: Final[str | None]
    """The replica that tripped the circuit, if the cause is ``peer``."""
    label: Final[str | None]
    """The kind of failure that opened the circuit: an exception's class, or ``HTTP 503``."""

    @property
    def error(self) -> BaseException | None:
        """The exception that opened the circuit, until the listener returns."""

    def _forget_error(self) -> None: ...
    def __eq__(self, other: object, /) -> bool: ...

@final
class ManualClock:
    """A clock for tests, which moves only when told to. ``seed`` decides jitter and hints."""

    def __new__(cls, *, seed: int = 0) -> Self: ...
    def advance(self, by: _Duration, /) -> None: ...
    @property
    def elapsed(self) -> float:
        """The seconds that it has been advanced."""

    @property
    def wall_time(self) -> datetime:
        """The time that events and hints carry."""

@final
class Limits:
    """Hard ceilings on requests, waiting callers, connections, pools and retries.

    Use them alone, or give them to one or several breakers. ``high`` holds the keys of the high
    priority, which inherits none from the default one. They count for one process, unless a
    ``scope`` and a ``store`` share them with all limits of the same ``name``.
    """

    def __new__(
        cls,
        *,
        name: str | None = None,
        scope: Scope | Literal["process", "host", "fleet"] | None = None,
        store: str | PathLike[str] | None = None,
        lease: _Duration | None = None,
        on_store_outage: Literal["reject", "local"] | None = None,
        replica: str | None = None,
        store_timeout: _Duration | None = None,
        store_retry_delay: _Duration | None = None,
        high: _Limits | None = None,
        clock: ManualClock | None = None,
        **limits: Unpack[_Limits],
    ) -> Self: ...
    def acquire(
        self,
        resource: _Resource | None = None,
        *,
        priority: _Priority | None = None,
        retry: bool = False,
        timeout: _Duration | None = None,
    ) -> Slot:
        """A slot of ``resource``, by default a request. Raises ``Rejected``.

        For a request or a connection the thread waits its turn, if the queue has a place for it.
        """

    def try_acquire(
        self,
        resource: _Resource | None = None,
        *,
        priority: _Priority | None = None,
        retry: bool = False,
    ) -> Slot | None:
        """A slot, or None. It never waits."""

    def acquire_async(
        self,
        resource: _Resource | None = None,
        *,
        priority: _Priority | None = None,
        retry: bool = False,
        timeout: _Duration | None = None,
    ) -> Acquiring[Slot]:
        """``acquire`` for ``await`` and ``async with``. A cancelled waiter loses no slot."""

    def usage(
        self, resource: _Resource | None = None, *, priority: _Priority | None = None
    ) -> Usage: ...
    def settings(self, *, priority: _Priority | None = None) -> dict[str, Any]:
        """Every key of one priority, with the value in effect."""

    def update(self, *, high: _Limits | None = None, **limits: Unpack[_Limits]) -> None:
        """Changes the keys that are given, and keeps the others and every count."""

    @property
    def name(self) -> str:
        """The name in these limits' own rejections and metrics."""

    @property
    def scope(self) -> Scope:
        """Who shares the ceilings."""

    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...

@final
class Slot:
    """One slot of ``Limits``. It is given back by ``release``, by its block, or when dropped."""

    def release(self) -> None:
        """Gives the slot back. A second call changes nothing."""

    def __enter__(self) -> Self: ...
    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
        /,
    ) -> None: ...
    async def __aenter__(self) -> Self: ...
    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
        /,
    ) -> None: ...

@final
class Usage:
    """How much of one resource is used, at one priority."""

    in_use: Final[int]
    limit: Final[int | None]
    """The limit, if there is one. A retry budget's moves with the traffic."""
    remaining: Final[int | None]
    peak: Final[int]
    overflows: Final[int]
    """Rejections that named this resource."""

    def __eq__(self, other: object, /) -> bool: ...

@final
class Endpoint:
    """How one endpoint of a pool is doing, as this process has seen it."""

    @property
    def name(self) -> str: ...
    @property
    def state(self) -> State:
        """The state of its breaker."""

    @property
    def ejected(self) -> bool:
        """Whether it gets only trial calls."""

    @property
    def in_flight(self) -> int: ...
    @property
    def latency(self) -> float | None:
        """The typical seconds to its answer of late, once there is one."""

    @property
    def success_rate(self) -> float:
        """The share of its recent calls that succeeded; 1 before the first."""

    @property
    def ejections(self) -> int: ...

@type_check_only
class _PoolDecorator(Protocol):
    @overload
    def __call__(self, function: Callable[Concatenate[str, _P], _R], /) -> Callable[_P, _R]: ...
    @overload
    def __call__(
        self, function: Callable[Concatenate[_T, str, _P], _R], /
    ) -> Callable[Concatenate[_T, _P], _R]: ...

@final
class Pool:
    """Spreads calls over endpoints, and ejects one that fails clearly more than its peers.

    It takes what ``Breaker`` takes, for the breaker of each endpoint. It never repeats a call.
    """

    def __new__(cls, name: str, endpoints: Iterable[str], **options: Unpack[_Options]) -> Self: ...
    @property
    def name(self) -> str: ...
    @property
    def limits(self) -> Limits | None: ...
    def call(
        self, function: Callable[Concatenate[str, _P], _R], /, *args: _P.args, **kwargs: _P.kwargs
    ) -> _R:
        """Guards one call of ``function``, which is given an endpoint before ``args``."""

    def call_async(
        self,
        function: Callable[Concatenate[str, _P], Awaitable[_R]],
        /,
        *args: _P.args,
        **kwargs: _P.kwargs,
    ) -> Coroutine[Any, Any, _R]:
        """Waits its turn, calls ``function`` as ``call`` does, and awaits what it returns."""

    @overload
    def __call__(
        self,
        function: Callable[Concatenate[str, _P], _R],
        /,
        *,
        fallback: Callable[..., object] | None = None,
        fallback_on_failure: bool = False,
        priority: _Priority | None = None,
    ) -> Callable[_P, _R]:
        """Guards a function whose first parameter, after ``self`` or ``cls``, is the endpoint.

        ``fallback(error, *args, **kwargs)`` gets the caller's arguments, with no endpoint. It
        answers a call that the pool rejects, and with ``fallback_on_failure`` one that fails.
        """

    @overload
    def __call__(
        self,
        function: Callable[Concatenate[_T, str, _P], _R],
        /,
        *,
        fallback: Callable[..., object] | None = None,
        fallback_on_failure: bool = False,
        priority: _Priority | None = None,
    ) -> Callable[Concatenate[_T, _P], _R]: ...
    @overload
    def __call__(
        self,
        function: None = None,
        /,
        *,
        fallback: Callable[..., object] | None = None,
        fallback_on_failure: bool = False,
        priority: _Priority | None = None,
    ) -> _PoolDecorator: ...
    def acquire(
        self,
        *,
        avoid: Iterable[str] | None = None,
        priority: _Priority | None = None,
        retry: bool = False,
        timeout: _Duration | None = None,
    ) -> Permit:
        """A permit whose ``name`` is the endpoint: none of ``avoid``, unless nothing else is left.

        If every breaker refuses, the rejection is ``no_endpoint``, with the earliest hint.
        """

    def try_acquire(
        self,
        *,
        avoid: Iterable[str] | None = None,
        priority: _Priority | None = None,
        retry: bool = False,
    ) -> Permit | None:
        """A permit, or None. It never waits."""

    def acquire_async(
        self,
        *,
        avoid: Iterable[str] | None = None,
        priority: _Priority | None = None,
        retry: bool = False,
        timeout: _Duration | None = None,
    ) -> Acquiring[Permit]:
        """``acquire`` for ``await`` and ``async with``."""

    def set_endpoints(self, endpoints: Iterable[str]) -> None:
        """Replaces the list. Those that stay keep their history, and calls in flight go on."""

    def endpoints(self) -> list[Endpoint]:
        """How each endpoint is doing."""

    def on_transition(self, listener: _Listener, /) -> _Listener:
        """Calls ``listener`` for each endpoint's changes of state, ejections and returns."""

    def __getitem__(self, name: str, /) -> Breaker:
        """The breaker of an endpoint. Raises ``KeyError``."""

    def __contains__(self, name: object, /) -> bool: ...
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[str]: ...
    def __deepcopy__(self, _memo: object) -> Self: ...

@final
class Registry:
    """One breaker per key, made on first use. It takes what ``Breaker`` takes, for all of them.

    At ``max_breakers``, 10,000 by default, a new key evicts a closed breaker. One that is cooling
    down, forced or held by the program stays.
    """

    def __new__(
        cls,
        *,
        file: str | PathLike[str] | None = None,
        max_breakers: int | None = None,
        fail_on: _Errors | None = None,
        succeed_on: _Errors | None = None,
        ignore: _Errors | None = None,
        classify: Callable[[Any], _Outcome] | None = None,
        classify_error: Callable[[Any], _Outcome] | None = None,
        retry_after: Callable[[Any], _Duration | None] | None = None,
        clock: ManualClock | None = None,
        limits: Limits | None = None,
        **settings: Unpack[_Settings],
    ) -> Self: ...
    @staticmethod
    def from_file(file: str | PathLike[str], **options: Unpack[_RegistryOptions]) -> Registry:
        """A registry whose policies come from a TOML file, over any keys given here.

        Raises ``ConfigError``.
        """

    @staticmethod
    def from_env(**options: Unpack[_RegistryOptions]) -> Registry:
        """A registry whose settings come from the environment, over any that are given here.

        ``TRIPWORD_COOL_DOWN`` sets ``cool_down``, and ``TRIPWORD_FILE`` names a config file.
        """

    def __getitem__(self, key: str, /) -> Breaker:
        """The breaker for ``key``. Raises ``RegistryFull`` if none can make way for a new one."""

    def __contains__(self, key: object, /) -> bool: ...
    def __len__(self) -> int: ...
    def __bool__(self) -> bool:
        """True even when it is empty."""

    def __iter__(self) -> Iterator[str]:
        """The keys that have a breaker, in no order."""

    def acquire_any(
        self,
        keys: Iterable[str],
        *,
        priority: _Priority | None = None,
        retry: bool = False,
        timeout: _Duration | None = None,
    ) -> Permit:
        """A permit from the first of ``keys`` that admits the call; its ``name`` says which.

        If all refuse, the rejection is ``no_endpoint``, with the name and hint of the candidate
        that is due back first.
        """

    def acquire_any_async(
        self,
        keys: Iterable[str],
        *,
        priority: _Priority | None = None,
        retry: bool = False,
        timeout: _Duration | None = None,
    ) -> Acquiring[Permit]:
        """``acquire_any`` for ``await`` and ``async with``."""

    def snapshots(self) -> list[Snapshot]:
        """A snapshot of each breaker, in no order."""

    def limits(self, name: str, /) -> Limits | None:
        """The limits of the config file's ``[limits."name"]`` table."""

    @property
    def file(self) -> Path | None: ...
    def on_transition(self, listener: _Listener, /) -> _Listener:
        """Adds ``listener`` to every breaker, present and future."""

    def reload(self) -> None:
        """Reads the file again. Live breakers keep their state, and a bad file changes nothing."""

    @property
    def _breaker_limits(self) -> list[Limits]: ...
    def __deepcopy__(self, _memo: object) -> Self: ...

@final
class Deferral:
    """What a postponed job carries: since when it has been put off, until when, and why."""

    @staticmethod
    def after(
        previous: Deferral | None,
        rejection: Rejected,
        *,
        max_deferral: _Duration,
        retry_at: datetime | None = None,
        now: datetime | None = None,
    ) -> Deferral:
        """Puts a rejected job off. ``previous`` is what it carries from its last rejection.

        It is due at the later of the rejection's ``not_before`` and ``retry_at``, when its own
        retry policy would run it, but no later than ``max_deferral`` after it was first put off.
        A rejection from then on raises ``DeferralExhausted``. One with no hint defers by 5 s.
        """

    due: Final[datetime]
    first_deferred: Final[datetime]
    reason: Final[Reason]
    """Why it was last rejected."""
    count: Final[int]
    """How many times it has been put off."""

    def to_json(self) -> str:
        """The form that a job carries, which is the same in every language."""

    @classmethod
    def from_json(cls, text: str) -> Deferral: ...
    def __eq__(self, other: object, /) -> bool: ...

@final
class MetricFamily:
    """One metric, with its samples."""

    name: Final[str]
    """Its Prometheus name. A counter's ends in ``_total``."""
    help: Final[str]
    kind: Final[Literal["counter", "gauge"]]
    labels: Final[tuple[str, ...]]
    """The names of its labels."""
    samples: Final[list[tuple[tuple[str, ...], float]]]
    """For each sample, a value for each label, and the number."""

def collect_metrics(*sources: Breaker | Registry | Pool | Limits) -> list[MetricFamily]:
    """Every family of metrics, with the samples that ``sources`` have, which may be none."""

def prometheus_text(*sources: Breaker | Registry | Pool | Limits) -> str:
    """The metrics of ``sources``, in Prometheus's text format."""

def flush_all() -> None:
    """Writes what this process's fleet breakers have not written yet, or raises ``ScopeError``.

    It runs by itself at a normal exit. Call it before ``os._exit``.
    """

def parse_retry_after(header: str | None, now: datetime | None = None) -> float | None:
    """The seconds that a Retry-After header asks for, as a number or as a date, or else None."""

# The rest is for the package's own modules.

retrying: Final[ContextVar[object]]

@final
class Admitter:
    def __new__(
        cls,
        breakers: Breaker | Registry,
        rejected: type[Rejected],
        timed_out: type[Exception],
        judge: Callable[[Exception], tuple[Any, ...]],
        /,
    ) -> Self: ...
    def breaker(self, name: str, /) -> Breaker: ...
    def acquire(self, name: str, retry: bool = False, /) -> Permit: ...
    def acquire_for_url(
        self, parse: Callable[[str], str], url: str, retry: bool = False, /
    ) -> Permit: ...
    def begin(self, name: str, /) -> Permit | Coroutine[Any, Any, Permit]: ...

@final
class Command:
    def __new__(
        cls, base: type, name: str, unusual: frozenset[str], other: Callable[..., object], /
    ) -> Self: ...
    def __get__(self, instance: object, owner: type | None = None, /) -> Callable[..., Any]: ...

@final
class PoolCall:
    def __new__(
        cls,
        pool: Pool,
        function: Callable[..., object],
        at: int,
        fallback: Callable[..., object] | None,
        fallback_on_failure: bool,
        priority: Priority,
        /,
    ) -> Self: ...
    def start(self, args: tuple[object, ...], kwargs: dict[str, object], /) -> Any: ...
    def resume(
        self, turn: Permit | Rejected, args: tuple[object, ...], kwargs: dict[str, object], /
    ) -> Any: ...

@final
class Gate:
    def __new__(
        cls,
        breakers: Breaker | Registry,
        guard: object,
        stream_class: type,
        closing: Callable[[Any], BaseException | None] | None,
        /,
    ) -> Self: ...
    def acquire(self, request: object, url: tuple[Any, ...], /) -> Permit: ...
    def begin(
        self, request: object, url: tuple[Any, ...], /
    ) -> Permit | Coroutine[Any, Any, Permit]: ...
    def watch(
        self,
        permit: Permit,
        request: object,
        response: object,
        status: int,
        stream: object,
        is_closed: bool,
        /,
    ) -> object: ...

@final
class Rest:
    breaker: Final[Breaker]
    priority: Final[Priority]
    def take(self) -> Permit | None: ...
    def coroutine(self, body: Any) -> Coroutine[Any, Any, Any]: ...
    def generator(self, body: Any) -> Generator[Any, Any, Any]: ...
    def async_generator(self, body: Any) -> AsyncGenerator[Any, Any]: ...

@final
class Wait:
    def poll(self, wake: Callable[[], None]) -> float | Permit | Slot: ...
    def cancel(self) -> None: ...

def guard(
    breaker: Breaker,
    function: Callable[..., object],
    face: object,
    fallback: Callable[..., object] | None,
    fallback_on_failure: bool,
    priority: Priority,
) -> Any: ...
def asyncio_task() -> Any: ...
def running_loop() -> Any: ...
def class_has(kind: type, name: str, /) -> bool: ...
def kind_of(function: Callable[..., object]) -> str: ...
def on_creation(track: Callable[[Breaker | Registry | Pool], object]) -> None: ...
def origin(scheme: str, host: str, port: int | None, /) -> str: ...
def respond(permit: Permit, response: object, status: int, /) -> Outcome | None: ...
def settle(
    permit: Permit,
    value: object,
    outcome: _Outcome | None = None,
    retry_after: _Duration | None = None,
    label: str | None = None,
) -> None: ...
def settle_error(
    permit: Permit,
    error: BaseException,
    outcome: _Outcome,
    retry_after: _Duration | None = None,
    label: str | None = None,
) -> None: ...
def describe_rejection(error: Rejected) -> str: ...
def outcome_of_http_status(status: int, /) -> Outcome: ...
def open_mailbox(bell: socket) -> None: ...
def replace_mailbox() -> None: ...
def run_mail() -> None: ...
def run_command(args: list[str]) -> int: ...
