"""The OpenAI and Anthropic SDKs, against a server that speaks their APIs."""

import contextlib
import gc
import inspect
import json
import pickle

import anthropic
import httpx
import httpx2
import openai
import pytest
from anyio.from_thread import start_blocking_portal
from loopback import PATIENCE, outcomes

import tripword.anthropic
import tripword.httpx2
import tripword.openai
from tripword import Breaker, Limits, Registry

QUESTION = {"model": "small", "max_tokens": 9, "messages": [{"role": "user", "content": "Tea?"}]}
KEY = "dummy-key"


def event(data, name=None):
    return (f"event: {name}\n" if name else "").encode() + f"data: {json.dumps(data)}\n\n".encode()


class Sdk:
    """One SDK's client, sync or async, behind a blocking interface."""

    def __init__(self, server, portal, is_async):
        self.server, self.portal, self.is_async = server, portal, is_async
        self.clients = []
        self.answer()

    def connect(self, breakers, max_retries=0, **settings):
        build = getattr(self.library, "Async" * self.is_async + type(self).__name__)
        settings = {"base_url": self.server.url, "timeout": PATIENCE} | settings
        self.clients.append(build(api_key=KEY, max_retries=max_retries, **settings))
        return self.module.protect(self.clients[-1], breakers)

    def run(self, function, *args, **kwargs):
        async def run():
            result = function(*args, **kwargs)
            return await result if inspect.isawaitable(result) else result

        return self.portal.call(run) if self.is_async else function(*args, **kwargs)

    def ask(self, client, **options):
        return self.run(self.resource(client).create, **QUESTION, **options)

    def next(self, stream):
        return self.run(anext if self.is_async else next, stream, None)

    def read(self, client):
        stream = self.ask(client, stream=True)
        return list(iter(lambda: self.next(stream), None))

    def answer(self, status=200, **headers):
        self.server.status, self.server.chunked = status, False
        self.server.headers = {"Content-Type": "application/json", "retry-after-ms": "1"} | headers
        self.server.content = b"{", json.dumps(self.reply)[1:].encode()

    def stream(self, body="whole", error=None):
        self.server.headers, self.server.chunked = {"Content-Type": "text/event-stream"}, True
        failure = event({"type": "error", "error": {"type": error, "message": "no"}}, "error")
        self.server.content = self.token, failure if error else self.token + self.end
        self.server.body = body


class OpenAI(Sdk):
    library, module = openai, tripword.openai
    resource = staticmethod(lambda client: client.chat.completions)
    reply = {"id": "1", "choices": [{"index": 0, "message": {"content": "Yes"}}]}  # noqa: RUF012
    token = event({"id": "1", "choices": [{"index": 0, "delta": {"content": "Yes"}}]})
    end = b"data: [DONE]\n\n"


class Anthropic(Sdk):
    library, module = anthropic, tripword.anthropic
    resource = staticmethod(lambda client: client.messages)
    reply = {"id": "1", "content": [{"type": "text", "text": "Yes"}]}  # noqa: RUF012
    token = event(
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Yes"}},
        "content_block_delta",
    )
    end = b""


@pytest.fixture(params=[False, True], ids=["sync", "async"])
def is_async(request):
    return request.param


@pytest.fixture(params=[OpenAI, Anthropic])
def sdk(request, supplier, is_async):
    with start_blocking_portal() as portal:
        sdk = request.param(supplier, portal, is_async)
        yield sdk
        for client in sdk.clients:
            sdk.run(client.close)


def test_an_outage_opens_the_breaker_and_recovery_closes_it(sdk, supplier, breaker, clock):
    client = sdk.connect(breaker, max_retries=2)
    sdk.answer(529)
    with pytest.raises(sdk.library.APIStatusError):
        sdk.ask(client)
    assert (breaker.state, breaker.snapshot().last_failure) == ("open", "HTTP 529")
    sdk.answer()
    clock.advance(10)
    assert sdk.ask(client).id == "1"
    assert (breaker.state, supplier.calls) == ("closed", 4)


def test_a_rejection_is_a_connection_error_that_is_not_retried(sdk, supplier, breaker):
    client = sdk.connect(breaker, max_retries=5)
    sdk.answer(500)
    with pytest.raises(sdk.library.APIConnectionError) as caught:
        sdk.ask(client)
    assert (supplier.calls, breaker.snapshot().rejected) == (3, 1)
    for rejection in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert isinstance(rejection, tripword.Rejected)
        assert (rejection.reason, rejection.retry_after) == ("open", 10)
        assert (rejection.message, rejection.body) == (str(rejection), None)
        assert str(rejection.request.url).startswith(supplier.url)
    if sdk.library is openai:
        assert KEY.encode() not in pickle.dumps(caught.value)


def test_a_hang_and_a_refused_connection_fail(sdk, supplier, breaker, deaf_url):
    supplier.hold()
    with pytest.raises(sdk.library.APITimeoutError):
        sdk.ask(sdk.connect(breaker, timeout=0.05))
    with pytest.raises(sdk.library.APIConnectionError):
        sdk.ask(sdk.connect(breaker, base_url=deaf_url))
    assert outcomes(breaker) == {"failures": 2}


@pytest.mark.parametrize("is_async", [True])
def test_call_timeout_cuts_a_gap_short(sdk):
    breaker = Breaker("model", call_timeout=0.1)
    sdk.stream("stalled")
    with pytest.raises(sdk.library.APITimeoutError):
        sdk.read(sdk.connect(breaker))
    assert outcomes(breaker) == {"failures": 1}


def test_the_callers_mistakes_never_open_it(sdk, breaker):
    client = sdk.connect(breaker)
    for status in (400, 401, 403, 413, 422, 404):
        sdk.answer(status)
        with pytest.raises(sdk.library.APIStatusError):
            sdk.ask(client)
    assert outcomes(breaker) == {"ignored": 5, "successes": 1}


@pytest.mark.parametrize("where", ["status", "event"])
def test_a_rate_limit_is_throttled_and_so_starts_no_streak(sdk, where):
    breaker = Breaker("model")
    client = sdk.connect(breaker)
    sdk.ask(client)
    sdk.answer(429) if where == "status" else sdk.stream(error="rate_limit_error")
    with pytest.raises(sdk.library.APIError):
        sdk.read(client)
    assert (breaker.snapshot().failures, breaker.snapshot().consecutive_failures) == (1, 0)


def test_the_sdks_retries_are_marked(sdk, supplier, make):
    client = sdk.connect(make(limits=Limits(max_retries=0)), max_retries=2)
    sdk.answer(500)
    with pytest.raises(tripword.Rejected) as caught:
        sdk.ask(client)
    assert (caught.value.resource, supplier.calls) == ("retry", 1)


def test_a_long_stream_holds_its_slot_and_is_not_slow(sdk, supplier, make, clock):
    breaker = make(slow_call=1, limits=Limits(max_requests=1))
    sdk.stream("stalled")
    stream = sdk.ask(sdk.connect(breaker), stream=True)
    assert sdk.next(stream)
    clock.advance(60)
    assert breaker.limits.usage().in_use == 1
    supplier.resume()
    assert sdk.next(stream) and not sdk.next(stream)
    assert (outcomes(breaker), breaker.limits.usage().in_use) == ({"successes": 1}, 0)


@pytest.mark.parametrize(
    "body, error, outcome",
    [
        ("cut", None, "failures"),
        ("whole", "overloaded_error", "failures"),
        ("whole", "server_error", "failures"),
        ("whole", "invalid_request_error", "ignored"),
    ],
)
def test_a_stream_that_breaks_counts_though_its_status_was_200(sdk, make, body, error, outcome):
    breaker, outer = make(limits=Limits(max_requests=1)), make(**sdk.module.CLASSIFICATION)
    sdk.stream(body, error)
    with pytest.raises(sdk.library.APIError):
        outer.call(sdk.read, sdk.connect(breaker))
    assert outcomes(breaker) == outcomes(outer) == {outcome: 1}
    assert breaker.limits.usage().in_use == 0


def test_an_error_that_is_being_handled_does_not_fail_the_next_stream(sdk, breaker):
    client = sdk.connect(breaker)
    sdk.stream(error="overloaded_error")
    try:
        sdk.read(client)
    except sdk.library.APIError:
        sdk.stream()
        assert len(sdk.read(client)) == 2
    assert outcomes(breaker) == {"failures": 1, "successes": 1}


def test_a_stream_that_is_closed_early_succeeds(sdk, make):
    breaker = make(limits=Limits(max_requests=1))
    sdk.stream("stalled")
    stream = sdk.ask(sdk.connect(breaker), stream=True)
    sdk.next(stream)
    sdk.run(stream.close)
    assert (outcomes(breaker), breaker.limits.usage().in_use) == ({"successes": 1}, 0)


def test_copies_and_raw_responses_are_guarded_once(sdk, supplier):
    breakers = Registry()
    client = sdk.module.protect(sdk.connect(breakers), breakers)
    with pytest.raises(ValueError, match="already protected"):
        sdk.module.protect(client, Registry())
    sdk.ask(client.with_options(timeout=PATIENCE))
    gc.collect()
    sdk.run(sdk.resource(client).with_raw_response.create, **QUESTION)
    assert outcomes(breakers[supplier.url]) == {"successes": 2}


def test_a_copy_with_another_http_client_is_guarded(sdk, breaker):
    client = sdk.connect(breaker).with_options(timeout=PATIENCE)
    http = httpx2.AsyncClient() if sdk.is_async else httpx2.Client()
    sdk.clients.append(client := client.copy(http_client=http))
    sdk.ask(client.with_options(max_retries=0))
    assert outcomes(breaker) == {"successes": 1}


@pytest.mark.parametrize("is_async", [False])
def test_an_http_client_may_be_shared(sdk, supplier, make):
    first, second = make(), make()
    with httpx2.Client() as http:
        sdk.ask(sdk.connect(first, http_client=http))
        sdk.ask(sdk.connect(second, http_client=http))
        http.get(supplier.url)
        assert outcomes(first) == outcomes(second) == {"successes": 1}
        client = sdk.connect(first, http_client=tripword.httpx2.protect(http, first))
        first.force_open()
        with pytest.raises(sdk.module.Rejected):
            sdk.ask(client)


@pytest.mark.parametrize("sdk, is_async", [(OpenAI, False)], indirect=["sdk"])
def test_openai_may_run_on_httpx(sdk, supplier, breaker):
    client = sdk.connect(breaker, http_client=httpx.Client())
    sdk.stream()
    sdk.read(client)
    sdk.stream("cut")
    with pytest.raises(openai.APIConnectionError):
        sdk.read(client)
    assert outcomes(breaker) == {"successes": 1, "failures": 1}


@pytest.mark.parametrize("sdk, is_async", [(Anthropic, False)], indirect=["sdk"])
def test_anthropics_middleware_does_not_make_it_retry_a_rejection(sdk, breaker):
    client = sdk.connect(breaker, max_retries=5, middleware=[lambda request, send: send(request)])
    breaker.force_open()
    with pytest.raises(tripword.anthropic.Rejected):
        sdk.ask(client)
    assert breaker.snapshot().rejected == 1


@pytest.mark.parametrize("sdk, is_async", [(Anthropic, False)], indirect=["sdk"])
def test_a_release_that_would_retry_a_rejection_is_refused(sdk, breaker, monkeypatch):
    monkeypatch.delattr(anthropic._base_client, "errors_not_to_retry")
    with pytest.raises(TypeError, match="errors_not_to_retry"):
        sdk.connect(breaker)


def test_the_exported_classification_knows_the_sdks_errors(sdk, make):
    breaker = make(**sdk.module.CLASSIFICATION)
    client = sdk.connect(make(consecutive_failures=99))
    for status in (200, 404, 400, 500, 429, 503):
        sdk.answer(status, **{"Retry-After": "40"})
        with contextlib.suppress(sdk.library.APIStatusError):
            breaker.call(sdk.ask, client)
    assert outcomes(breaker) == {"successes": 2, "ignored": 1, "failures": 3}
    assert breaker.snapshot().time_left == 40


def test_another_kind_of_client_is_refused(sdk, breaker):
    other = anthropic.Anthropic if sdk.library is openai else openai.OpenAI
    with other(api_key=KEY, base_url=sdk.server.url) as wrong:
        for client in (object(), wrong):
            with pytest.raises(TypeError, match="cannot protect"):
                sdk.module.protect(client, breaker)
