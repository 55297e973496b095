"""SQLAlchemy against PostgreSQL, through psycopg (sync and async) and asyncpg."""

import asyncio
import functools
import pickle
import tempfile
from pathlib import Path

import asyncpg
import psycopg
import pytest
import sqlalchemy as sa
from backends import HOST, PostgreSQL, outcomes
from loopback import PATIENCE, wait_until
from sqlalchemy import exc, text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.util import greenlet_spawn

import tripword
from tripword import Limits, Registry
from tripword.sqlalchemy import CLASSIFICATION, Rejected, protect

ONE = text("SELECT 1")
ROWS = text("SELECT generate_series(1, 1000)").execution_options(yield_per=10)
TERMINATE = """SELECT count(pg_terminate_backend(pid, 60000)) FROM pg_stat_activity
    WHERE state = 'idle in transaction'"""
# asyncpg's errors of connecting reach the caller unwrapped.
OUTAGE = (exc.DBAPIError, OSError)
only_async = pytest.mark.parametrize("driver", ["psycopg_async", "asyncpg"])


@pytest.fixture(scope="module")
def server():
    with tempfile.TemporaryDirectory(prefix="tripword-") as folder:
        server = PostgreSQL(Path(folder))
        yield server
        server.stop()


def ask(server, sql):
    url = f"postgresql://shop:secret@{HOST}:{server.port}/postgres"
    with psycopg.connect(url, autocommit=True) as admin:
        rows = admin.execute(sql)
        return rows.fetchone()[0] if rows.description else None


@pytest.fixture
def wire(server, connect_wire):
    server.start()
    ask(server, "DROP TABLE IF EXISTS orders; CREATE TABLE orders (number int PRIMARY KEY)")
    return connect_wire(server.port)


@pytest.fixture(params=["psycopg", "psycopg_async", "asyncpg"])
def driver(request):
    return request.param


@pytest.fixture
def create(driver, server, wire, run):
    """Makes protected engines. Afterwards none may hold a connection or a transaction."""
    engines = []

    def create(breakers, password="secret", warm=True, **options):
        url = f"postgresql+{driver}://shop:{password}@{HOST}:{wire.port}/postgres"
        engine = (sa.create_engine if driver == "psycopg" else create_async_engine)(url, **options)
        engines.append(sync := getattr(engine, "sync_engine", engine))
        if warm:  # The first connection runs the dialect's own statements.
            sync.connect().close()
        assert protect(engine, breakers) is engine
        return sync

    yield create
    wire.mode = "up"
    busy = "SELECT count(*) FROM pg_stat_activity WHERE state LIKE 'idle in transaction%'"
    server.start()
    wait_until(lambda: ask(server, busy) == 0)
    for engine in engines:
        assert not isinstance(engine.pool, sa.QueuePool) or engine.pool.checkedout() == 0
        run(greenlet_spawn(engine.dispose))


def bridged(test):
    """Runs a test as SQLAlchemy's asyncio classes run their sync twins."""

    @functools.wraps(test)
    def bridge(**fixtures):
        asyncio.get_event_loop().run_until_complete(greenlet_spawn(test, **fixtures))

    return bridge


def query(engine, statement=ONE, *parameters):
    with engine.begin() as connection:
        return connection.execute(statement, *parameters)


def verdicts(breaker):
    return {name: count for name, count in outcomes(breaker).items() if name != "ignored"}


@pytest.mark.parametrize("pre_ping", [False, True])
@bridged
def test_an_outage_opens_it_and_recovery_closes_it(create, breaker, server, clock, pre_ping):
    engine = create(breaker, pool_pre_ping=pre_ping)
    server.stop()
    for _ in range(3):
        with pytest.raises(OUTAGE):
            query(engine)
    assert (breaker.state, verdicts(breaker)) == ("open", {"failures": 3})
    server.start()
    clock.advance(10)
    assert query(engine).scalar() == 1
    assert breaker.state == "closed"


@bridged
def test_the_first_connection_can_be_the_probe(create, breaker, clock):
    engine = create(breaker, warm=False)
    for _ in range(3):
        breaker.acquire().failure()
    clock.advance(10)
    assert query(engine).scalar() == 1
    assert breaker.state == "closed"


@bridged
def test_statement_timeouts_open_it_though_each_connects_anew(create, breaker, server):
    engine = create(breaker, poolclass=sa.NullPool)
    ask(server, "ALTER ROLE shop SET statement_timeout = 500")
    try:
        for _ in range(3):
            with pytest.raises(exc.DBAPIError, match="statement timeout"):
                query(engine, text("SELECT pg_sleep(60)"))
    finally:
        ask(server, "ALTER ROLE shop RESET statement_timeout")
    assert breaker.state == "open"


@bridged
def test_a_cut_reply_fails(create, breaker, wire):
    with create(breaker).connect() as connection:
        connection.execute(ONE)
        wire.mode = "cut"
        with pytest.raises(OUTAGE):
            connection.execute(ONE)
    assert verdicts(breaker) == {"successes": 1, "failures": 1}


@bridged
def test_a_commit_that_breaks_fails(create, breaker, wire):
    with pytest.raises(OUTAGE), create(breaker).begin() as connection:
        connection.execute(ONE)
        wire.mode = "cut"
    assert verdicts(breaker) == {"successes": 1, "failures": 1}


@only_async
@bridged
def test_call_timeout_cuts_a_hang_short(create, make):
    engine = create(breaker := make(call_timeout=0.05))
    with pytest.raises(asyncio.TimeoutError, match="call_timeout"):
        query(engine, text("SELECT pg_sleep(60)"))
    assert verdicts(breaker) == {"failures": 1}
    breaker.update(call_timeout=PATIENCE)
    assert query(engine).scalar() == 1


@only_async
@bridged
def test_call_timeout_cuts_connecting_short(create, make, wire):
    engine = create(breaker := make(call_timeout=0.05), warm=False)
    wire.mode = "hung"
    with pytest.raises(asyncio.TimeoutError, match="call_timeout"):
        query(engine)
    assert verdicts(breaker) == {"failures": 1}


@only_async
def test_a_cancellation_is_no_disconnect(create, breaker, server, run):
    engine = run(greenlet_spawn(create, breaker))
    asleep = "SELECT count(*) FROM pg_stat_activity WHERE query = 'SELECT pg_sleep(59)'"

    async def cancel():
        task = asyncio.create_task(greenlet_spawn(query, engine, text("SELECT pg_sleep(59)")))
        await asyncio.to_thread(wait_until, lambda: ask(server, asleep))
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    run(cancel())
    assert verdicts(breaker) == {"abandoned": 1}


@pytest.mark.parametrize(
    "sql",
    [
        "INSERT INTO orders VALUES (1), (1)",
        "SELECT * FROM nowhere",
        "SELEC 1",
        "SELECT 1 / 0",
        "DO $$ BEGIN RAISE serialization_failure; END $$",
        "DO $$ BEGIN RAISE lock_not_available; END $$",
    ],
)
@bridged
def test_the_callers_mistakes_are_answers(create, breaker, sql):
    with pytest.raises(exc.DBAPIError):
        query(create(breaker), text(sql))
    assert verdicts(breaker) == {"successes": 1}


@bridged
def test_a_bad_parameter_and_a_wrong_password_do_not_fail(create, breaker):
    with pytest.raises(exc.StatementError):
        query(create(breaker), text("INSERT INTO orders VALUES (:number)"), {"number": object()})
    with pytest.raises(Exception, match="authentication failed"):
        query(create(breaker, password="wrong", warm=False))
    assert breaker.snapshot().failures == 0


@bridged
def test_waiting_for_the_pool_is_no_call(create, breaker):
    engine = create(breaker, pool_size=1, max_overflow=0, pool_timeout=0.01)
    with engine.connect(), pytest.raises(exc.TimeoutError):
        query(engine)
    assert outcomes(breaker) == {}


@bridged
def test_a_rejection_is_an_operational_error_and_needs_no_free_connection(create, breaker, wire):
    engine = create(breaker, pool_size=1, max_overflow=0, pool_timeout=PATIENCE)
    with engine.connect():
        breaker.force_open()
        sent = wire.bytes_sent
        with pytest.raises(exc.OperationalError) as caught:
            query(engine)
        assert (outcomes(breaker), wire.bytes_sent) == ({"rejected": 1}, sent)
    assert isinstance(caught.value, tripword.Rejected)
    assert not caught.value.connection_invalidated
    assert pickle.loads(pickle.dumps(caught.value)).reason == "forced_open"


@bridged
def test_an_open_breaker_lets_transactions_end(create, breaker, server):
    engine = create(breaker)
    with engine.begin() as connection:
        connection.execute(text("INSERT INTO orders VALUES (1)"))
        with connection.begin_nested(), pytest.raises(Rejected), connection.begin_nested():
            connection.execute(text("INSERT INTO orders VALUES (2)"))
            breaker.force_open()
            connection.execute(ONE)
    breaker.reset()
    with pytest.raises(Rejected), engine.begin() as connection:
        connection.execute(text("INSERT INTO orders VALUES (3)"))
        breaker.force_open()
        connection.execute(ONE)
    assert ask(server, "SELECT array_agg(number) FROM orders") == [1]
    assert (engine.pool.checkedin(), breaker.snapshot().rejected) == (1, 2)


@bridged
def test_every_way_to_execute_is_guarded(create, breaker):
    orders = sa.table("orders", sa.column("number"))
    rows = [{"number": 1}, {"number": 2}]
    engine = create(breaker)
    engine.dispose()
    with engine.execution_options(logging_token="copy").connect() as connection:
        breaker.force_open()
        for way in (
            lambda: connection.execute(orders.insert(), rows),
            lambda: connection.execute(orders.insert().returning(orders.c.number), rows),
            lambda: connection.exec_driver_sql("SELECT 1", None, {"no_parameters": True}),
            lambda: connection.scalar(sa.Sequence("numbers")),
            engine.raw_connection,
        ):
            with pytest.raises(Rejected):
                way()
        breaker.reset()
        assert (
            connection.exec_driver_sql("SELECT '%'", None, {"no_parameters": True}).scalar() == "%"
        )
        assert connection.execute(orders.insert(), rows).rowcount in (2, -1)


@pytest.mark.parametrize("how", ["cut", "terminated"])
@bridged
def test_a_stream_holds_its_slot_and_fails_if_it_breaks(create, breaker, server, wire, how):
    with create(breaker).connect() as connection:
        assert len(connection.execute(ROWS).all()) == 1000
        rows = connection.execute(ROWS)
        rows.fetchmany(20)
        assert breaker.limits.usage("request").in_use == 1
        if how == "cut":
            wire.mode = "cut"
        else:
            ask(server, TERMINATE)
        with pytest.raises((*OUTAGE, asyncpg.PostgresError, asyncpg.InterfaceError)):
            rows.all()
        connection.invalidate()
    assert verdicts(breaker) == {"successes": 1, "failures": 1}


@bridged
def test_a_slow_reader_is_no_slow_call_and_may_leave_early(create, make, clock):
    engine = create(breaker := make(slow_call=1))
    with engine.connect() as connection:
        rows = connection.execute(ROWS)
        for _ in range(3):
            clock.advance(5)
            rows.fetchmany(20)
    assert verdicts(breaker) == {"successes": 1}


@only_async
def test_async_sessions_queue_without_blocking_the_loop(driver, make, wire, run):
    breaker = make(limits=Limits(max_requests=1, max_pending_requests=9, pending_timeout=PATIENCE))
    url = f"postgresql+{driver}://shop:secret@{HOST}:{wire.port}/postgres"
    engine = protect(create_async_engine(url), breaker)

    async def count():
        async with AsyncSession(engine) as session:
            return len([row async for row in await session.stream(ROWS)])

    assert run(asyncio.gather(*(count() for _ in range(4)))) == [1000] * 4
    breaker.force_open()
    with pytest.raises(Rejected):
        run(count())
    run(engine.dispose())


@bridged
def test_the_breakers_own_settings_win_and_name_sqlalchemys_errors(create, make):
    engine = create(breaker := make(fail_on=exc.IntegrityError))
    with pytest.raises(exc.IntegrityError):
        query(engine, text("INSERT INTO orders VALUES (1), (1)"))
    assert verdicts(breaker) == {"failures": 1}


@bridged
def test_a_registry_names_the_database_and_twice_guards_once(create, wire):
    query(protect(create(hosts := Registry()), hosts))
    [name] = hosts
    assert name == f"postgresql://{HOST}:{wire.port}/postgres"
    assert hosts[name].snapshot().successes == 1


def test_a_creator_is_guarded_and_the_classification_serves_the_decorator(make, server, wire):
    def create():
        url = f"postgresql://shop:secret@{HOST}:{wire.port}/postgres"
        return sa.create_engine("postgresql+psycopg://", creator=lambda: psycopg.connect(url))

    hooked, decorated = make(), make(**CLASSIFICATION)
    with pytest.raises(exc.ProgrammingError):
        decorated.call(query, engine := create(), text("SELEC 1"))
    engine.dispose()
    server.stop()
    with pytest.raises(exc.OperationalError):
        query(protect(create(), hooked))
    with pytest.raises(exc.OperationalError):
        decorated.call(query, engine)
    assert outcomes(hooked) == {"failures": 1}
    assert outcomes(decorated) == {"successes": 1, "failures": 1}


def test_sqlites_operational_errors_are_answers(breaker):
    engine = protect(sa.create_engine("sqlite://"), breaker)
    with pytest.raises(exc.OperationalError):
        query(engine, text("SELECT * FROM nowhere"))
    assert verdicts(breaker) == {"successes": 1}
    engine.dispose()


def test_a_release_without_the_private_hook_is_refused(breaker):
    engine = sa.create_engine("sqlite://")
    del engine.pool._invoke_creator
    with pytest.raises(TypeError, match="_invoke_creator"):
        protect(engine, breaker)
