"""`gatekeeper serve` with default settings, a 200-rule policy, an audit file and metrics."""

import re
import secrets
import socketserver
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import dns.message
import dns.rdatatype
import dns.rrset

from benchmarks import rules
from benchmarks.client import Proxy, Route
from benchmarks.origin import API, FILES, MODEL, RELAY, Origin
from benchmarks.processes import LOOPBACK, PROXY_CORES, Process, running
from gatekeeper.broker.placeholders import placeholder
from gatekeeper.identity import LOCAL
from gatekeeper.net.ca import Authority
from gatekeeper.policy import load
from gatekeeper.state import placeholder_key

READY = "gatekeeper: ready"
UNANSWERED = "unanswered"  # The resolver ignores names that begin with this.

_POLICY = """\
version: 1
secrets:
  API_KEY: {{from: "env:API_KEY", hosts: ["{api}:{port}", "{model}:{port}"], prefix: sk-}}
{more_secrets}allow:
  - host: {api}:{port}
    methods: [GET, POST]
    paths: [/v1/**, /*.json, /*.bin]
    private: [127.0.0.0/8]
  - {{host: "{model}:{port}", {llm}private: [127.0.0.0/8]}}
  - {{host: "{files}:{port}", methods: [GET, HEAD], private: [127.0.0.0/8]}}
  - {{host: "{relay}:{port}", tls: passthrough, private: [127.0.0.0/8]}}
"""


class _EveryNameIsLoopback(socketserver.BaseRequestHandler):
    def handle(self) -> None:
        data, sock = self.request
        answer = dns.message.make_response(dns.message.from_wire(data))
        question = answer.question[0]
        if question.name.to_text().startswith(UNANSWERED):
            return
        if question.rdtype == dns.rdatatype.A:
            answer.answer.append(dns.rrset.from_text(question.name, 60, "IN", "A", LOOPBACK))
        sock.sendto(answer.to_wire(), self.client_address)


@contextmanager
def resolver() -> Iterator[int]:
    with socketserver.UDPServer((LOOPBACK, 0), _EveryNameIsLoopback) as server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def launch(
    engine: str,
    origin: Origin,
    folder: Path,
    resolver_port: int,
    secret_count: int = 1,
    checkout: Path | None = None,
) -> AbstractContextManager[Process]:
    """`checkout` holds another version to run. It gets no `llm:` rule, which it may not know."""
    more = {f"KEY_{n}": secrets.token_urlsafe(36) for n in range(1, secret_count)}
    policy = _POLICY.format(
        api=API,
        model=MODEL,
        files=FILES,
        relay=RELAY,
        port=origin.port,
        llm="" if checkout else "llm: anthropic, ",
        more_secrets="".join(
            f'  {name}: {{from: "env:{name}", hosts: ["{API}:{origin.port}"]}}\n' for name in more
        ),
    )
    (folder / "policy.yaml").write_text(policy + rules.entries(196))
    command = [sys.executable, "-m", "gatekeeper", "serve", "--engine", engine]
    command += ["--policy", str(folder / "policy.yaml"), "--state-dir", str(folder / "state")]
    command += ["--listen", f"{LOOPBACK}:0", "--metrics", f"{LOOPBACK}:0"]
    command += ["--resolver", f"{LOOPBACK}:{resolver_port}", "--upstream-ca", str(origin.ca_file)]
    command += ["--audit-log", str(folder / "audit.jsonl")]
    env = {"API_KEY": origin.secret, **more}
    return running(command, folder / "gatekeeper.out", PROXY_CORES, env, cwd=checkout)


@contextmanager
def gatekeeper(
    engine: str, origin: Origin, folder: Path, secret_count: int = 1, checkout: Path | None = None
) -> Iterator[Proxy]:
    with (
        resolver() as resolver_port,
        launch(engine, origin, folder, resolver_port, secret_count, checkout) as process,
    ):
        (port,) = re.findall(r"proxy on \S+:(\d+)", process.wait_for(READY))
        state, ca_file = folder / "state", folder / "trusted.pem"
        ca_file.write_bytes(Authority.open(state).certificate_pem)
        secret = load(folder / "policy.yaml").secrets["API_KEY"]
        credential = placeholder(placeholder_key(state), LOCAL, secret)
        yield Proxy(Route(origin, int(port), ca_file, credential), process, folder / "audit.jsonl")
