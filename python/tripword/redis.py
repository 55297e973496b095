"""Guards a redis-py client: sync or asyncio, one node or a cluster."""

from __future__ import annotations

import functools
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
from ._native import settle

__all__ = ["CLASSIFICATION", "Rejected", "protect"]

_Client = redis.Redis | redis.RedisCluster | redis.asyncio.Redis | redis.asyncio.RedisCluster
Client = TypeVar("Client", bound=_Client)
Command = tuple[Any, ...]

_OUTAGES = (
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.ClusterError,
    exceptions.SlotNotCoveredError,
    exceptions.InvalidResponse,
)
_POOL_IS_FULL = ("Too many connections", "No connection available.")
_CLUSTER_IS_DOWN = ("All slots are not covered", "Redis Cluster cannot be connected")
_MAY_BLOCK = {"BLMOVE", "BLMPOP", "BLPOP", "BRPOP", "BRPOPLPUSH", "BZMPOP", "BZPOPMAX", "BZPOPMIN"}
_MAY_BLOCK |= {"WAIT", "WAITAOF", "XREAD", "XREADGROUP"}
# The methods that send, and those that give another object that does.
_SENDERS = ("execute_command",)
_PIPELINE_SENDERS = ("execute", "immediate_execute_command", "_immediate_execute_command")
_MAKERS = ("pipeline", "client", "json", "ts", "ft")

# A cluster's command may run a pipeline, and a pipeline commands. The outermost is the call.
_calling: ContextVar[_Guard | None] = ContextVar("tripword.redis", default=None)


class Rejected(tripword.Rejected, redis.ConnectionError):
    """The server's breaker did not let the command start."""


class _Guard(Guard):
    rejected = Rejected
    timed_out = redis.TimeoutError
    name: str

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

    def broke(self, permit: Permit, error: BaseException, blocks: bool) -> None:
        # To give up on a command that waits by design says nothing about the server.
        gave_up = isinstance(error, redis.TimeoutError) and "connecting" not in str(error)
        if blocks and (gave_up or not isinstance(error, Exception)):
            permit.ignore()
        else:
            self.raised(permit, error)


CLASSIFICATION = _Guard.classification()
"""What counts, as keywords of a `Breaker`."""


def protect(client: Client, breakers: Breakers) -> Client:
    """Guards `client`, and the pipelines that it makes from now on. Returns the same client.

    A command or a pipeline is one call, with all of the client's own retries. A cluster is one
    dependency.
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
    if guard.claim(client):
        _adopt(client, _SENDERS)
    return client


def _name(pool: Any) -> str:
    where = pool.connection_kwargs
    if service := getattr(pool, "service_name", None):
        return f"redis+sentinel://{service}{'' if pool.is_master else '/replicas'}"
    if "path" in where:
        return f"redis+unix://{where['path']}"
    return origin("redis", where.get("host", "localhost"), where.get("port", 6379))


def _adopt(instance: object, senders: tuple[str, ...]) -> None:
    """By a subclass, since patched methods would make a cycle that keeps connections in use."""
    base: type = type(instance)
    instance.__class__ = _guarded(base, senders)


@functools.cache
def _guarded(base: type, senders: tuple[str, ...]) -> type:
    if hasattr(base, "_tripword"):
        return base
    methods = {name: _sender(base, name) for name in senders if hasattr(base, name)}
    methods |= {name: _maker(base, name) for name in _MAKERS if hasattr(base, name)}
    fields = {"__slots__": (), "__module__": base.__module__, "_tripword": None}
    return type(base.__name__, (base,), fields | methods)


def _maker(base: type, name: str) -> Callable[..., Any]:
    senders = _PIPELINE_SENDERS if name == "pipeline" else ()

    def make(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        made = getattr(base, name)(self, *args, **kwargs)
        # A cluster's pipeline sends through its strategy.
        part = getattr(made, "_execution_strategy", made)
        _adopt(part, senders)
        part._tripword = self._tripword
        return made

    return make


def _sender(base: type, name: str) -> Callable[..., Any]:
    is_batch = name == "execute"
    # One node's command never runs another.
    is_whole = name == "execute_command" and issubclass(base, redis.Redis | redis.asyncio.Redis)

    def send(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        guard = self._tripword
        is_plain = is_whole and guard and args[0] not in _MAY_BLOCK
        blocks = False if is_plain else _plan(guard, _queued(self) if is_batch else [args])
        if blocks is None:
            return getattr(base, name)(self, *args, **kwargs)
        try:
            permit = guard.acquire(guard.name)
        except Rejected:
            if is_batch:
                self.reset()
            raise
        if blocks:
            permit.untimed()
        if not is_whole:
            _calling.set(guard)
        try:
            reply = getattr(base, name)(self, *args, **kwargs)
        except BaseException as error:
            guard.broke(permit, error, blocks)
            raise
        finally:
            if not is_whole:
                _calling.set(None)
        (guard.replied if is_batch else settle)(permit, reply)
        return reply

    async def send_async(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        guard = self._tripword
        is_plain = is_whole and guard and args[0] not in _MAY_BLOCK
        blocks = False if is_plain else _plan(guard, _queued(self) if is_batch else [args])
        if blocks is None:
            return await getattr(base, name)(self, *args, **kwargs)
        try:
            permit = await guard.acquire_async(guard.name)
        except Rejected:
            if is_batch:
                await self.reset()
            raise
        if blocks:
            permit.untimed()
        if not is_whole:
            _calling.set(guard)
        try:
            reply = await guard.in_time(permit, getattr(base, name)(self, *args, **kwargs))
        except BaseException as error:
            guard.broke(permit, error, blocks)
            raise
        finally:
            if not is_whole:
                _calling.set(None)
        (guard.replied if is_batch else settle)(permit, reply)
        return reply

    is_async = any(kind.__module__.startswith("redis.asyncio.") for kind in base.__mro__)
    return send_async if is_async else send


def _queued(pipeline: Any) -> list[Command]:
    if hasattr(pipeline, "command_stack"):
        return [command for command, _ in pipeline.command_stack]
    return [command.args for command in pipeline._command_queue]


def _plan(guard: _Guard | None, commands: list[Command]) -> bool | None:
    """Whether a call waits by design. None for what is no call: an empty pipeline, a part of
    another call, or cleaning up."""
    if guard is None or _calling.get() is guard:
        return None
    if all(command[0] in ("UNWATCH", "DISCARD") for command in commands):
        return None
    return any(map(_blocks, commands))


def _blocks(command: Command) -> bool:
    if command[0] in ("XREAD", "XREADGROUP"):
        return b"BLOCK" in command or "BLOCK" in command
    return command[0] in _MAY_BLOCK
