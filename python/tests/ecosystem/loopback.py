"""A pytest plugin for these tests and the examples': real HTTP suppliers and child processes."""

import contextlib
import os
import signal
import socket
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

PATIENCE = 120
BODY = b'{"units": 7}'


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value


class Supplier(ThreadingHTTPServer):
    """Answers every request with `status` and `headers`, and notes when each one came.

    `body` says how the two parts of `content` go out: "whole", "cut" (the connection ends between
    them) or "stalled" (the second waits until `resume`).
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.status, self.headers = 200, {}
        self.content, self.body, self.chunked = (BODY[:6], BODY[6:]), "whole", False
        self.arrivals = []
        self.resumed = False
        self.stopped = False
        self.changed = threading.Condition()
        self._answers = float("inf")

    @property
    def calls(self):
        return len(self.arrivals)

    def hold(self, after=0):
        """Answers the first `after` requests since it started. Later ones wait."""
        with self.changed:
            self._answers = after
            self.changed.notify_all()

    def release(self):
        self.hold(after=float("inf"))

    def resume(self):
        with self.changed:
            self.resumed = True
            self.changed.notify_all()

    def take_turn(self):
        with self.changed:
            self.arrivals.append(time.monotonic())
            turn = self.calls
            self.changed.wait_for(lambda: turn <= self._answers or self.stopped)

    def stop(self):
        with self.changed:
            self.stopped = True
            self.changed.notify_all()
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def answer(self):
        supplier = self.server
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        supplier.take_turn()
        self.send_response(supplier.status)
        for name, value in supplier.headers.items():
            self.send_header(name, value)
        if supplier.chunked:
            self.send_header("Transfer-Encoding", "chunked")
            parts = [b"%x\r\n%s\r\n" % (len(part), part) for part in (*supplier.content, b"")]
        else:
            self.send_header("Content-Length", str(sum(map(len, supplier.content))))
            parts = supplier.content
        self.end_headers()
        if self.command == "HEAD":
            return
        body = supplier.body
        self.wfile.write(b"".join(parts) if body == "whole" else parts[0])
        if body == "stalled":
            with supplier.changed:
                supplier.changed.wait_for(lambda: supplier.stopped or supplier.resumed)
            if supplier.resumed:
                self.wfile.write(b"".join(parts[1:]))
        self.close_connection |= body != "whole"

    do_GET = do_HEAD = do_POST = answer

    def log_message(self, *args):
        pass


def outcomes(breaker):
    snapshot = breaker.snapshot()
    kinds = ("successes", "failures", "ignored", "abandoned")
    return {kind: count for kind in kinds if (count := getattr(snapshot, kind))}


@pytest.fixture
def deaf_url():
    """A port that refuses connections."""
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{deaf.getsockname()[1]}"


@pytest.fixture
def start_supplier():
    with contextlib.ExitStack() as suppliers:

        def start():
            supplier = Supplier()
            threading.Thread(target=supplier.serve_forever, args=[0.01], daemon=True).start()
            suppliers.callback(supplier.stop)
            return supplier

        yield start


@pytest.fixture
def supplier(start_supplier):
    return start_supplier()


@pytest.fixture
def start_process():
    """Starts programs that end, with their children, when the test does."""
    with contextlib.ExitStack() as processes:

        def start(*command, env=(), **options):
            environment = os.environ | dict(env)
            process = subprocess.Popen(command, env=environment, start_new_session=True, **options)
            processes.enter_context(process)
            processes.callback(kill_group, process.pid)
            return process

        yield start


def kill_group(leader):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)
