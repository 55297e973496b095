"""The time that a breaker and its helper add to a retry loop, and the 503 middleware to a request.

A peer's breaker is under the library's plain loop, which does not wait for hints or mark retries.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import stamina
import tenacity
from data_clients import run, run_async
from integrations import DECORATORS, compare

import tripword.asgi
from tripword import Breaker, Limits
from tripword.stamina import rejections_and
from tripword.tenacity import wait_for_breaker


def failing(times: int) -> Callable[[], None]:
    """A function that fails that many times before each success."""
    fails = itertools.cycle([True] * times + [False])

    def call() -> None:
        if next(fails):
            raise OSError

    return call


def with_tenacity(helped: bool) -> Any:
    wait = wait_for_breaker() if helped else tenacity.wait_none()
    return tenacity.retry(wait=wait, sleep=lambda seconds: None)


def with_stamina(helped: bool) -> Any:
    on = rejections_and(OSError) if helped else OSError
    return stamina.retry(on=on, wait_initial=0, wait_max=0, wait_jitter=0)


def bench_retries() -> None:
    stamina.instrumentation.set_on_retry_hooks(())
    for name, retrying in {"tenacity": with_tenacity, "stamina": with_stamina}.items():
        for retries, case in enumerate(("no retry", "one retry")):
            ours = Breaker("bench", limits=Limits(retry_budget_percent=20))
            guarded = {
                who: retrying(False)(new()(failing(retries))) for who, new in DECORATORS.items()
            }
            guarded["tripword"] = retrying(True)(ours(failing(retries)))
            compare(f"{name}, {case}", run, retrying(False)(failing(retries)), guarded)


def bench_middleware() -> None:
    async def app(scope: Any, receive: Any, send: Any) -> None:
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body"})

    async def send(message: object) -> None:
        pass

    def request(to: Any) -> Callable[[], Any]:
        return lambda: to({"type": "http"}, None, send)

    guarded = {"tripword": request(tripword.asgi.Middleware(app))}
    compare("ASGI middleware", run_async, request(app), guarded)


if __name__ == "__main__":
    bench_retries()
    bench_middleware()
