"""Forks again and again under load. Each child does every job, and must end by itself.

usage: forks.py DIRECTORY SECONDS
"""

import faulthandler
import os
import sys
import time
import traceback
import warnings

from load import Load

warnings.filterwarnings("ignore", "This process .* is multi-threaded")
sys.setswitchinterval(1e-4)
load = Load(sys.argv[1])
load.start()


def child(inherited):
    faulthandler.dump_traceback_later(60, exit=True)
    if inherited:
        inherited.failure()
    for job in load.jobs:
        job()


deadline = time.monotonic() + float(sys.argv[2])
forks = 0
while forks < 10 or time.monotonic() < deadline:
    permit = load.breakers[forks % len(load.breakers)].try_acquire()
    pid = os.fork()
    if pid == 0:
        try:
            child(permit)
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    del permit
    assert os.waitpid(pid, 0)[1] == 0, f"child {forks} failed"
    forks += 1
print(f"{forks} forks")
