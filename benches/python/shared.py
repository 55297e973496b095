"""Circuits and limits that processes share. Run it under scripts/with-servers."""

import multiprocessing
import os
import tempfile

import pybreaker
import redis
from contenders import added, lookup, loop, quote
from measure import compare, run

import tripword

URL = os.environ["TRIPWORD_TEST_VALKEY"]

# The usual recipe: a sorted set of holders, whose entries expire. One round trip each way.
TAKE_SEMAPHORE = """
local now = redis.call('TIME')[1]
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now - 5)
if redis.call('ZCARD', KEYS[1]) >= 50 then return 0 end
return redis.call('ZADD', KEYS[1], now, ARGV[1])
"""


def circuits() -> None:
    storage = pybreaker.CircuitRedisStorage(pybreaker.STATE_CLOSED, redis.Redis.from_url(URL))
    peer = {"pybreaker on Valkey": pybreaker.CircuitBreaker(state_storage=storage)}
    with tempfile.TemporaryDirectory() as directory:
        for scope, store in {"host": directory, "fleet": URL}.items():
            ours = {"tripword": tripword.Breaker("bench", scope=scope, store=store)}
            added(f"decorator, {scope} scope", "f(1)", lookup, ours | peer)
            added(f"async decorator, {scope} scope", "await f(1)", quote, ours)


def limits() -> None:
    client = redis.Redis.from_url(URL)
    take, theirs = client.register_script(TAKE_SEMAPHORE), multiprocessing.BoundedSemaphore(50)
    in_redis = "assert take(['slots'], ['holder']); client.zrem('slots', 'holder')"
    with tempfile.TemporaryDirectory() as directory:
        for scope, store, peer in (
            ("host", directory, {"multiprocessing": loop("with s: pass", s=theirs)}),
            ("fleet", URL, {"Redis semaphore": loop(in_redis, take=take, client=client)}),
        ):
            ours = tripword.Limits(name="bench", scope=scope, store=store, max_requests=50)
            path = f"{scope} limits, take and release a slot"
            compare(path, {"tripword": loop("with s.acquire(): pass", s=ours)} | peer)
            block = loop("async with s.acquire_async(): pass", s=ours)
            compare(f"{path}, async", {"tripword": block} | peer)


def totals() -> None:
    for count in (10, 1000):
        with tempfile.TemporaryDirectory() as directory:
            hosts = tripword.Registry(scope="host", store=directory)
            for n in range(count):
                hosts[f"host-{n}.example"].acquire().success()
            scrape = loop("text(hosts)", text=tripword.prometheus_text, hosts=hosts)
            compare(
                f"scrape of a host's totals, {count:,} breakers", {"tripword": scrape}, at_least=1
            )


if __name__ == "__main__":
    run([circuits, limits, totals])
