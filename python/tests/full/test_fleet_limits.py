"""Limits of fleet scope, on the servers that scripts/with-servers starts."""

import asyncio
import os
import pickle
import socket
import uuid

import pytest
from support import run_python, until

from tripword import Limits, Rejected


@pytest.fixture(params=["VALKEY", "DYNAMODB"])
def keys(request):
    store = os.environ[f"TRIPWORD_TEST_{request.param}"]
    patient = {"lease": "10m", "store_timeout": 60}
    return {"name": f"db-{uuid.uuid4()}", "scope": "fleet", "store": store, **patient}


def test_a_copy_is_another_replica_under_the_same_ceiling(keys):
    ours = Limits(max_requests=1, **keys)
    theirs = pickle.loads(pickle.dumps(ours))
    with ours.acquire(), pytest.raises(Rejected) as refusal:
        theirs.acquire(timeout=0.5)
    assert refusal.value.resource == "request"
    until(lambda: theirs.try_acquire() is not None)


def test_tasks_wait_for_a_share_and_an_exit_gives_it_back(keys):
    run_python(f"import tripword; tripword.Limits(max_requests=20, **{keys}).acquire().release()")
    limits = Limits(max_requests=20, **keys)

    async def burst():
        async def take():
            return await limits.acquire_async()

        return await asyncio.gather(*(take() for _ in range(20)))

    slots = asyncio.run(burst())
    assert len(slots) == 20
    assert limits.try_acquire() is None


@pytest.mark.parametrize("make", ["Limits(**keys)", "Registry(file=file).limits('db')"])
def test_an_outage_is_logged_though_nobody_waits(make, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        store = f"valkey://127.0.0.1:{closed.getsockname()[1]}"
        file = tmp_path / "tripword.toml"
        file.write_text(f'[limits.db]\nscope = "fleet"\nstore = "{store}"\nmax_requests = 1')
        run_python(f"""
            import logging, threading
            from tripword import Limits, Registry
            file, logged = {str(file)!r}, threading.Event()
            keys = dict(name="db", scope="fleet", store={store!r}, max_requests=1)
            logging.getLogger("tripword").addFilter(lambda record: logged.set())
            limits = {make}
            while not logged.wait(0.01):
                assert limits.try_acquire() is None
        """)
