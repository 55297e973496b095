"""Four real gunicorn workers, in front of a supplier."""

import itertools
import os
import signal
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
import pytest
from loopback import PATIENCE, wait_until
from prometheus_client.parser import text_string_to_metric_families

from tripword import Breaker

WORKERS = 4


@pytest.fixture
def start(start_process, supplier):
    """Starts gunicorn, and gives its URL."""

    def start(*options, **env):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            fd, port = listener.fileno(), listener.getsockname()[1]
            start_process(
                *(sys.executable, "-m", "gunicorn", f"--workers={WORKERS}", f"--bind=fd://{fd}"),
                *("--no-control-socket", "--timeout=0", *options, "storefront:app"),
                cwd=Path(__file__).parent,
                env={"SUPPLIER_URL": supplier.url, "no_proxy": "127.0.0.1", **env},
                pass_fds=[fd],
            )
        return f"http://127.0.0.1:{port}"

    return start


@pytest.fixture
def serve(start, supplier):
    """Starts gunicorn and its customers. Gives the growing list of 503s, as (state, worker)."""
    done = threading.Event()
    answers, customers = [], []

    def keep_asking(url):
        with httpx.Client(timeout=PATIENCE, trust_env=False) as client:
            while not done.wait(0.005):
                if "Retry-After" in (headers := client.get(url).headers):
                    answers.append((headers["X-Circuit"], headers["X-Worker"]))

    def serve(*options, **env):
        url = start(*options, **env) + "/stock"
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


with_and_without_preload = pytest.mark.parametrize(
    "options", [[], ["--preload"]], ids=["plain", "preload"]
)


@with_and_without_preload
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


@with_and_without_preload
def test_every_worker_gives_the_hosts_totals_and_a_kill_loses_none(
    start, supplier, tmp_path, options
):
    url = start(*options, CIRCUIT_STORE=str(tmp_path))
    client = httpx.Client(base_url=url, timeout=PATIENCE, trust_env=False)

    def scrape():
        """The worker that answered, and its successes and calls in flight."""
        reply = client.get("/metrics")
        values = {
            (sample.name, sample.labels.get("outcome")): sample.value
            for family in text_string_to_metric_families(reply.text)
            for sample in family.samples
        }
        counts = values["tripword_calls_total", "success"], values["tripword_calls_in_flight", None]
        return int(reply.headers["X-Worker"]), counts

    def workers_that_give(counts, how_many):
        workers = set()

        def ask():
            for worker, seen in pool.map(lambda _: scrape(), range(WORKERS)):
                assert seen == counts
                workers.add(worker)
            return len(workers) >= how_many

        wait_until(ask)
        return workers

    with client, ThreadPoolExecutor(2 * WORKERS) as pool:
        for calls in (40, 80, 120):
            assert all(pool.map(lambda _: client.get("/stock").is_success, range(40)))
            workers = workers_that_give((calls, 0), WORKERS)

            supplier.hold(after=supplier.calls)
            arrived, stuck = supplier.calls, pool.submit(client.get, "/stock")
            wait_until(lambda arrived=arrived: supplier.calls > arrived)
            workers_that_give((calls, 1), WORKERS - 1)

            for worker in workers:
                os.kill(worker, signal.SIGKILL)
            assert isinstance(stuck.exception(), httpx.TransportError)
            supplier.release()
            wait_until(lambda workers=workers: not any(map(psutil.pid_exists, workers)))
            assert workers_that_give((calls, 0), WORKERS).isdisjoint(workers)
