"""Stock levels from suppliers that may be down: `uvicorn --factory stock_service:create_app`."""

from collections.abc import AsyncIterator

import httpx
from fastapi import FastAPI, HTTPException
from fastapi.responses import PlainTextResponse, StreamingResponse

import tripword.asgi
import tripword.httpx
from tripword import ManualClock, Registry, prometheus_text
from tripword.serving import started_async

SUPPLIERS = {"north": "http://127.0.0.1:9001", "south": "http://127.0.0.1:9002"}


def create_app(
    suppliers: dict[str, str] = SUPPLIERS, timeout: float = 2, clock: ManualClock | None = None
) -> FastAPI:
    breakers = Registry(consecutive_failures=3, cool_down=10, probes=1, clock=clock)
    client = tripword.httpx.protect(httpx.AsyncClient(timeout=timeout), breakers)
    app = FastAPI(on_shutdown=[client.aclose])
    app.add_middleware(tripword.asgi.Middleware)

    def url_of(supplier: str) -> str:
        if supplier not in suppliers:
            raise HTTPException(404, "no such supplier")
        return suppliers[supplier]

    @app.get("/stock/{supplier}/{sku}")
    async def stock(supplier: str, sku: str) -> dict[str, int | bool | None]:
        try:
            reply = await client.get(f"{url_of(supplier)}/stock", params={"sku": sku})
            if reply.status_code in (400, 404):
                raise HTTPException(reply.status_code, reply.text)
            return {"units": reply.raise_for_status().json()["units"], "confirmed": True}
        except httpx.HTTPError:  # a server error, a timeout or the breaker's rejection
            return {"units": None, "confirmed": False}

    @app.get("/catalogue/{supplier}")
    async def catalogue(supplier: str) -> StreamingResponse:
        """Has no fallback, so a rejection is a 503 with Retry-After."""

        async def chunks() -> AsyncIterator[bytes]:
            async with client.stream("GET", f"{url_of(supplier)}/catalogue") as reply:
                if not reply.is_success:
                    raise HTTPException(502, "the supplier failed")
                async for chunk in reply.aiter_bytes():
                    yield chunk

        return StreamingResponse(await started_async(chunks()), media_type="application/json")

    @app.get("/metrics", response_class=PlainTextResponse)
    def metrics() -> str:
        return prometheus_text(breakers)

    return app
