"""A C process and a Python process trip and recover one circuit."""

import sys
import time
from pathlib import Path
from subprocess import PIPE

import pytest
from loopback import wait_until

from tripword import Breaker

HERE = Path(__file__).parent
COMMANDS = {
    "c": [HERE.parents[1] / "build/c/examples/caller"],
    "python": [sys.executable, HERE / "caller.py"],
}


@pytest.fixture
def start_caller(start_process, tmp_path):
    def start(language):
        process = start_process(*COMMANDS[language], tmp_path, stdin=PIPE, stdout=PIPE, text=True)

        def call(supplier):
            print(supplier, file=process.stdin, flush=True)
            return process.stdout.readline().strip()

        return call

    return start


@pytest.mark.parametrize("languages", [("c", "python"), ("python", "c")], ids="-".join)
def test_one_trips_the_circuit_and_the_other_recovers_it(start_caller, tmp_path, languages):
    first, second = map(start_caller, languages)
    watcher = Breaker("supplier", scope="host", store=tmp_path)

    assert [first("down"), second("down")] == ["failed"] * 2
    assert watcher.snapshot().consecutive_failures == 2
    tripped = time.monotonic()
    assert first("down") == "failed"
    assert watcher.state != "closed"

    # The second has failed only once, yet it sits out the cool-down, in whole milliseconds.
    wait_until(lambda: second("up") == "answered")
    assert time.monotonic() - tripped >= 0.999
    assert watcher.state == "closed"
    assert first("up") == "answered"

    watcher.force_open()
    assert [first("up"), second("up")] == ["forced_open"] * 2
