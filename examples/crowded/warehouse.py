"""A real HTTP server with a few workers, and perhaps a quota."""

import contextlib
import math
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HANG_UP = 2.0
BURST = 0.25


class Warehouse(ThreadingHTTPServer):
    """Each request takes a worker for `work` seconds, even if its caller has left by then."""

    request_queue_size = 512

    def __init__(self, workers: int, work: float, quota: float = math.inf) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.workers, self.work, self.quota = ThreadPoolExecutor(workers), work, quota
        self.most_served = workers / work
        self.capacity = min(self.most_served, quota)
        self._spent_until = 0.0
        self._lock = threading.Lock()

    def achievable(self, seconds: float) -> float:
        """The most good answers in that time. A quota may be spent `BURST` seconds ahead."""
        return min(self.most_served * seconds, self.quota * (seconds + BURST))

    def answer(self) -> int:
        if not self._spend_quota():
            return 429
        done, _ = wait([self.workers.submit(time.sleep, self.work)], HANG_UP)
        return 200 if done else 504

    def _spend_quota(self) -> bool:
        with self._lock:
            now = time.monotonic()
            allowed = self._spent_until <= now + BURST
            if allowed:
                self._spent_until = max(self._spent_until, now) + 1 / self.quota
            return allowed

    @contextlib.contextmanager
    def serving(self) -> Iterator[int]:
        """Gives the port."""
        threading.Thread(target=self.serve_forever, args=[0.05]).start()
        try:
            yield self.server_port
        finally:
            self.shutdown()
            self.workers.shutdown(cancel_futures=True)
            self.server_close()


class Handler(BaseHTTPRequestHandler):
    server: Warehouse

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        self.send_response(self.server.answer())
        self.end_headers()

    def log_message(self, format: str, *args: object) -> None:
        pass
