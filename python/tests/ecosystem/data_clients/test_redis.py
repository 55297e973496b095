"""redis-py against Valkey: sync and asyncio, one node and a cluster."""

import asyncio
import inspect
import logging
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
import redis.asyncio
from backends import HOST, Valkey, outcomes
from loopback import PATIENCE, wait_until
from redis.backoff import NoBackoff

import tripword
from tripword import Breaker, Registry
from tripword.redis import CLASSIFICATION, Rejected, protect

OUTAGE = (redis.ConnectionError, redis.TimeoutError, redis.exceptions.RedisClusterException)
one_node = pytest.mark.parametrize("server", ["node"], indirect=True)
cluster = pytest.mark.parametrize("server", ["cluster"], indirect=True)
only_sync = pytest.mark.parametrize("library", [redis], ids=["sync"])
only_async = pytest.mark.parametrize("library", [redis.asyncio], ids=["asyncio"])


@pytest.fixture(scope="module", params=["node", "cluster"])
def server(request, tmp_path_factory):
    server = Valkey(tmp_path_factory.mktemp("valkey"), request.param == "cluster")
    yield server
    server.stop()


def bring_up(server):
    server.start()
    admin = redis.Redis(HOST, server.port)
    if server.cluster:
        if not int(admin.cluster("INFO")["cluster_slots_assigned"]):
            admin.execute_command("CLUSTER ADDSLOTSRANGE", 0, 16383)
        wait_until(lambda: admin.cluster("INFO")["cluster_state"] == "ok")
    return admin


@pytest.fixture
def admin(server):
    with bring_up(server) as admin:
        admin.flushall()
        yield admin


@pytest.fixture
def wire(server, admin, connect_wire):
    return connect_wire(server.port)


@pytest.fixture(params=[redis, redis.asyncio], ids=["sync", "asyncio"])
def library(request):
    return request.param


@pytest.fixture
def connect(library, server, wire, run):
    clients = []

    def connect(breakers, retries=0, **options):
        usual = {"socket_timeout": PATIENCE, "retry": library.retry.Retry(NoBackoff(), retries)}
        kind = library.RedisCluster if server.cluster else library.Redis
        if server.cluster:
            options["address_remap"] = lambda _: (HOST, wire.port)
        clients.append(client := run(kind(host=HOST, port=wire.port, **usual | options)))
        assert protect(client, breakers) is client
        return client

    yield connect
    wire.mode = "up"
    for client in clients:
        run(client.close() if library is redis else client.aclose())


def test_an_outage_opens_it_and_recovery_closes_it(connect, breaker, server, clock, run):
    client = connect(breaker)
    run(client.set("tea", 7))
    server.stop()
    for _ in range(3):
        with pytest.raises(OUTAGE):
            run(client.get("tea"))
    assert breaker.state == "open"
    bring_up(server).close()
    clock.advance(10)
    assert run(client.set("tea", 8))
    assert breaker.state == "closed"


def test_a_rejection_is_a_connection_error_and_is_not_retried(connect, breaker, wire, run):
    client = connect(breaker, retries=5)
    breaker.force_open()
    sent = wire.bytes_sent
    with pytest.raises(redis.ConnectionError) as caught:
        run(client.get("tea"))
    assert isinstance(caught.value, tripword.Rejected)
    assert pickle.loads(pickle.dumps(caught.value)).reason == "forced_open"
    assert (outcomes(breaker), wire.bytes_sent) == ({"rejected": 1}, sent)


def test_a_cut_reply_is_one_failure_with_all_its_retries(connect, breaker, wire, run):
    client = connect(breaker, retries=4)
    run(client.set("tea", "x" * 1000))
    wire.mode = "cut"
    with pytest.raises(OUTAGE):
        run(client.get("tea"))
    assert outcomes(breaker) == {"successes": 1, "failures": 1}


@one_node
def test_the_clients_timeout_is_a_failure(connect, breaker, wire, run):
    client = connect(breaker, socket_timeout=0.05)
    wire.mode = "hung"
    with pytest.raises(redis.TimeoutError):
        run(client.get("tea"))
    assert outcomes(breaker) == {"failures": 1}


@only_async
def test_call_timeout_cuts_a_hang_short(connect, make, admin, wire, run):
    admin.set("other", 1)
    client = connect(breaker := make(call_timeout=0.05))
    wire.mode = "hung"
    with pytest.raises(redis.TimeoutError, match="call_timeout"):
        run(client.get("tea"))
    assert outcomes(breaker) == {"failures": 1}
    wire.mode = "up"
    breaker.update(call_timeout=PATIENCE)
    assert run(client.get("other")) == b"1"


@cluster
def test_a_cluster_that_is_down_fails(connect, breaker, admin, run):
    client = connect(breaker)
    admin.execute_command("CLUSTER DELSLOTSRANGE", 0, 16383)
    with pytest.raises((redis.exceptions.ClusterDownError, *OUTAGE)):
        run(client.get("tea"))
    assert outcomes(breaker) == {"failures": 1}


def test_a_server_that_says_it_is_loading_fails(connect, breaker, run):
    with pytest.raises(OUTAGE):
        run(connect(breaker).eval("return redis.error_reply('LOADING wait')", 1, "tea"))
    assert outcomes(breaker) == {"failures": 1}


def test_the_callers_mistakes_do_not_count(connect, breaker, run):
    client = connect(breaker)
    run(client.set("tea", "green"))
    for _ in range(3):
        with pytest.raises(redis.ResponseError):
            run(client.incr("tea"))
        with pytest.raises(redis.DataError):
            run(client.set("tea", object()))
    assert outcomes(breaker) == {"successes": 4, "ignored": 3}


@one_node
def test_a_wrong_password_is_an_answer(library, breaker, wire, run):
    client = protect(
        library.Redis(host=HOST, port=wire.port, username="no", password="no"), breaker
    )
    client.set_retry(library.retry.Retry(NoBackoff(), 0))
    with pytest.raises(redis.AuthenticationError):
        run(client.get("tea"))
    assert outcomes(breaker) == {"successes": 1}


@one_node
@pytest.mark.parametrize("blocking", [False, True])
def test_a_full_pool_is_ignored(library, breaker, wire, run, blocking):
    where = {"host": HOST, "port": wire.port, "max_connections": 1}
    if blocking:
        pool = library.BlockingConnectionPool(timeout=0.01, **where)
    else:
        pool = library.ConnectionPool(**where)
    client, held = protect(library.Redis(connection_pool=pool), breaker), run(pool.get_connection())
    with pytest.raises(redis.ConnectionError):
        run(client.get("tea"))
    assert outcomes(breaker) == {"ignored": 1}
    run(held.disconnect())


@pytest.mark.parametrize("transaction", [False, True])
def test_a_pipeline_is_one_call_and_an_empty_one_none(connect, breaker, wire, run, transaction):
    pipeline = connect(breaker).pipeline(transaction=transaction)
    assert run(pipeline.execute()) == []
    assert run(pipeline.set("tea", 1).incr("tea").execute())[1] == 2
    pipeline.get("tea").get("tea")
    wire.mode = "cut"
    with pytest.raises(OUTAGE):
        run(pipeline.execute())
    assert outcomes(breaker) == {"successes": 1, "failures": 1}


@cluster
def test_errors_that_a_pipeline_returns_count(connect, breaker, wire, run):
    client = connect(breaker)
    run(client.get("tea"))
    pipeline = client.pipeline().get("tea")
    wire.mode = "cut"
    try:
        [reply] = run(pipeline.execute(raise_on_error=False))
    except OUTAGE as error:
        reply = error
    assert isinstance(reply, OUTAGE)
    assert outcomes(breaker) == {"successes": 1, "failures": 1}


def test_a_command_for_several_slots_is_one_call(connect, breaker, run):
    assert run(connect(breaker).delete("tea", "coffee", "milk")) == 0
    assert outcomes(breaker) == {"successes": 1}


@one_node
def test_a_pipeline_that_loads_a_script_is_one_call(connect, breaker, run):
    client = connect(breaker)
    pipeline = client.pipeline()
    run(client.register_script("return 7")(client=pipeline))
    assert run(pipeline.execute()) == [7]
    assert outcomes(breaker) == {"successes": 1}


def test_a_conflict_under_watch_is_an_answer_and_a_break_is_not(connect, breaker, admin, wire, run):
    pipeline = connect(breaker).pipeline(transaction=True)
    run(pipeline.watch("tea"))
    admin.set("tea", 1)
    pipeline.multi()
    with pytest.raises(redis.WatchError):
        run(pipeline.set("tea", 2).execute())
    run(pipeline.watch("tea"))
    wire.mode = "cut"
    with pytest.raises(redis.WatchError):
        run(pipeline.get("tea"))
    assert outcomes(breaker) == {"successes": 3, "failures": 1}


def test_a_rejected_transaction_returns_its_connection_unwatched(connect, breaker, admin, run):
    client = connect(breaker, max_connections=1)
    pipeline = client.pipeline(transaction=True)
    run(pipeline.watch("tea"))
    pipeline.multi()
    pipeline.set("tea", 2)
    breaker.force_open()
    with pytest.raises(Rejected):
        run(pipeline.execute())
    breaker.reset()
    admin.set("tea", 1)
    assert run(client.pipeline(transaction=True).get("tea").execute()) == [b"1"]


def test_unwatch_is_never_rejected(connect, breaker, run):
    pipeline = connect(breaker).pipeline(transaction=True)
    run(pipeline.watch("tea"))
    breaker.force_open()
    run(pipeline.unwatch())
    run(pipeline.reset())
    assert outcomes(breaker) == {"successes": 1}


@one_node
@pytest.mark.parametrize(
    "command",
    [
        lambda client: client.client().get("tea"),
        lambda client: client.json().get("tea"),
        lambda client: client.json().pipeline().get("tea").execute(),
        lambda client: client.ts().pipeline().get("tea").execute(),
        lambda client: client.ft().pipeline().ping().execute(),
        lambda client: client.lock("tea").acquire(),
    ],
)
def test_what_a_client_makes_is_guarded_too(connect, breaker, run, command):
    client = connect(breaker)
    breaker.force_open()
    with pytest.raises(Rejected):
        run(command(client))


@pytest.mark.parametrize(
    "command",
    [
        lambda client: client.blpop(["jobs"], 0),
        lambda client: client.xread({"events": 0}, block=0),
        lambda client: client.pipeline(transaction=False).blpop(["jobs"], 0).execute(),
    ],
)
def test_a_blocking_command_is_not_slow(connect, make, admin, clock, run, command):
    client = connect(breaker := make(slow_call=0.001, call_timeout=0.002))

    def answer_late():
        wait_until(lambda: admin.info("clients")["blocked_clients"])
        clock.advance(5)
        admin.rpush("jobs", 1)
        admin.xadd("events", {"tea": 1})

    with ThreadPoolExecutor() as pool:
        pool.submit(answer_late)
        assert run(command(client))
    assert outcomes(breaker) == {"successes": 1}


@one_node
def test_giving_up_on_a_blocking_command_is_ignored(connect, breaker, library, run):
    with pytest.raises(redis.TimeoutError):
        run(connect(breaker, socket_timeout=0.05).blpop(["jobs"], 0))
    assert outcomes(breaker) == {"ignored": 1}
    if library is redis.asyncio:
        with pytest.raises(asyncio.TimeoutError):
            run(asyncio.wait_for(connect(breaker).blpop(["jobs"], 0), 0.05))
        assert outcomes(breaker) == {"ignored": 2}


@one_node
def test_a_blocking_command_that_outlasts_its_own_timeout_fails(connect, breaker, wire, run):
    client = connect(breaker, socket_timeout=1.05)
    run(client.ping())
    wire.mode = "hung"
    with pytest.raises(redis.TimeoutError):
        run(client.xread({"events": 0}, block=10))
    assert outcomes(breaker) == {"successes": 1, "failures": 1}


def next_message(subscriber, run):
    return wait_until(lambda: run(subscriber.get_message(True, timeout=0.01)))["data"]


def test_subscribing_is_a_call_and_reading_is_never_rejected(connect, breaker, admin, library, run):
    subscriber = connect(breaker).pubsub()
    run(subscriber.subscribe("news"))
    breaker.force_open()
    for subscribe in (subscriber.subscribe, subscriber.psubscribe, subscriber.ssubscribe):
        with pytest.raises(Rejected):
            run(subscribe("more"))
    wait_until(lambda: admin.publish("news", "tea"))
    assert next_message(subscriber, run) == b"tea"
    run(subscriber.unsubscribe())
    run(subscriber.close() if library is redis else subscriber.aclose())
    assert outcomes(breaker) == {"successes": 1, "rejected": 3}


@one_node
def test_a_subscriber_that_loses_the_server_fails_and_may_come_back(
    connect, breaker, server, library, run
):
    subscriber = connect(breaker).pubsub()
    run(subscriber.subscribe("news"))
    server.stop()
    with pytest.raises(OUTAGE):
        next_message(subscriber, run)
    assert outcomes(breaker) == {"successes": 1, "failures": 1}
    breaker.force_open()
    with bring_up(server) as admin:
        wait_until(lambda: (run(subscriber.get_message(True)), admin.publish("news", "tea"))[1])
    assert next_message(subscriber, run) == b"tea"
    run(subscriber.close() if library is redis else subscriber.aclose())


@one_node
def test_a_monitor_is_guarded(connect, breaker, library, run):
    monitor = connect(breaker).monitor()
    breaker.force_open()
    with pytest.raises(Rejected):
        run(monitor.__enter__() if library is redis else monitor.__aenter__())


@one_node
def test_a_tracer_that_patches_the_class_later_is_called(
    connect, breaker, library, monkeypatch, run
):
    client, send, seen = connect(breaker), library.Redis.execute_command, []
    assert inspect.iscoroutinefunction(client.execute_command) is (library is redis.asyncio)

    def traced(self, *args, **options):
        seen.append(args[0])
        return send(self, *args, **options)

    monkeypatch.setattr(library.Redis, "execute_command", traced)
    assert run(client.get("tea")) is None
    assert (seen, outcomes(breaker)) == (["GET"], {"successes": 1})


def test_the_breakers_own_settings_win(connect, make, run):
    client = connect(breaker := make(fail_on=redis.ResponseError))
    run(client.set("tea", "green"))
    with pytest.raises(redis.ResponseError):
        run(client.incr("tea"))
    assert outcomes(breaker) == {"successes": 1, "failures": 1}


def test_protecting_twice_guards_once(connect, breaker, run):
    client = protect(connect(breaker), breaker)
    run(client.get("tea"))
    assert outcomes(breaker) == {"successes": 1}
    with pytest.raises(ValueError, match="already"):
        protect(client, Breaker("other"))


def test_a_registry_names_the_server(connect, server, wire, run):
    run(connect(hosts := Registry()).get("tea"))
    assert list(hosts) == [f"redis{'+cluster' if server.cluster else ''}://{HOST}:{wire.port}"]


@pytest.mark.parametrize(
    ("client", "name"),
    [
        (lambda: redis.from_url(f"redis://me:secret@{HOST}:7/2"), f"redis://{HOST}:7"),
        (lambda: redis.from_url("unix:///run/cache.sock"), "redis+unix:///run/cache.sock"),
        (lambda: redis.Sentinel([(HOST, 7)]).master_for("shop"), "redis+sentinel://shop"),
        (lambda: redis.Sentinel([(HOST, 7)]).slave_for("shop"), "redis+sentinel://shop/replicas"),
    ],
)
def test_a_name_is_the_address_alone(client, name):
    hosts = Registry()
    hosts[name].force_open()
    with pytest.raises(Rejected):
        protect(client(), hosts).ping()


@pytest.mark.parametrize("client", [object(), redis.Redis(HOST).pipeline()])
def test_what_is_no_client_is_refused(breaker, client):
    with pytest.raises(TypeError, match="expected a Redis"):
        protect(client, breaker)


def test_a_client_whose_patch_would_bypass_the_guard_is_refused(breaker):
    client = redis.Redis(HOST)
    client.execute_command = client.execute_command
    with pytest.raises(TypeError, match="patched"):
        protect(client, breaker)


@cluster
@only_sync
def test_a_release_without_the_private_hook_is_refused(connect, breaker, monkeypatch):
    monkeypatch.delattr(redis.cluster.TransactionStrategy, "_immediate_execute_command")
    with pytest.raises(TypeError, match="_immediate_execute_command"):
        connect(breaker)


@one_node
def test_the_classification_serves_the_decorator(make, admin, wire):
    breaker = make(**CLASSIFICATION)
    client = redis.Redis(HOST, wire.port, retry=redis.retry.Retry(NoBackoff(), 0))
    admin.set("tea", "green")
    with pytest.raises(redis.ResponseError):
        breaker.call(client.incr, "tea")
    wire.mode = "cut"
    with pytest.raises(redis.ConnectionError):
        breaker.call(client.get, "tea")
    assert outcomes(breaker) == {"successes": 1, "failures": 1}


@one_node
def test_an_exit_while_a_commands_breaker_is_made_reaches_the_caller(
    connect, tmp_path, monkeypatch, run
):
    # Making a breaker logs that this is no file.
    (tmp_path / ".tallies1").mkdir()
    client = connect(Registry(scope="host", store=tmp_path))
    monkeypatch.setattr(logging.getLogger("tripword"), "filters", [lambda _: sys.exit(7)])
    with pytest.raises(SystemExit, match="7"):
        run(client.get("tea"))
