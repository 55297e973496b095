"""A guarded function is still the function."""

import asyncio
import copy
import functools
import gc
import inspect
import pickle
import sys
import typing
import weakref
from unittest import mock

import pytest
from support import Down, down, ended, run_python, trip

from tripword import Breaker, Rejected

shared = Breaker("shared")


@shared
def lookup(sku: int, *rest: "str", fresh: bool = False) -> "list[int]":
    """Looks up a SKU."""
    return [sku, *rest, fresh]


class Shop:
    @shared
    def method(self, sku):
        return self, sku

    @classmethod
    @shared
    def class_inside(cls, sku):
        return cls, sku

    @shared
    @classmethod
    def class_outside(cls, sku):
        return cls, sku

    @staticmethod
    @shared
    def static_inside(sku):
        return sku

    @shared
    @staticmethod
    def static_outside(sku):
        return sku

    @property
    @shared
    def size(self):
        return 3


async def async_down(*args):
    await asyncio.sleep(0)
    raise Down


class AsyncCallable:
    async def __call__(self):
        await async_down()


def test_it_keeps_its_name_docs_signature_and_types():
    assert (lookup.__name__, lookup.__module__) == ("lookup", __name__)
    assert inspect.getdoc(lookup) == "Looks up a SKU."
    assert inspect.signature(lookup) == inspect.signature(lookup.__wrapped__)
    assert inspect.getfullargspec(lookup) == inspect.getfullargspec(lookup.__wrapped__)
    assert typing.get_type_hints(lookup)["return"] == list[int]
    assert "def lookup" in inspect.getsource(lookup)
    assert repr(lookup) == "<function lookup guarded by 'shared'>"
    assert not hasattr(lookup, "absent")
    assert mock.create_autospec(lookup)(1) is not None


def test_inspect_sees_each_kind_of_function(breaker):
    def generator():
        yield

    async def async_generator():
        yield

    tests = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    for function in (down, async_down, generator, async_generator):
        for form in (function, functools.partial(function), breaker(function)):
            assert inspect.isfunction(breaker(form))
            assert [test(breaker(form)) for test in tests] == [test(function) for test in tests]


def test_arguments_pass_unchanged(breaker):
    assert lookup(1, "a", fresh=True) == lookup(*[1, "a"], **{"fresh": True}) == [1, "a", True]
    assert lookup.__call__(sku=2) == [2, False]
    assert breaker.call(dict, function=1, self=2) == {"function": 1, "self": 2}
    with pytest.raises(TypeError, match="missing"):
        breaker.call()
    with pytest.raises(TypeError, match="must be callable, not int"):
        breaker.call(5)
    assert ended(breaker) == {"successes": 1}


def test_it_binds_as_a_method_of_any_kind():
    shop, before = Shop(), shared.snapshot().successes
    bound = shop.method
    assert inspect.ismethod(bound)
    assert shop.method(1) == bound(1) == Shop.method(shop, 1) == (shop, 1)
    assert shop.class_inside(1) == Shop.class_outside(1) == (Shop, 1)
    assert shop.static_inside(1) == shop.static_outside(1) == 1
    assert shop.size == 3
    assert shared.snapshot().successes == before + 8


def test_it_pickles_and_copies_by_name():
    for function in (lookup, Shop.method, Shop.static_outside):
        assert pickle.loads(pickle.dumps(function)) is copy.deepcopy(function) is function


def test_a_partial_keeps_its_own_signature(breaker):
    guarded = breaker(functools.partial(lookup.__wrapped__, 1))
    assert guarded() == [1, False]
    assert guarded.__name__ == "lookup"
    assert list(inspect.signature(guarded).parameters) == ["rest", "fresh"]


@pytest.mark.parametrize(
    "function",
    [
        async_down,
        functools.partial(async_down, 1),
        AsyncCallable(),
        AsyncCallable().__call__,
        lambda: async_down(),
        lambda: Breaker("inner")(async_down)(),
        mock.AsyncMock(side_effect=Down),
    ],
)
@pytest.mark.parametrize("style", ["decorator", "call"])
def test_every_form_of_async_callable_is_guarded(breaker, function, style):
    guarded = breaker(function) if style == "decorator" else lambda: breaker.call(function)

    async def main():
        for _ in range(3):
            with pytest.raises(Down):
                await guarded()
        with pytest.raises(Rejected):
            await guarded()

    asyncio.run(main())


def test_a_cycle_through_any_part_is_collected(make):
    class Service:
        def __init__(self):
            self.breaker = make(fail_on=self.hook, classify=self.hook, retry_after=self.hook)
            self.breaker.on_transition(self.hook)
            self.permit = self.breaker.acquire()
            self.lookup = self.breaker(fallback=self.hook)(self.hook)
            self.lookup.owner = self
            self.rows = self.breaker(fallback=self.hook)(self.generate)(self)
            next(self.rows)

        def hook(self, *args):
            return "success"

        def generate(self, owner):
            yield

    service = Service()
    watched = [weakref.ref(part) for part in (service, service.breaker, service.lookup)]
    del service
    gc.collect()
    assert [part() for part in watched] == [None] * 3


def test_calls_leak_no_reference(make):
    breaker, token = make(classify=lambda value: "success"), object()
    ok, failing = breaker(lambda x: x), breaker(down)
    answered = breaker(fallback=lambda error, x: x, fallback_on_failure=True)(down)
    before = sys.getrefcount(token)
    for _ in range(10):
        ok(token), answered(x=token), ok(x=token)
        try:  # noqa: SIM105
            failing(token)
        except Down:
            pass
    assert sys.getrefcount(token) == before


def test_a_fallback_gets_the_rejection_and_the_arguments(breaker):
    guarded = breaker(fallback=lambda error, *args, **kwargs: (error.reason, args, kwargs))(down)
    with pytest.raises(Down):
        guarded()
    trip(breaker)
    for count in (0, 1, 6, 7, 8, 30):
        args = tuple(range(count))
        assert guarded(*args, a=1) == ("open", args, {"a": 1})


def test_a_fallback_answers_failures_only_when_asked(make):
    breaker = make(ignore=KeyError, classify=lambda status: "failure" if status else "success")
    guard = breaker(fallback=lambda error: ("fallback", error), fallback_on_failure=True)
    assert isinstance(guard(down)()[1], Down)
    assert guard(lambda: 503)() == ("fallback", 503)
    assert guard(lambda: 0)() == 0
    with pytest.raises(KeyError):
        guard(lambda: {}["absent"])()


def test_an_error_in_a_fallback_names_its_cause(breaker):
    trip(breaker)
    with pytest.raises(Down) as caught:
        breaker(fallback=down)(int)()
    assert isinstance(caught.value.__context__, Rejected)


def test_a_fallback_that_cannot_work_is_refused_at_once(breaker):
    with pytest.raises(TypeError, match="async fallback"):
        breaker(fallback=async_down)(down)
    with pytest.raises(TypeError, match="fallback must be a function"):
        breaker(fallback="n/a")
    with pytest.raises(TypeError, match="needs a fallback"):
        breaker(fallback_on_failure=True)


def test_what_does_not_bind_is_not_bound_when_guarded(breaker):
    class Tools:
        size = breaker(len)

    assert Tools().size("tea") == Tools.size("tea") == 3


def test_class_hooks_get_their_class(breaker):
    class Base:
        @breaker
        def __init_subclass__(cls, size):
            cls.size = size

        @breaker
        def __new__(cls):
            return cls

    class Child(Base, size=3): ...

    assert (Child().size, ended(breaker)) == (3, {"successes": 2})


def test_it_keeps_the_attributes_of_what_it_guards(breaker):
    class Counter:
        count = 0

        def __call__(self):
            self.count += 1

    cached, counter = breaker(functools.lru_cache(str)), breaker(Counter())
    cached(1), cached(1), counter()
    assert (cached.cache_info().hits, counter.count) == (1, 1)
    cached.cache_clear()
    assert cached.cache_info().currsize == 0


def test_the_interpreter_exits_with_permits_and_daemon_threads_inside_calls():
    source = """
        import asyncio, threading, time, tripword
        limits = tripword.Limits(max_requests=4, max_pending_requests=9)
        breaker = tripword.Breaker("b", limits=limits)
        breaker.on_transition(print)
        permit = breaker.acquire()

        @breaker
        def spin():
            while True:
                time.sleep(0.0001)

        @breaker
        async def async_spin():
            spin.__wrapped__()

        def wait():
            while True:
                try:
                    limits.acquire(timeout=0.002)
                except tripword.Rejected:
                    pass

        def describe():
            while True:
                str(tripword.Rejected("b", "open", 1, 1))

        def choose():
            tripword.Registry().acquire_any(spin.__wrapped__() for _ in "a")

        for work in (spin, spin, lambda: asyncio.run(async_spin()), describe, choose):
            threading.Thread(target=work, daemon=True).start()
        while limits.usage().in_use < 4:
            time.sleep(0.001)
        threading.Thread(target=wait, daemon=True).start()

        class Linger:
            def __del__(self, sleep=time.sleep):
                sleep(0.05)

        import sys
        sys.modules["linger"] = Linger()
    """
    assert run_python(source).stderr == ""
