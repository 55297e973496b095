"""One breaker shared by threads, on free-threaded CPython.

A mean is wall time over all their calls. A p99.9 is of calls timed one by one, and includes two
clock reads and, for the calls that fail, the exception.
"""

import random
import statistics
import sys
import threading
import time
from array import array
from concurrent.futures import ThreadPoolExecutor

from contenders import Down, decorators, flaky, lookup, loop
from measure import Loop, calls_per_round, report

# purgatory's list of events races, and then raises `IndexError`. Those calls are timed too.
ERRORS = (Down, IndexError)
TIMED_CALLS = 1 << 20
TIMED_CALL = """\
fails = next(outcomes)
began = clock()
try: f(fails)
except errors: pass
keep(clock() - began)"""


def together(loops: list[Loop], calls: int) -> float:
    start = threading.Barrier(len(loops))

    def work(run: Loop) -> tuple[float, float]:
        start.wait()
        began = time.perf_counter()
        run(calls)
        return began, time.perf_counter()

    with ThreadPoolExecutor(len(loops)) as pool:
        spans = list(pool.map(work, loops))
    wall = max(end for _, end in spans) - min(began for began, _ in spans)
    return wall / (calls * len(loops)) * 1e9


def means() -> None:
    for count in (1, 2, 8, 64):
        path = f"decorated call, free-threaded, {count} thread{'s' * (count > 1)}"
        for who, guard in decorators().items():
            guarded = guard(lookup)
            loops = [loop("f(1)", f=guarded) for _ in range(count)]
            # Several time slices each, so that the threads overlap.
            calls = calls_per_round(loops[0], 16) * max(2, 16 // count)
            report(path, who, min(together(loops, calls) for _ in range(3)))


def tails() -> None:
    for count in (2, 64):
        path, calls = f"p99.9, 1% failures, free-threaded, {count} threads", TIMED_CALLS // count
        draw = random.Random(count)
        failures = [draw.choices((True, False), (1, 99), k=calls) for _ in range(count)]
        for who, guard in decorators().items():
            names = {"f": guard(flaky), "clock": time.perf_counter_ns, "errors": ERRORS}
            times = [array("q") for _ in range(count)]
            loops = [
                loop(TIMED_CALL, outcomes=iter(outcomes), keep=own.append, **names)
                for outcomes, own in zip(failures, times, strict=True)
            ]
            together(loops, calls)
            report(path, who, statistics.quantiles((ns for own in times for ns in own), n=1000)[-1])


if __name__ == "__main__":
    if getattr(sys, "_is_gil_enabled", lambda: True)():
        sys.exit("This benchmark needs free-threaded CPython.")
    means()
    tails()
