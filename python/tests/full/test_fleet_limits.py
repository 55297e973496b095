"""Limits of fleet scope, on the servers that scripts/with-servers starts."""

import asyncio
import os
import pickle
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
