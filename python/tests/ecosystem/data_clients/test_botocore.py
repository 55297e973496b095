"""botocore against a server that speaks enough of S3."""

import os
import pickle
import struct
import zlib

import botocore.session
import pytest
from backends import outcomes
from botocore import exceptions
from botocore.config import Config
from loopback import PATIENCE

import tripword
from tripword import Breaker, Limits, Registry
from tripword.botocore import CLASSIFICATION, Rejected, protect

OBJECT = {"Bucket": "shop", "Key": "tea"}
HALVES = (b"0123456789" * 50,) * 2
retry_modes = pytest.mark.parametrize("mode", ["legacy", "standard"])


@pytest.fixture(scope="module")
def session():
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        session = botocore.session.Session()
        session.set_credentials("test", "test")
        yield session


@pytest.fixture
def s3(supplier):
    supplier.content = HALVES
    return supplier


def refuse(s3, status, code, headers=()):
    s3.status, s3.headers = status, dict(headers)
    s3.content = (f"<Error><Code>{code}</Code><Message>no</Message></Error>".encode(),)


@pytest.fixture
def connect(session, s3):
    clients = []

    def connect(breakers, attempts=1, mode="standard", service="s3", timeout=PATIENCE):
        retries = {"total_max_attempts": attempts, "mode": mode}
        config = Config(retries=retries, read_timeout=timeout, proxies={})
        url = s3.url
        clients.append(session.create_client(service, "us-east-1", endpoint_url=url, config=config))
        return clients[-1] if breakers is None else protect(clients[-1], breakers)

    yield connect
    for client in clients:
        client.close()


def download(client):
    return client.get_object(**OBJECT)["Body"].read()


def test_an_outage_opens_it_and_recovery_closes_it(connect, breaker, s3, clock):
    client = connect(breaker)
    refuse(s3, 500, "InternalError")
    for _ in range(3):
        with pytest.raises(exceptions.ClientError):
            download(client)
    assert (breaker.state, breaker.snapshot().last_failure) == ("open", "HTTP 500")
    s3.status, s3.content = 200, HALVES
    clock.advance(10)
    assert download(client) == b"".join(HALVES)
    assert breaker.state == "closed"


def test_a_dead_port_and_a_hang_fail(connect, breaker, s3):
    s3.hold()
    with pytest.raises(exceptions.ReadTimeoutError):
        download(connect(breaker, timeout=0.05))
    s3.stop()
    with pytest.raises(exceptions.EndpointConnectionError):
        download(connect(breaker))
    assert outcomes(breaker) == {"failures": 2}


@retry_modes
def test_a_rejection_is_a_connection_error_and_is_not_retried(connect, breaker, s3, mode):
    client = connect(breaker, attempts=5, mode=mode)
    breaker.force_open()
    with pytest.raises(exceptions.EndpointConnectionError) as caught:
        download(client)
    assert isinstance(caught.value, tripword.Rejected)
    assert pickle.loads(pickle.dumps(caught.value)).reason == "forced_open"
    assert (outcomes(breaker), s3.calls) == ({"rejected": 1}, 0)
    assert client.generate_presigned_url("get_object", OBJECT)


@retry_modes
def test_each_attempt_counts_and_opening_ends_the_retries(connect, make, s3, mode):
    breaker = make(consecutive_failures=2)
    refuse(s3, 503, "ServiceUnavailable")
    with pytest.raises(Rejected):
        download(connect(breaker, attempts=5, mode=mode))
    assert (outcomes(breaker), s3.calls) == ({"failures": 2, "rejected": 1}, 2)


def test_retry_limits_apply_to_its_retries(connect, make, s3):
    refuse(s3, 503, "ServiceUnavailable")
    with pytest.raises(Rejected) as caught:
        download(connect(make(limits=Limits(max_retries=0)), attempts=5))
    assert (caught.value.resource, s3.calls) == ("retry", 1)


@pytest.mark.parametrize(
    ("status", "code"), [(503, "SlowDown"), (400, "ThrottlingException"), (429, "Unheard")]
)
def test_a_throttle_is_one_and_its_retry_after_is_heeded(connect, make, s3, status, code):
    breaker = make(consecutive_failures=1)
    refuse(s3, status, code, {"Retry-After": "60"})
    with pytest.raises(exceptions.ClientError) as caught:
        download(connect(breaker))
    assert breaker.snapshot().time_left == pytest.approx(60, abs=0.01)
    assert CLASSIFICATION["classify_error"](caught.value) == "throttled"


def test_an_error_inside_a_200_fails(connect, breaker, s3):
    refuse(s3, 200, "InternalError")
    with pytest.raises(exceptions.ClientError):
        connect(breaker).copy_object(**OBJECT, CopySource="shop/coffee")
    assert outcomes(breaker) == {"failures": 1}


def test_the_callers_mistakes_do_not_count(connect, breaker, s3):
    client = connect(breaker)
    for status, code in [(404, "NoSuchKey"), (403, "AccessDenied"), (412, "PreconditionFailed")]:
        refuse(s3, status, code)
        with pytest.raises(exceptions.ClientError):
            download(client)
    with pytest.raises(exceptions.ParamValidationError):
        client.get_object(Bucket="shop")
    assert outcomes(breaker) == {"successes": 3}


def read_in_a_block(body):
    with body as stream:
        while stream.read(100):
            pass


READERS = [
    lambda body: body.read(),
    lambda body: list(body.iter_chunks(100)),
    lambda body: list(body.iter_lines()),
    lambda body: list(iter(lambda: body.readinto(bytearray(100)), 0)),
]


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("read", READERS)
def test_a_body_holds_its_slot_and_fails_if_it_breaks(connect, breaker, s3, read, chunked):
    client, s3.chunked = connect(breaker), chunked
    body = client.get_object(**OBJECT)["Body"]
    assert breaker.limits.usage("request").in_use == 1
    read(body)
    s3.body = "cut"
    with pytest.raises(exceptions.BotoCoreError):
        read(client.get_object(**OBJECT)["Body"])
    assert outcomes(breaker) == {"successes": 1, "failures": 1}


def test_a_cut_that_a_with_block_hides_still_fails(connect, breaker, s3):
    s3.body = "cut"
    read_in_a_block(connect(breaker).get_object(**OBJECT)["Body"])
    assert outcomes(breaker) == {"failures": 1}


def test_a_body_may_be_read_slowly_closed_or_dropped(connect, make, clock):
    client = connect(breaker := make(slow_call=1))
    body = client.get_object(**OBJECT)["Body"]
    for _ in range(3):
        body.read(10)
        clock.advance(5)
    body.close()
    client.get_object(**OBJECT)
    assert outcomes(breaker) == {"successes": 2}


def event(payload=b"", **headers):
    fields = b""
    for key, value in headers.items():
        name = ":" + key.replace("_", "-")
        fields += struct.pack(f">B{len(name)}sBH", len(name), name.encode(), 7, len(value))
        fields += value.encode()

    def signed(data):
        return data + struct.pack(">I", zlib.crc32(data))

    sizes = struct.pack(">II", 16 + len(fields) + len(payload), len(fields))
    return signed(signed(sizes) + fields + payload)


def test_an_event_stream_counts_when_it_ends(connect, breaker, s3):
    client = connect(breaker)

    def select():
        query = {"Expression": "SELECT 1", "ExpressionType": "SQL"}
        formats = {"InputSerialization": {}, "OutputSerialization": {}}
        return client.select_object_content(**OBJECT, **query, **formats)["Payload"]

    s3.content = [event(b"tea", message_type="event", event_type="Records")]
    assert list(select()) == [{"Records": {"Payload": b"tea"}}]
    select().close()
    next(iter(select()))
    s3.content += [event(message_type="error", error_code="InternalError", error_message="no")]
    with pytest.raises(exceptions.EventStreamError):
        list(select())
    assert outcomes(breaker) == {"successes": 3, "failures": 1}


def test_a_long_poll_is_not_slow(connect, make, s3, clock):
    client = connect(breaker := make(slow_call=1), service="sqs")
    client.meta.events.register("before-send", lambda **_: clock.advance(20))
    s3.content = [b"{}"]
    client.receive_message(QueueUrl=s3.url, WaitTimeSeconds=20)
    assert outcomes(breaker) == {"successes": 1}
    client.list_queues()
    assert outcomes(breaker) == {"successes": 1, "failures": 1}


def test_the_breakers_own_settings_win(connect, make, s3):
    client = connect(None)
    protect(client, breaker := make(fail_on=client.exceptions.NoSuchKey))
    refuse(s3, 404, "NoSuchKey")
    with pytest.raises(client.exceptions.NoSuchKey):
        download(client)
    assert outcomes(breaker) == {"failures": 1}


def test_a_registry_names_the_origin_and_twice_guards_once(connect, s3):
    download(protect(connect(hosts := Registry()), hosts))
    download(connect(None))
    assert outcomes(hosts[s3.url]) == {"successes": 1}


def test_the_classification_serves_the_decorator(connect, make, s3):
    breaker, client = make(**CLASSIFICATION), connect(None)
    s3.body = "cut"
    with pytest.raises(exceptions.BotoCoreError):
        breaker.call(download, client)
    s3.body = "whole"
    refuse(s3, 404, "NoSuchKey")
    with pytest.raises(exceptions.ClientError):
        breaker.call(download, client)
    assert outcomes(breaker) == {"successes": 1, "failures": 1}


def test_with_default_settings_throttles_set_a_pace(connect, s3, clock):
    client = connect(breaker := Breaker("s3", clock=clock))
    for turn in range(400):
        refuse(s3, *(503, "SlowDown") if turn % 2 else (404, "NoSuchKey"))
        with pytest.raises(exceptions.ClientError):
            download(client)
        if breaker.snapshot().learned_rate:
            break
        clock.advance(0.05)
    assert (breaker.state, bool(breaker.snapshot().learned_rate)) == ("closed", True)
