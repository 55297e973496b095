import asyncio
import itertools
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import shop
from warehouse import Warehouse

from tripword import Breaker

PATIENCE = 120


def table(trouble):
    command = [sys.executable, shop.__file__, trouble, "--seconds", "8"]
    done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=PATIENCE)
    header, *lines = done.stdout.replace("%", "").splitlines()
    rows = [dict(zip(header.split(), map(int, line[20:].split()), strict=True)) for line in lines]
    threads_bare, threads_guarded, tasks_bare, tasks_guarded = rows
    return [(threads_bare, threads_guarded), (tasks_bare, tasks_guarded)]


# The margins are wide, since these run in real time.
def test_in_overload_the_breaker_multiplies_the_good_answers():
    for bare, guarded in table("overload"):
        assert guarded["good"] > 3 * bare["good"]
        assert guarded["failed"] < bare["failed"] / 3


def test_under_a_quota_the_breaker_keeps_the_good_answers_and_spares_the_429s():
    for bare, guarded in table("quota"):
        assert guarded["good"] > 0.7 * bare["good"]
        assert guarded["throttled"] < bare["throttled"] / 3


class Scripted(Warehouse):
    def __init__(self, statuses):
        super().__init__(workers=100, work=0.005)
        self.statuses = statuses

    def answer(self):
        super().answer()
        return next(self.statuses)


@pytest.mark.parametrize("every", [3, 10, 50])
def test_a_script_that_meets_occasional_429s_is_never_rejected(every):
    breaker = Breaker("warehouse")
    with Scripted(itertools.cycle([429] + [200] * (every - 1))).serving() as port:
        results = [shop.ask(port, breaker, PATIENCE) for _ in range(150)]
    assert results == (["throttled"] + ["good"] * (every - 1)) * (150 // every)


def fan_out_threads(port, breaker):
    with ThreadPoolExecutor(100) as pool:
        return list(pool.map(lambda _: shop.ask(port, breaker, PATIENCE), range(100)))


def fan_out_tasks(port, breaker):
    async def gather():
        return await asyncio.gather(*(shop.ask_async(port, breaker, PATIENCE) for _ in range(100)))

    return asyncio.run(gather())


@pytest.mark.parametrize("fan_out", [fan_out_threads, fan_out_tasks])
def test_a_fan_out_just_after_a_recovery_is_not_rejected(fan_out):
    breaker = Breaker("warehouse")
    with Scripted(itertools.chain([503] * 5, itertools.repeat(200))).serving() as port:
        assert [shop.ask(port, breaker, PATIENCE) for _ in range(5)] == ["failed"] * 5
        assert breaker.state != "closed"
        while shop.ask(port, breaker, PATIENCE) == "rejected":
            time.sleep(0.01)
        assert breaker.state == "closed"
        assert fan_out(port, breaker) == ["good"] * 100
