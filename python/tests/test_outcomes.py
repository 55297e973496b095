"""Permits, classifiers and rejections."""

import asyncio
import contextlib
import copy
import gc
import json
import pickle
import traceback
import weakref
from datetime import datetime, timedelta, timezone

import pytest
from support import Down, down, ended, trip

from tripword import Outcome, Reason, Rejected, parse_retry_after
from tripword._native import settle, settle_error


def throw(error):
    raise error


class Halt(BaseException):
    pass


@pytest.mark.parametrize(
    ("options", "error", "tally"),
    [
        ({}, Down(), "failures"),
        ({}, KeyboardInterrupt(), "ignored"),
        ({}, SystemExit(), "ignored"),
        ({}, GeneratorExit(), "ignored"),
        ({}, Rejected("other", "open"), "ignored"),
        ({}, asyncio.CancelledError(), "abandoned"),
        ({}, Halt(), "abandoned"),
        ({"fail_on": Halt}, Halt(), "failures"),
        ({"fail_on": BaseException}, asyncio.CancelledError(), "abandoned"),
        ({"fail_on": lambda error: True}, asyncio.CancelledError(), "abandoned"),
        ({"fail_on": OSError}, Down(), "ignored"),
        ({"fail_on": (OSError, Down)}, TimeoutError(), "failures"),
        ({"fail_on": lambda error: error.args}, Down(503), "failures"),
        ({"fail_on": lambda error: error.args}, Down(), "ignored"),
        ({"fail_on": (Down, OSError), "succeed_on": Down}, Down(), "successes"),
        ({"fail_on": (Down, OSError), "succeed_on": Down, "ignore": Down}, Down(), "ignored"),
    ],
)
def test_an_exception_is_classified_and_reaches_the_caller(make, options, error, tally):
    breaker = make(**options)
    with pytest.raises(type(error)) as caught:
        breaker.call(throw, error)
    assert caught.value is error
    with pytest.raises(type(error)), breaker.acquire():
        raise error
    assert ended(breaker) == {tally: 2}


@pytest.mark.parametrize("key", ["fail_on", "succeed_on", "ignore", "classify_error"])
def test_a_broken_classifier_is_logged_once_a_minute_and_the_default_decides(
    make, clock, caplog, key
):
    breaker = make(classify=lambda value: value, **{key: lambda error: error.response.status})
    for pause in (0, 59, 1):
        clock.advance(pause)
        assert breaker.call(lambda: True) is True
        with pytest.raises(Down):
            breaker.call(down)
    assert ended(breaker) == {"successes": 3, "failures": 3}
    assert [record.exc_info[0] for record in caplog.records] == [TypeError, AttributeError] * 2
    assert "the result of classify = True is not allowed" in caplog.text


@pytest.mark.parametrize(
    "key", ["fail_on", "succeed_on", "ignore", "classify", "classify_error", "retry_after"]
)
def test_a_classifier_with_the_wrong_parameters_is_refused(make, key):
    for wrong in (lambda kind, error: True), (lambda: True), (lambda error, *, other: True):
        with pytest.raises(TypeError, match=f"{key} must take one argument"):
            make(**{key: wrong})


@pytest.mark.parametrize(
    "options",
    [
        {"fail_on": OSError, "succeed_on": Exception},
        {"fail_on": (TimeoutError, KeyError), "succeed_on": OSError, "ignore": LookupError},
        {"fail_on": OSError, "ignore": Exception, "classify": str},
        {"fail_on": callable, "ignore": BaseException},
        {"ignore": Exception},
        {"fail_on": ()},
    ],
)
def test_settings_that_can_never_count_a_failure_are_refused(make, options):
    with pytest.raises(ValueError, match="could ever count"):
        make(**options)


def test_exceptions_may_all_be_excused_if_something_else_can_fail(make, clock):
    slow, judged = make(ignore=Exception, slow_call=1), make(ignore=Exception, classify=str)
    slow.call(clock.advance, 1), judged.call(str, "failure")
    assert ended(slow) == ended(judged) == {"failures": 1}


def test_the_recipe_for_record_exceptions_counts_the_others_as_successes(make):
    breaker = make(succeed_on=lambda error: not isinstance(error, OSError))
    for error in (OSError, OSError, KeyError, OSError, OSError, OSError):
        assert breaker.state == "closed"
        with pytest.raises(error):
            breaker.call(throw, error)
    assert breaker.state == "open"


@pytest.mark.parametrize(
    ("end", "label", "cool_down"),
    [
        (lambda permit: permit.failure(), None, 10),
        (lambda permit: permit.failure(label="refused"), "refused", 10),
        (lambda permit: permit.throttled(30, label="quota"), "quota", 30),
        (lambda permit: permit.record(Outcome.THROTTLED, "30"), "throttled", 30),
        (lambda permit: permit.record(429, 30), "HTTP 429", 30),
        (lambda permit: permit.record(503, label="draining"), "draining", 10),
        (lambda permit: permit.__exit__(Down, Down("password=1"), None), "Down", 10),
    ],
)
def test_the_label_that_opened_the_circuit_is_shown_everywhere(make, caplog, end, label, cool_down):
    breaker, events = make(consecutive_failures=1), []
    breaker.on_transition(events.append)
    end(breaker.acquire())
    with pytest.raises(Rejected) as caught:
        breaker.acquire()
    twin, snapshot = pickle.loads(pickle.dumps(caught.value)), breaker.snapshot()
    assert twin.label == events[0].label == snapshot.last_failure == label
    assert (twin.retry_after, snapshot.failures) == (cool_down, 1)
    for text in str(twin), caplog.text:
        assert (label or "") in text and "password" not in text


def test_classifiers_may_answer_with_a_status_or_say_throttled(make):
    options = {"consecutive_failures": 1, "retry_after": lambda result: 30}
    by_value = make(classify=lambda status: status, **options)
    by_error = make(classify_error=lambda error: Outcome.THROTTLED, **options)
    by_value.call(int, 404), by_value.call(int, 503)
    with pytest.raises(Down):
        by_error.call(down)
    seen = [(it.last_failure, it.time_left) for it in (by_value.snapshot(), by_error.snapshot())]
    assert seen == [("HTTP 503", 30), ("Down", 30)]


@pytest.mark.parametrize(
    ("options", "usual", "tally"),
    [
        ({}, "success", "successes"),
        ({}, "throttled", "failures"),
        ({"ignore": Down}, "failure", "ignored"),
        ({"succeed_on": Down}, "failure", "successes"),
        ({"fail_on": Down}, "success", "failures"),
        ({"fail_on": OSError}, "failure", "ignored"),
        ({"fail_on": OSError}, "success", "successes"),
    ],
)
def test_named_settings_win_over_a_clients_classification(make, options, usual, tally):
    by_module, by_hook = make(**options), make(**options, classify_error=lambda error: usual)
    settle_error(by_module.acquire(), Down(), usual)
    with pytest.raises(Down):
        by_hook.call(down)
    assert ended(by_module) == ended(by_hook) == {tally: 1}


def test_a_named_classify_wins_over_a_clients_status(make):
    usual, named = make(), make(classify=lambda response: "success")
    for breaker in usual, named:
        settle(breaker.acquire(), "response", 503)
    assert (ended(usual), ended(named)) == ({"failures": 1}, {"successes": 1})


@pytest.mark.parametrize(
    ("hint", "cool_down"),
    [
        (90, 90),
        (timedelta(minutes=2), 120),
        ("45", 45),
        ("1m", 60),
        ("soon", 10),
        (1e30, 600),
        (None, 10),
        (-1, 10),
        ([], 10),
    ],
)
def test_retry_after_lengthens_the_cool_down(make, hint, cool_down):
    options = {"retry_after": lambda _: hint, "consecutive_failures": 1}
    raising, returning = make(**options), make(classify=lambda _: Outcome.FAILURE, **options)
    with pytest.raises(Down):
        raising.call(down)
    returning.call(int)
    assert raising.snapshot().time_left == returning.snapshot().time_left == cool_down


def test_a_permit_takes_one_report_and_a_bad_one_does_not_spend_it(make):
    breaker = make(consecutive_failures=1)
    with breaker.acquire() as permit:
        assert (permit.name, permit.breaker, permit.time_left) == ("supplier", breaker, None)
        with pytest.raises(ValueError, match="outcome"):
            permit.record("fine")
        with pytest.raises(ValueError, match="retry_after"):
            permit.failure(retry_after=float("nan"))
        assert repr(permit) == "<Permit of 'supplier': call in flight>"
        permit.record(Outcome.FAILURE, retry_after=30)
        permit.success()
    del permit
    assert ended(breaker) == {"failures": 1}
    assert breaker.snapshot().time_left == 30


def test_a_blocks_methods_can_be_called_by_hand(breaker):
    permit = breaker.acquire()
    leave = permit.__exit__
    assert permit.__enter__() is type(permit).__enter__(permit) is leave.__self__ is permit
    for call in (leave, lambda: leave(1, 2, 3, 4), lambda: permit.__enter__(1)):
        with pytest.raises(TypeError):
            call()
    assert leave(Down, Down(), None) is None
    assert ended(breaker) == {"failures": 1}


@pytest.mark.anyio
async def test_an_async_permit_is_awaited_or_entered(breaker):
    async with await breaker.acquire_async() as permit:
        assert not permit.is_probe
    async with contextlib.AsyncExitStack() as stack:
        await stack.enter_async_context(breaker.acquire_async())
        stack.enter_context(breaker.acquire())
    acquiring = breaker.acquire_async()
    with pytest.raises(Down):
        async with acquiring:
            raise Down
    with pytest.raises(RuntimeError, match="awaited already"):
        await acquiring
    assert ended(breaker) == {"successes": 3, "failures": 1}


def test_a_permit_that_is_dropped_while_an_error_passes_leaves_the_error_alone(make, clock):
    breaker, seen = make(consecutive_failures=1, call_timeout=1), []
    breaker.on_transition(seen.append)
    with pytest.raises(ZeroDivisionError):
        print(breaker.acquire(), clock.advance(1), 1 / 0)
    assert len(seen) == 1


def test_http_statuses_and_retry_after_headers_are_read_by_the_core():
    outcomes = [Outcome.of_http_status(status) for status in (200, 404, 400, 429, 503)]
    assert outcomes == ["success", "success", "ignored", "throttled", "failure"]
    now = datetime(2030, 1, 1, tzinfo=timezone.utc)
    assert parse_retry_after("Tue, 01 Jan 2030 00:01:00 GMT", now) == 60
    for date in "Tuesday, 01-Jan-30 00:01:00 GMT", "Tue Jan  1 00:01:00 2030":
        assert parse_retry_after(date, now) == 60
    assert [parse_retry_after(header) for header in ("7", "soon", None)] == [7, None, None]


def fields(error):
    return error.name, error.reason, error.retry_after, error.not_before, error.resource


@pytest.fixture
def rejection(breaker, clock):
    trip(breaker)
    clock.advance(2.5)
    with pytest.raises(Rejected) as caught:
        breaker.acquire()
    return caught.value


def test_a_rejection_says_who_why_and_until_when(rejection, clock):
    due = clock.wall_time + timedelta(seconds=7.5)
    assert fields(rejection) == ("supplier", "open", 7.5, due, None)
    assert rejection.reason is Reason.OPEN
    assert str(rejection) == '"supplier" rejected the call: open; retry after 7.5s'


class ClientRejected(Rejected, ConnectionError):
    pass


def test_a_rejection_survives_pickle_json_and_a_second_base(rejection):
    rejection.note = "kept"
    client = ClientRejected(*fields(rejection))
    assert isinstance(client, OSError)
    for error in (rejection, client):
        for twin in (pickle.loads(pickle.dumps(error)), copy.copy(error)):
            assert (type(twin), fields(twin)) == (type(error), fields(rejection))
            assert str(twin) == str(rejection)
        assert fields(Rejected(*json.loads(json.dumps(error.args)))) == fields(rejection)
    assert pickle.loads(pickle.dumps(rejection)).note == "kept"


def test_each_rejection_is_new_and_keeps_no_other_frames(breaker):
    trip(breaker)
    guarded = breaker(down)

    def caught(local):
        try:
            guarded()
        except Rejected as error:
            return error

    local = Down()
    first = weakref.ref(local)
    caught(local)
    del local
    errors = [caught(None) for _ in range(10_000)]
    gc.collect()
    assert first() is None
    assert len(set(map(id, errors))) == 10_000
    assert len(traceback.extract_tb(errors[-1].__traceback__)) == 1
    assert errors[-1].__context__ is None


def test_a_rejection_while_handling_an_error_is_chained_to_it(breaker):
    trip(breaker)
    with pytest.raises(Rejected) as caught:
        try:
            down()
        except Down:
            breaker.call(int)
    assert isinstance(caught.value.__context__, Down)
