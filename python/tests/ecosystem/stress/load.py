"""Work that takes every lock and starts every worker that tripword has."""

import contextlib
import itertools
import logging
import os
import threading

from tripword import Breaker, Limits, Registry, Rejected, prometheus_text

logging.getLogger("tripword").setLevel(logging.ERROR)


class Load:
    def __init__(self, directory):
        policy = {"consecutive_failures": 2, "cool_down": 0.001}
        fleet = {"scope": "fleet", "store": os.environ["TRIPWORD_TEST_VALKEY"]}
        self.limits = Limits(max_requests=2, max_pending_requests=4, pending_timeout=0.002)
        self.breakers = [
            Breaker("process", failure_rate=0.5, **policy),
            Breaker("limited", limits=self.limits, **policy),
            Breaker("host", scope="host", store=directory, **policy),
            Breaker(f"load {os.getpid()}", **fleet, max_staleness=0.05, **policy),
        ]
        self.registries = [
            Registry(max_breakers=64, **policy),
            Registry(max_breakers=64, scope="host", store=directory, **policy),
            Registry(max_breakers=64, **fleet, **policy),
        ]
        for source in (*self.breakers, *self.registries):
            source.on_transition(lambda transition: transition.at)
        self.keys = map(str, itertools.count())
        self.jobs = [self.call, self.queue, self.queue, self.churn, self.operate]

    def call(self):
        for breaker, outcome in itertools.product(self.breakers, ["failure"] * 2 + ["success"] * 2):
            with contextlib.suppress(Rejected):
                breaker.acquire().record(outcome)

    def queue(self):
        with contextlib.suppress(Rejected), self.limits.acquire(), self.limits.acquire():
            os.sched_yield()

    def churn(self):
        for registry in self.registries:
            if permit := registry[next(self.keys)].try_acquire():
                permit.success()

    def operate(self):
        for breaker in self.breakers:
            breaker.update(probes=1)
        self.limits.update(max_requests=2)
        prometheus_text(*self.breakers, *self.registries)

    def start(self):
        """Runs each job on a thread of its own for good, and returns once all are under way."""
        under_way = threading.Barrier(len(self.jobs) + 1)

        def repeat(job):
            job()
            under_way.wait()
            while True:
                job()

        for job in self.jobs:
            threading.Thread(target=repeat, args=[job], daemon=True).start()
        under_way.wait()
