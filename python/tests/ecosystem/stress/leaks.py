"""Makes every kind of call many times, and checks that memory and reference counts stay flat.

usage: leaks.py DIRECTORY CALLS SECONDS
"""

import asyncio
import contextlib
import gc
import itertools
import logging
import os
import sys
import time
from pathlib import Path

import httpx
import psutil

import tripword
import tripword.httpx
from tripword import Breaker, Limits, ManualClock, Outcome, Registry, Rejected

directory, calls, seconds = Path(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])
BATCH = 10_000
logging.getLogger("tripword").setLevel(logging.ERROR)

ARGUMENT, RESULT = object(), object()
clock = ManualClock()
limits = Limits(max_requests=1)
closed = Breaker("closed", limits=limits)
tolerant = Breaker("tolerant", fail_on=lambda _: True, retry_after=lambda _: 1.5)
tolerant.force_closed()
judged = Breaker("judged", classify=lambda _: Outcome.SUCCESS, failure_rate=0.5, slow_call=3600)
opened = Breaker("opened", consecutive_failures=1, clock=ManualClock())
opened.acquire().failure()
flapping = Breaker("flapping", consecutive_failures=1, probes=1, cool_down=1, clock=clock)
flapping.on_transition(lambda transition: transition.at)
host = Breaker("host", scope="host", store=directory)
store = os.environ["TRIPWORD_TEST_VALKEY"]
fleet = Breaker(f"leaks {os.getpid()}", scope="fleet", store=store, store_timeout=60)
hosts = Registry(max_breakers=100)
keys = map(str, itertools.count())


class Down(Exception):
    pass


def plain(value, *, key=None):
    return RESULT


def broken(value):
    raise Down(value)


async def coroutine(value):
    return RESULT


@tolerant
async def broken_coroutine(value):
    raise Down(value)


@tolerant
async def suspending(value):
    await asyncio.sleep(0)


def generator(value):
    yield RESULT


@closed
async def async_generator(value):
    yield RESULT


def fallback(error, value):
    return RESULT


class Query:
    def __init__(self, value):
        self.value = value

    def __await__(self):
        return coroutine(self.value).__await__()


class Shop:
    @closed
    def method(self, value):
        return RESULT


@closed
async def long_async_generator(value):
    yield RESULT
    yield RESULT
    await asyncio.sleep(0)
    yield RESULT


class Stream(httpx.SyncByteStream, httpx.AsyncByteStream):
    cut = False

    def __iter__(self):
        yield RESULT
        if self.cut:
            raise httpx.ReadError("cut")

    async def __aiter__(self):
        await asyncio.sleep(0)
        for chunk in self:
            yield chunk


class CutStream(Stream):
    cut = True


def transport(kind, stream):
    return kind(tolerant, httpx.MockTransport(lambda request: httpx.Response(200, stream=stream())))


REQUEST = httpx.Request("GET", "http://supplier.invalid")
SYNC, ASYNC = (
    {stream: transport(kind, stream) for stream in (Stream, CutStream)}
    for kind in (tripword.httpx.Transport, tripword.httpx.AsyncTransport)
)


def body(stream):
    return SYNC[stream].handle_request(REQUEST).stream


def read(stream):
    chunks = body(stream)
    list(chunks)
    chunks.close()


async def read_async(stream):
    chunks = (await ASYNC[stream].handle_async_request(REQUEST)).stream
    async for _ in chunks:
        pass
    await chunks.aclose()


def cancelled_read(value):
    reading = read_async(Stream)
    reading.send(None)
    reading.throw(asyncio.CancelledError())


def drain(coroutine):
    """Runs one that suspends, but waits for nothing."""
    for _ in coroutine.__await__():
        pass


def finish(awaitable):
    """Runs an awaitable that never suspends."""
    try:
        awaitable.send(None)
    except StopIteration:
        return
    raise AssertionError("it suspended")


def catching(error, function):
    def call():
        try:
            function(ARGUMENT)
        except error:
            return
        raise AssertionError("it did not raise")

    return call


def cancelled(value):
    running = suspending(value)
    running.send(None)
    running.throw(asyncio.CancelledError())


def with_block(manager):
    with manager:
        pass


async def async_with():
    async with closed.acquire_async():
        pass


async def async_for(items=async_generator):
    async for _ in items(ARGUMENT):
        pass


def overloaded(value):
    with limits.acquire():
        closed.call(plain, value)


def trip_and_recover():
    with contextlib.suppress(Down):
        flapping.call(broken, ARGUMENT)
    clock.advance(1)
    flapping.call(plain, ARGUMENT)


def kind(guarded, then=lambda result: None, **keywords):
    return lambda: then(guarded(ARGUMENT, **keywords))


pool, no_pool = tripword.Pool("pool", ["a", "b"]), tripword.Pool("none", ["a"])
no_pool["a"].force_open()

# Cheapest first, so that what they leave of their share of the time goes to the others.
KINDS = {
    "function": kind(closed(plain), key=ARGUMENT),
    "method": kind(Shop().method),
    "call": lambda: closed.call(plain, ARGUMENT, key=ARGUMENT),
    "classifier": kind(judged(plain)),
    "host scope": kind(host(plain)),
    "fleet scope": kind(fleet(plain)),
    "permit": lambda: closed.acquire().success(),
    "dropped permit": tolerant.acquire,
    "with": lambda: with_block(closed.acquire()),
    "slot": lambda: with_block(limits.acquire()),
    "registry": lambda: hosts["known"].call(plain, ARGUMENT),
    "acquire_any": lambda: with_block(hosts.acquire_any(["known", "other"])),
    "pool": kind(pool(lambda endpoint, value, key: value), key=ARGUMENT),
    "pooled coroutine": lambda: finish(pool.call_async(lambda _, it: coroutine(it), it=ARGUMENT)),
    "pool's fallback": kind(no_pool(lambda endpoint, value: value, fallback=fallback)),
    "generator": kind(closed(generator), then=list),
    "generator closed early": kind(closed(generator), then=next),
    "coroutine": kind(closed(coroutine), then=finish),
    "async with": lambda: finish(async_with()),
    "async generator": lambda: finish(async_for()),
    "long async generator": lambda: drain(async_for(long_async_generator)),
    "call_async": lambda: finish(closed.call_async(lambda: coroutine(ARGUMENT))),
    "returned generator": kind(closed(lambda it: generator(it), fallback=fallback), then=list),
    "returned block": kind(closed(contextlib.contextmanager(generator)), then=with_block),
    "returned awaitable": kind(closed(Query), then=drain),
    "nested failure": catching(Down, tolerant(tolerant(broken))),
    "state": lambda: opened.state,
    "body": lambda: read(Stream),
    "dropped body": lambda: next(iter(body(Stream))),
    "async body": lambda: drain(read_async(Stream)),
    "cut body": catching(httpx.ReadError, lambda value: read(CutStream)),
    "cut async body": catching(httpx.ReadError, lambda value: drain(read_async(CutStream))),
    "cancelled body": catching(asyncio.CancelledError, cancelled_read),
    "fallback": kind(opened(fallback=fallback)(plain)),
    "fallback on failure": kind(tolerant(fallback=fallback, fallback_on_failure=True)(broken)),
    "rejection": catching(Rejected, opened(plain)),
    "overload": catching(Rejected, overloaded),
    "failure": catching(Down, tolerant(broken)),
    "failed coroutine": catching(Down, lambda value: finish(broken_coroutine(value))),
    "cancelled coroutine": catching(asyncio.CancelledError, cancelled),
    "snapshot": lambda: closed.snapshot().state,
    "trip and recover": trip_and_recover,
    "new breaker": lambda: Breaker("new", ignore=Down).call(plain, ARGUMENT),
    "refused breaker": catching(ValueError, lambda value: Breaker("new", classify=plain, probes=0)),
    "new limits": Limits,
    "new registry": lambda: Registry(classify=plain).on_transition(plain),
    "decorating": lambda: closed(plain, fallback=fallback),
    "evicting": lambda: hosts[next(keys)].call(plain, ARGUMENT),
}
WATCHED = [ARGUMENT, RESULT, Down, Rejected, tripword.Permit, Breaker, tripword.Reason.OPEN]
WATCHED += [plain, broken, coroutine, fallback, closed, tolerant, opened, hosts, limits]
WATCHED += [Limits, Registry, type(async_generator), Stream, type(body(Stream)), REQUEST]


def measure():
    gc.collect()
    references = [sys.getrefcount(it) for it in WATCHED]
    return references, sys.getrefcount(None), sys.getallocatedblocks(), process.memory_info().rss


def run_batch(call):
    for _ in itertools.repeat(None, BATCH):
        call()


process = psutil.Process()
end = time.monotonic() + seconds
for index, (name, call) in enumerate(KINDS.items()):
    deadline = time.monotonic() + (end - time.monotonic()) / (len(KINDS) - index)
    run_batch(call)
    before, made = measure(), 0
    while made < calls and (not made or time.monotonic() < deadline):
        run_batch(call)
        made += BATCH
    after = measure()
    nones, blocks, resident = (new - old for old, new in zip(before[1:], after[1:], strict=True))
    print(f"{name}: {made:,} calls, {blocks:+} blocks, {resident:+,} bytes", flush=True)
    assert after[0] == before[0], f"{name}: reference counts went from {before[0]} to {after[0]}"
    assert abs(nones) < 100, f"{name}: None gained {nones} references"
    assert blocks < 500, f"{name}: {blocks} more objects"
    assert resident < 1 << 20, f"{name}: {resident} more bytes"
