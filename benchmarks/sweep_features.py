"""The sweep's rows for secrets, protocols, addons, reloading and metrics."""

import json
import os
import struct
from datetime import UTC, datetime
from itertools import count
from uuid import uuid4

from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from benchmarks.prompts import prompt
from benchmarks.rules import entries
from benchmarks.sweep_rig import KEYS, KIB, command, expect, prose, row
from benchmarks.sweep_traffic import opened
from tests.broker import aws
from tests.clients.git_server import GitServer
from tests.fleet.gateway import unique
from tests.support.websocket import WebSocket, echo_messages
from tests.support.wire import Reply

JSON = {"Content-Type": "application/json"}
FORM = {"Content-Type": "application/x-www-form-urlencoded"}


def _carrying(position, key, filler=0):
    """A request that has `key` there, and that many other fields."""
    others = {f"field{k}": f"value-{k}" for k in range(filler)}
    pairs = "&".join(map("=".join, (others | {"token": key}).items()))
    return {
        "header:authorization": ("GET", "/", {"Authorization": f"Bearer {key}"}),
        "query:token": ("GET", f"/?{pairs}"),
        "path": ("GET", f"/bot{key}/send"),
        "form:token": ("POST", "/", FORM, pairs.encode()),
        "json:token": ("POST", "/", JSON, json.dumps(others | {"token": key}).encode()),
        "inject": ("GET", "/"),
    }[position]


def secret(rig, n, position, secrets=None):
    secrets, filler = (secrets, n) if secrets else (n, 0)
    value = KEYS["KEY_0"]
    origin = rig.origins.https(lambda got: Reply(status=200 if value in repr(got) else 401))

    def terms(k):
        inject = {"inject": {"header": f"X-Key-{k}", "value": "{secret}"}}
        return origin.secret(f"KEY_{k}", **(inject if position == "inject" else {"in": [position]}))

    gate = rig.gate(allow=[origin.rule()], secrets={f"KEY_{k}": terms(k) for k in range(secrets)})
    client, request = gate.open(origin), _carrying(position, gate.placeholder("KEY_0"), filler)
    return lambda: expect(client.request(*request))


for where in "header:authorization", "inject", "path", "query:token", "form:token", "json:token":
    kind = where.partition(":")[0]
    row(f"Secret by `{kind}`, N at the host", 5, position=where)(secret)
    if where.endswith(":token"):
        row(f"Secret by `{kind}`, among N fields", 200, position=where, secrets=1)(secret)


@row("Held JSON of N KiB, all numbers", 256, kind=JSON, frame=b"[%b0]", unit=b"0,")
@row("Held form of N KiB, all escapes", 256, kind=FORM, frame=b"text=%b", unit=b"%7B")
def held(rig, n, kind, frame, unit):
    origin, body = rig.origins.https(), frame % (unit * (n * KIB // len(unit)))
    secrets = {"KEY_0": origin.secret("KEY_0", **{"in": ["form:token", "json:token"]})}
    client = rig.gate(allow=[origin.rule()], secrets=secrets).open(origin)
    return lambda: expect(client.request("POST", "/", kind, body))


@row("SigV4: N KiB, held and hashed", 64, service="sqs", signer=SigV4Auth)
@row("SigV4: N KiB to S3", 64, service="s3", signer=S3SigV4Auth)
def sigv4(rig, n, service, signer):
    origin = rig.origins.https(aws.checking())
    key_id = rig.folder / "key-id"
    key_id.write_text(aws.KEY_ID)
    terms = {"key_id": f"file:{key_id}", "services": [service], "regions": ["eu-west-1"]}
    name = "AWS_SECRET_ACCESS_KEY"
    gate = rig.gate(allow=[origin.rule()], secrets={name: origin.secret("ODD_KEY", aws=terms)})
    env = json.loads(
        command(
            rig, "env", "--policy", gate.policy_file, "--state-dir", gate.state_dir, "--format=json"
        )
    )
    request = AWSRequest("PUT", f"{origin.url}/object", data=prose(n * KIB))
    login = Credentials(env["AWS_ACCESS_KEY_ID"], env[name])
    signer(login, service, "eu-west-1").add_auth(request)
    client, headers = gate.open(origin), dict(request.headers)
    return lambda: expect(client.request("PUT", "/object", headers, request.data), b"")


@row("git: push of N refs", 50, push=True)
@row("git: clone of N KiB", 512, push=False)
def git(rig, n, push):
    server = GitServer(rig.folder, rig.origins, lambda _: True)
    gate = rig.gate(allow=[server.origin.rule(git={"repos": ["r"], "push": ["refs/heads/a/**"]})])
    env = {"https_proxy": gate.url, "GIT_SSL_CAINFO": str(gate.ca_file)}
    if push:
        refs = lambda batch: (f"main:refs/heads/a/{batch}/{k}" for k in range(n))  # noqa: E731
        return lambda: server.git("-C", "seed", "push", server.url, *refs(unique()), **env)
    (rig.folder / "seed/data").write_bytes(os.urandom(n * KIB))
    for step in "add .", "commit -m Data", "push ../r.git main":
        server.git("-C", "seed", *step.split())
    return lambda: server.git("clone", "--bare", server.url, unique(), **env)


@row("`forward:`: download of N KiB from a mirror", 512)
def mirror(rig, n):
    data = prose(n * KIB)
    stand_in = rig.origins.https(lambda _: Reply(data), name="mirror.test")
    client = opened(rig, None, forward=f"{stand_in.url}/npm")
    return lambda: expect(client.request("GET", f"/{uuid4()}?page=2"), data)


@row("GraphQL: a new query of N fields", 50)
def graphql(rig, n):
    client = opened(rig, None, graphql={})
    fields = " ".join(f"f{k}: issue(number: {k}) {{ title }}" for k in range(n // 2))

    def job():
        query = f'query {{ repository(name: "{uuid4()}") {{ {fields} }} }}'
        expect(client.request("POST", "/graphql", JSON, json.dumps({"query": query}).encode()))

    return job


@row("MCP: a call with N objects", 200)
def mcp(rig, n):
    client = opened(rig, None, mcp={"tools": ["search"]})
    params = {"name": "search", "arguments": {"rows": [{"id": k, "text": "a b"} for k in range(n)]}}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    return lambda: expect(client.request("POST", "/mcp", JSON, body.encode()))


@row("llm: a prompt of N KiB, in many messages", 2048)
def prompt_messages(rig, n):
    client, body = opened(rig, None, llm="anthropic"), prompt("anthropic", n * KIB)
    return lambda: expect(client.request("POST", "/v1/messages", JSON, body))


@row("llm: a prompt of N KiB, with inline images", 2048)
def prompt_images(rig, n):
    client, body = opened(rig, None, llm="openai"), prompt("openai", n * KIB, images=True)
    return lambda: expect(client.request("POST", "/v1/responses", JSON, body))


@row("WebSocket: echo of N KiB, swapped", 16, places=["websocket"])
@row("WebSocket: echo of N KiB, scrubbed", 16, places=["header:authorization"])
@row("WebSocket: echo of N KiB", 16, places=None)
def websocket(rig, n, places):
    origin = rig.origins.https(script=echo_messages)
    secrets = {"KEY_0": origin.secret("KEY_0", **{"in": places})} if places else {}
    gate = rig.gate(allow=[origin.rule(websocket=True)], secrets=secrets)
    peer, sent = WebSocket.open(gate.open(origin)), prose(n * KIB).decode()
    back = sent
    if places == ["websocket"]:
        sent, back = sent + gate.placeholder("KEY_0"), sent + "*" * len(KEYS["KEY_0"])

    def job():
        assert peer.send(sent).receive() == back

    return job


@row("gRPC: a call with N messages each way, scrubbed", 50)
def grpc(rig, n):
    headers, message = {"content-type": "application/grpc"}, struct.pack(">BI", 0, 200) + prose(200)
    reply = Reply([message] * n, headers, trailers={"grpc-status": "0"})
    client, headers = opened(rig, lambda _: reply, h2=True, keys=1), headers | {"te": "trailers"}
    return lambda: expect(client.request("POST", "/a.B/C", headers, [message] * n), message * n)


@row("Addon `leak-guard`: upload of N KiB", 64)
def addon(rig, n):
    client, data = opened(rig, None, flags=["--addon=leak-guard"]), prose(n * KIB)
    return lambda: expect(client.request("POST", "/", JSON, data))


@row("Addon `example`: a request with N headers", 10)
def hooked(rig, n):
    client = opened(rig, None, flags=["--addon=example"])
    return lambda: expect(client.request("GET", "/", {f"X-{k}": uuid4().hex for k in range(n)}))


def _npm_document(dates):
    versions = {each: {"dist": {"tarball": f"/pkg/-/pkg-{each}.tgz"}} for each in dates}
    document = {"dist-tags": {"latest": [*dates][-1]}, "versions": versions, "time": dates}
    return "/pkg", Reply(json.dumps({"name": "pkg", **document}).encode(), JSON)


def _index_page(dates):
    link = '<a href="/pkg-{0}.tar.gz" data-upload-time="{1}">pkg-{0}.tar.gz</a>\n'
    page = "".join(link.format(*each) for each in dates.items())
    return "/simple/pkg/", Reply(page.encode(), {"Content-Type": "text/html"})


@row("Addon `package-age`: an index page of N versions", 200, listing=_index_page)
@row("Addon `package-age`: an npm document of N versions", 200, listing=_npm_document)
def package_age(rig, n, listing):
    dates = {f"1.{k}.0": "2020-01-02T03:04:05Z" for k in range(n)}
    path, reply = listing(dates | {"2.0.0": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"})
    client = opened(rig, lambda _: reply, flags=["--addon=package-age@api.test"])

    def job():
        body = client.request("GET", path).body
        assert b"pkg-1.7.0" in body and b"pkg-2.0.0" not in body

    return job


@row("Reload of N rules, `--workers 2 --export-dir`", 200, flags=["--workers=2", "--export-dir=x"])
@row("Reload of N rules", 200)
def reload(rig, n, flags=()):
    gate, editions = rig.gate(*flags), count()
    return lambda: gate.load(f"version: 1\nallow:\n{entries(n)}  - v{next(editions)}.test\n")


@row("`/metrics`, N secrets in use", 5)
def metrics(rig, n):
    origin = rig.origins.https()
    secrets = {
        name: origin.secret(name, inject={"header": f"X-{k}", "value": "{secret}"})
        for k, name in enumerate([*KEYS][:n])
    }
    gate = rig.gate("--metrics=127.0.0.1:0", allow=[origin.rule()], secrets=secrets)
    expect(gate.open(origin).request())
    gate.event(port=origin.port)

    def job():
        assert f'secret="KEY_{n - 1}"' in gate.status("/metrics")[1]

    return job


@row("`/readyz`")
def ready(rig, _):
    gate = rig.gate("--metrics=127.0.0.1:0")

    def job():
        assert gate.status("/readyz")[0] == 200

    return job
