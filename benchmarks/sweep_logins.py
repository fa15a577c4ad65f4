"""The sweep's rows for sealed values, client certificates, SSH and PostgreSQL."""

import json
import os
from contextlib import closing

import psycopg

from benchmarks.sweep_features import JSON
from benchmarks.sweep_rig import KIB, expect, prose, row
from tests.broker.test_client_certificates import identity, pem
from tests.fleet.gateway import unique
from tests.logins.servers import Sshd, TlsPostgres, forwarded
from tests.logins.test_postgres import load
from tests.logins.test_ssh import Work
from tests.support.canary import issued
from tests.support.gate import Gate
from tests.support.ports import reserved_port
from tests.support.wire import Reply


def _keyed(rig, respond):
    origin = rig.origins.https(respond)
    gate = rig.gate(allow=[origin.rule()], secrets={"KEY_0": origin.secret("KEY_0")})
    return gate.open(origin), {"X-Api-Key": gate.placeholder("KEY_0")}


@row("Sealing: a token in an answer of N KiB", 4)
def sealed_answer(rig, n):
    body = json.dumps({"access_token": issued(), "scope": prose(n * KIB).decode()}).encode()
    client, key = _keyed(rig, lambda _: Reply(body, JSON))

    def job():
        assert b"gksealed" in client.request("POST", "/token", key, b"").body

    return job


@row("Sealing: a request with N sealed cookies", 3, sent_back=True)
@row("Sealing: a response that sets N cookies", 3, sent_back=False)
def sealed_cookies(rig, n, sent_back):
    cookies = [f"c{k}={issued(k)}" for k in range(n)]

    def respond(request):
        if request.target == "/login":
            return Reply(b"ok", [("Set-Cookie", cookie) for cookie in cookies])
        return Reply(status=200 if request["cookie"] == "; ".join(cookies) else 401)

    client, key = _keyed(rig, respond)

    def log_in():
        sealed = [v for _, v in client.request("GET", "/login", key).headers if "gksealed" in v]
        assert len(sealed) == n
        return {"Cookie": "; ".join(sealed)}

    jar = log_in()
    return (lambda: expect(client.request("GET", "/", jar))) if sent_back else log_in


@row("Client certificate: a new connection to the origin, N secrets", 2)
def client_certificate(rig, n):
    origin, secrets = rig.origins.https(lambda _: Reply(b"ok", {"Connection": "close"})), {}
    for k in range(n):
        (file := rig.folder / f"{k}.pem").write_bytes(pem(identity(f"client-{k}")))
        hosts = [f"h{k}.test" if k else origin.authority]
        secrets[f"CERT_{k}"] = {"from": f"file:{file}", "hosts": hosts, "in": "tls"}
    gate = rig.gate(allow=[origin.rule()], secrets=secrets)
    expect(gate.open(origin).request())
    assert gate.event(port=origin.port)["secrets_sent"] == ["CERT_0"]
    context = gate.tls_context()
    return lambda: expect(gate.tunnel(origin.authority).start_tls(context, origin.name).request())


def _sshd(rig):
    with reserved_port() as port:
        return rig.lasting(Sshd(rig.new_folder(), port))


@row("git over SSH: push of N KiB", 512, push=True)
@row("git over SSH: clone of N KiB", 512, push=False)
def ssh(rig, n, push):
    work = Work(rig.gate(), rig.once(_sshd), rig.folder)

    def git(*words):
        code, said = work.git(*words)
        assert code == 0, said

    def push_data():
        (work.home / "data").write_bytes(os.urandom(n * KIB))
        git("add", "data")
        git("commit", "--message=Data")
        git("push", work.url, "main:refs/heads/agent/x")

    if push:
        return push_data
    push_data()
    return lambda: git("clone", "--bare", work.url, unique())


def _postgres(rig):
    return rig.lasting(TlsPostgres(rig.pki.ca.issue_cert("db.test")))


@row("`postgres://`: a session with N queries", 20)
def postgres(rig, n):
    server = rig.once(_postgres)
    gate = rig.own(Gate, DB_PASSWORD=server.password)
    load(gate, server.port)
    port = rig.stack.enter_context(forwarded((gate.host, gate.port), f"db.test:{server.port}"))
    login = {"user": "gate", "dbname": "app", "password": gate.placeholder("PGPASSWORD")}

    def job():
        with closing(
            psycopg.connect(host="127.0.0.1", port=port, sslmode="disable", **login)
        ) as db:
            for k in range(n):
                assert db.execute(f"SELECT {k}").fetchone() == (k,)

    return job
