"""The exceptions."""

from __future__ import annotations

from ._enums import Reason, Resource
from ._native import describe_rejection

# Importing `typing` would take longer than all the rest of the package.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from datetime import datetime
    from typing import Any


class Rejected(Exception):
    """The named breaker, or the named limits, did not let the call start.

    ``args`` holds the fields as plain data, with ``not_before`` as a POSIX timestamp, so
    ``Rejected(*error.args)`` is a copy. A subclass may have another exception class as a base too.
    """

    __module__ = "tripword"

    # A breaker sets `args` alone, which is quicker. But a subclass's other base may replace that.
    _fields: tuple[Any, ...] = ()
    _on_a_loop = False

    def __init__(
        self,
        name: str,
        reason: Reason | str,
        retry_after: float | None = None,
        not_before: datetime | float | None = None,
        resource: Resource | str | None = None,
        label: str | None = None,
    ) -> None:
        if not (not_before is None or isinstance(not_before, int | float)):
            not_before = not_before.timestamp()
        resource = None if resource is None else Resource(resource)
        self._fields = (name, Reason(reason), retry_after, not_before, resource, label)
        super().__init__(str(self))
        self.args = self._fields

    @property
    def name(self) -> str:
        """The breaker, or the limits, that refused."""
        name: str = (self._fields or self.args)[0]
        return name

    @property
    def reason(self) -> Reason:
        """Why it refused."""
        reason: Reason = (self._fields or self.args)[1]
        return reason

    @property
    def retry_after(self) -> float | None:
        """The seconds to stay away, if that is known. A hint is not a reservation."""
        seconds: float | None = (self._fields or self.args)[2]
        return seconds

    @property
    def not_before(self) -> datetime | None:
        """The same hint as a time, for work that is stored."""
        from datetime import datetime, timezone

        timestamp = (self._fields or self.args)[3]
        return None if timestamp is None else datetime.fromtimestamp(timestamp, timezone.utc)

    @property
    def resource(self) -> Resource | None:
        """The limit that was full, if the reason is ``overloaded`` or ``shed``."""
        resource: Resource | None = (self._fields or self.args)[4]
        return resource

    @property
    def label(self) -> str | None:
        """The kind of failure that opened the circuit, such as ``HTTP 503``."""
        label: str | None = (self._fields or self.args)[5]
        return label

    def __setattr__(self, name: str, value: object) -> None:
        # Code that adds context to an exception by editing `args` must not lose the fields.
        if name == "args" and not self._fields:
            self._fields = self.args
        super().__setattr__(name, value)

    def __str__(self) -> str:
        text = describe_rejection(self)
        if self._on_a_loop and self.reason in (Reason.OVERLOADED, Reason.SHED):
            text += "; an event loop's thread cannot wait: await call_async or acquire_async"
        return text

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._fields or self.args, self.__dict__


class ConfigError(ValueError):
    """A config file was refused. ``line`` and ``key`` say where, if that is known."""

    __module__ = "tripword"

    def __init__(
        self, message: str, file: str = "", line: int | None = None, key: str | None = None
    ) -> None:
        super().__init__(message)
        self.file = file
        self.line = line
        self.key = key


class DeferralExhausted(Exception):
    """A job has been put off for its whole ``max_deferral``, and was rejected once more."""

    __module__ = "tripword"

    code = "circuit_deferral_exhausted"
    """The name of this ending, for a job's error field."""

    def __init__(
        self,
        message: str,
        rejection: Rejected | None = None,
        first_deferred: datetime | None = None,
        count: int = 0,
    ) -> None:
        super().__init__(message)
        self.rejection = rejection
        self.first_deferred = first_deferred
        self.count = count


class RegistryFull(RuntimeError):
    """There is no room for a new key: every breaker is open, forced or held by the program."""

    __module__ = "tripword"


class ScopeError(OSError):
    """A host or fleet scope could not be set up, or its store did not take a command."""

    __module__ = "tripword"
