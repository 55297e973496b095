"""The service against real suppliers on loopback. A manual clock stands in for every wait."""

import pytest
from fastapi.testclient import TestClient
from stock_service import create_app

from tripword import ManualClock

CONFIRMED = {"units": 7, "confirmed": True}
UNCONFIRMED = {"units": None, "confirmed": False}


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def north(start_supplier):
    return start_supplier()


@pytest.fixture
def south(start_supplier):
    return start_supplier()


@pytest.fixture
def service(north, south, clock):
    with TestClient(create_app({"north": north.url, "south": south.url}, 60, clock)) as client:
        yield client


def ask(service, supplier="north", times=1):
    return [service.get(f"/stock/{supplier}/bolt").json() for _ in range(times)]


def test_a_healthy_supplier_confirms_its_stock(service):
    assert ask(service) == [CONFIRMED]
    assert service.get("/stock/west/bolt").status_code == 404


def test_three_server_errors_stop_the_calls_to_that_supplier_alone(service, north):
    north.status = 500
    assert ask(service, times=10) == [UNCONFIRMED] * 10
    assert north.calls == 3
    assert ask(service, "south") == [CONFIRMED]


def test_timeouts_count(north, clock):
    north.hold()
    with TestClient(create_app({"north": north.url}, 0.01, clock)) as service:
        assert ask(service, times=5) == [UNCONFIRMED] * 5
        page = service.get("/metrics").text
    assert 'outcome="failure"} 3' in page
    assert 'reason="open"} 2' in page


def test_bad_requests_do_not_count(service, north):
    north.status = 400
    assert [service.get("/stock/north/bolt").status_code for _ in range(10)] == [400] * 10
    assert north.calls == 10


def test_the_supplier_is_tried_again_after_the_cool_down(service, north, clock):
    north.status = 500
    ask(service, times=3)
    north.status = 200
    clock.advance(9)
    assert ask(service) == [UNCONFIRMED]
    clock.advance(1)
    assert ask(service, times=2) == [CONFIRMED] * 2


def test_retry_after_lengthens_the_cool_down(service, north, clock):
    north.status, north.headers = 429, {"Retry-After": "120"}
    ask(service, times=3)
    north.status = 200
    clock.advance(119)
    assert ask(service) == [UNCONFIRMED]
    clock.advance(1)
    assert ask(service) == [CONFIRMED]


def test_a_streamed_reply_is_a_503_while_the_circuit_is_open(service, north):
    assert service.get("/catalogue/north").json() == {"units": 7}
    north.status = 500
    replies = [service.get("/catalogue/north") for _ in range(4)]
    assert [reply.status_code for reply in replies] == [502, 502, 502, 503]
    assert int(replies[-1].headers["Retry-After"]) >= 10


def test_metrics_show_the_open_circuit(service, north):
    north.status = 500
    ask(service, times=3)
    lines = service.get("/metrics").text.splitlines()
    [state] = [line for line in lines if line.startswith("tripword_state") and line[-1] == "1"]
    assert f'breaker="{north.url}"' in state
    assert 'state="open"' in state
