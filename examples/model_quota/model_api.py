"""A local stand-in for a model API, which allows 20 requests a second."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from typing import Any

from aiohttp import web

QUOTA = 20
LATENCY = 0.2


class ModelApi:
    """Its quota is a bucket that holds one second's requests."""

    def __init__(self, now: Callable[[], float]) -> None:
        self.attempts = self.throttled = 0
        self._now, self._filled, self._tokens = now, now(), float(QUOTA)

    async def answer(self) -> tuple[int, dict[str, str], dict[str, Any]]:
        """A status, headers and a body."""
        now = self._now()
        self._tokens, self._filled = min(QUOTA, self._tokens + (now - self._filled) * QUOTA), now
        self.attempts += 1
        if self._tokens < 1:
            self.throttled += 1
            await asyncio.sleep(LATENCY / 20)
            return 429, {"Retry-After": "1"}, {"error": {"code": "rate_limit_exceeded"}}
        self._tokens -= 1
        await asyncio.sleep(LATENCY)
        return 200, {}, {"choices": [{"message": {"role": "assistant", "content": "Good tea."}}]}


@contextlib.asynccontextmanager
async def serve(api: ModelApi) -> AsyncIterator[str]:
    async def complete(request: web.Request) -> web.Response:
        status, headers, body = await api.answer()
        return web.json_response(body, status=status, headers=headers)

    app = web.Application()
    app.router.add_post("/chat/completions", complete)
    runner = web.AppRunner(app)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
