"""Leaks, forks and exits. Each is a program in stress/, and SOAK_SECONDS makes them long."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from loopback import PATIENCE

SECONDS = float(os.environ.get("SOAK_SECONDS", 0))
PROGRAMS = Path(__file__).parent / "stress"


def run(program, *arguments, seconds=0):
    command = [sys.executable, "-X", "faulthandler", PROGRAMS / program, *map(str, arguments)]
    return subprocess.run(command, stderr=subprocess.PIPE, text=True, timeout=seconds + PATIENCE)


def repeat(seconds):
    """Yields once, and then until the time is up."""
    deadline = time.monotonic() + seconds
    yield
    while time.monotonic() < deadline:
        yield


def test_no_kind_of_call_leaks(tmp_path):
    calls, seconds = (10**7, SECONDS * 0.8) if SECONDS else (30_000, PATIENCE)
    ended = run("leaks.py", tmp_path, calls, seconds, seconds=seconds)
    assert (ended.returncode, ended.stderr) == (0, "")


def test_fork_under_load_never_hangs_a_child(tmp_path):
    seconds = SECONDS * 0.1 or 3
    ended = run("forks.py", tmp_path, seconds, seconds=seconds)
    assert (ended.returncode, ended.stderr) == (0, "")


ENDINGS = {"return": 0, "sys.exit": 3, "exception": 1, "in a forked child": 0}


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_interpreter_exits_cleanly_with_everything_alive(tmp_path, ending):
    for _ in repeat(SECONDS * 0.1 / len(ENDINGS)):
        ended = run("exits.py", tmp_path, ending)
        assert (ended.returncode, ended.stderr) == (ENDINGS[ending], "")
