"""What real libraries return from a guarded function, and what they do with one."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import grpc
import httpx
import joblib
import pytest
import redis.asyncio
from loopback import wait_until
from support import ended, until_async

from tripword import Breaker, Limits, Rejected

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def dead_port():
    with socket.socket() as unlistened:
        unlistened.bind(("127.0.0.1", 0))
        yield unlistened.getsockname()[1]


@pytest.fixture
def grpc_address():
    """Each method answers b"ok", and fails on b"fail": a stream after its first item."""

    def get(request, context):
        return context.abort(grpc.StatusCode.INTERNAL, "") if request == b"fail" else request

    def rows(request, context):
        yield b"first"
        yield get(request, context)

    methods = {
        "Get": grpc.unary_unary_rpc_method_handler(get),
        "Rows": grpc.unary_stream_rpc_method_handler(rows),
    }
    server = grpc.server(
        ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler("S", methods)]
    )
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield f"127.0.0.1:{port}"
    server.stop(None).wait()


NO_PROXY = [("grpc.enable_http_proxy", 0)]


async def opens_after_three(breaker, error, call):
    for expected in (error, error, error, Rejected):
        with pytest.raises(expected):
            await call()
    assert ended(breaker)["failures"] == 3


async def listed(items):
    return [item async for item in items]


@pytest.mark.parametrize("streams", [False, True])
async def test_a_dead_grpc_server_opens_the_circuit(breaker, dead_port, streams):
    async with grpc.aio.insecure_channel(f"127.0.0.1:{dead_port}", NO_PROXY) as channel:
        get, rows = breaker(channel.unary_unary("/S/Get")), breaker(channel.unary_stream("/S/Rows"))
        call = (lambda: listed(rows(b""))) if streams else lambda: get(b"")
        await opens_after_three(breaker, grpc.aio.AioRpcError, call)


@pytest.mark.parametrize(("message", "tally"), [(b"ok", "successes"), (b"fail", "failures")])
async def test_a_grpc_call_counts_however_it_is_read(make, grpc_address, message, tally):
    breaker = make(consecutive_failures=99)

    async def read_to_the_end(call):
        while await call.read() is not grpc.aio.EOF:
            pass

    async with grpc.aio.insecure_channel(grpc_address, NO_PROXY) as channel:
        get, rows = breaker(channel.unary_unary("/S/Get")), breaker(channel.unary_stream("/S/Rows"))
        unread = get(message)
        assert isinstance(unread, grpc.aio.UnaryUnaryCall)
        reads = get(message), unread.code(), listed(rows(message)), read_to_the_end(rows(message))
        await asyncio.gather(*reads, return_exceptions=True)
        await until_async(lambda: sum(ended(breaker).values()) == 4)
    assert ended(breaker) == {tally: 4}


def test_a_sync_grpc_stream_and_future_count_when_they_end(breaker, grpc_address):
    with grpc.insecure_channel(grpc_address, NO_PROXY) as channel:
        rows = breaker(channel.unary_stream("/S/Rows"))
        assert list(rows(b"ok")) == [b"first", b"ok"]
        with pytest.raises(grpc.RpcError):
            list(rows(b"fail"))
        future = breaker.call(channel.unary_unary("/S/Get").future, b"fail")
        assert future.code() is grpc.StatusCode.INTERNAL
        wait_until(lambda: ended(breaker) == {"successes": 1, "failures": 2})


async def test_an_httpx_stream_that_cannot_connect_opens_the_circuit(breaker, dead_port):
    async def call():
        with breaker.call(client.stream, "GET", f"http://127.0.0.1:{dead_port}"):
            pass

    with httpx.Client(trust_env=False) as client:
        await opens_after_three(breaker, httpx.ConnectError, call)


async def test_an_aiohttp_request_is_awaited_entered_or_made_a_task(make, supplier):
    breaker = make(classify=lambda response: response.status)
    async with aiohttp.ClientSession() as session:
        get, supplier.status = breaker(session.get), 503
        async with get(supplier.url) as response:
            assert response.status == 503
        (await get(supplier.url)).release()
        (await asyncio.create_task(get(supplier.url))).release()
    assert (breaker.state, breaker.snapshot().last_failure) == ("open", "HTTP 503")


async def test_redis_never_freezes_the_loop(make, dead_port):
    limits = Limits(max_requests=1, max_pending_requests=1, pending_timeout="1h")
    breaker, held = make(limits=limits), limits.acquire()
    client = redis.asyncio.Redis(host="127.0.0.1", port=dead_port, retry=None)
    with pytest.raises(Rejected, match="call_async"):
        await breaker.call(client.get, "key")
    waiting = asyncio.create_task(breaker.call_async(client.get, "key"))
    await until_async(lambda: limits.usage("pending").in_use)
    held.release()
    with pytest.raises(redis.ConnectionError):
        await waiting
    assert ended(breaker) == {"failures": 1}


def test_joblibs_workers_get_a_guarded_function():
    breaker = Breaker("supplier", consecutive_failures=3, cool_down="1h")

    @breaker(fallback=lambda error: type(error).__name__, fallback_on_failure=True)
    def lookup():
        raise OSError

    seen = joblib.Parallel(n_jobs=2, batch_size=1)(joblib.delayed(lookup)() for _ in range(10))
    assert seen.count("OSError") <= 6 and set(seen) == {"OSError", "Rejected"}
