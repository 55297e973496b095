import pytest

from tripword import Breaker, ManualClock


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def make(clock):
    """Makes a breaker that opens on 3 failures for 10 s, with 1 probe, on the manual clock."""

    def make(name="supplier", **options):
        usual = {"consecutive_failures": 3, "cool_down": 10, "probes": 1, "clock": clock}
        return Breaker(name, **usual | options)

    return make


@pytest.fixture
def breaker(make):
    return make()


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param
