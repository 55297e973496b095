"""Logging, and the relay that runs what a fleet's worker leaves for Python."""

import _thread
import atexit
import contextlib
import logging
import os
import socket
import sys

from . import _native
from ._errors import ScopeError

_logger = logging.getLogger("tripword")


def log(level: int, line: str, error: BaseException | None) -> None:
    _logger.log(level, "%s", line, exc_info=error)


class _Relay:
    """Waits on a socket and not in Rust, so that under gevent it is one more greenlet."""

    def start(self) -> None:
        self._rung, bell = socket.socketpair()
        self._rung.settimeout(None)
        bell.setblocking(False)
        _native.open_mailbox(bell)
        # A `threading.Thread` that is a greenlet cannot end cleanly in a forked child.
        _thread.start_new_thread(self._run, (self._rung,))

    def restart_in_child(self) -> None:
        self._rung.close()
        _native.replace_mailbox()
        self.start()
        _follow_multiprocessing()

    @staticmethod
    def _run(rung: socket.socket) -> None:
        # A greenlet lives on in a forked child, where its socket is closed under it.
        with contextlib.suppress(OSError):
            _native.run_mail()
            while rung.recv(4096):
                _native.run_mail()


def _flush_at_exit() -> None:
    """The core flushes at exit too, but too late for listeners and logs."""
    with contextlib.suppress(ScopeError):
        _native.flush_all()
    _native.run_mail()


def _flush_when_worker_ends(_: object) -> None:
    from multiprocessing.util import Finalize

    Finalize(None, _flush_at_exit, exitpriority=0)


def _follow_multiprocessing() -> None:
    """Its forked workers end by `os._exit`, after their finalizers but no `atexit` handler."""
    if util := sys.modules.get("multiprocessing.util"):
        _flush_when_worker_ends(None)
        # A new worker forgets the finalizers that it has, and then runs these.
        util.register_after_fork(_flush_when_worker_ends, _flush_when_worker_ends)


def start_relay() -> None:
    relay = _Relay()
    relay.start()
    atexit.register(_flush_at_exit)
    _follow_multiprocessing()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=relay.restart_in_child)
