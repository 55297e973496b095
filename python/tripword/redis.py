"""Guards a redis-py client: sync or asyncio, one node or a cluster."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

import redis
import redis.asyncio
from redis import exceptions

import tripword

from . import Permit
from ._clients import FAILURE, IGNORED, SUCCESS, Breakers, Guard, Verdict, require
from ._http import origin
from ._native import Command, settle

__all__ = ["CLASSIFICATION", "Rejected", "protect"]

_Client = redis.Redis | redis.RedisCluster | redis.asyncio.Redis | redis.asyncio.RedisCluster
Client = TypeVar("Client", bound=_Client)
Words = tuple[Any, ...]

_OUTAGES = (
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.ClusterError,
    exceptions.SlotNotCoveredError,
    exceptions.InvalidResponse,
)
_POOL_IS_FULL = ("Too many connections", "No connection available.")
_CLUSTER_IS_DOWN = ("All slots are not covered", "Redis Cluster cannot be connected")
# The commands that may wait by design. Each has the place of its longest wait, and that one's unit.
_MAY_BLOCK = {
    **dict.fromkeys(("BLMOVE", "BLPOP", "BRPOP", "BRPOPLPUSH", "BZPOPMAX", "BZPOPMIN"), (-1, 1.0)),
    **dict.fromkeys(("BLMPOP", "BZMPOP"), (1, 1.0)),
    **dict.fromkeys(("WAIT", "WAITAOF"), (-1, 0.001)),
    **dict.fromkeys(("XREAD", "XREADGROUP"), (0, 0.001)),
}
# A server ends such a wait at its next tick, and has at least one a second.
_TICK = 1
_CLEANING_UP = ("UNWATCH", "DISCARD", "UNSUBSCRIBE", "PUNSUBSCRIBE", "SUNSUBSCRIBE")

# The methods that give another object, each with those of that object which use the server.
_MAKERS = {
    "pipeline": ("execute", "immediate_execute_command", "_immediate_execute_command"),
    "pubsub": ("execute_command", "ssubscribe", "parse_response", "get_sharded_message"),
    "monitor": ("__enter__", "__aenter__", "next_command"),
    **dict.fromkeys(("client", "json", "ts", "ft"), ()),
}
_READERS = ("parse_response", "get_sharded_message", "next_command")

# A cluster's command may run a pipeline, and a pipeline commands. The outermost is the call.
_calling: ContextVar[_Guard | None] = ContextVar("tripword.redis", default=None)


class Rejected(tripword.Rejected, redis.ConnectionError):
    """The server's breaker did not let the command start."""


class _Guard(Guard):
    rejected = Rejected
    timed_out = redis.TimeoutError
    name: str
    socket_timeout: float

    @classmethod
    def judge(cls, error: Exception) -> Verdict:
        if isinstance(error, exceptions.AuthenticationError):
            return SUCCESS
        if isinstance(error, exceptions.MaxConnectionsError | exceptions.AuthorizationError):
            return IGNORED
        if isinstance(error, _OUTAGES):
            return IGNORED if str(error) in _POOL_IS_FULL else FAILURE
        if isinstance(error, exceptions.WatchError):
            # A connection that breaks under WATCH is reported as a conflict.
            broke = "while watching" in str(error) and isinstance(error.__context__, _OUTAGES)
            return FAILURE if broke else SUCCESS
        if isinstance(error, exceptions.RedisClusterException):
            if isinstance(error.__cause__, _OUTAGES):
                return cls.judge(error.__cause__)
            return FAILURE if str(error).startswith(_CLUSTER_IS_DOWN) else IGNORED
        return SUCCESS if isinstance(error, exceptions.ResponseError) else IGNORED

    def replied(self, permit: Permit, reply: object) -> None:
        """Ends a pipeline, which may return its errors."""
        for item in reply if isinstance(reply, list) else ():
            if isinstance(item, Exception) and self.judge(item) is FAILURE:
                return self.raised(permit, item)
        self.answered(permit, reply)

    def broke(self, permit: Permit, error: BaseException, wait: float) -> None:
        # To give up on a command that may still be waiting by design says nothing about the server.
        timed_out = isinstance(error, redis.TimeoutError) and "connecting" not in str(error)
        gave_up = timed_out and self.socket_timeout < wait + _TICK
        if wait and (gave_up or not isinstance(error, Exception)):
            permit.ignore()
        else:
            self.raised(permit, error)

    def lost(self, error: Exception) -> None:
        """A subscriber's read has raised `error`."""
        if self.judge(error) is FAILURE and (permit := self.permit_if_free(self.name)):
            self.raised(permit, error)


CLASSIFICATION = _Guard.classification()
"""What counts, as keywords of a `Breaker`."""


def protect(client: Client, breakers: Breakers) -> Client:
    """Guards `client`, and the pipelines and subscribers that it makes from now on.

    A command or a pipeline is one call, with all of the client's own retries. A cluster is one
    dependency. Returns the same client.
    """
    if not isinstance(client, _Client) or hasattr(client, "execute"):
        raise TypeError(f"expected a Redis or a RedisCluster of redis-py, not {type(client)}")
    if "execute_command" in vars(client):
        raise TypeError("this client's execute_command is patched: protect it before that")
    guard = _Guard(breakers)
    if isinstance(client, redis.RedisCluster | redis.asyncio.RedisCluster):
        pipeline: Any = client.pipeline(transaction=True)
        require(pipeline, "_execution_strategy")
        require(pipeline._execution_strategy, "_command_queue", "_immediate_execute_command")
        guard.name = f"redis+cluster://{min(client.nodes_manager.startup_nodes)}"
    else:
        guard.name = _name(client.connection_pool)
    guard.socket_timeout = client.get_connection_kwargs().get("socket_timeout") or 0
    if guard.claim(client):
        _adopt(client, ("execute_command",), guard)
    return client


def _name(pool: Any) -> str:
    where = pool.connection_kwargs
    if service := getattr(pool, "service_name", None):
        return f"redis+sentinel://{service}{'' if pool.is_master else '/replicas'}"
    if "path" in where:
        return f"redis+unix://{where['path']}"
    return origin("redis", where.get("host", "localhost"), where.get("port", 6379))


def _adopt(instance: Any, senders: tuple[str, ...], guard: _Guard | None) -> None:
    """By a subclass, since patched methods would make a cycle that keeps connections in use."""
    base: type = type(instance)
    instance.__class__ = _guarded(base, senders)
    instance._tripword, instance._tripword_route = guard, guard and (guard.admitter, guard.name)


@functools.cache
def _guarded(base: type, senders: tuple[str, ...]) -> type:
    if hasattr(base, "_tripword"):
        return base
    methods = {
        name: (_reader if name in _READERS else _sender)(base, name)
        for name in senders
        if hasattr(base, name)
    }
    methods |= {name: _maker(base, name) for name in _MAKERS if hasattr(base, name)}
    fields = {
        "__slots__": (),
        "__module__": base.__module__,
        "_tripword": None,
        "_tripword_route": None,
    }
    return type(base.__name__, (base,), fields | methods)


def _maker(base: type, name: str) -> Callable[..., Any]:
    def make(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        made = getattr(base, name)(self, *args, **kwargs)
        # A cluster's pipeline sends through its strategy.
        _adopt(getattr(made, "_execution_strategy", made), _MAKERS[name], self._tripword)
        return made

    return make


def _sender(base: type, name: str) -> object:
    is_batch, takes_command = name == "execute", name.endswith("execute_command")

    def plan(self: Any, args: Words) -> float | None:
        """How long a call may wait by design. None for what is no call: an empty pipeline, a part
        of another call, or cleaning up."""
        if self._tripword is None or _calling.get() is self._tripword:
            return None
        commands = _queued(self) if is_batch else [args if takes_command else (name,)]
        if all(command[0] in _CLEANING_UP for command in commands):
            return None
        return max(map(_longest_wait, commands))

    def send(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        guard, wait = self._tripword, plan(self, args)
        if wait is None:
            return getattr(base, name)(self, *args, **kwargs)
        try:
            permit = guard.acquire(guard.name)
        except Rejected:
            if is_batch:
                self.reset()
            raise
        if wait:
            permit.untimed()
        _calling.set(guard)
        try:
            reply = getattr(base, name)(self, *args, **kwargs)
        except BaseException as error:
            guard.broke(permit, error, wait)
            raise
        finally:
            _calling.set(None)
        (guard.replied if is_batch else settle)(permit, reply)
        return reply

    async def send_async(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        guard, wait = self._tripword, plan(self, args)
        if wait is None:
            return await getattr(base, name)(self, *args, **kwargs)
        try:
            begun = guard.begin(guard.name)
            permit = begun if isinstance(begun, Permit) else await begun
        except Rejected:
            if is_batch:
                await self.reset()
            raise
        if wait:
            permit.untimed()
        _calling.set(guard)
        try:
            reply = await guard.in_time(permit, getattr(base, name)(self, *args, **kwargs))
        except BaseException as error:
            guard.broke(permit, error, wait)
            raise
        finally:
            _calling.set(None)
        (guard.replied if is_batch else settle)(permit, reply)
        return reply

    method = send_async if _is_async(base) else send
    # One node's command never runs another, so it is a call like any function's.
    is_whole = name == "execute_command" and issubclass(base, redis.Redis | redis.asyncio.Redis)
    return Command(base, name, frozenset(_MAY_BLOCK), method) if is_whole else method


def _reader(base: type, name: str) -> Callable[..., Any]:
    """A read is never rejected, since its message may have come. Nor is subscribing anew, which
    it does when it reconnects."""

    def read(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        _calling.set(self._tripword)
        try:
            return getattr(base, name)(self, *args, **kwargs)
        except Exception as error:
            self._tripword.lost(error)
            raise
        finally:
            _calling.set(None)

    async def read_async(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        _calling.set(self._tripword)
        try:
            return await getattr(base, name)(self, *args, **kwargs)
        except Exception as error:
            self._tripword.lost(error)
            raise
        finally:
            _calling.set(None)

    return read_async if _is_async(base) else read


def _is_async(base: type) -> bool:
    return any(kind.__module__.startswith("redis.asyncio.") for kind in base.__mro__)


def _queued(pipeline: Any) -> list[Words]:
    if hasattr(pipeline, "command_stack"):
        return [command for command, _ in pipeline.command_stack]
    return [command.args for command in pipeline._command_queue]


def _longest_wait(command: Words) -> float:
    """In seconds, and 0 for a command that answers at once."""
    if command[0] not in _MAY_BLOCK:
        return 0
    place, unit = _MAY_BLOCK[command[0]]
    try:
        place = place or command.index(b"BLOCK" if b"BLOCK" in command else "BLOCK") + 1
    except ValueError:
        return 0
    try:
        return float(command[place]) * unit or math.inf
    except (IndexError, TypeError, ValueError):
        return math.inf
