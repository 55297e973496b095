"""What Python shows of a fleet's replicas and of its store."""

import os
import socket
import uuid

from support import trip, until

from tripword import Breaker


def test_a_transition_names_the_replica_that_tripped():
    name, events = f"supplier-{uuid.uuid4()}", []
    store = os.environ["TRIPWORD_TEST_VALKEY"]
    options = {"scope": "fleet", "store": store, "store_timeout": 60, "cool_down": "1h"}
    north, south = (Breaker(name, replica=it, **options) for it in ("north", "south"))
    south.on_transition(events.append)
    trip(north)
    north.flush(), south.flush()
    until(lambda: events)
    assert (events[0].cause, events[0].peer) == ("peer", "north")
    assert (north.snapshot().isolated, north.snapshot().store_outage) == (False, False)


def test_a_replica_may_go_on_without_its_store():
    with socket.socket() as unlistened:
        unlistened.bind(("127.0.0.1", 0))
        store = f"valkey://127.0.0.1:{unlistened.getsockname()[1]}"
        breaker = Breaker("supplier", scope="fleet", store=store, on_store_outage="local")
        assert breaker.call(int, "7") == 7
        until(lambda: breaker.snapshot().store_outage)
