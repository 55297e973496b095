"""Guards survive pickling, by name and by value."""

import asyncio
import contextlib
import copy
import functools
import inspect
import pickle

import cloudpickle
import pytest
from support import Down, ended, run_python

from tripword import Breaker, Limits, ManualClock, Registry, Rejected


def round_trip(value):
    return pickle.loads(cloudpickle.dumps(value))


def test_a_copy_in_the_same_process_has_the_same_breaker(breaker):
    @breaker(fallback=lambda error, *args, **kwargs: error.reason)
    def lookup(a, /, b=2, *rest, c, d=4, **more):
        if a is None:
            raise Down
        return a, b, rest, c, d, more

    twin = round_trip(lookup)
    assert inspect.signature(twin) == inspect.signature(lookup)
    assert twin(1, c=3, e=5) == lookup(1, c=3, e=5)
    for _ in range(3):
        with pytest.raises(Down):
            round_trip(twin)(None, c=0)
    assert twin(1, c=3) == lookup(1, c=3) == "open"


def test_a_copy_of_a_partial_does_its_work(breaker):
    assert round_trip(breaker(functools.partial(pow, 2)))(5) == 32
    assert ended(breaker) == {"successes": 1}


def test_the_senders_class_keeps_its_guard(breaker):
    class Shop:
        @breaker
        def lookup(self):
            return "tea"

    assert round_trip(Shop()).lookup() == "tea"
    breaker.force_open()
    with pytest.raises(Rejected):
        Shop().lookup()


def test_a_copied_async_generator_is_sent_its_errors(breaker):
    @breaker
    async def connection():
        with contextlib.suppress(Down):
            yield

    async def main():
        async with contextlib.asynccontextmanager(round_trip(connection))():
            raise Down

    asyncio.run(main())
    assert ended(breaker) == {"successes": 1}


def test_breakers_and_their_parts_are_the_same_in_the_same_process():
    hosts = Registry()
    for original in Breaker("b"), hosts, hosts["a"], Limits(), ManualClock():
        assert round_trip(original) == copy.deepcopy(original) == copy.copy(original) == original


@pytest.mark.parametrize("in_registry", [False, True])
def test_another_process_gets_one_breaker_with_the_same_settings(tmp_path, clock, in_registry):
    limits = Limits(max_requests=7, high={"max_requests": 1})
    options = {"consecutive_failures": 3, "fail_on": OSError, "limits": limits, "clock": clock}
    if in_registry:
        breaker = Registry(**options, cool_down=9)["supplier"]
    else:
        breaker = Breaker("supplier", **options)
        breaker.update(cool_down=9)

    @breaker
    def lookup(error):
        raise error

    (tmp_path / "task").write_bytes(cloudpickle.dumps((lookup, limits)))
    source = """
        import gc, pathlib, pickle, sys
        for error in [OSError, KeyError, OSError, OSError, OSError]:
            lookup, limits = pickle.loads(pathlib.Path(sys.argv[1]).read_bytes())
            try:
                lookup(error)
            except Exception as raised:
                usage = limits.usage()
                print(getattr(raised, "retry_after", None), usage.limit, usage.peak)
            del lookup, limits
            gc.collect()
    """
    lines = run_python(source, tmp_path / "task").stdout.splitlines()
    assert lines == ["None 7 1"] * 4 + ["9.0 7 1"]
