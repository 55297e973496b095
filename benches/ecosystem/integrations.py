"""The time that guarding adds to a request of httpx and of requests, and the cost of a scrape.

The server is a canned response, so that the network's noise does not hide the difference. Each peer
is given the glue that its users write: a breaker per origin, with server errors counted. That glue
does not watch the body, which tripword does.
"""

from __future__ import annotations

import asyncio
import functools
import io
import json
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any
from urllib.parse import urlsplit

import httpx
import prometheus_client
import purgatory
import pybreaker
import requests
import urllib3
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

import tripword.httpx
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


class Body(httpx.SyncByteStream, httpx.AsyncByteStream):
    def __iter__(self) -> Iterator[bytes]:
        yield b"{}"

    async def __aiter__(self) -> AsyncIterator[bytes]:
        yield b"{}"


class CannedTransport(httpx.BaseTransport, httpx.AsyncBaseTransport):
    def handle_request(self, request: httpx.Request) -> httpx.Response:
        return httpx.Response(200, stream=Body())

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        return httpx.Response(200, stream=Body())


class CannedAdapter(requests.adapters.BaseAdapter):
    def send(self, request: Any, *args: Any, **kwargs: Any) -> requests.Response:
        response = requests.Response()
        response.status_code = 200
        response.raw = urllib3.HTTPResponse(io.BytesIO(b"{}"), status=200, preload_content=False)
        return response


def httpx_origin(request: httpx.Request) -> str:
    return f"{request.url.scheme}://{request.url.netloc.decode()}"


def requests_origin(request: Any) -> str:
    parts = urlsplit(request.url)
    return f"{parts.scheme}://{parts.hostname}:{parts.port}"


def with_pybreaker(send: Callable[[Any], Any], origin: Callable[[Any], str]) -> Any:
    breakers: dict[str, Any] = defaultdict(pybreaker.CircuitBreaker)
    return lambda request: breakers[origin(request)].call(lambda: check(send(request)))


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


def bench_httpx() -> None:
    canned = CannedTransport()
    prepared = [httpx.Request("GET", url) for url in URLS]

    def run(send: Any) -> None:
        for request in prepared:
            send(request).read()

    async def run_async(send: Any) -> None:
        for request in prepared:
            await (await send(request)).aread()

    guarded = {
        "tripword": tripword.httpx.Transport(None, canned).handle_request,
        "pybreaker": with_pybreaker(canned.handle_request, httpx_origin),
        "purgatory": with_purgatory(canned.handle_request, httpx_origin),
    }
    compare("httpx transport", run, canned.handle_request, guarded)

    guarded = {
        "tripword": tripword.httpx.AsyncTransport(None, canned).handle_async_request,
        "purgatory": with_async_purgatory(canned.handle_async_request),
    }
    loop = asyncio.new_event_loop()
    compare(
        "httpx async transport",
        lambda send: loop.run_until_complete(run_async(send)),
        canned.handle_async_request,
        guarded,
    )
    loop.close()


def bench_requests() -> None:
    canned = CannedAdapter()
    prepared = [requests.Request("GET", url).prepare() for url in URLS]

    def run(send: Any) -> None:
        for request in prepared:
            assert send(request).content

    guarded = {
        "tripword": tripword.requests.Adapter(None, canned).send,
        "pybreaker": with_pybreaker(canned.send, requests_origin),
        "purgatory": with_purgatory(canned.send, requests_origin),
    }
    compare("requests adapter", run, canned.send, guarded)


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
    bench_scrapes()
