"""Workers that share one circuit: `gunicorn --workers 4 storefront:app`, with or without --preload.

SUPPLIER_URL is the dependency. CIRCUIT_STORE is a directory, for one circuit on this machine, or
with CIRCUIT_SCOPE=fleet a URL such as valkey://127.0.0.1:6379, for one circuit on every machine.
"""

import os
from urllib.request import urlopen

from flask import Flask

from tripword import Breaker, Rejected, Scope

app = Flask(__name__)
supplier = Breaker(
    "supplier",
    consecutive_failures=5,
    probes=1,
    cool_down=os.environ.get("COOL_DOWN", "10s"),
    scope=Scope(os.environ.get("CIRCUIT_SCOPE", "host")),
    store=os.environ["CIRCUIT_STORE"],
)


@app.get("/stock")
@supplier
def stock() -> bytes:
    with urlopen(os.environ["SUPPLIER_URL"], timeout=60) as reply:
        return bytes(reply.read())


@app.errorhandler(Rejected)
def rejected(rejection: Rejected) -> tuple[dict[str, object], int]:
    return {"reason": rejection.reason, "worker": os.getpid()}, 503


@app.errorhandler(OSError)
def failed(error: OSError) -> tuple[dict[str, object], int]:
    return {"reason": "supplier_failed", "worker": os.getpid()}, 502
