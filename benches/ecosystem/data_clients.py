"""The time that `protect` adds to a call of redis, SQLAlchemy, gRPC and botocore.

Where the library allows, the server is canned, so that the network's noise does not hide the
difference. Each peer is given the least glue that guards every call of the client, with no
classification.
"""

from __future__ import annotations

import asyncio
import functools
import os
import statistics
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import botocore.session
import grpc
import purgatory
import redis
import redis.asyncio
import sqlalchemy
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from integrations import DECORATORS, SYNC_DECORATORS, URLS, compare, report
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.util import greenlet_spawn

import tripword.botocore
import tripword.grpc
import tripword.redis
import tripword.sqlalchemy
from tripword import Registry

Send = Callable[[], Any]
LOOP = asyncio.new_event_loop()


def run(send: Send) -> None:
    for _ in URLS:
        send()


def run_async(send: Send) -> None:
    async def repeat() -> None:
        for _ in URLS:
            await send()

    LOOP.run_until_complete(repeat())


def with_purgatory(send: Any) -> Any:
    breakers = purgatory.SyncCircuitBreakerFactory()

    def guarded(*args: Any, **kwargs: Any) -> Any:
        with breakers.get_breaker("server"):
            return send(*args, **kwargs)

    return guarded


def with_async_purgatory(send: Any) -> Any:
    breakers = purgatory.AsyncCircuitBreakerFactory()

    async def guarded(*args: Any, **kwargs: Any) -> Any:
        async with await breakers.get_breaker("server"):
            return await send(*args, **kwargs)

    return guarded


def decorating(breakers: dict[str, Callable[[], Any]]) -> dict[str, Any]:
    return {who: lambda send, new=new: new()(send) for who, new in breakers.items()}


PEERS = decorating(SYNC_DECORATORS) | {"purgatory": with_purgatory}
ASYNC_PEERS = decorating(DECORATORS) | {"purgatory": with_async_purgatory}


class CannedRedis(redis.Redis):
    def execute_command(self, *args: Any, **options: Any) -> bytes:
        return b"tea"


class CannedAsyncRedis(redis.asyncio.Redis):
    async def execute_command(self, *args: Any, **options: Any) -> bytes:
        return b"tea"


def bench_redis() -> None:
    def get(client: Any) -> Send:
        return functools.partial(client.get, "tea")

    def hooked(client: Any, guard: Any) -> Any:
        client.execute_command = guard(client.execute_command)
        return client

    for path, runner, kind, peers in (
        ("redis command", run, CannedRedis, PEERS),
        ("redis async command", run_async, CannedAsyncRedis, ASYNC_PEERS),
    ):
        guarded = {who: get(hooked(kind(), guard)) for who, guard in peers.items()}
        guarded["tripword"] = get(tripword.redis.protect(kind(), Registry()))
        compare(path, runner, get(kind()), guarded)


def bench_sqlalchemy() -> None:
    cursor = SimpleNamespace(execute=lambda sql, parameters: None)
    context = SimpleNamespace(_is_server_side=False)

    url = "postgresql+psycopg://127.0.0.1/shop"

    def statement(execute: Any) -> Send:
        return functools.partial(execute, cursor, "SELECT 1", (), context)

    def sends(create: Any) -> tuple[Send, dict[str, Send]]:
        """In the async engine too it is a plain function, so the same glue serves."""
        execute = create(url).dialect.do_execute
        ours = tripword.sqlalchemy.protect(create(url), Registry()).dialect.do_execute
        guarded = {"tripword": ours} | {who: by(execute) for who, by in PEERS.items()}
        return statement(execute), {who: statement(it) for who, it in guarded.items()}

    compare("SQLAlchemy statement", run, *sends(sqlalchemy.create_engine))
    compare(
        "SQLAlchemy async statement",
        lambda send: run_async(functools.partial(greenlet_spawn, send)),
        *sends(create_async_engine),
    )


class CannedChannel:
    _target = "127.0.0.1:50051"

    def unary_unary(self, *args: Any) -> CannedChannel:
        return self

    def __call__(self, request: bytes, timeout: float | None = None) -> bytes:
        return b"tea"

    def with_call(self, request: bytes, **options: Any) -> tuple[bytes, CannedChannel]:
        return b"tea", self

    def code(self) -> grpc.StatusCode:
        return grpc.StatusCode.OK


class Interceptor(grpc.UnaryUnaryClientInterceptor):
    def __init__(self, guard: Any) -> None:
        def send(start: Any, details: Any, request: Any) -> Any:
            (call := start(details, request)).result()
            return call

        self.send = guard(send)

    def intercept_unary_unary(self, start: Any, details: Any, request: Any) -> Any:
        return self.send(start, details, request)


class AsyncInterceptor(grpc.aio.UnaryUnaryClientInterceptor):
    def __init__(self, guard: Any) -> None:
        async def send(start: Any, details: Any, request: Any) -> Any:
            await (call := await start(details, request))
            return call

        self.send = guard(send)

    async def intercept_unary_unary(self, start: Any, details: Any, request: Any) -> Any:
        return await self.send(start, details, request)


def stub(channel: Any) -> Send:
    return functools.partial(channel.unary_unary("/Shop/Get"), b"tea")


def bench_grpc() -> None:
    canned: Any = CannedChannel()
    guarded = {"tripword": stub(tripword.grpc.protect(canned, Registry()))}
    for who, by in PEERS.items():
        guarded[who] = stub(grpc.intercept_channel(canned, Interceptor(by)))
    compare("gRPC unary call", run, stub(canned), guarded)


def cpu_ns(send: Send) -> float:
    start = time.process_time_ns()
    run_async(send)
    return (time.process_time_ns() - start) / len(URLS)


def bench_grpc_aio() -> None:
    """An asyncio channel cannot be canned, so this has a server on the same loop."""

    async def get(request: bytes, context: object) -> bytes:
        return request

    methods = {"Get": grpc.unary_unary_rpc_method_handler(get)}
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("Shop", methods)])
    target = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    LOOP.run_until_complete(server.start())
    connect = functools.partial(grpc.aio.insecure_channel, target, [("grpc.enable_http_proxy", 0)])
    guarded = {"tripword": stub(tripword.grpc.protect(connect(), Registry()))}
    for who, by in ASYNC_PEERS.items():
        guarded[who] = stub(connect(interceptors=[AsyncInterceptor(by)]))
    bare, added = stub(connect()), {who: [] for who in guarded}
    # The best round would be the scheduler's luck, so this takes the median of paired rounds.
    for _ in range(100):
        for who, send in guarded.items():
            added[who].append(cpu_ns(send) - cpu_ns(bare))
    for who, times in added.items():
        report("gRPC async unary call, CPU time added", who, ns=round(statistics.median(times)))
    LOOP.run_until_complete(server.stop(None))


def bench_botocore() -> None:
    """An attempt less its sending and parsing, which take a hundred times longer."""
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    session, url = botocore.session.Session(), "http://127.0.0.1:9000"
    config = Config(signature_version=botocore.UNSIGNED)
    request = AWSRequest("HEAD", f"{url}/shop/tea").prepare()
    response = SimpleNamespace(status_code=200, headers={}, content=b"")
    reply = {"ResponseMetadata": {"HTTPStatusCode": 200}, "ETag": "7", "ContentLength": 3}

    def attempt(protect: Any = lambda it: it, guard: Any = lambda it: it) -> Send:
        client = session.create_client("s3", "us-east-1", endpoint_url=url, config=config)
        endpoint, operation = (
            client._endpoint,
            client.meta.service_model.operation_model("HeadObject"),
        )
        endpoint._do_get_response = lambda *_: ((response, reply), None)
        send = guard(protect(client)._endpoint._get_response)
        return functools.partial(send, request, operation, {"retries": {"attempt": 1}})

    guarded = {who: attempt(guard=by) for who, by in PEERS.items()}
    guarded["tripword"] = attempt(lambda client: tripword.botocore.protect(client, Registry()))
    compare("botocore attempt", run, attempt(), guarded)


if __name__ == "__main__":
    asyncio.set_event_loop(LOOP)
    bench_redis()
    bench_sqlalchemy()
    bench_grpc()
    bench_grpc_aio()
    bench_botocore()
