"""One outage from start to finish, with the state checked at each step."""

import asyncio
import logging
import re
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
from support import PATIENCE

from tripword import Breaker

UNCONFIRMED = "availability not confirmed"


class NoStock(Exception):
    pass


class Malformed(Exception):
    pass


class Shop:
    def __init__(self, clock, style):
        self.breaker = Breaker(
            "supplier",
            consecutive_failures=5,
            cool_down=60,
            probes=2,
            succeed_on=NoStock,
            ignore=Malformed,
            clock=clock,
        )
        self.calls = 0
        guard = self.breaker(fallback=lambda error, reply: UNCONFIRMED)
        self.lookup = guard(self.supplier)
        if style == "async":
            lookup = guard(self.async_supplier)
            self.lookup = lambda reply: asyncio.run(lookup(reply))

    def supplier(self, reply):
        self.calls += 1
        if isinstance(reply, type):
            raise reply
        return reply

    async def async_supplier(self, reply):
        await asyncio.sleep(0)
        return self.supplier(reply)

    def meet(self, error):
        with pytest.raises(error):
            self.lookup(error)

    def stands(self):
        return self.breaker.state, self.breaker.snapshot().consecutive_failures

    def calls_since(self):
        calls, self.calls = self.calls, 0
        return calls


@pytest.fixture(params=["sync", "async"])
def shop(request, clock):
    return Shop(clock, request.param)


def test_an_outage_opens_probes_reopens_and_closes(shop, clock, caplog):
    caplog.set_level(logging.INFO, "tripword")
    start, events = clock.wall_time, []
    shop.breaker.on_transition(events.append)

    for count in (1, 2, 3):
        shop.meet(TimeoutError)
        assert shop.stands() == ("closed", count)
    assert shop.lookup("in stock") == "in stock"
    assert shop.stands() == ("closed", 0)
    for count in (1, 2, 3, 4):
        shop.meet(TimeoutError)
        assert shop.stands() == ("closed", count)
    shop.meet(TimeoutError)
    assert shop.stands() == ("open", 0)
    assert shop.calls_since() == 9

    for _ in range(12):
        assert shop.lookup("in stock") == UNCONFIRMED
        assert shop.stands() == ("open", 0)
        clock.advance(5)
    assert shop.calls_since() == 0

    assert shop.lookup("in stock") == "in stock"
    assert shop.stands() == ("half_open", 0)
    shop.meet(TimeoutError)
    assert shop.stands() == ("open", 0)
    assert shop.breaker.snapshot().time_left == 60
    assert shop.calls_since() == 2

    clock.advance("59999ms")
    assert shop.lookup("in stock") == UNCONFIRMED
    clock.advance("1ms")
    shop.lookup("in stock")
    assert shop.stands() == ("half_open", 0)
    shop.lookup("in stock")
    assert shop.stands() == ("closed", 0)
    assert shop.calls_since() == 2

    assert [(e.old, e.new, e.cause, e.at - start, e.failed_rounds) for e in events] == [
        ("closed", "open", "consecutive_failures", timedelta(0), 0),
        ("open", "half_open", "cool_down_elapsed", timedelta(seconds=60), 0),
        ("half_open", "open", "probe_failed", timedelta(seconds=60), 1),
        ("open", "half_open", "cool_down_elapsed", timedelta(seconds=120), 1),
        ("half_open", "closed", "probes_succeeded", timedelta(seconds=120), 1),
    ]
    assert caplog.messages == [str(event) for event in events]
    assert [r.levelname for r in caplog.records] == ["WARNING", "INFO"] * 2 + ["WARNING"]
    for event in events:
        assert event.at.strftime("%Y-%m-%dT%H:%M:%S") in str(event)


def test_a_malformed_request_leaves_the_count_alone_and_no_stock_is_a_success(shop):
    shop.meet(TimeoutError)
    shop.meet(Malformed)
    assert shop.stands() == ("closed", 1)
    shop.meet(NoStock)
    assert shop.stands() == ("closed", 0)


def test_the_supplier_example_recovers_and_its_fallback_confirms_nothing():
    example = Path(__file__).parents[2] / "examples" / "supplier.py"
    run = subprocess.run([sys.executable, example], capture_output=True, timeout=PATIENCE)
    assert run.returncode == 0, run.stderr
    lines = run.stdout.decode().splitlines()
    changes = re.findall(r"\w+ -> \w+", run.stdout.decode())
    assert changes == ["closed -> open", "open -> half_open", "half_open -> closed"]
    fallbacks = [line for line in lines if "fallback" in line]
    assert fallbacks
    assert all("not confirmed" in line and "in stock" not in line for line in fallbacks)
    assert "in stock" in lines[-1]
