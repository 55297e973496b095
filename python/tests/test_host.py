"""Host scope, between real processes."""

import subprocess
import sys

from support import PATIENCE, run_python, until

from tripword import Breaker

JOIN = """
import os, sys, tripword
breaker = tripword.Breaker(
    "supplier", scope="host", store=sys.argv[1], consecutive_failures=3, cool_down="1h"
)
"""


def test_a_joining_worker_adds_to_the_streak_whatever_its_own_threshold(tmp_path):
    breaker = Breaker("supplier", scope="host", store=tmp_path, consecutive_failures=9)
    breaker.acquire().failure()
    breaker.acquire().failure()
    run_python(JOIN, tmp_path)
    assert breaker.snapshot().consecutive_failures == 2
    run_python(JOIN + "breaker.acquire().failure()", tmp_path)
    assert (breaker.state, breaker.scope) == ("open", "host")
    run_python(JOIN + "breaker.reset()", tmp_path)
    assert breaker.call(int, "7") == 7


def test_a_forked_child_shares_the_circuit_but_not_its_parents_permit(tmp_path):
    source = """
permit = breaker.acquire()
if os.fork() == 0:
    permit.failure()
    breaker.acquire().failure()
    sys.exit()
os.wait()
print(breaker.snapshot().consecutive_failures)
"""
    assert run_python(JOIN + source, tmp_path).stdout == "1\n"


def test_a_probe_that_dies_with_its_process_is_replaced_after_its_lease(tmp_path):
    policy = {"consecutive_failures": 1, "cool_down": "1ms", "probes": 1, "probe_lease": "200ms"}
    breaker = Breaker("supplier", scope="host", store=tmp_path, **policy)
    breaker.acquire().failure()
    until(lambda: breaker.state == "half_open")
    source = (
        f"{JOIN}breaker.update(**{policy})\npermit = breaker.acquire()\nos.kill(os.getpid(), 9)"
    )
    assert (
        subprocess.run([sys.executable, "-c", source, tmp_path], timeout=PATIENCE).returncode == -9
    )
    until(lambda: (permit := breaker.try_acquire()) and not permit.success())
    assert breaker.state == "closed"
