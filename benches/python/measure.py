"""Times contenders side by side, and prints a JSON line for each."""

import json
import logging
import sys
import time
from collections.abc import Callable, Iterable, Mapping

Loop = Callable[[int], object]
"""Makes that many calls."""

ROUNDS = 25
ROUND_SECONDS = 0.004


def seconds(loop: Loop, calls: int) -> float:
    start = time.perf_counter()
    loop(calls)
    return time.perf_counter() - start


def calls_per_round(loop: Loop, at_least: int) -> int:
    calls = at_least
    # The best of three, or one interruption would leave the rounds too short to time.
    while min(seconds(loop, calls) for _ in range(3)) < ROUND_SECONDS:
        calls *= 2
    return calls


def report(path: str, who: str, ns: float) -> None:
    row = {"interface": "Python", "path": path, "who": who, "ns": round(ns, 2)}
    print(json.dumps(row), flush=True)


def compare(
    path: str,
    contenders: Mapping[str, Loop],
    *,
    bare: Loop | None = None,
    at_least: int = 16,
    rounds: int = ROUNDS,
) -> None:
    """Reports each contender's best round, less that of the `bare` loop. They take turns, so that
    a slow spell of the machine meets them all."""
    loops = {**contenders, **({"": bare} if bare else {})}
    calls = {who: calls_per_round(loop, at_least) for who, loop in loops.items()}
    best = dict.fromkeys(loops, float("inf"))
    for _ in range(rounds):
        for who, loop in loops.items():
            best[who] = min(best[who], seconds(loop, calls[who]) / calls[who] * 1e9)
    for who in contenders:
        report(path, who, best[who] - best.get("", 0))


def run(groups: Iterable[Callable[[], None]]) -> None:
    """Runs the groups of rows that the arguments name, or else all."""
    # The peers log nothing.
    logging.getLogger("tripword").setLevel(logging.ERROR)
    for group in groups:
        if group.__name__ in sys.argv[1:] or not sys.argv[1:]:
            group()
