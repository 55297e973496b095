"""Stock levels from suppliers that may be down: `uvicorn --factory stock_service:create_app`."""

import httpx
from fastapi import FastAPI, HTTPException
from fastapi.responses import PlainTextResponse

from tripword import ManualClock, Registry, prometheus_text
from tripword.httpx import AsyncTransport

SUPPLIERS = {"north": "http://127.0.0.1:9001", "south": "http://127.0.0.1:9002"}


def create_app(
    suppliers: dict[str, str] = SUPPLIERS, timeout: float = 2, clock: ManualClock | None = None
) -> FastAPI:
    breakers = Registry(consecutive_failures=3, cool_down=10, probes=1, clock=clock)
    client = httpx.AsyncClient(transport=AsyncTransport(breakers), timeout=timeout)
    app = FastAPI(on_shutdown=[client.aclose])

    @app.get("/stock/{supplier}/{sku}")
    async def stock(supplier: str, sku: str) -> dict[str, int | bool | None]:
        if supplier not in suppliers:
            raise HTTPException(404, "no such supplier")
        try:
            reply = await client.get(f"{suppliers[supplier]}/stock", params={"sku": sku})
            if reply.status_code in (400, 404):
                raise HTTPException(reply.status_code, reply.text)
            return {"units": reply.raise_for_status().json()["units"], "confirmed": True}
        except httpx.HTTPError:  # a server error, a timeout or the breaker's rejection
            return {"units": None, "confirmed": False}

    @app.get("/metrics", response_class=PlainTextResponse)
    def metrics() -> str:
        return prometheus_text(breakers)

    return app
