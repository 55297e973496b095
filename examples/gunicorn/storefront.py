"""Workers that share one circuit: `gunicorn --workers 4 storefront:app`, with or without --preload.

SUPPLIER_URL is the dependency. CIRCUIT_STORE is a directory, for one circuit on this machine, or
with CIRCUIT_SCOPE=fleet a URL such as valkey://127.0.0.1:6379, for one circuit on every machine.
"""

import os
from urllib.request import urlopen

from flask import Flask, Response

import tripword.flask
from tripword import PROMETHEUS_CONTENT_TYPE, Breaker, Scope, prometheus_text

app = Flask(__name__)
tripword.flask.init_app(app)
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


@app.get("/metrics")
def metrics() -> Response:
    # In host scope, whichever worker answers counts the calls of all.
    return Response(prometheus_text(supplier), content_type=PROMETHEUS_CONTENT_TYPE)


@app.after_request
def describe(response: Response) -> Response:
    response.headers.update({"X-Worker": str(os.getpid()), "X-Circuit": supplier.state})
    return response


@app.errorhandler(OSError)
def failed(error: OSError) -> tuple[str, int]:
    return "the supplier failed", 502
