"""Four real gunicorn workers, under steady traffic, in front of a dead supplier."""

import itertools
import os
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from loopback import PATIENCE, wait_until

from tripword import Breaker

WORKERS = 4


@pytest.fixture
def serve(start_process, supplier, tmp_path):
    """Starts gunicorn and its customers. Gives the growing list of 503s, as (state, worker)."""
    done = threading.Event()
    answers, customers = [], []

    def keep_asking(url):
        with httpx.Client(timeout=PATIENCE, trust_env=False) as client:
            while not done.wait(0.005):
                if "Retry-After" in (headers := client.get(url).headers):
                    answers.append((headers["X-Circuit"], headers["X-Worker"]))

    def serve(*options, **env):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            fd, port = listener.fileno(), listener.getsockname()[1]
            start_process(
                *(sys.executable, "-m", "gunicorn", f"--workers={WORKERS}", f"--bind=fd://{fd}"),
                *("--no-control-socket", "--timeout=0", *options, "storefront:app"),
                cwd=Path(__file__).parent,
                env={"SUPPLIER_URL": supplier.url, "no_proxy": "127.0.0.1", **env},
                pass_fds=[fd],
            )
        url = f"http://127.0.0.1:{port}/stock"
        customers.extend(pool.submit(keep_asking, url) for _ in range(2 * WORKERS))
        return answers

    supplier.status = 503
    with ThreadPoolExecutor(2 * WORKERS) as pool:
        yield serve
        done.set()
        supplier.release()
    for customer in customers:
        customer.result()


def wait_for_workers(answers, state, count):
    """Waits until `count` different workers reject in that state, from now on."""
    start = len(answers)
    wait_until(lambda: len({pid for seen, pid in answers[start:] if seen == state}) >= count)


@pytest.mark.parametrize("options", [[], ["--preload"]], ids=["plain", "preload"])
def test_eight_calls_reach_the_dead_supplier_then_one_per_cool_down(
    serve, supplier, tmp_path, options
):
    # The worst case: four calls have failed, and every worker has another in flight.
    supplier.hold(after=4)
    answers = serve(*options, CIRCUIT_STORE=str(tmp_path), COOL_DOWN="500ms")
    wait_until(lambda: supplier.calls == 8)

    for calls in (9, 10, 11):
        supplier.hold(after=calls - 1)
        wait_until(lambda calls=calls: supplier.calls >= calls)
        # While the supplier sits on this probe, the three other workers turn everyone away.
        wait_for_workers(answers, "half_open", WORKERS - 1)
        assert supplier.calls == calls

    # Deadlines are whole milliseconds.
    assert all(later - last >= 0.499 for last, later in itertools.pairwise(supplier.arrivals[7:]))


def test_preloaded_workers_pool_their_failures_with_the_fleet(serve, supplier):
    store = os.environ["TRIPWORD_TEST_VALKEY"]
    elsewhere = Breaker(
        "supplier", scope="fleet", store=store, cool_down="1h", probes=1, store_timeout=PATIENCE
    )
    elsewhere.reset()

    # Each worker fails once, short of the threshold, and then waits on its next call.
    supplier.hold()
    answers = serve("--preload", CIRCUIT_SCOPE="fleet", CIRCUIT_STORE=store, COOL_DOWN="1h")
    wait_until(lambda: supplier.calls == WORKERS)
    supplier.hold(after=WORKERS)
    wait_until(lambda: supplier.calls == 2 * WORKERS)

    elsewhere.acquire().failure()
    wait_until(lambda: elsewhere.state == "open")

    supplier.release()
    wait_for_workers(answers, "open", WORKERS)
    calls = supplier.calls
    elsewhere.force_open()
    wait_for_workers(answers, "forced_open", WORKERS)
    assert supplier.calls == calls
