"""Limits of host scope, between real processes, and the retry ratio."""

import asyncio
import contextlib
import pickle
import subprocess
import sys

import pytest
from support import PATIENCE, run_python, until

from tripword import Breaker, Limits, ManualClock, Registry, Rejected, ScopeError

KEYS = {"name": "db", "scope": "host", "max_requests": 1, "max_pending_requests": 1}
JOIN = f"""
import os, sys, tripword
limits = tripword.Limits(store=sys.argv[1], **{KEYS})
"""


@pytest.fixture
def limits(tmp_path):
    return Limits(store=tmp_path, pending_timeout=PATIENCE, **KEYS)


@contextlib.contextmanager
def holder(store):
    """A process that keeps the slot until it is sent a line, and lives until it is killed."""
    source = JOIN + "with limits.acquire(): input('held\\n')\ninput()"
    command = [sys.executable, "-c", source, store]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as it:
        try:
            assert it.stdout.readline() == b"held\n"
            yield it
        finally:
            it.kill()


def test_another_process_holds_the_slot_until_it_is_killed(limits, tmp_path):
    breaker = Breaker("supplier", limits=limits)
    with holder(tmp_path) as other:
        assert (limits.scope, limits.usage().in_use, limits.try_acquire()) == ("host", 1, None)
        with pytest.raises(Rejected, match="no request slot"):
            breaker.acquire(timeout="5ms")
        other.kill()
        assert breaker.call(int, "7") == 7


@pytest.mark.parametrize("wait", ["limits.acquire()", "breaker.call(int)"])
def test_a_thread_is_woken_in_a_process_that_has_never_waited(limits, tmp_path, wait):
    source = f"""{JOIN}
import signal
limits.update(pending_timeout="1h")
breaker = tripword.Breaker("supplier", limits=limits)
signal.alarm({PATIENCE})
{wait}
"""
    with limits.acquire():
        waiter = subprocess.Popen([sys.executable, "-c", source, tmp_path])
        until(lambda: limits.usage("pending").in_use == 1)
    assert waiter.wait() == 0


def test_a_task_is_woken_by_a_release_in_another_process(limits, tmp_path):
    async def main(other):
        async def wait():
            async with limits.acquire_async():
                return limits.usage("pending").in_use

        task = asyncio.create_task(wait())
        await asyncio.to_thread(until, lambda: limits.usage("pending").in_use == 1)
        other.stdin.write(b"\n")
        assert await task == 0

    with holder(tmp_path) as other:
        asyncio.run(main(other))


def test_a_forked_worker_shares_the_count_but_not_its_parents_slot(tmp_path):
    source = """
slot = limits.acquire()
if os.fork() == 0:
    slot.release()
    print(limits.try_acquire())
    sys.exit()
os.wait()
print(limits.usage().in_use)
"""
    assert run_python(JOIN + source, tmp_path).stdout == "None\n1\n"


def test_a_pickle_of_a_config_files_limits_shares_them_too(tmp_path):
    file = tmp_path / "tripword.toml"
    file.write_text('[limits.db]\nscope = "host"\nstore = "run"\nmax_requests = 1')
    limits = Registry.from_file(file).limits("db")
    source = f"import pickle; print(pickle.loads({pickle.dumps(limits)}).try_acquire())"
    with limits.acquire():
        assert run_python(source).stdout == "None\n"


def test_a_scope_that_cannot_be_had_is_an_error(limits, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ScopeError, match="file"):
        Limits(store=tmp_path / "file", **KEYS)
    with pytest.raises(ValueError, match="need a name"):
        Limits(scope="host", store=tmp_path)
    with pytest.raises(ValueError, match="fixed at construction"):
        limits.update(scope="host", store=tmp_path / "other")
    assert Limits().scope == "process"


def test_retries_are_a_fraction_of_first_attempts_or_the_floor():
    limits = Limits(retry_ratio=0.1, min_retries_per_second=0.5, clock=ManualClock())

    def admitted(count, retry):
        return sum(limits.try_acquire(retry=retry) is not None for _ in range(count))

    assert admitted(50, retry=True) == 5
    admitted(200, retry=False)
    assert admitted(50, retry=True) == 15
