"""Logging, and the relay that runs what a fleet's worker leaves for Python."""

import contextlib
import logging
import os
import socket
import threading

from . import _native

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
        thread = threading.Thread(target=self._run, args=(self._rung,), name="tripword-relay")
        thread.daemon = True
        thread.start()

    def restart_in_child(self) -> None:
        self._rung.close()
        _native.replace_mailbox()
        self.start()

    @staticmethod
    def _run(rung: socket.socket) -> None:
        # A greenlet lives on in a forked child, where its socket is closed under it.
        with contextlib.suppress(OSError):
            _native.run_mail()
            while rung.recv(4096):
                _native.run_mail()


def start_relay() -> None:
    relay = _Relay()
    relay.start()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=relay.restart_in_child)
