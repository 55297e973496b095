"""Ends with permits, slots, suspended calls, waiting threads and fleet workers all alive.

usage: exits.py DIRECTORY ENDING
"""

import asyncio
import os
import sys
import threading
import time
import warnings

from load import Load

from tripword import Breaker, Limits, ManualClock

load = Load(sys.argv[1])
load.start()
permits = [breaker.try_acquire() for breaker in load.breakers]

clock = ManualClock()
probing = Breaker("probing", consecutive_failures=1, cool_down=1, clock=clock)
probing.acquire().failure()
clock.advance(1)
cycle = [probing.acquire()]
cycle.append(cycle)
probing.on_transition(cycle.append)

steady = Breaker("steady")
stream = steady(lambda: (yield))()
next(stream)
suspended = steady(asyncio.sleep)(0)
suspended.send(None)

limits = Limits(max_requests=1, max_pending_requests=1, pending_timeout=3600)
slot = limits.acquire()
threading.Thread(target=limits.acquire, daemon=True).start()
while not limits.usage("pending").in_use:
    time.sleep(0.001)

match sys.argv[2]:
    case "sys.exit":
        sys.exit(3)
    case "exception":
        sys.excepthook = lambda *_: None
        raise KeyError
    case "in a forked child":
        warnings.filterwarnings("ignore", "This process .* is multi-threaded")
        if pid := os.fork():
            sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        load.call()
