import asyncio
import inspect

import pytest
from backends import Wire
from loopback import wait_until

from tripword import Limits


@pytest.fixture
def make(make):
    """Each breaker has one slot, so a call that takes two or keeps one fails its test."""
    made = []

    def make_limited(**options):
        made.append(make(**{"limits": Limits(max_requests=1)} | options))
        return made[-1]

    yield make_limited
    for breaker in made:
        wait_until(lambda breaker=breaker: breaker.limits.usage("request").in_use == 0)


@pytest.fixture
def connect_wire():
    wires = []
    yield lambda port: wires.append(Wire(port)) or wires[-1]
    for wire in wires:
        wire.stop()


@pytest.fixture
def run():
    """Awaits what an asyncio client returns, so that one test serves the sync client too."""
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)

    async def wait_for(result):
        return await result

    yield lambda it: loop.run_until_complete(wait_for(it)) if inspect.isawaitable(it) else it
    loop.run_until_complete(loop.shutdown_asyncgens())
    loop.close()
    asyncio.set_event_loop(None)
