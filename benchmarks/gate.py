"""`gatekeeper serve` with default settings, a 200-rule policy, an audit file and metrics."""

import re
import secrets
import socketserver
import sys
import threading
from collections.abc import Iterable, Iterator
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
from gatekeeper.client import Client
from gatekeeper.identity import LOCAL
from gatekeeper.net.ca import Authority
from gatekeeper.policy import load
from gatekeeper.state import placeholder_key

READY = "gatekeeper: ready"
UNANSWERED = "unanswered"  # The resolver ignores names that begin with this.
_SANDBOX = "127.0.0.2"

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


def _write_policy(file: Path, origin: Origin, more_secrets: Iterable[str], llm: bool) -> None:
    policy = _POLICY.format(
        api=API,
        model=MODEL,
        files=FILES,
        relay=RELAY,
        port=origin.port,
        llm="llm: anthropic, " if llm else "",
        more_secrets="".join(
            f'  {name}: {{from: "env:{name}", hosts: ["{API}:{origin.port}"]}}\n'
            for name in more_secrets
        ),
    )
    file.write_text(policy + rules.entries(196))


def _serve(module: str, origin: Origin, folder: Path, resolver_port: int) -> list[str]:
    command = [sys.executable, "-m", module, "serve", "--state-dir", str(folder / "state")]
    command += ["--listen", f"{LOOPBACK}:0", "--metrics", f"{LOOPBACK}:0"]
    command += ["--resolver", f"{LOOPBACK}:{resolver_port}", "--upstream-ca", str(origin.ca_file)]
    return [*command, "--audit-log", str(folder / "audit.jsonl")]


def _trusted(folder: Path) -> Path:
    (file := folder / "trusted.pem").write_bytes(Authority.open(folder / "state").certificate_pem)
    return file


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
    _write_policy(folder / "policy.yaml", origin, more, llm=not checkout)
    command = _serve("gatekeeper", origin, folder, resolver_port)
    command += ["--engine", engine, "--policy", str(folder / "policy.yaml")]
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
        secret = load(folder / "policy.yaml").secrets["API_KEY"]
        credential = placeholder(placeholder_key(folder / "state"), LOCAL, secret)
        route = Route(origin, int(port), _trusted(folder), credential)
        yield Proxy(route, process, folder / "audit.jsonl")


@contextmanager
def gateway(module: str, origin: Origin, folder: Path) -> Iterator[Proxy]:
    """One worker and one sandbox, with the same policy. `module` is run as the command."""
    (folder / "policies").mkdir()
    _write_policy(folder / "policies/all.yaml", origin, (), llm=True)
    env = {"API_KEY": origin.secret, "GATEKEEPER_CONTROL_TOKEN": (token := secrets.token_hex())}
    with resolver() as resolver_port:
        command = _serve(module, origin, folder, resolver_port)
        command += ["--workers=1", f"--policies={folder}/policies", f"--control={LOOPBACK}:0"]
        with running(command, folder / "gateway.out", PROXY_CORES, env) as process:
            ports = dict(re.findall(r"(\w+) on \S+:(\d+)", process.wait_for(READY)))
            client = Client(f"{LOOPBACK}:{ports['control']}", token)
            credential = client.create("job", "all", sources=[_SANDBOX]).env["API_KEY"]
            route = Route(origin, int(ports["proxy"]), _trusted(folder), credential, _SANDBOX)
            yield Proxy(route, process, folder / "audit.jsonl")
