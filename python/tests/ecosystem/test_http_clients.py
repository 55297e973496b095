"""What every protected HTTP client does, against real servers."""

import contextlib
import pickle
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import aiohttp
import httpx
import pytest
import requests
from http_clients import ASYNC_CLIENTS, CLIENTS, Aiohttp
from loopback import BODY, PATIENCE, outcomes, wait_until

import tripword
import tripword.httpx
import tripword.requests
from tripword import Breaker, Limits, Registry, prometheus_text

only_async = pytest.mark.parametrize("kind", ASYNC_CLIENTS)


@pytest.fixture
def breakers(clock):
    return Registry(consecutive_failures=3, cool_down=10, probes=1, clock=clock)


@pytest.fixture(params=CLIENTS)
def kind(request):
    return request.param


@pytest.fixture
def connect(kind):
    with contextlib.ExitStack() as stack:
        yield lambda breakers, **settings: kind(breakers, stack, **settings)


@pytest.fixture
def client(connect, breakers):
    return connect(breakers)


def test_statuses_are_classified_and_responses_come_back_unchanged(client, supplier, breakers):
    for supplier.status in (200, 404, 400, 401, 408, 200, 429, 503):
        response = client.send(supplier.url)
        assert (response.status_code, response.content) == (supplier.status, BODY)
    assert outcomes(breakers[supplier.url]) == {"successes": 3, "ignored": 2, "failures": 3}


def test_a_rejection_is_the_clients_own_error_too(client, supplier):
    supplier.status = 500
    for _ in range(3):
        client.send(supplier.url)
    with pytest.raises(client.error) as caught:
        client.send(f"{supplier.url}/stock")
    assert supplier.calls == 3
    if not isinstance(client, Aiohttp):
        assert str(caught.value.request.url) == f"{supplier.url}/stock"
    for rejection in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert isinstance(rejection, tripword.Rejected) and type(rejection) is client.rejected
        assert (rejection.name, rejection.reason) == (supplier.url, "open")
        assert (rejection.retry_after, rejection.not_before) == (10, caught.value.not_before)
        assert supplier.url in str(rejection)


def test_each_origin_trips_and_recovers_alone(client, start_supplier, breakers, clock):
    sick, well = start_supplier(), start_supplier()
    sick.status = 500
    for path in "abc":
        client.send(f"{sick.url}/{path}")
    assert client.send(well.url).status_code == 200
    assert (breakers[sick.url].state, breakers[well.url].state) == ("open", "closed")
    sick.status = 200
    clock.advance(10)
    client.send(sick.url)
    assert breakers[sick.url].state == "closed"


def test_each_hop_of_a_redirect_counts_for_its_own_origin(client, start_supplier, breakers):
    first, second = start_supplier(), start_supplier()
    first.status, first.headers, second.status = 302, {"Location": second.url}, 500
    client.send(first.url)
    assert outcomes(breakers[first.url]) == {"successes": 1}
    assert outcomes(breakers[second.url]) == {"failures": 1}


@pytest.mark.parametrize("where", ["headers", "body"])
def test_a_timeout_fails(client, supplier, breakers, where):
    supplier.body = "stalled"
    if where == "headers":
        supplier.hold()
    with pytest.raises(client.error):
        client.send(supplier.url, timeout=0.1)
    assert outcomes(breakers[supplier.url]) == {"failures": 1}


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_counts_once_whether_it_is_whole_or_cut(client, supplier, breakers, chunked):
    supplier.chunked = chunked
    assert client.send(supplier.url).content == BODY
    client.send(supplier.url, "HEAD")
    supplier.body = "cut"
    with pytest.raises(client.error):
        client.send(supplier.url)
    assert outcomes(breakers[supplier.url]) == {"successes": 2, "failures": 1}


@pytest.mark.parametrize("chunked", [False, True])
def test_a_stream_holds_its_slot_and_succeeds_when_closed_early(connect, supplier, chunked):
    supplier.chunked, supplier.body = chunked, "stalled"
    breakers = Registry(limits=Limits(max_requests=1))
    client = connect(breakers)
    with contextlib.ExitStack() as stream:
        stream.enter_context(client.stream(supplier.url))()
        with pytest.raises(client.rejected) as caught:
            client.send(supplier.url)
    assert (caught.value.reason, caught.value.resource) == ("overloaded", "request")
    assert outcomes(breakers[supplier.url]) == {"successes": 1}


def test_an_error_of_our_own_upload_is_ignored(client, supplier, breakers):
    def chunks():
        yield b"half"
        raise KeyError("ours")

    supplier.hold()
    with pytest.raises((KeyError, aiohttp.ClientConnectionError)):
        client.upload(supplier.url, chunks())
    assert outcomes(breakers[supplier.url]) == {"ignored": 1}


@pytest.mark.parametrize(
    "header, least, most",
    [
        (lambda: "120", 120, 120),
        (lambda: formatdate(time.time() + 500, usegmt=True), 500 - PATIENCE, 500),
        (lambda: "soon", 10, 10),
        (lambda: "9" * 18, 600, 600),
    ],
    ids=["seconds", "date", "nonsense", "huge"],
)
def test_retry_after_sets_the_cool_down(client, supplier, header, least, most):
    supplier.status, supplier.headers = 503, {"Retry-After": header()}
    for _ in range(3):
        client.send(supplier.url)
    with pytest.raises(client.rejected) as caught:
        client.send(supplier.url)
    assert least <= caught.value.retry_after <= most


def test_credentials_never_reach_a_name(client, supplier, breakers, caplog):
    supplier.status = 500
    url = supplier.url.replace("//", "//ann:hunter2@") + "/hunter2?key=hunter2#hunter2"
    for _ in range(3):
        client.send(url)
    with pytest.raises(client.rejected) as caught:
        client.send(url)
    assert list(breakers) == [supplier.url]
    logged = [record.getMessage() for record in caplog.records if "tripword" in record.name]
    assert logged
    for shown in (str(caught.value), repr(caught.value), prometheus_text(breakers), *logged):
        assert "hunter2" not in shown


@pytest.mark.parametrize(
    "url, name",
    [
        ("HTTP://Shop.Example:80/a", "http://shop.example"),
        ("https://shop.example:443?a@b", "https://shop.example"),
        ("https://a:b%40c@shop.example:80", "https://shop.example:80"),
        ("http://[::1]:8080/", "http://[::1]:8080"),
        ("http://bücher.example/", "http://xn--bcher-kva.example"),
        ("http://" + "a." * 1000 + "example/", "http://" + "a." * 127 + "a"),
    ],
    ids=range(6),
)
def test_an_origin_has_one_name_in_every_client(url, name):
    class Canned(requests.adapters.BaseAdapter):
        def send(self, request, **options):
            response = requests.Response()
            response.status_code = 200
            return response

    transport = tripword.httpx.Transport(None, httpx.MockTransport(lambda _: httpx.Response(200)))
    httpx.Client(transport=transport).get(url)
    adapter = tripword.requests.Adapter(None, Canned())
    adapter.send(requests.Request("GET", url).prepare())
    for breakers in (transport.breakers, adapter.breakers):
        assert list(breakers) == [name]
        assert outcomes(breakers[name]) == {"successes": 1}


def test_a_full_registry_rejects_a_new_origin_until_there_is_room(connect, supplier):
    breakers = Registry(max_breakers=1)
    breakers["other"].force_open()
    client = connect(breakers)
    with pytest.raises(client.rejected) as caught:
        client.send(supplier.url)
    assert (caught.value.name, caught.value.reason) == (supplier.url, "overloaded")
    breakers["other"].reset()
    assert client.send(supplier.url).status_code == 200


def test_a_response_that_is_kept_does_not_keep_its_breaker(connect, start_supplier):
    client = connect(Registry(max_breakers=1))
    kept = [client.send(start_supplier().url) for _ in range(3)]
    assert [response.status_code for response in kept] == [200] * 3


@pytest.mark.parametrize("where", ["headers", "body"])
def test_an_error_that_is_kept_does_not_keep_its_breaker(connect, start_supplier, where):
    client = connect(Registry(max_breakers=1))
    broken = start_supplier()
    broken.body = "cut"
    if where == "headers":
        broken.status = 1000
    with pytest.raises(client.error) as kept:
        client.send(broken.url)
    assert client.send(start_supplier().url).status_code == 200
    assert kept.value.__traceback__


def test_the_registrys_exception_rules_apply(connect, supplier):
    breakers = Registry(ignore=lambda error: "Timeout" in type(error).__name__)
    client = connect(breakers)
    supplier.hold()
    with pytest.raises(client.error):
        client.send(supplier.url, timeout=0.05)
    assert outcomes(breakers[supplier.url]) == {"ignored": 1}


def test_the_package_imports_no_integration_unasked():
    extras = "aiohttp anthropic httpx httpx2 openai requests prometheus_client opentelemetry"
    program = f"import sys, tripword; assert not sys.modules.keys() & set({extras.split()})"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_refused_connection_fails(client, breakers, deaf_url):
    with pytest.raises(client.error):
        client.send(deaf_url, "POST")
    assert outcomes(breakers[deaf_url]) == {"failures": 1}


def test_the_status_that_opened_the_circuit_is_named(client, supplier, breakers):
    supplier.status = 503
    for _ in range(3):
        client.send(supplier.url)
    with pytest.raises(client.rejected, match="HTTP 503"):
        client.send(supplier.url)


def test_429_is_throttled_and_so_starts_no_streak(connect, supplier):
    breaker = Breaker("supplier")
    client = connect(breaker)
    for supplier.status in (200, 429, 503):
        client.send(supplier.url)
    assert (breaker.snapshot().failures, breaker.snapshot().consecutive_failures) == (2, 1)


def test_one_breaker_guards_every_origin(connect, start_supplier, breaker):
    client = connect(breaker)
    for _ in range(2):
        client.send(start_supplier().url)
    assert outcomes(breaker) == {"successes": 2}


def test_a_request_through_a_proxy_counts_for_its_origin(connect, breakers, supplier, deaf_url):
    supplier.status = 503
    client = connect(breakers, proxy=supplier.url)
    for _ in range(3):
        client.send(deaf_url)
    with pytest.raises(client.rejected):
        client.send(deaf_url)
    assert (supplier.calls, list(breakers)) == (3, [deaf_url])


def test_protecting_twice_guards_once(client, supplier, breakers):
    assert client.module.protect(client.client, breakers) is client.client
    with pytest.raises(ValueError, match="already protected"):
        client.module.protect(client.client, Registry())
    client.send(supplier.url)
    assert outcomes(breakers[supplier.url]) == {"successes": 1}


def test_what_cannot_be_protected_is_refused(client, breakers):
    with pytest.raises(TypeError, match="cannot protect"):
        client.module.protect(object(), breakers)
    with pytest.raises(TypeError, match="a Registry or a Breaker"):
        client.module.protect(client.client, "supplier")


def test_a_limit_on_connections_is_refused_since_it_would_not_apply(client):
    limits = Limits(max_connections=1)
    for breakers in (Registry(limits=limits), Breaker("supplier", limits=limits)):
        with pytest.raises(ValueError, match="max_connections"):
            client.module.protect(client.client, breakers)


def test_the_breakers_own_classify_and_retry_after_win(connect, supplier, make):
    breaker = make(classify=lambda response: response.headers["Verdict"], retry_after=lambda _: 77)
    client = connect(breaker)
    supplier.status, supplier.headers = 503, {"Verdict": "success"}
    client.send(supplier.url)
    supplier.status, supplier.headers = 200, {"Verdict": "failure", "Retry-After": "20"}
    for _ in range(3):
        client.send(supplier.url)
    assert outcomes(breaker) == {"successes": 1, "failures": 3}
    assert breaker.snapshot().time_left == 77


def test_the_exported_classification_serves_a_guarded_function(connect, supplier, make, deaf_url):
    client = connect(Registry(consecutive_failures=99))
    breaker = make(**client.module.CLASSIFICATION)
    with pytest.raises(KeyError):
        breaker.call({}.__getitem__, "ours")
    supplier.status = 404
    with pytest.raises(client.error):
        breaker.call(lambda: client.send(supplier.url).raise_for_status())
    with pytest.raises(client.error):
        breaker.call(client.send, deaf_url)
    supplier.status, supplier.headers = 503, {"Retry-After": "50"}
    breaker.call(client.send, supplier.url)
    with pytest.raises(client.error):
        breaker.call(lambda: client.send(supplier.url).raise_for_status())
    assert outcomes(breaker) == {"ignored": 1, "successes": 1, "failures": 3}
    assert breaker.snapshot().time_left == 50


@pytest.mark.parametrize("chunked", [False, True])
def test_a_streams_reader_may_take_its_time(connect, supplier, make, clock, chunked):
    supplier.body, supplier.chunked = "stalled", chunked
    breaker = make(slow_call=1, call_timeout=PATIENCE)
    with connect(breaker).stream(supplier.url) as read:
        clock.advance(2 * PATIENCE)
        first = read()
        clock.advance(2 * PATIENCE)
        breaker.acquire().ignore()
        supplier.resume()
        assert first + b"".join(iter(read, b"")) == BODY
    assert outcomes(breaker) == {"successes": 1, "ignored": 1}


def test_a_late_answer_is_slow(connect, supplier, make, clock):
    breaker = make(slow_call=1)
    supplier.hold()
    with ThreadPoolExecutor() as threads:
        answer = threads.submit(connect(breaker).send, supplier.url)
        wait_until(lambda: supplier.calls)
        clock.advance(1)
        supplier.release()
        assert answer.result().content == BODY
    assert outcomes(breaker) == {"failures": 1}


def test_a_gap_past_call_timeout_fails_while_it_lasts(connect, supplier, make, clock):
    def has_failed():
        clock.advance(PATIENCE)
        breaker.acquire().ignore()
        return breaker.snapshot().failures

    supplier.body = "stalled"
    breaker = make(call_timeout=PATIENCE)
    with connect(breaker).stream(supplier.url) as read, ThreadPoolExecutor() as threads:
        read()
        threads.submit(read)
        try:
            wait_until(has_failed)
        finally:
            supplier.resume()
    assert outcomes(breaker).keys() == {"failures", "ignored"}
    assert breaker.snapshot().failures == 1


@only_async
@pytest.mark.parametrize("where", ["headers", "body"])
def test_call_timeout_cancels_an_async_request(connect, supplier, where):
    supplier.body = "stalled"
    if where == "headers":
        supplier.hold()
    breaker = Breaker("supplier", call_timeout=0.1)
    client = connect(breaker)
    with pytest.raises(client.timeout, match="call_timeout"):
        client.send(supplier.url)
    assert outcomes(breaker) == {"failures": 1}


@only_async
@pytest.mark.parametrize("where", ["headers", "body"])
def test_a_cancelled_request_is_abandoned(connect, supplier, make, where):
    supplier.body = "stalled"
    if where == "headers":
        supplier.hold()
    breaker = make(limits=Limits(max_requests=1))
    client = connect(breaker)
    task = client.portal.start_task_soon(client.request, supplier.url)
    wait_until(lambda: supplier.calls)
    time.sleep(0.05)
    task.cancel()
    assert wait_until(lambda: outcomes(breaker)) == {"abandoned": 1}
    wait_until(lambda: breaker.limits.usage().in_use == 0)


@pytest.mark.parametrize("kind", [kind for kind in CLIENTS if kind.has_pool_timeout])
def test_the_clients_own_pool_still_applies_and_is_not_the_origins_fault(
    connect, supplier, breaker
):
    supplier.body = "stalled"
    client = connect(breaker, connections=1)
    with client.stream(supplier.url), pytest.raises(client.error):
        client.send(supplier.url, timeout=0.01)
    assert (supplier.calls, outcomes(breaker)) == (1, {"successes": 1, "ignored": 1})


def test_requests_wait_their_turn_for_a_slot(connect, supplier):
    limits = Limits(max_requests=1, max_pending_requests=4, pending_timeout=PATIENCE)
    breaker = Breaker("supplier", limits=limits)
    supplier.hold()
    with ThreadPoolExecutor(5) as threads:
        answers = threads.map(connect(breaker).send, [supplier.url] * 5)
        wait_until(lambda: limits.usage("pending").in_use == 4)
        supplier.release()
        assert [answer.content for answer in answers] == [BODY] * 5
    assert (outcomes(breaker), limits.usage().peak) == ({"successes": 5}, 1)


def test_no_ending_leaks_a_slot_or_a_connection(connect, supplier, make):
    breaker = make(consecutive_failures=99, limits=Limits(max_requests=1))
    client = connect(breaker, connections=1)
    for supplier.status in (200, 404, 400, 429, 503):
        for supplier.body in ("whole", "cut"):
            with contextlib.suppress(client.error):
                client.send(supplier.url)
            with client.stream(supplier.url):
                pass
    assert (supplier.calls, breaker.limits.usage().in_use) == (20, 0)
