"""A real Celery worker, with one process, on a real Valkey."""

import os
import sys
from pathlib import Path

import pytest
from celery import Celery
from loopback import PATIENCE, wait_until

from tripword import Breaker

VALKEY = os.environ["TRIPWORD_TEST_VALKEY"]
ATTEMPTS = 4


@pytest.fixture
def courier():
    """The worker's circuit, as another replica has it."""
    policy = {"consecutive_failures": 1, "probes": 1, "cool_down": "1ms", "probe_lease": "1h"}
    breaker = Breaker("courier", scope="fleet", store=VALKEY, store_timeout=PATIENCE, **policy)
    breaker.reset()
    return breaker


@pytest.fixture
def start_worker(start_process, supplier):
    """Starts the worker, and gives the function that sends it a job."""

    def start(**env):
        env |= {"VALKEY_URL": VALKEY, "COURIER_URL": supplier.url, "no_proxy": "127.0.0.1"}
        start_process(
            *(sys.executable, "-m", "celery", "--app=shipping", "worker", "--concurrency=1"),
            *("--without-mingle", "--without-gossip"),
            cwd=Path(__file__).parent,
            env={"RETRY_DELAY": "0.01", "COOL_DOWN": "200ms", **env},
        )
        return lambda task, order: app.send_task(f"shipping.{task}", [order])

    with Celery(broker=VALKEY, backend=VALKEY, set_as_current=False) as app:
        yield start


def deferrals(job):
    return (job.info or {}).get("count", 0)


def test_deferred_jobs_keep_their_attempts_and_others_keep_moving(start_worker, courier, supplier):
    # Another replica has tripped the circuit, and its probe is still out.
    courier.acquire().failure()
    probe = wait_until(courier.try_acquire)
    assert probe.is_probe

    send = start_worker()
    shipments = [send("ship", order) for order in range(3)]
    wait_until(lambda: all(deferrals(job) > ATTEMPTS for job in shipments))
    assert send("write_invoice", 7).get(PATIENCE) == "invoice 7"
    assert ([job.state for job in shipments], supplier.calls) == (["DEFERRED"] * 3, 0)

    probe.success()
    assert [job.get(PATIENCE) for job in shipments] == [
        {"order": order, "attempts": 1} for order in range(3)
    ]
    assert supplier.calls == 3


def test_calls_that_fail_still_use_up_attempts(start_worker, courier, supplier):
    supplier.status = 503
    job = start_worker()("ship", 1)
    wait_until(job.failed)
    assert supplier.calls == ATTEMPTS
    wait_until(lambda: courier.state != "closed")


def test_a_job_is_not_deferred_for_ever(start_worker, courier, supplier):
    courier.force_open()
    job = start_worker(MAX_DEFERRAL="0.5")("ship", 1)
    wait_until(job.failed)
    assert "circuit_deferral_exhausted" in job.traceback
    assert supplier.calls == 0
