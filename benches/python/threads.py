"""One breaker shared by threads, on free-threaded CPython: wall time over all their calls."""

import sys
import threading
import time

from contenders import decorators, loop
from measure import Loop, calls_per_round, report


def lookup(sku: int) -> int:
    return sku


def together(loops: list[Loop], calls: int) -> float:
    start, spans = threading.Barrier(len(loops)), []

    def work(run: Loop) -> None:
        start.wait()
        began = time.perf_counter()
        run(calls)
        spans.append((began, time.perf_counter()))

    threads = [threading.Thread(target=work, args=(run,)) for run in loops]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    wall = max(end for _, end in spans) - min(began for began, _ in spans)
    return wall / (calls * len(loops)) * 1e9


def main() -> None:
    if getattr(sys, "_is_gil_enabled", lambda: True)():
        sys.exit("This benchmark needs free-threaded CPython.")
    for count in (1, 2, 8, 64):
        path = f"decorated call, free-threaded, {count} thread{'s' * (count > 1)}"
        for who, guard in decorators().items():
            guarded = guard(lookup)
            loops = [loop("f(1)", f=guarded) for _ in range(count)]
            # Several time slices each, so that the threads overlap.
            calls = calls_per_round(loops[0], 16) * max(2, 16 // count)
            report(path, who, min(together(loops, calls) for _ in range(3)))


if __name__ == "__main__":
    main()
