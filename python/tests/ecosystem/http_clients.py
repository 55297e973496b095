"""Each HTTP client behind one blocking interface, so that they can share their tests."""

import asyncio
import contextlib
import functools

import aiohttp
import httpx
import httpx2
import requests
from anyio.from_thread import start_blocking_portal
from loopback import PATIENCE

import tripword.aiohttp
import tripword.httpx
import tripword.httpx2
import tripword.requests


class Client:
    has_pool_timeout = True

    @property
    def rejected(self):
        return self.module.Rejected


class Httpx(Client):
    library, module = httpx, tripword.httpx

    def __init__(self, breakers, stack, **settings):
        self.client = stack.enter_context(self.build(breakers, "", **settings))

    def build(self, breakers, prefix, proxy=None, connections=None):
        self.error, self.timeout = self.library.HTTPError, self.library.TimeoutException
        limits = self.library.Limits(max_connections=connections)
        return self.guard(breakers, prefix, proxy=proxy, limits=limits, verify=False)

    def guard(self, breakers, prefix, **settings):
        client = getattr(self.library, f"{prefix}Client")(trust_env=False, **settings)
        return self.module.protect(client, breakers)

    def request(self, url, method="GET", timeout=PATIENCE, **options):
        return self.client.request(method, url, follow_redirects=True, timeout=timeout, **options)

    send = request

    def upload(self, url, chunks):
        return self.send(url, "POST", content=chunks)

    @contextlib.contextmanager
    def stream(self, url):
        """Gives a function that reads the next chunk, which at the end is empty."""
        with self.client.stream("GET", url, timeout=PATIENCE) as response:
            chunks = response.iter_raw()
            yield functools.partial(next, chunks, b"")


async def one_by_one(chunks):
    for chunk in chunks:
        yield chunk


class AsyncHttpx(Httpx):
    backend = "asyncio"

    def __init__(self, breakers, stack, **settings):
        self.portal = stack.enter_context(start_blocking_portal(self.backend))
        client = self.build(breakers, "Async", **settings)
        self.client = stack.enter_context(self.portal.wrap_async_context_manager(client))

    def send(self, *args, **options):
        return self.portal.call(lambda: self.request(*args, **options))

    def upload(self, url, chunks):
        return super().upload(url, one_by_one(chunks))

    @contextlib.contextmanager
    def stream(self, url):
        opening = self.client.stream("GET", url, timeout=PATIENCE)
        with self.portal.wrap_async_context_manager(opening) as response:
            self.chunks = response.aiter_raw()
            yield lambda: self.portal.call(anext, self.chunks, b"")


class TrioHttpx(AsyncHttpx):
    backend = "trio"


class HttpxTransport(Httpx):
    def guard(self, breakers, prefix, **settings):
        inner = getattr(httpx, f"{prefix}HTTPTransport")(**settings)
        transport = getattr(tripword.httpx, f"{prefix}Transport")(breakers, inner)
        return getattr(httpx, f"{prefix}Client")(transport=transport)


class AsyncHttpxTransport(HttpxTransport, AsyncHttpx):
    pass


class Httpx2(Httpx):
    library, module = httpx2, tripword.httpx2


class AsyncHttpx2(Httpx2, AsyncHttpx):
    pass


class Requests(Client):
    error, module, has_pool_timeout = requests.RequestException, tripword.requests, False

    def __init__(self, breakers, stack, proxy=None, connections=10):
        self.client = stack.enter_context(requests.Session())
        self.client.trust_env, self.client.proxies = False, {"http": proxy}
        pool = requests.adapters.HTTPAdapter(pool_maxsize=connections, pool_block=True)
        self.client.mount("http://", pool)
        self.module.protect(self.client, breakers)

    def send(self, url, method="GET", timeout=PATIENCE):
        return self.client.request(method, url, timeout=timeout)

    def upload(self, url, chunks):
        return self.client.post(url, data=chunks)

    @contextlib.contextmanager
    def stream(self, url):
        with self.client.get(url, stream=True) as response:
            yield functools.partial(response.raw.read1, 100)


class Aiohttp(Client):
    error, timeout = (aiohttp.ClientError, asyncio.TimeoutError), aiohttp.ServerTimeoutError
    module = tripword.aiohttp

    def __init__(self, breakers, stack, proxy=None, connections=0):
        async def build():
            connector = aiohttp.TCPConnector(limit=connections)
            return aiohttp.ClientSession(connector=connector, proxy=proxy)

        self.portal = stack.enter_context(start_blocking_portal())
        session = self.module.protect(self.portal.call(build), breakers)
        self.client = stack.enter_context(self.portal.wrap_async_context_manager(session))

    async def request(self, url, method="GET", timeout=PATIENCE, **options):
        timeout = aiohttp.ClientTimeout(total=timeout)
        async with self.client.request(method, url, timeout=timeout, **options) as response:
            content = await response.read()
        response.status_code, response.content = response.status, content
        return response

    send = AsyncHttpx.send

    def upload(self, url, chunks):
        return self.send(url, "POST", data=one_by_one(chunks))

    @contextlib.contextmanager
    def stream(self, url):
        with self.portal.wrap_async_context_manager(self.client.get(url)) as response:
            yield lambda: self.portal.call(response.content.readany)


ASYNC_CLIENTS = [AsyncHttpx, TrioHttpx, AsyncHttpxTransport, AsyncHttpx2, Aiohttp]
CLIENTS = [Httpx, HttpxTransport, Httpx2, Requests, *ASYNC_CLIENTS]
