"""What the HTTP clients share: one breaker per origin, and what an error says about it."""

from __future__ import annotations

import functools

from . import Outcome, Permit

# Looked up once, since every request uses them.
FAILURE = Outcome.FAILURE
outcome_of_status = functools.cache(Outcome.of_http_status)

_DEFAULT_PORTS = {"http": 80, "https": 443}
# No longer host resolves, and a redirect to one must not overflow a breaker's name.
_LONGEST_HOST = 255


def origin(scheme: str, host: str, port: int | None) -> str:
    """A breaker's name, such as ``https://a.example`` or ``http://[::1]:8080``."""
    host = host[:_LONGEST_HOST]
    if ":" in host:
        host = f"[{host}]"
    if port is None or port == _DEFAULT_PORTS.get(scheme):
        return f"{scheme}://{host}"
    return f"{scheme}://{host}:{port}"


def record_error(permit: Permit, error: BaseException, *, from_network: bool) -> None:
    """Ends a call that raised. Only the network's errors can count against the origin."""
    if isinstance(error, Exception) and not from_network:
        permit.ignore()
    else:
        permit.__exit__(type(error), error, error.__traceback__)
