"""Fleet scope, on the servers that scripts/with-servers starts."""

import contextlib
import os
import socket
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import anyio
import pytest
import redis
from support import PATIENCE, ended, run_python, trip, until

from tripword import Breaker, Pool, Registry, Rejected, ScopeError

PATIENT = {"scope": "fleet", "store_timeout": 60, "cool_down": "1h", "consecutive_failures": 3}


@pytest.fixture(params=["VALKEY", "DYNAMODB"])
def store(request):
    return os.environ[f"TRIPWORD_TEST_{request.param}"]


@pytest.fixture
def name():
    return f"supplier-{uuid.uuid4()}"


@pytest.fixture
def replica(name, store):
    return lambda **options: Breaker(name, store=store, **PATIENT | options)


@pytest.fixture
def in_another_process(name, store):
    join = f"""
import os, sys, tripword
def join():
    return tripword.Breaker({name!r}, store={store!r}, **{PATIENT})
"""
    return lambda source: run_python(join + source)


@pytest.fixture
def silent_store():
    """A server that takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(PATIENCE)
        yield server, f"redis://:hunter2@127.0.0.1:{server.getsockname()[1]}"


class Proxy:
    """Stands before Valkey, counts what is sent to it, and holds its replies while told to."""

    def __init__(self, server):
        self.url = f"redis://127.0.0.1:{server.getsockname()[1]}"
        self.requests = 0
        self.flowing, self.holding = threading.Event(), threading.Event()
        self.flowing.set()
        self.spawn(self.accept, server)

    def spawn(self, work, *args):
        def quietly():
            with contextlib.suppress(OSError):
                work(*args)

        threading.Thread(target=quietly, daemon=True).start()

    def accept(self, server):
        valkey = urlsplit(os.environ["TRIPWORD_TEST_VALKEY"])
        while True:
            client, _ = server.accept()
            store = socket.create_connection((valkey.hostname, valkey.port))
            self.spawn(self.ask, client, store)
            self.spawn(self.reply, store, client)

    def ask(self, client, store):
        with client, store:
            while request := client.recv(65536):
                self.requests += 1
                store.sendall(request)

    def reply(self, store, client):
        while reply := store.recv(65536):
            if not self.flowing.is_set():
                self.holding.set()
                self.flowing.wait(PATIENCE)
            client.sendall(reply)


@pytest.fixture
def proxy():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield Proxy(server)


valkey_only = pytest.mark.parametrize("store", ["VALKEY"], indirect=True)


def test_replicas_pool_their_failures_whatever_their_thresholds(replica):
    first, second = replica(consecutive_failures=9), replica()
    for breaker in (first, first, second):
        breaker.acquire().failure()
        breaker.flush()
    first.flush()
    assert first.state == second.state == "open"
    with pytest.raises(Rejected, match="open"):
        replica().acquire()
    first.reset()
    assert replica().call(int, "7") == 7


def test_a_pool_passes_over_an_endpoint_that_the_fleet_has_opened(replica, name, store):
    replica().force_open()
    pool = Pool("search", [name, f"{name}-2"], store=store, **PATIENT)
    with pool.acquire(avoid=[f"{name}-2"]) as permit:  # It learns of the force while it waits.
        assert permit.name == f"{name}-2"
    assert {pool.call(str) for _ in range(50)} == {f"{name}-2"}
    assert [endpoint.in_flight for endpoint in pool.endpoints()] == [0, 0]


def test_a_peers_change_is_heard_and_logged(replica, caplog):
    ours, heard = replica(max_staleness="50ms"), []
    ours.on_transition(heard.append)
    ours.call(int)
    replica().force_open()
    until(lambda: ours.try_acquire() is None and heard)
    [event] = heard
    assert (event.new, event.cause) == ("forced_open", "peer")
    assert str(event) in caplog.messages


@pytest.mark.anyio
async def test_a_thousand_tasks_on_a_cold_cache_all_get_through(replica, name, store):
    breaker = replica(max_staleness=60)
    async with anyio.create_task_group() as group:
        for _ in range(1000):
            group.start_soon(breaker(anyio.sleep), 0)
    assert ended(breaker) == {"successes": 1000}

    breaker.force_open()
    async with Registry(store=store, **PATIENT).acquire_any_async([name, f"{name}-b"]) as permit:
        assert permit.name == f"{name}-b"


@pytest.mark.anyio
async def test_a_stampede_shares_one_request(name, proxy):
    breaker = Breaker(name, store=proxy.url, max_staleness="1h", **PATIENT)
    async with anyio.create_task_group() as group:
        for _ in range(1000):
            group.start_soon(breaker(anyio.sleep), 0)
    assert ended(breaker) == {"successes": 1000}
    assert 0 < proxy.requests < 10


@valkey_only
def test_a_reply_that_comes_after_max_staleness_admits_nothing(replica, name, proxy):
    breaker = Breaker(name, store=proxy.url, max_staleness="100ms", **PATIENT)
    breaker.flush()
    proxy.flowing.clear()
    time.sleep(0.15)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(breaker.acquire)
        assert proxy.holding.wait(PATIENCE)
        replica().force_open()
        time.sleep(0.15)
        proxy.flowing.set()
        assert isinstance(waiting.exception(PATIENCE), Rejected)


@valkey_only
def test_a_store_that_was_emptied_gets_its_state_again(replica, store):
    breaker = replica()
    for _ in range(2):
        trip(breaker)
        breaker.flush()
        with redis.Redis.from_url(store) as valkey:
            assert valkey.dbsize()
            valkey.flushdb()
        breaker.flush()
    breaker.force_open()
    assert replica()(fallback=lambda error: error.reason)(int)() == "forced_open"


def test_one_probe_serves_the_whole_fleet(replica):
    replicas = [replica(consecutive_failures=1, cool_down="1ms", probes=1) for _ in range(4)]
    replicas[0].acquire().failure()
    replicas[0].flush()
    permits = []

    def ask(breaker):
        try:
            permits.append(breaker.acquire())
        except Rejected as error:
            assert error.reason in ("open", "probing")

    with ThreadPoolExecutor(8) as pool:
        until(lambda: list(pool.map(ask, replicas[1:] * 8)) and permits)
    [probe] = permits
    probe.success()
    probe.breaker.flush()
    assert replica().call(int, "7") == 7


@pytest.mark.parametrize(
    "ending",
    [
        "fail()",
        "fail(); del breaker; os._exit(0)",
        "fail(); tripword.flush_all(); os._exit(0)",
        "breaker.flush(); pid = os.fork(); os.waitpid(pid, 0) if pid else fail()",
        "import multiprocessing as m; p = m.get_context('fork').Process(target=fail); p.start()",
    ],
)
def test_outcomes_reach_the_store_however_a_process_ends(replica, in_another_process, ending):
    in_another_process(f"""
breaker = join()
def fail():
    for permit in [breaker.acquire(), breaker.acquire()]:
        permit.failure()
{ending}
""")
    breaker = replica()
    breaker.flush()
    assert breaker.snapshot().consecutive_failures == 2


def test_greenlets_wait_for_the_store_in_a_forked_worker(in_another_process):
    run = in_another_process("""
from gevent import monkey; monkey.patch_all()
import gevent, time
breaker = join()
breaker.flush()
if os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
start = time.monotonic()
calls = gevent.joinall([gevent.spawn(join().call, int, "7") for _ in range(3)], raise_error=True)
print([call.value for call in calls], breaker.call(int), time.monotonic() - start < 50)
""")
    assert (run.stdout, run.stderr) == ("[7, 7, 7] 0 True\n", "")


@pytest.mark.parametrize("action", [Breaker.acquire, Breaker.force_open, Breaker.flush])
def test_a_wait_for_the_store_lets_other_threads_run(silent_store, action):
    server, url = silent_store
    breaker = Breaker("supplier", store=url, **PATIENT)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(action, breaker)
        connection, _ = server.accept()
        assert not waiting.done()
        server.close()
        connection.close()
        assert isinstance(waiting.exception(PATIENCE), Rejected | ScopeError)


def test_a_store_that_does_not_answer_gives_unavailable_and_keeps_its_secret(silent_store, caplog):
    breaker = Breaker("supplier", scope="fleet", store=silent_store[1], store_timeout="20ms")
    assert breaker(fallback=lambda error: error.reason)(int)() == "unavailable"
    with pytest.raises(ScopeError) as caught:
        breaker.force_open()
    until(lambda: "unavailable" in caplog.text and breaker.store_error)
    assert "hunter2" not in f"{caught.value} {breaker!r} {breaker.store_error} {caplog.text}"
