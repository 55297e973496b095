"""The time that `protect` adds to a request of each HTTP client, and the cost of a scrape.

The server is a canned response, and the clock starts where the client hands a request to its
transport, so that noise does not hide the difference. Each peer is given the glue that its users
write: a breaker per origin, with server errors counted. That glue does not watch the body, which
tripword does.
"""

from __future__ import annotations

import asyncio
import functools
import io
import json
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import anthropic
import circuitbreaker
import httpx
import httpx2
import openai
import prometheus_client
import purgatory
import pybreaker
import pyresilience
import requests
import urllib3
import yarl
from aiohttp.client_middlewares import build_client_middlewares
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

import tripword.aiohttp
import tripword.anthropic
import tripword.httpx
import tripword.httpx2
import tripword.openai
import tripword.opentelemetry
import tripword.prometheus
import tripword.requests
from tripword import Registry, prometheus_text

URLS = [f"https://shop{n % 8}.example/stock/{n}?fresh=1" for n in range(250)]
ROUNDS = 150


class ServerError(Exception):
    pass


def check(response: Any) -> Any:
    if response.status_code >= 500:
        raise ServerError
    return response


def canned_transport(library: Any) -> Any:
    class Body(library.SyncByteStream, library.AsyncByteStream):
        def __iter__(self) -> Iterator[bytes]:
            yield b"{}"

        async def __aiter__(self) -> AsyncIterator[bytes]:
            yield b"{}"

    class Transport(library.BaseTransport, library.AsyncBaseTransport):
        def handle_request(self, request: Any) -> Any:
            return library.Response(200, stream=Body())

        async def handle_async_request(self, request: Any) -> Any:
            return library.Response(200, stream=Body())

    return Transport()


class CannedSession:
    """The end of an aiohttp request. Its short body has come with the headers."""

    _middlewares: Any = ()
    response = SimpleNamespace(status=200, status_code=200, connection=None)

    async def _request(self, method: str, request: Any, *, middlewares: Any = None) -> Any:
        chosen = self._middlewares if middlewares is None else middlewares
        send = build_client_middlewares(self._send, chosen) if chosen else self._send
        return await send(request)

    async def _send(self, request: Any) -> Any:
        return self.response


class CannedAdapter(requests.adapters.BaseAdapter):
    def send(self, request: Any, *args: Any, **kwargs: Any) -> requests.Response:
        response = requests.Response()
        response.status_code = 200
        response.raw = urllib3.HTTPResponse(io.BytesIO(b"{}"), status=200, preload_content=False)
        return response


def httpx_origin(request: Any) -> str:
    return f"{request.url.scheme}://{request.url.netloc.decode()}"


def requests_origin(request: Any) -> str:
    parts = urlsplit(request.url)
    return f"{parts.scheme}://{parts.hostname}:{parts.port}"


DECORATORS: dict[str, Callable[[], Any]] = {
    "circuitbreaker": circuitbreaker.CircuitBreaker,
    "pyresilience": lambda: pyresilience.resilient(
        circuit_breaker=pyresilience.CircuitBreakerConfig()
    ),
}
"""The peers that decorate both kinds of function. Each makes a new breaker."""
SYNC_DECORATORS = DECORATORS | {"pybreaker": pybreaker.CircuitBreaker}


def by_origin(breaker: Callable[[], Any], send: Any, origin: Callable[[Any], str]) -> Any:
    sends: dict[str, Any] = defaultdict(lambda: breaker()(send))
    return lambda request: sends[origin(request)](request)


def with_peers(send: Callable[[Any], Any], origin: Callable[[Any], str]) -> dict[str, Any]:
    def checked(request: Any) -> Any:
        return check(send(request))

    peers = {who: by_origin(breaker, checked, origin) for who, breaker in SYNC_DECORATORS.items()}
    return peers | {"purgatory": with_purgatory(send, origin)}


def with_async_peers(send: Callable[[Any], Any]) -> dict[str, Any]:
    async def checked(request: Any) -> Any:
        return check(await send(request))

    peers = {who: by_origin(breaker, checked, httpx_origin) for who, breaker in DECORATORS.items()}
    return peers | {"purgatory": with_async_purgatory(send)}


def with_purgatory(send: Callable[[Any], Any], origin: Callable[[Any], str]) -> Any:
    breakers = purgatory.SyncCircuitBreakerFactory()

    def guarded(request: Any) -> Any:
        with breakers.get_breaker(origin(request)):
            return check(send(request))

    return guarded


def with_async_purgatory(send: Callable[[Any], Any]) -> Any:
    breakers = purgatory.AsyncCircuitBreakerFactory()

    async def guarded(request: httpx.Request) -> Any:
        async with await breakers.get_breaker(httpx_origin(request)):
            return check(await send(request))

    return guarded


def aiohttp_origin(request: Any) -> str:
    url = request.url
    return f"{url.scheme}://{url.raw_host}:{url.port}"


def peer_middlewares() -> dict[str, Any]:
    breakers = purgatory.AsyncCircuitBreakerFactory()

    async def in_a_block(request: Any, send: aiohttp.ClientHandlerType) -> Any:
        async with await breakers.get_breaker(aiohttp_origin(request)):
            return check(await send(request))

    async def checked(request: Any, send: aiohttp.ClientHandlerType) -> Any:
        return check(await send(request))

    def decorated(breaker: Callable[[], Any]) -> Any:
        sends: dict[str, Any] = defaultdict(lambda: breaker()(checked))
        return lambda request, send: sends[aiohttp_origin(request)](request, send)

    return {"purgatory": in_a_block} | {who: decorated(it) for who, it in DECORATORS.items()}


def report(path: str, who: str, **figure: object) -> None:
    print(json.dumps({"interface": "Python", "path": path, "who": who, **figure}), flush=True)


def compare(path: str, run: Callable[[Any], object], bare: Any, guarded: dict[str, Any]) -> None:
    """Takes turns, so that every contender meets the same noise, and keeps the best round."""
    best: dict[str, float] = defaultdict(lambda: float("inf"))
    for _ in range(ROUNDS):
        for who, send in {"bare": bare, **guarded}.items():
            start = time.perf_counter_ns()
            run(send)
            best[who] = min(best[who], (time.perf_counter_ns() - start) / len(URLS))
    for who in guarded:
        report(f"{path}, time added", who, ns=round(best[who] - best["bare"], 1))


def bench_transport(name: str, library: Any, protect: Callable[[Any], Any]) -> None:
    """`protect` takes a client of `library`, and gives the one that it guarded."""
    canned = canned_transport(library)
    prepared = [library.Request("GET", url) for url in URLS]

    def run(send: Any) -> None:
        for request in prepared:
            send(request).read()

    async def run_async(send: Any) -> None:
        for request in prepared:
            await (await send(request)).aread()

    guarded = {
        "tripword": protect(library.Client(transport=canned))._transport.handle_request,
        **with_peers(canned.handle_request, httpx_origin),
    }
    compare(name, run, canned.handle_request, guarded)

    guarded = {
        "tripword": protect(library.AsyncClient(transport=canned))._transport.handle_async_request,
        **with_async_peers(canned.handle_async_request),
    }
    with asyncio.Runner() as runner:
        compare(
            f"{name}, async",
            lambda send: runner.run(run_async(send)),
            canned.handle_async_request,
            guarded,
        )


def bench_httpx() -> None:
    bench_transport("httpx", httpx, lambda it: tripword.httpx.protect(it, Registry()))
    bench_transport("httpx2", httpx2, lambda it: tripword.httpx2.protect(it, Registry()))


def bench_sdk(sdk: Any, name: str) -> None:
    def protect(http: Any) -> Any:
        build = getattr(sdk, f"Async{name}" if isinstance(http, httpx2.AsyncClient) else name)
        client = build(api_key="dummy", base_url="http://127.0.0.1", http_client=http)
        return getattr(tripword, sdk.__name__).protect(client, Registry())._client

    bench_transport(sdk.__name__, httpx2, protect)


def bench_aiohttp() -> None:
    prepared = [SimpleNamespace(url=yarl.URL(url)) for url in URLS]

    async def run(send: Any) -> None:
        for request in prepared:
            await send("GET", request)

    guarded = {"tripword": tripword.aiohttp.protect(CannedSession(), Registry())._request}
    for who, middleware in peer_middlewares().items():
        session = CannedSession()
        session._middlewares, guarded[who] = [middleware], session._request
    with asyncio.Runner() as runner:
        compare("aiohttp", lambda send: runner.run(run(send)), CannedSession()._request, guarded)


def bench_requests() -> None:
    canned = CannedAdapter()
    prepared = [requests.Request("GET", url).prepare() for url in URLS]

    def run(send: Any) -> None:
        for request in prepared:
            assert send(request).content

    guarded = {
        "tripword": tripword.requests.Adapter(None, canned).send,
        **with_peers(canned.send, requests_origin),
    }
    compare("requests", run, canned.send, guarded)


def bench_scrapes() -> None:
    hosts = Registry(max_breakers=10_000)
    for n in range(10_000):
        hosts[f"https://shop{n}.example"].acquire().success()
    collectors = prometheus_client.CollectorRegistry()
    collectors.register(tripword.prometheus.Collector(hosts))
    reader = InMemoryMetricReader()
    tripword.opentelemetry.instrument(hosts, meter_provider=MeterProvider([reader]))
    scrapes: dict[str, Callable[[], object]] = {
        "prometheus_text": functools.partial(prometheus_text, hosts),
        "prometheus_client": functools.partial(prometheus_client.generate_latest, collectors),
        "OpenTelemetry": reader.get_metrics_data,
    }
    for name, scrape in scrapes.items():
        scrape()
        start = time.perf_counter()
        scrape()
        taken = round((time.perf_counter() - start) * 1e3, 1)
        report(f"scrape of 10,000 breakers, {name}", "tripword", value=taken, unit="ms")


if __name__ == "__main__":
    bench_httpx()
    bench_requests()
    bench_aiohttp()
    bench_sdk(openai, "OpenAI")
    bench_sdk(anthropic, "Anthropic")
    bench_scrapes()
