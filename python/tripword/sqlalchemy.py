"""Guards the statements and connections of a SQLAlchemy engine, sync or async."""

from __future__ import annotations

import asyncio
import functools
import re
from typing import TYPE_CHECKING, Any, TypeVar, cast

from sqlalchemy import Engine, ExecutionContext, event, exc
from sqlalchemy.util import await_only, greenlet_spawn

import tripword

from . import Permit, State
from ._clients import FAILURE, IGNORED, SUCCESS, Breakers, Guard, Verdict, require
from ._http import origin
from ._native import settle

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncEngine

__all__ = ["CLASSIFICATION", "Rejected", "protect"]

AnyEngine = TypeVar("AnyEngine", bound="Engine | AsyncEngine")

# SQLSTATE classes: connection, resources, operator intervention (timeouts too), system, internal.
_OUTAGES = ("08", "53", "57", "58", "XX")
# When connecting, libpq gives no SQLSTATE.
_TURNED_AWAY = re.compile(r'authentication failed|no password supplied|" does not exist')
# To reject one of these would leave a transaction open.
_CONTROL = re.compile(r"\s*(BEGIN|COMMIT|PREPARE TRANSACTION|RELEASE|ROLLBACK|XA)\b", re.IGNORECASE)
# No such statement starts with one of these, which is quicker to see.
_NEVER_CONTROL = frozenset("DISUWdisuw")


class _Unreachable(exc.OperationalError, exc.DontWrapMixin):
    def __init__(self, message: str) -> None:
        super().__init__(None, None, ConnectionError(message))


class Rejected(tripword.Rejected, _Unreachable):
    """The database's breaker did not let the statement or the connection start."""


class _Guard(Guard):
    rejected = Rejected
    # SQLAlchemy discards the connection on this one, as it must after a cancellation.
    timed_out = asyncio.TimeoutError

    @classmethod
    def judge(cls, error: Exception) -> Verdict:
        cause = getattr(error, "orig", error)
        state = getattr(cause, "sqlstate", None) or getattr(cause, "pgcode", None)
        if getattr(error, "connection_invalidated", False):
            return FAILURE
        if isinstance(state, str):
            return FAILURE if state.startswith(_OUTAGES) else SUCCESS
        if isinstance(error, exc.OperationalError) and error.statement is None:
            return SUCCESS if _TURNED_AWAY.search(str(cause)) else FAILURE
        if isinstance(error, exc.OperationalError | exc.IntegrityError):
            return SUCCESS
        return FAILURE if isinstance(error, OSError | asyncio.TimeoutError) else IGNORED

    def __init__(self, breakers: Breakers, engine: Engine) -> None:
        super().__init__(breakers)
        url, self.dialect = engine.url, engine.dialect
        # With a socket or several hosts, the address is in the query.
        host = url.host or ",".join(url.normalized_query.get("host", ()))
        self.name = f"{origin(url.get_backend_name(), host, url.port)}/{url.database or ''}"

    def admit(self) -> Permit:
        if not self.dialect.is_async:
            return self.acquire(self.name)
        begun = self.begin(self.name)
        return begun if isinstance(begun, Permit) else await_only(begun)

    def run(self, permit: Permit, on: Any, sql: str | None, step: Any, *args: Any) -> Any:
        """One `step` of a call, `on` a connection or a statement's context. An error ends it."""
        try:
            if self.dialect.is_async and (left := permit.time_left) is not None:
                return await_only(self.within(left, greenlet_spawn(step, *args)))
            return step(*args)
        except BaseException as error:
            self.raised(permit, self.as_raised(error, on, sql))
            raise

    def as_raised(self, error: BaseException, on: Any, sql: str | None) -> BaseException:
        """A driver's error as the caller will see it, which is what its settings name."""
        dialect, base = self.dialect, self.dialect.loaded_dbapi.Error
        if not isinstance(error, Exception) or (on is None and not isinstance(error, base)):
            return error
        connection = on.root_connection.connection if isinstance(on, ExecutionContext) else on
        lost = dialect.is_disconnect(cast(Any, error), connection, None)
        if not isinstance(error, base):  # asyncpg's streams raise its own errors.
            return (
                exc.InterfaceError(sql, None, error, connection_invalidated=True) if lost else error
            )
        return exc.DBAPIError.instance(
            sql, None, error, base, connection_invalidated=lost, dialect=dialect
        )

    def statements(self, send: Any) -> Any:
        """Guards `send`, which is ``do_execute`` or one like it."""
        name, ask = self.name, self.begin if self.dialect.is_async else self.acquire

        def execute(cursor: Any, sql: str, parameters: Any, context: Any = None) -> None:
            if sql[:1] not in _NEVER_CONTROL and _CONTROL.match(sql):
                return self.finish(context, sql, send, cursor, sql, parameters, context)
            permit = ask(name)
            if isinstance(permit, Permit):
                try:
                    send(cursor, sql, parameters, context)
                except BaseException as error:
                    self.raised(permit, self.as_raised(error, context, sql))
                    raise
            else:
                permit = await_only(permit)
                self.run(permit, context, sql, send, cursor, sql, parameters, context)
            if context and context._is_server_side and context.cursor is cursor:
                context.cursor = _Cursor(self, permit, context, sql)
            else:
                settle(permit, cursor)

        return execute

    def statements_without_parameters(self, send: Any) -> Any:
        execute = self.statements(lambda cursor, sql, _, context: send(cursor, sql, context))
        return lambda cursor, sql, context=None: execute(cursor, sql, None, context)

    def finish(self, on: Any, sql: str, step: Any, *args: Any) -> None:
        """A step that is never rejected or cut short, though its failure counts."""
        permit = self.permit_if_free(self.name)
        try:
            step(*args)
        except BaseException as error:
            if permit:
                self.raised(permit, self.as_raised(error, on, sql))
            raise
        if permit:
            permit.ignore()

    def commit(self, commit: Any, connection: Any) -> None:
        self.finish(connection, "COMMIT", commit, connection)

    def connect(self, connect: Any, record: Any) -> Any:
        permit = self.admit()
        connection = self.run(permit, None, None, connect, record)
        # As a success, it would break every run of failed statements that each reconnect.
        permit.ignore()
        return connection

    def ping(self, ping: Any, connection: Any) -> Any:
        """Only a hang counts: a stale connection is replaced, and connecting gives the verdict."""
        permit = self.admit()

        def step() -> Any:
            try:
                return ping(connection)
            except self.dialect.loaded_dbapi.Error:
                permit.ignore()
                raise

        alive = self.run(permit, connection, None, step)
        permit.ignore()
        return alive

    def check_out(self, check_out: Any) -> Any:
        """Rejects at once, since the pool may be full of connections that hang."""
        if self.state(self.name) in (State.OPEN, State.FORCED_OPEN):
            self.admit().ignore()
        return check_out()

    def hook(self, pool: Any) -> Any:
        recreate = pool.recreate
        pool.connect = functools.partial(self.check_out, pool.connect)
        # The `do_connect` event does not see a `creator`.
        pool._invoke_creator = functools.partial(self.connect, pool._invoke_creator)
        pool.recreate = lambda: self.hook(recreate())
        return pool


class _Cursor:
    """A server-side cursor, whose call lasts until it is closed or its connection is returned."""

    def __init__(self, guard: _Guard, permit: Permit, context: Any, sql: str) -> None:
        self._cursor, self._permit = context.cursor, permit
        self._run = functools.partial(guard.run, permit, context, sql)
        self._unfinished = context.root_connection.info.setdefault(_Cursor, set())
        self._unfinished.add(permit)
        permit.item_paused()

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._cursor, name)
        return functools.partial(self._fetch, member) if name.startswith("fetch") else member

    def _fetch(self, fetch: Any, *args: Any) -> Any:
        self._permit.item_awaited()
        rows = self._run(fetch, *args)
        self._permit.item_arrived()
        return rows

    def close(self) -> None:
        self._unfinished.discard(self._permit)
        self._permit.success()
        self._cursor.close()


def _end_streams(connection: Any, record: Any) -> None:
    for permit in record.info.pop(_Cursor, ()):
        permit.success()


CLASSIFICATION = _Guard.classification()
"""What counts, as keywords of a `Breaker`."""


def protect(engine: AnyEngine, breakers: Breakers) -> AnyEngine:
    """Guards `engine`, and every engine that shares its pool by ``execution_options``.

    Each statement is a call, and so is each new connection. A commit or a rollback is never
    rejected. Returns the same engine.
    """
    sync: Any = getattr(engine, "sync_engine", engine)
    require(sync, "pool", "dialect", "url")
    require(sync.pool, "_invoke_creator")
    require(sync.dialect.execution_ctx_cls, "_is_server_side")
    guard, dialect = _Guard(breakers, sync), sync.dialect
    if guard.claim(dialect):
        # An event's listener could only wrap a statement by handling it, which would silence the
        # listeners after it.
        dialect.do_execute = guard.statements(dialect.do_execute)
        dialect.do_executemany = guard.statements(dialect.do_executemany)
        dialect.do_execute_no_params = guard.statements_without_parameters(
            dialect.do_execute_no_params
        )
        dialect.do_commit = functools.partial(guard.commit, dialect.do_commit)
        dialect.do_ping = functools.partial(guard.ping, dialect.do_ping)
        event.listen(guard.hook(sync.pool), "checkin", _end_streams)
    return engine
