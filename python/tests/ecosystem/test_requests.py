"""What is particular to requests."""

import copy
import gc
import pickle
import subprocess
import sys

import pytest
import requests
import urllib3
from loopback import PATIENCE, outcomes
from requests.adapters import HTTPAdapter

from tripword import Registry
from tripword.requests import Adapter, Rejected, protect


@pytest.fixture
def breakers():
    return Registry(consecutive_failures=3, cool_down=PATIENCE)


@pytest.fixture(params=["protect", "Adapter"])
def session(request, breakers):
    with requests.Session() as session:
        session.trust_env = False
        if request.param == "protect":
            protect(session, breakers)
        else:
            session.mount("http://", Adapter(breakers))
        yield session


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))]
)
def test_a_copied_session_shares_its_breakers(session, supplier, breakers, duplicate):
    with duplicate(session) as twin:
        twin.get(supplier.url)
        protect(twin, breakers).get(supplier.url)
    assert outcomes(breakers[supplier.url]) == {"successes": 2}


def test_a_session_that_is_sent_to_another_process_keeps_its_policy(session, supplier):
    supplier.status = 503
    program = f"""import pickle, sys, tripword
session = pickle.load(sys.stdin.buffer)
for _ in range(10):
    try:
        session.get({supplier.url!r})
    except tripword.Rejected:
        pass"""
    command = [sys.executable, "-c", program]
    subprocess.run(command, input=pickle.dumps(session), check=True, timeout=PATIENCE)
    assert supplier.calls == 3


def test_an_adapter_that_is_mounted_later_is_guarded(session, supplier, breakers):
    protect(session, breakers).mount(supplier.url, HTTPAdapter())
    session.get(supplier.url)
    assert outcomes(breakers[supplier.url]) == {"successes": 1}


def test_an_adapters_retries_are_one_call_and_never_repeat_a_rejection(session, supplier, breakers):
    supplier.status = 503
    session.mount(
        "http://", Adapter(breakers, max_retries=urllib3.Retry(2, status_forcelist=[503]))
    )
    for _ in range(3):
        with pytest.raises(requests.exceptions.RetryError):
            session.get(supplier.url)
    with pytest.raises(Rejected):
        session.get(supplier.url)
    assert (supplier.calls, breakers[supplier.url].snapshot().rejected) == (9, 1)


def test_settings_reach_the_adapter_that_sends(session, supplier):
    supplier.status = 503
    adapter = session.get_adapter(supplier.url)
    assert adapter.max_retries.total == 0
    adapter.max_retries = urllib3.Retry(1, status_forcelist=[503], raise_on_status=False)
    session.get(supplier.url)
    assert supplier.calls == 2
    with pytest.raises(TypeError, match="max_retries"):
        Adapter(None, HTTPAdapter(), max_retries=3)


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize(
    "read",
    [
        lambda raw: raw.read(),
        lambda raw: raw.data,
        lambda raw: list(raw),
        lambda raw: list(iter(lambda: raw.read1(4), b"")),
        lambda raw: list(iter(lambda: raw.readinto(bytearray(4)), 0)),
    ],
    ids=["read", "data", "lines", "read1", "readinto"],
)
def test_every_way_to_read_a_raw_body_is_watched(session, supplier, breakers, read, chunked):
    supplier.chunked = chunked
    raw = session.get(supplier.url, stream=True).raw
    assert isinstance(raw, urllib3.HTTPResponse)
    read(raw)
    assert outcomes(breakers[supplier.url]) == {"successes": 1}
    supplier.body = "cut"
    with pytest.raises(urllib3.exceptions.ProtocolError):
        read(session.get(supplier.url, stream=True).raw)
    assert outcomes(breakers[supplier.url]) == {"successes": 1, "failures": 1}


def test_a_response_dropped_or_drained_unread_counts_by_its_status(session, supplier, breakers):
    session.get(supplier.url, stream=True).raw.drain_conn()
    session.get(supplier.url, stream=True)
    gc.collect()
    assert outcomes(breakers[supplier.url]) == {"successes": 2}


def test_the_second_request_of_digest_authentication_is_guarded(session, supplier, breakers):
    supplier.status = 401
    supplier.headers = {"WWW-Authenticate": 'Digest realm="shop", nonce="1"'}
    session.get(supplier.url, auth=requests.auth.HTTPDigestAuth("ann", "hunter2"))
    assert outcomes(breakers[supplier.url]) == {"ignored": 2}
