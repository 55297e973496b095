"""A shop looks up stock at a real HTTP supplier that works, fails and recovers."""

import logging
import sys
import threading
import time
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer

from tripword import Breaker, Rejected

outage = threading.Event()


class Supplier(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        statuses = {"/tea": 200, "/saffron": 404}
        self.send_response(503 if outage.is_set() else statuses.get(self.path, 400))
        self.end_headers()

    def log_message(self, format: str, *args: object) -> None:
        pass


class NoStock(Exception):
    """An answer, so a success for the breaker."""


class BadRequest(Exception):
    """Our own fault, so it says nothing about the supplier."""


server = HTTPServer(("127.0.0.1", 0), Supplier)
supplier = Breaker(
    "supplier", consecutive_failures=3, cool_down=2, probes=2, succeed_on=NoStock, ignore=BadRequest
)


def unconfirmed(error: Rejected, sku: str) -> str:
    return f"availability not confirmed (fallback: the breaker is {error.reason})"


@supplier(fallback=unconfirmed)
def lookup(sku: str) -> str:
    connection = HTTPConnection("127.0.0.1", server.server_port, timeout=30)
    try:
        connection.request("GET", f"/{sku}")
        status = connection.getresponse().status
    finally:
        connection.close()
    if status != 200:
        raise {404: NoStock, 400: BadRequest}.get(status, ConnectionError)(f"HTTP {status}")
    return "in stock"


def shop(*skus: str) -> None:
    for sku in skus:
        try:
            print(f"  {sku}: {lookup(sku)}")
        except (NoStock, BadRequest, OSError) as error:
            print(f"  {sku}: {type(error).__name__}: {error}")


def main() -> None:
    logging.basicConfig(level=logging.INFO, stream=sys.stdout, format="* %(message)s")
    threading.Thread(target=server.serve_forever, daemon=True).start()

    print("The supplier works.")
    shop("tea", "saffron", "???")

    print("The supplier fails.")
    outage.set()
    shop("tea", "tea", "tea")

    print("The supplier recovers, but is left alone until the cool-down is over.")
    outage.clear()
    while supplier.state == "open":
        shop("tea")
        time.sleep(0.5)
    shop("tea", "tea", "tea")
    server.shutdown()


if __name__ == "__main__":
    main()
