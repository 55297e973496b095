"""Plays the cases that count.py writes to standard input."""

import os
import sys
from collections.abc import Callable

from tripword import Breaker


def answer(step: str) -> None:
    if step != "s":
        raise OSError


def play(function: Callable[[str], None], script: str) -> None:
    for step in script:
        try:  # noqa: SIM105, since `suppress` would be counted
            function(step)
        except Exception:
            pass


for line in sys.stdin:
    interface, streak, *scripts = line.split()
    rule = {} if streak == "default" else {"consecutive_failures": int(streak)}
    breaker = Breaker("counted", cool_down=3600, **rule)
    function = breaker(answer) if interface == "decorator" else answer
    for script in scripts:
        play(function, script)
        os.getppid()
    print(breaker.state.value)
