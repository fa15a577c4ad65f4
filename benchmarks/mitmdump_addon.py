"""The least that makes mitmdump do the gate's job: allow, set a header, stream, log."""

import json
import os
import socket
from pathlib import Path

from mitmproxy import http

JOB = json.loads(os.environ["BENCH_JOB"])
ALLOWED = frozenset(JOB["allowed"])
LOG = Path(JOB["log"]).open("a")  # noqa: SIM115

# Stands in for a hosts file. Rewriting the address in a hook would cost mitmproxy its keep-alive.
_resolve = socket.getaddrinfo
socket.getaddrinfo = lambda _host, *rest, **named: _resolve("127.0.0.1", *rest, **named)


def requestheaders(flow: http.HTTPFlow) -> None:
    if flow.request.host not in ALLOWED:
        flow.response = http.Response.make(403)
    elif flow.request.host in JOB["api"]:
        flow.request.headers["Authorization"] = f"Bearer {JOB['secret']}"


def responseheaders(flow: http.HTTPFlow) -> None:
    assert flow.response
    flow.response.stream = True
    print(flow.request.method, flow.request.url, flow.response.status_code, file=LOG)
