"""What is particular to aiohttp."""

import asyncio
import socket

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from loopback import PATIENCE, outcomes

from tripword import Limits
from tripword.aiohttp import Rejected, protect

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("anyio_backend", ["asyncio"])]


async def twice(request, send):
    (await send(request)).release()
    return await send(request)


async def test_each_attempt_of_any_middleware_is_guarded(supplier, breaker):
    async with protect(aiohttp.ClientSession(middlewares=[twice]), breaker) as session:
        for middlewares in (None, (), [twice]):
            (await session.get(supplier.url, middlewares=middlewares)).release()
    assert (supplier.calls, outcomes(breaker)) == (5, {"successes": 5})


async def test_a_rejection_is_neither_rewrapped_nor_retried(supplier, breaker):
    breaker.force_open()
    async with protect(aiohttp.ClientSession(), breaker) as session:
        with pytest.raises(aiohttp.ClientConnectionError) as caught:
            await session.get(supplier.url)
    assert (type(caught.value), breaker.snapshot().rejected) == (Rejected, 1)


@pytest.mark.parametrize("limit", ["total", "connect", "sock_connect"])
async def test_a_hang_while_connecting_fails(breaker, limit):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"https://127.0.0.1:{silent.getsockname()[1]}"
        async with protect(aiohttp.ClientSession(), breaker) as session:
            with pytest.raises(asyncio.TimeoutError):
                await session.get(url, timeout=aiohttp.ClientTimeout(**{limit: 0.05}))
    assert outcomes(breaker) == {"failures": 1}


async def test_a_connect_timeout_in_the_sessions_own_queue_is_ignored(supplier, breaker):
    supplier.body = "stalled"
    session = protect(aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=1)), breaker)
    async with session, session.get(supplier.url):
        with pytest.raises(aiohttp.ConnectionTimeoutError):
            await session.get(supplier.url, timeout=aiohttp.ClientTimeout(connect=0.01))
    assert outcomes(breaker) == {"successes": 1, "ignored": 1}


async def test_a_body_that_breaks_while_nobody_reads_it_fails(supplier, breaker):
    supplier.body = "cut"
    session = protect(aiohttp.ClientSession(), breaker)
    async with session, session.get(supplier.url) as response:
        while response.content.exception() is None:
            await asyncio.sleep(0.01)
    assert outcomes(breaker) == {"failures": 1}


async def test_a_read_timeout_in_the_body_fails(supplier, breaker):
    supplier.body = "stalled"
    session = protect(aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(sock_read=0.1)), breaker)
    async with session:
        with pytest.raises(aiohttp.SocketTimeoutError):
            await (await session.get(supplier.url)).content.read()
    assert outcomes(breaker) == {"failures": 1}


async def test_the_callers_mistakes_are_no_failures(supplier, breaker):
    async with protect(aiohttp.ClientSession(), breaker) as session:
        with pytest.raises(aiohttp.InvalidURL):
            await session.get("http://")
        with pytest.raises(aiohttp.ContentTypeError):
            async with session.get(supplier.url) as response:
                await response.json()
    assert outcomes(breaker) == {"successes": 1}


async def test_a_websocket_is_a_call_until_its_handshake_ends(make):
    async def greet(request):
        channel = web.WebSocketResponse()
        await channel.prepare(request)
        await channel.send_str(await channel.receive_str())
        return channel

    app = web.Application()
    app.router.add_get("/", greet)
    breaker = make(limits=Limits(max_requests=1))
    session = protect(aiohttp.ClientSession(), breaker)
    async with Server(app) as server, session, session.ws_connect(server.make_url("/")) as channel:
        assert outcomes(breaker) == {"successes": 1}
        await channel.send_str("tea")
        assert await channel.receive_str(timeout=PATIENCE) == "tea"
