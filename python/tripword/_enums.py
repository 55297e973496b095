"""The core's enums. Each member is also the string that names it everywhere else."""

from enum import Enum

from ._native import outcome_of_http_status


class _Named(str, Enum):
    def __str__(self) -> str:
        return str.__str__(self)


class State(_Named):
    """What a breaker does with the next call."""

    CLOSED = "closed"
    OPEN = "open"
    HALF_OPEN = "half_open"
    FORCED_OPEN = "forced_open"
    FORCED_CLOSED = "forced_closed"


class Outcome(_Named):
    """How an admitted call ended."""

    SUCCESS = "success"
    """The dependency answered, even if the answer was "no"."""
    FAILURE = "failure"
    """The dependency timed out, could not be reached, or failed."""
    THROTTLED = "throttled"
    """The dependency asked for fewer calls. The tallies count it as a failure."""
    IGNORED = "ignored"
    """The call says nothing about the dependency."""
    ABANDONED = "abandoned"
    """The call was dropped or cancelled without a verdict."""

    @staticmethod
    def of_http_status(status: int) -> "Outcome":
        """408 and 5xx fail, 429 is throttled, and 404, 409, 410 and all under 400 succeed.

        The rest are ignored.
        """
        return outcome_of_http_status(status)


class Reason(_Named):
    """Why a call was rejected."""

    OPEN = "open"
    """The breaker is cooling down."""
    PROBING = "probing"
    """The breaker is half-open, and every probe slot is taken."""
    FORCED_OPEN = "forced_open"
    """An operator opened the breaker."""
    OVERLOADED = "overloaded"
    """A limit is full, and ``resource`` names it."""
    SHED = "shed"
    """The limit or the pace that the breaker has learned, and ``resource`` says which."""
    NO_ENDPOINT = "no_endpoint"
    """Every candidate of ``acquire_any`` refused."""
    UNAVAILABLE = "unavailable"
    """Fleet scope: no fresh state can be had from the store."""


class Cause(_Named):
    """Why the state changed."""

    CONSECUTIVE_FAILURES = "consecutive_failures"
    FAILURE_COUNT = "failure_count"
    FAILURE_RATE = "failure_rate"
    COOL_DOWN_ELAPSED = "cool_down_elapsed"
    PROBE_FAILED = "probe_failed"
    PROBES_SUCCEEDED = "probes_succeeded"
    MANUAL = "manual"
    PEER = "peer"
    EJECTED = "ejected"
    RETURNED = "returned"


class Resource(_Named):
    """Something that ``Limits`` bounds, or the rate that a breaker learns."""

    REQUEST = "request"
    PENDING = "pending"
    CONNECTION = "connection"
    CONNECTION_POOL = "connection_pool"
    RETRY = "retry"
    RATE = "rate"


class Priority(_Named):
    """Which of the two separate sets of limits a call draws on."""

    DEFAULT = "default"
    HIGH = "high"


class Scope(_Named):
    """Who shares a circuit."""

    PROCESS = "process"
    HOST = "host"
    FLEET = "fleet"


class PolicySource(_Named):
    """Where a breaker's policy came from."""

    BUILT_IN = "built_in"
    DEFAULTS = "defaults"
    OVERRIDE = "override"
