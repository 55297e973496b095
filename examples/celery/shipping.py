"""Jobs that wait out an open circuit without using up their attempts: `celery -A shipping worker`.

VALKEY_URL, such as redis://127.0.0.1:6379, holds the queue, the results and the circuit.
COURIER_URL is the dependency.
"""

import os
from datetime import datetime, timedelta, timezone
from typing import NoReturn
from urllib.request import urlopen

from celery import Celery, Task
from celery.exceptions import Ignore

from tripword import Breaker, Deferral, Rejected

VALKEY = os.environ["VALKEY_URL"]
RETRY_DELAY = float(os.environ.get("RETRY_DELAY", 10))
MAX_DEFERRAL = float(os.environ.get("MAX_DEFERRAL", 6 * 3600))

app = Celery("shipping", broker=VALKEY, backend=VALKEY)
courier = Breaker(
    "courier",
    consecutive_failures=2,
    probes=1,
    cool_down=os.environ.get("COOL_DOWN", "30s"),
    scope="fleet",
    store=VALKEY,
)


@courier
def book(order: int) -> None:
    urlopen(f"{os.environ['COURIER_URL']}/bookings", b"%d" % order, timeout=60).close()


# A call that was made and failed uses up one of four attempts. A rejected one was never made.
@app.task(bind=True, autoretry_for=[OSError], max_retries=3, default_retry_delay=RETRY_DELAY)
def ship(self: Task, order: int, *, deferral: str | None = None) -> dict[str, int]:
    try:
        book(order)
    except Rejected as rejection:
        defer(self, rejection, deferral)
    return {"order": order, "attempts": self.request.retries + 1}


def defer(task: Task, rejection: Rejected, carried: str | None) -> NoReturn:
    """Queues the job again as it was, or fails it with DeferralExhausted."""
    deferral = Deferral.after(
        Deferral.from_json(carried) if carried else None,
        rejection,
        retry_at=datetime.now(timezone.utc) + timedelta(seconds=task.default_retry_delay),
        max_deferral=MAX_DEFERRAL,
    )
    task.update_state(state="DEFERRED", meta={"reason": deferral.reason, "count": deferral.count})
    # `task.retry` would count an attempt.
    kwargs = task.request.kwargs | {"deferral": deferral.to_json()}
    task.signature_from_request(kwargs=kwargs).apply_async(
        eta=deferral.due, retries=task.request.retries
    )
    raise Ignore


@app.task
def write_invoice(order: int) -> str:
    return f"invoice {order}"
