"""Real servers on 127.0.0.1, and a wire to them that can fail."""

import contextlib
import os
import select
import signal
import socket
import subprocess
import threading
from pathlib import Path

from loopback import PATIENCE, wait_until

HOST = "127.0.0.1"
POSTGRESQL = Path(__file__).parents[4] / ".tools/postgresql"


def free_port():
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


def outcomes(breaker):
    """The tallies that are not zero."""
    snapshot = breaker.snapshot()
    names = ("successes", "failures", "ignored", "abandoned", "rejected")
    return {name: count for name in names if (count := getattr(snapshot, name))}


class Wire:
    """Relays to a port. `mode` is "up", "hung" (nothing passes), or "cut" (a connection ends half
    way through the next thing that the server says)."""

    def __init__(self, upstream):
        self.upstream, self.mode, self.bytes_sent = upstream, "up", 0
        self._listener = socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        self._stopped = threading.Event()
        threading.Thread(target=self._accept, daemon=True).start()

    def stop(self):
        self._stopped.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while client := self._listener.accept()[0]:
                threading.Thread(target=self._relay, args=[client], daemon=True).start()

    def _relay(self, client):
        with (
            contextlib.suppress(OSError),
            client,
            socket.create_connection((HOST, self.upstream)) as server,
        ):
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while not self._stopped.is_set():
                for source in select.select([client, server], [], [], 0.05)[0]:
                    if not (data := source.recv(1 << 16)):
                        return
                    if source is client:
                        self.bytes_sent += len(data)
                    while self.mode == "hung":
                        if self._stopped.wait(0.01):
                            return
                    if source is server and self.mode == "cut":
                        return client.sendall(data[: len(data) // 2])
                    (server if source is client else client).sendall(data)


class Server:
    """A program that can be stopped, and started again on the same port."""

    stop_signal = signal.SIGKILL

    def __init__(self, folder, **options):
        self.port, self.folder, self.options, self.process = free_port(), folder, options, None

    def start(self):
        if self.process is None:
            log = self.folder / "log"
            with log.open("w") as output:
                self.process = subprocess.Popen(
                    self.command(), stdout=output, stderr=output, cwd=self.folder, **self.options
                )
            wait_until(lambda: self.ready in log.read_text() or self.process.poll() is not None)
            assert self.process.poll() is None, log.read_text()

    def stop(self):
        if self.process is not None:
            self.process.send_signal(self.stop_signal)
            self.process.wait(PATIENCE)
            self.process = None


class Valkey(Server):
    ready = "Ready to accept connections"

    def __init__(self, folder, cluster):
        super().__init__(folder)
        self.cluster = ["--cluster-enabled", "yes", "--cluster-port", str(free_port())] * cluster

    def command(self):
        program = os.environ["TRIPWORD_TEST_VALKEY_SERVER"]
        return [program, "--bind", HOST, "--port", str(self.port), "--save", "", *self.cluster]


class PostgreSQL(Server):
    ready = "ready to accept connections"
    stop_signal = signal.SIGINT

    def __init__(self, folder):
        assert POSTGRESQL.exists(), "PostgreSQL is not installed: run `make test-ecosystem`"
        super().__init__(folder, env={"LC_ALL": "C"})
        self.programs = POSTGRESQL / "bin"
        (folder / "password").write_text("secret")
        if os.geteuid() == 0:
            # It refuses to run as root, and nobody else may be able to enter root's folders.
            self.options |= {"user": 65534, "group": 65534, "extra_groups": []}
            # A plain copy would still look for its files there.
            clone = ["micromamba", "create", "--quiet", "--yes", "--clone", POSTGRESQL]
            subprocess.run([*clone, "--prefix", folder / "home"], check=True, umask=0o022)
            self.programs = folder / "home/bin"
            for path in (folder, folder / "password"):
                os.chown(path, 65534, 65534)
        initdb = [self.programs / "initdb", "--no-sync", "--encoding=UTF8", "--username=shop"]
        initdb += ["--auth=password", "--pwfile=password", "data"]
        subprocess.run(initdb, cwd=folder, check=True, stdout=subprocess.DEVNULL, **self.options)

    def command(self):
        listen = ["-h", HOST, "-p", str(self.port), "-k", ""]
        return [self.programs / "postgres", "-D", "data", "-F", *listen]
