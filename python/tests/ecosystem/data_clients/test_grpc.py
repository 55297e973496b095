"""gRPC channels against a real server: sync and asyncio, and all four kinds of call."""

import asyncio
import contextlib
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from backends import HOST, outcomes
from grpc import StatusCode, aio
from loopback import PATIENCE, wait_until

import tripword
from tripword import Breaker, Limits, Registry
from tripword.grpc import CLASSIFICATION, Rejected, aio_interceptors, protect

KINDS = ["unary_unary", "unary_stream", "stream_unary", "stream_stream"]
OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 100),
    ("grpc.max_receive_message_length", 1000),
]
every_kind = pytest.mark.parametrize("kind", KINDS)
streamed = pytest.mark.parametrize("kind", KINDS[1::2])
only_sync = pytest.mark.parametrize("library", [grpc], ids=["sync"])
only_async = pytest.mark.parametrize("library", [aio], ids=["asyncio"])


class Shop:
    """Does as a request says. Each word is one reply: "tea", "big", "hang" or a status code."""

    def __init__(self):
        self.port, self.calls, self.running = 0, 0, 0
        self.start()

    def start(self):
        def unary(request, context):
            return list(self.replies(request, context))[-1]

        def streaming(handler):
            return lambda requests, context: handler(b" ".join(requests), context)

        handlers = [unary, self.replies, streaming(unary), streaming(self.replies)]
        methods = {
            kind: getattr(grpc, f"{kind}_rpc_method_handler")(handler)
            for kind, handler in zip(KINDS, handlers, strict=True)
        }
        service = grpc.method_handlers_generic_handler("Shop", methods)
        self.server = grpc.server(ThreadPoolExecutor(8), [service])
        self.port = self.server.add_insecure_port(f"{HOST}:{self.port}")
        self.server.start()

    def stop(self):
        self.server.stop(None).wait()

    def replies(self, request, context):
        self.calls += 1
        ended = threading.Event()
        if not context.add_callback(ended.set):
            return
        for word in request.decode().split():
            if word == "hang":
                self.running += 1
                ended.wait(PATIENCE)
                self.running -= 1
            elif word.isupper():
                context.set_trailing_metadata(
                    [("grpc-retry-pushback-ms", "60000")] * ("RES" in word)
                )
                context.abort(StatusCode[word], "no")
            yield b"x" * 2000 if word == "big" else b"tea"


@pytest.fixture
def shop():
    shop = Shop()
    yield shop
    shop.stop()


@pytest.fixture(params=[grpc, aio], ids=["sync", "asyncio"])
def library(request):
    return request.param


@pytest.fixture
def connect(library, shop, run):
    channels = []

    def connect(breakers, **options):
        channels.append(library.insecure_channel(f"{HOST}:{shop.port}", OPTIONS, **options))
        return channels[-1] if breakers is None else protect(channels[-1], breakers)

    yield connect
    for channel in channels:
        run(channel.close())


def start(channel, kind, words, serializer=None, **options):
    request = iter([words.encode()]) if kind.startswith("stream") else words.encode()
    return getattr(channel, kind)(f"/Shop/{kind}", serializer)(request, **options)


def step(replies):
    return anext(aiter(replies)) if isinstance(replies, aio.Call) else next(replies)


@pytest.fixture
def call(library, run):
    """Makes a whole call, and gives its replies."""

    def call(channel, kind, words="tea", **options):
        replies = start(channel, kind, words, **options)
        if kind.endswith("unary"):
            return [run(replies)]

        async def collect():
            return [reply async for reply in replies]

        return list(replies) if library is grpc else run(collect())

    return call


@contextlib.contextmanager
def ends_with(code):
    with pytest.raises(grpc.RpcError) as caught:
        yield caught
    assert caught.value.code() is code


@every_kind
def test_an_outage_opens_it_and_recovery_closes_it(connect, call, breaker, shop, clock, kind):
    channel = connect(breaker)
    assert call(channel, kind) == [b"tea"]
    shop.stop()
    for _ in range(3):
        with pytest.raises(grpc.RpcError):
            call(channel, kind)
    assert breaker.state == "open"
    shop.start()
    clock.advance(10)
    assert call(channel, kind, wait_for_ready=True) == [b"tea"]
    assert breaker.state == "closed"


@every_kind
def test_a_rejection_is_an_unavailable_rpc_error(connect, call, breaker, shop, kind):
    channel = connect(breaker)
    breaker.force_open()
    with ends_with(StatusCode.UNAVAILABLE) as caught:
        call(channel, kind)
    assert isinstance(caught.value, tripword.Rejected)
    assert pickle.loads(pickle.dumps(caught.value)).details() == str(caught.value)
    assert (outcomes(breaker), shop.calls) == ({"rejected": 1}, 0)


@every_kind
def test_each_code_counts_as_it_should(connect, call, make, kind):
    failing = {"UNAVAILABLE", "DEADLINE_EXCEEDED", "INTERNAL", "DATA_LOSS", "UNKNOWN"}
    for code in set(StatusCode) - {StatusCode.OK, StatusCode.CANCELLED}:
        channel = connect(breaker := make(consecutive_failures=1))
        with ends_with(code):
            call(channel, kind, f"tea {code.name}")
        failed = code.name in failing or code is StatusCode.RESOURCE_EXHAUSTED
        assert outcomes(breaker) == {"failures" if failed else "successes": 1}, code
        assert breaker.snapshot().last_failure == (code.name if failed else None)


@every_kind
def test_a_throttle_is_one_and_its_pushback_is_heeded(connect, call, make, kind):
    fixed = make(consecutive_failures=1)
    with ends_with(StatusCode.RESOURCE_EXHAUSTED) as caught:
        call(connect(fixed), kind, "RESOURCE_EXHAUSTED")
    assert fixed.snapshot().time_left == pytest.approx(60, abs=0.01)
    assert CLASSIFICATION["classify_error"](caught.value) == "throttled"


@every_kind
def test_a_hang_fails_at_the_deadline(connect, call, breaker, kind):
    with ends_with(StatusCode.DEADLINE_EXCEEDED):
        call(connect(breaker), kind, "hang", timeout=0.05)
    assert outcomes(breaker) == {"failures": 1}


@pytest.mark.parametrize(
    ("library", "kind"), [(aio, kind) for kind in KINDS] + [(grpc, kind) for kind in KINDS[::2]]
)
def test_call_timeout_cuts_a_hang_short(connect, call, make, shop, kind):
    channel = connect(breaker := make(call_timeout=0.05))
    with ends_with(StatusCode.DEADLINE_EXCEEDED):
        call(channel, kind, "hang", timeout=PATIENCE)
    assert outcomes(breaker) == {"failures": 1}
    wait_until(lambda: shop.running == 0)


@every_kind
def test_a_reply_over_our_own_limit_is_no_throttle(connect, call, breaker, kind):
    with ends_with(StatusCode.RESOURCE_EXHAUSTED):
        call(connect(breaker), kind, "big")
    assert outcomes(breaker) == {"ignored": 1}


@every_kind
@only_sync  # An asyncio channel sends an empty message in its place.
def test_a_request_that_cannot_be_serialized_is_ignored(connect, call, breaker, kind):
    with ends_with(StatusCode.INTERNAL):
        call(connect(breaker), kind, serializer=lambda request: 1 / 0)
    assert outcomes(breaker) == {"ignored": 1}


def test_an_error_in_the_callers_requests_is_no_failure(connect, breaker, run):
    with pytest.raises((grpc.RpcError, asyncio.CancelledError)):
        run(connect(breaker).stream_unary("/Shop/stream_unary")(1 / 0 for _ in "a"))
    assert outcomes(breaker) in ({"ignored": 1}, {"abandoned": 1})


@streamed
def test_a_stream_holds_its_slot_and_fails_if_it_breaks(connect, breaker, shop, run, kind):
    replies = start(connect(breaker), kind, "tea hang")
    assert run(step(replies)) == b"tea"
    assert breaker.limits.usage("request").in_use == 1
    shop.stop()
    with ends_with(StatusCode.UNAVAILABLE):
        run(step(replies))
    assert outcomes(breaker) == {"failures": 1}


@streamed
@only_sync
def test_a_long_gap_is_a_slow_call(connect, make, clock, kind):
    def late(reply):
        clock.advance(5)
        return reply

    request = iter([b"tea"]) if kind.startswith("stream") else b"tea"
    method = getattr(connect(breaker := make(slow_call=1)), kind)(f"/Shop/{kind}", None, late)
    assert list(method(request)) == [b"tea"]
    assert outcomes(breaker) == {"failures": 1}


@streamed
def test_a_slow_reader_is_no_slow_call_and_may_cancel(connect, make, clock, shop, run, kind):
    replies = start(connect(breaker := make(slow_call=1)), kind, "tea tea tea hang")
    for _ in range(3):
        clock.advance(5)
        run(step(replies))
    assert replies.cancel()
    assert outcomes(breaker) == {"successes": 1}
    wait_until(lambda: shop.running == 0)


@streamed
@only_sync  # An asyncio channel keeps a dropped call running.
def test_a_dropped_stream_frees_its_slot(connect, breaker, shop, kind):
    channel = connect(breaker)
    replies = start(channel, kind, "hang")
    wait_until(lambda: shop.running)
    del replies
    wait_until(lambda: outcomes(breaker) and not shop.running)
    assert outcomes(breaker) == {"abandoned": 1}


@only_sync
def test_futures_count(connect, breaker):
    method = connect(breaker).unary_unary("/Shop/unary_unary")
    assert method.future(b"INTERNAL").code() is StatusCode.INTERNAL
    wait_until(lambda: outcomes(breaker) == {"failures": 1})
    method.future(b"hang").cancel()
    wait_until(lambda: outcomes(breaker) == {"failures": 1, "abandoned": 1})
    breaker.force_open()
    assert isinstance(method.future(b"tea").exception(), Rejected)


@only_async
def test_the_reader_and_writer_style_works_and_queues(connect, make, run):
    breaker = make(limits=Limits(max_requests=1, max_pending_requests=9, pending_timeout=PATIENCE))
    channel = connect(breaker)

    async def talk(kind):
        call = getattr(channel, kind)(f"/Shop/{kind}")()
        await call.write(b"tea")
        await call.done_writing()
        return await call if kind == "stream_unary" else (await call.read(), await call.read())

    replies = run(asyncio.gather(*map(talk, KINDS[2:])))
    assert replies == [b"tea", (b"tea", aio.EOF)]
    assert outcomes(breaker) == {"successes": 2}


@only_async
@every_kind
def test_the_interceptors_serve_a_channel_that_is_made_elsewhere(connect, call, breaker, kind):
    call(connect(None, interceptors=aio_interceptors(breaker)), kind)
    assert outcomes(breaker) == {"successes": 1}


def test_a_registry_names_the_target_and_twice_guards_once(connect, call, shop):
    call(protect(connect(hosts := Registry()), hosts), "unary_unary")
    assert outcomes(hosts[f"grpc://{HOST}:{shop.port}"]) == {"successes": 1}


def test_the_breakers_own_settings_win(connect, call, make):
    breaker = make(fail_on=lambda error: error.code() is StatusCode.NOT_FOUND)
    with ends_with(StatusCode.NOT_FOUND):
        call(connect(breaker), "unary_unary", "NOT_FOUND")
    assert outcomes(breaker) == {"failures": 1}


@pytest.mark.parametrize("kind", KINDS[::2])
def test_the_breakers_classify_sees_the_reply(connect, call, make, kind):
    breaker = make(classify=lambda reply: "failure" if reply == b"tea" else "success")
    call(connect(breaker), kind)
    assert outcomes(breaker) == {"failures": 1}


@only_async
@every_kind
def test_a_cancelled_caller_abandons_its_call(connect, breaker, shop, run, kind):
    async def cancel():
        replies = start(connect(breaker), kind, "hang")
        task = asyncio.ensure_future(replies if kind.endswith("unary") else step(replies))
        await asyncio.to_thread(wait_until, lambda: shop.running)
        task.cancel()
        await asyncio.to_thread(wait_until, lambda: not shop.running)

    run(cancel())
    assert outcomes(breaker) == {"abandoned": 1}


def test_the_classification_serves_the_decorator(connect, call, make):
    breaker, channel = make(**CLASSIFICATION), connect(None)
    for code in (StatusCode.NOT_FOUND, StatusCode.INTERNAL):
        with ends_with(code):
            breaker.call(call, channel, "unary_unary", code.name)
    assert outcomes(breaker) == {"successes": 1, "failures": 1}


@only_async
def test_a_release_without_the_private_hook_is_refused(connect, breaker):
    channel = connect(None)
    del channel._stream_unary_interceptors
    with pytest.raises(TypeError, match="_stream_unary_interceptors"):
        protect(channel, breaker)


def test_with_default_settings_throttles_set_a_pace(connect, call, clock):
    channel = connect(breaker := Breaker("shop", clock=clock))
    for turn in range(400):
        with pytest.raises(grpc.RpcError):
            call(channel, "unary_unary", "RESOURCE_EXHAUSTED" if turn % 2 else "NOT_FOUND")
        if breaker.snapshot().learned_rate:
            break
        clock.advance(0.05)
    assert (breaker.state, bool(breaker.snapshot().learned_rate)) == ("closed", True)
