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
import pybreaker
import redis
import redis.asyncio
import sqlalchemy
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from integrations import URLS, compare, report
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


def with_pybreaker(send: Any) -> Any:
    return functools.partial(pybreaker.CircuitBreaker().call, send)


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


PEERS = {"pybreaker": with_pybreaker, "purgatory": with_purgatory}


def compare_with_peers(path: str, bare: Send, protected: Send) -> None:
    compare(path, run, bare, {"tripword": protected} | {who: by(bare) for who, by in PEERS.items()})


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
        ("redis async command", run_async, CannedAsyncRedis, {"purgatory": with_async_purgatory}),
    ):
        guarded = {who: get(hooked(kind(), guard)) for who, guard in peers.items()}
        guarded["tripword"] = get(tripword.redis.protect(kind(), Registry()))
        compare(path, runner, get(kind()), guarded)


def bench_sqlalchemy() -> None:
    cursor = SimpleNamespace(execute=lambda sql, parameters: None)
    context = SimpleNamespace(_is_server_side=False)

    def pair(create: Any, url: str) -> list[Send]:
        engines = create(url), tripword.sqlalchemy.protect(create(url), Registry())
        statement = (cursor, "SELECT 1", (), context)
        return [functools.partial(engine.dialect.do_execute, *statement) for engine in engines]

    url = "postgresql+psycopg://127.0.0.1/shop"
    compare_with_peers("SQLAlchemy statement", *pair(sqlalchemy.create_engine, url))
    bare, protected = (
        functools.partial(greenlet_spawn, it) for it in pair(create_async_engine, url)
    )
    guarded = {"tripword": protected, "purgatory": with_async_purgatory(bare)}
    compare("SQLAlchemy async statement", run_async, bare, guarded)


class CannedChannel:
    _target = "127.0.0.1:50051"

    def unary_unary(self, *args: Any) -> CannedChannel:
        return self

    def __call__(self, request: bytes) -> bytes:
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
    def __init__(self) -> None:
        async def send(start: Any, details: Any, request: Any) -> Any:
            await (call := await start(details, request))
            return call

        self.send = with_async_purgatory(send)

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
    guarded = {
        "tripword": stub(tripword.grpc.protect(connect(), Registry())),
        "purgatory": stub(connect(interceptors=[AsyncInterceptor()])),
    }
    bare, added = stub(connect()), {who: [] for who in guarded}
    # The best round would be the scheduler's luck, so this takes the median of paired rounds.
    for _ in range(100):
        for who, send in guarded.items():
            added[who].append(cpu_ns(send) - cpu_ns(bare))
    for who, times in added.items():
        report("gRPC async unary call, CPU time added", who, ns=round(statistics.median(times)))
    LOOP.run_until_complete(server.stop(None))


def bench_botocore() -> None:
    """The two events of an attempt, since the rest of a call takes a hundred times longer."""
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    session, url = botocore.session.Session(), "http://127.0.0.1:9000"
    config = Config(signature_version=botocore.UNSIGNED)
    request = AWSRequest("GET", f"{url}/shop/tea")
    reply = {"ResponseMetadata": {"HTTPStatusCode": 200}, "ETag": "7", "ContentLength": 3}
    received = {"parsed_response": reply, "context": request.context, "exception": None}
    received["response_dict"] = {"status_code": 200, "body": b""}

    def attempt(protect: Callable[[Any], Any]) -> Send:
        client = session.create_client("s3", "us-east-1", endpoint_url=url, config=config)
        emit = protect(client).meta.events.emit

        def send() -> None:
            emit("request-created.s3.HeadObject", request=request, operation_name="HeadObject")
            emit("response-received.s3.HeadObject", **received)

        return send

    protected = attempt(lambda client: tripword.botocore.protect(client, Registry()))
    compare_with_peers("botocore attempt", attempt(lambda client: client), protected)


if __name__ == "__main__":
    asyncio.set_event_loop(LOOP)
    bench_redis()
    bench_sqlalchemy()
    bench_grpc()
    bench_grpc_aio()
    bench_botocore()
