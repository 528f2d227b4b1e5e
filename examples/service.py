"""A small web service that applies a saved policy: python service.py FOLDER [PORT]

POST a JSON list of rows, each an object with the policy's input columns. The answer has a decision
for each row, and any warnings. It listens on this machine only, and answers one request at a time.
In production, give `create_app(folder)` to a WSGI server with worker processes, such as gunicorn.
"""

import json
import sys
import warnings
from collections.abc import Callable
from typing import Any
from wsgiref.simple_server import make_server

import pandas as pd

import fairsure
from fairsure.common.errors import FairsureError

MAX_REQUEST_BYTES = 10_000_000
SPOT_CHECK_SHARE = 0.02  # Find out the true class of the marked rows, for `fairsure monitor`.


def create_app(folder: str) -> Callable[..., list[bytes]]:
    """Load the policy once, and return a WSGI application that applies it."""
    policy = fairsure.load(folder)

    def decide(request: dict[str, Any]) -> dict[str, Any]:
        """Read a request's rows, and return their decisions with any warnings about them."""
        size = int(request.get("CONTENT_LENGTH") or 0)
        if request["REQUEST_METHOD"] != "POST" or not 0 < size <= MAX_REQUEST_BYTES:
            raise ValueError(f"POST at most {MAX_REQUEST_BYTES:,} bytes of JSON.")
        rows = json.loads(request["wsgi.input"].read(size))
        if not (isinstance(rows, list) and all(isinstance(row, dict) for row in rows)):
            raise ValueError("Send a list of objects, one for each row.")
        with warnings.catch_warnings(record=True, action="always") as caught:
            decisions = policy.predict(pd.DataFrame(rows), spot_check=SPOT_CHECK_SHARE)
        return {
            "decisions": json.loads(decisions.to_json(orient="records")),
            "warnings": [str(warning.message) for warning in caught],
        }

    def app(request: dict[str, Any], start_response: Callable[..., Any]) -> list[bytes]:
        """Answer one request."""
        try:
            status, answer = "200 OK", decide(request)
        except (FairsureError, ValueError) as error:
            status, answer = "400 Bad Request", {"error": str(error)}
        start_response(status, [("Content-Type", "application/json")])
        return [json.dumps(answer).encode()]

    return app


if __name__ == "__main__":
    port = int(sys.argv[2]) if len(sys.argv) > 2 else 8000
    with make_server("127.0.0.1", port, create_app(sys.argv[1])) as server:
        print(f"Serving on http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()
