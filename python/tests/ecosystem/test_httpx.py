"""What is particular to httpx and httpx2."""

import asyncio
import gc
import weakref

import httpx
import httpx2
import pytest
from loopback import outcomes

import tripword.httpx
import tripword.httpx2
from tripword import Registry


@pytest.fixture
def breakers():
    return Registry()


def test_mounts_are_guarded_and_a_guarded_transport_is_not_guarded_again(supplier, breakers):
    canned = httpx.MockTransport(lambda _: httpx.Response(503))
    mounts = {"http://shop.example": canned, "http://127.0.0.1": None}
    client = httpx.Client(transport=tripword.httpx.Transport(breakers), mounts=mounts)
    with tripword.httpx.protect(client, breakers):
        client.get("http://shop.example")
        client.get(supplier.url)
    assert outcomes(breakers["http://shop.example"]) == {"failures": 1}
    assert outcomes(breakers[supplier.url]) == {"successes": 1}


def test_a_proxy_from_the_environment_is_guarded(supplier, breakers, deaf_url, monkeypatch):
    monkeypatch.setenv("http_proxy", supplier.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with tripword.httpx.protect(httpx.Client(), breakers) as client:
        client.get(deaf_url)
    assert outcomes(breakers[deaf_url]) == {"successes": 1}


def test_each_scheme_and_port_of_a_host_has_its_own_breaker(breakers):
    canned = httpx.MockTransport(lambda _: httpx.Response(200))
    client = tripword.httpx.protect(httpx.Client(transport=canned), breakers)
    origins = ["http://a.example", "https://a.example", "https://a.example:8443"]
    for url in origins * 2:
        client.get(url)
    assert [outcomes(breakers[url]) for url in origins] == [{"successes": 2}] * 3


def test_a_client_of_the_other_library_is_refused(breakers):
    with httpx2.Client() as client, pytest.raises(TypeError, match="httpx client"):
        tripword.httpx.protect(client, breakers)


def test_httpx2_still_closes_a_body_that_is_left_half_read(breakers):
    ended = []

    class Chunks(httpx2.AsyncByteStream):
        async def __aiter__(self):
            try:
                yield b"tea"
            finally:
                ended.append(True)

    async def main():
        canned = httpx2.MockTransport(lambda _: httpx2.Response(200, stream=Chunks()))
        client = tripword.httpx2.protect(httpx2.AsyncClient(transport=canned), breakers)
        async with client.stream("GET", "http://shop.example") as response:
            chunks = response.aiter_raw()
            await anext(chunks)
            await chunks.aclose()
            assert ended

    asyncio.run(main())
    assert outcomes(breakers["http://shop.example"]) == {"successes": 1}


class Futures(httpx.AsyncByteStream):
    """An async iterator that is no generator, and whose steps are no coroutines."""

    def __aiter__(self):
        return self

    def __anext__(self):
        self.next = asyncio.get_running_loop().create_future()
        return self.next


@pytest.mark.parametrize("ending, outcome", [("error", "failures"), ("closed", "ignored")])
def test_any_async_iterator_may_be_a_body(breakers, ending, outcome):
    async def main():
        body, request = Futures(), httpx.Request("GET", "http://shop.example")
        inner = httpx.MockTransport(lambda _: httpx.Response(200, stream=body))
        response = await tripword.httpx.AsyncTransport(breakers, inner).handle_async_request(
            request
        )
        chunks = response.aiter_raw()
        first = asyncio.ensure_future(anext(chunks))
        await asyncio.sleep(0)
        body.next.set_result(b"tea")
        assert await first == b"tea"
        second = anext(aiter(response.stream))
        second.send(None)
        if ending == "closed":
            second.close()
        else:
            body.next.set_exception(httpx.ReadError("cut"))
            with pytest.raises(httpx.ReadError):
                second.send(None)
        await response.aclose()

    asyncio.run(main())
    assert outcomes(breakers["http://shop.example"]) == {outcome: 1}


def test_a_half_read_body_in_a_cycle_is_collected_and_abandoned(breakers):
    class Chunks(httpx.SyncByteStream):
        def __iter__(self):
            return iter([b"tea", b"pot"])

    inner = httpx.MockTransport(lambda _: httpx.Response(200, stream=body))
    body, request = Chunks(), httpx.Request("GET", "http://shop.example")
    body.reader = iter(tripword.httpx.Transport(breakers, inner).handle_request(request).stream)
    assert next(body.reader) == b"tea"
    gone, body = weakref.ref(body), None
    gc.collect()
    assert gone() is None
    assert outcomes(breakers["http://shop.example"]) == {"abandoned": 1}
