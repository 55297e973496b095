"""tenacity and stamina, each given one argument."""

import asyncio
import contextlib
import time

import httpx
import pytest
import stamina
import tenacity

import tripword.httpx
from tripword import Limits, Rejected
from tripword.stamina import rejections_and
from tripword.tenacity import wait_for_breaker

BACKOFF = 0.25


def with_tenacity(attempts):
    wait = wait_for_breaker(tenacity.wait_fixed(BACKOFF))
    return tenacity.retry(wait=wait, stop=tenacity.stop_after_attempt(attempts), reraise=True)


def with_stamina(attempts):
    wait = {"wait_initial": BACKOFF, "wait_max": BACKOFF, "wait_jitter": 0}
    return stamina.retry(on=rejections_and((OSError, httpx.HTTPError)), attempts=attempts, **wait)


@pytest.fixture(autouse=True)
def sleeps(monkeypatch, clock):
    """Sleeping moves the manual clock."""
    slept = []

    def sleep(seconds):
        slept.append(round(seconds, 2))
        clock.advance(float(seconds))

    async def sleep_async(seconds):
        sleep(seconds)

    monkeypatch.setattr(time, "sleep", sleep)
    monkeypatch.setattr(asyncio, "sleep", sleep_async)
    return slept


@pytest.fixture(params=[with_tenacity, with_stamina])
def retry(request):
    return request.param


@pytest.fixture(params=["sync", "async"])
def attempt(request, retry):
    """Calls a function with retries, and then `after` in the same context."""

    def attempt(function, attempts=3, after=lambda: None):
        async def function_async():
            return function()

        async def main():
            try:
                return await retry(attempts)(function_async)()
            finally:
                after()

        if request.param == "async":
            return asyncio.run(main())
        try:
            return retry(attempts)(function)()
        finally:
            after()

    return attempt


def flaky(failures):
    outcomes = iter([OSError] * failures)

    def function():
        for error in outcomes:
            raise error
        return "tea"

    return function


def test_it_waits_for_the_hint_and_otherwise_backs_off(attempt, breaker, sleeps):
    assert attempt(breaker(flaky(3)), attempts=5) == "tea"
    assert sleeps[:3] == [BACKOFF] * 3
    assert 10 - BACKOFF <= sleeps[3] < 20


def test_a_short_hint_does_not_shorten_the_backoff(attempt, sleeps):
    def rejected():
        raise Rejected("supplier", "open", 0.01)

    with pytest.raises(Rejected):
        attempt(rejected)
    assert sleeps == [BACKOFF] * 2


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_forced_circuit_is_never_retried(attempt, breaker, sleeps, wrapped):
    def call():
        try:
            breaker.call(str)
        except Rejected as rejection:
            if wrapped:
                raise OSError from rejection
            raise

    breaker.force_open()
    with pytest.raises(OSError if wrapped else Rejected):
        attempt(call)
    assert (sleeps, breaker.snapshot().rejected) == ([], 1)


@pytest.mark.parametrize("failures", [0, 1, 2, 3])
def test_later_attempts_are_retries_and_what_follows_is_not(attempt, make, failures):
    breaker, marks = make(consecutive_failures=9, limits=Limits(max_retries=1)), []
    note = breaker(lambda: marks.append(breaker.limits.usage("retry").in_use))
    function = flaky(failures)
    with contextlib.suppress(OSError):
        attempt(lambda: note() or function(), after=note)
    assert marks == [0, *[1] * min(failures, 2), 0]


def test_an_inner_loop_leaves_the_outer_mark(attempt, retry, make):
    breaker, marks, outer = make(limits=Limits(max_retries=1)), [], flaky(1)
    note = breaker(lambda: marks.append(breaker.limits.usage("retry").in_use))

    def function():
        retry(2)(flaky(1))()
        note()
        outer()

    attempt(function, after=note)
    assert marks == [0, 1, 0]


def test_retry_limits_apply_through_a_protected_client(attempt, make, supplier):
    supplier.status = 503
    breaker = make(limits=Limits(max_retries=0))
    with tripword.httpx.protect(httpx.Client(trust_env=False), breaker) as client:
        with pytest.raises(Rejected) as caught:
            attempt(lambda: client.get(supplier.url).raise_for_status())
        assert (caught.value.resource, supplier.calls) == ("retry", 1)
        assert client.get(supplier.url).status_code == 503


@pytest.mark.parametrize(
    "loop",
    [
        lambda: tenacity.Retrying(wait=wait_for_breaker()),
        lambda: stamina.retry_context(on=rejections_and(OSError)),
    ],
)
def test_blocks_are_marked_too(make, loop):
    breaker, marks, function = make(limits=Limits(max_retries=1)), [], flaky(1)
    for attempt in loop():
        with attempt, breaker.acquire():
            marks.append(breaker.limits.usage("retry").in_use)
            function()
    assert marks == [0, 1]


def test_stamina_keeps_the_users_own_hook(sleeps):
    on = rejections_and(lambda error: 7.0 if isinstance(error, OSError) else False)
    assert stamina.retry(on=on)(flaky(1))() == "tea"
    with pytest.raises(ZeroDivisionError):
        stamina.retry(on=on)(lambda: 1 / 0)()
    assert sleeps == [7]


def test_staminas_hook_fails_loudly_if_it_cannot_find_its_loop():
    with pytest.raises(TypeError, match="stamina"):
        rejections_and(OSError)(OSError())
