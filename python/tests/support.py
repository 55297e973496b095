import subprocess
import sys
import textwrap
import time

import anyio

# Long enough for a heavily loaded machine. A test that passes never waits it out.
PATIENCE = 120


class Down(Exception):
    pass


def down(*args, **kwargs):
    raise Down


def trip(breaker):
    while breaker.state == "closed":
        breaker.acquire().failure()


def ended(breaker):
    """The tallies of ended calls that are not zero."""
    snapshot = breaker.snapshot()
    names = ("successes", "failures", "ignored", "abandoned")
    return {name: count for name in names if (count := getattr(snapshot, name))}


def record_events(breaker):
    events = []
    breaker.on_transition(lambda event: events.append((event.old, event.new, event.cause)))
    return events


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


async def until_async(condition):
    with anyio.fail_after(PATIENCE):
        while not condition():
            await anyio.sleep(0.001)


def run_python(source, *args, **options):
    """Runs a program that must succeed, in an interpreter of its own."""
    command = [sys.executable, "-c", textwrap.dedent(source), *map(str, args)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, **options)
    assert done.returncode == 0, done.stderr
    return done
