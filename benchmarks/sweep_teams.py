"""The sweep's rows for tokens, incidents, the ceiling and approvals."""

import threading
from contextlib import suppress
from uuid import uuid4

from benchmarks.rules import entries
from benchmarks.sweep_rig import ask, command, expect, row
from gatekeeper.client import Client, TokenScope
from gatekeeper.live_client import LiveError
from tests.fleet.gateway import TOKEN, Gateway, unique
from tests.support.approver import Approver
from tests.support.gate import Gate


def _as_operator(rig, gateway, line):
    env = {"GATEKEEPER_CONTROL": gateway.control, "GATEKEEPER_CONTROL_TOKEN": TOKEN}
    return command(rig, *line.split(), **env)


def _with_tokens(rig, n):
    gateway = rig.own(Gateway)
    scope = TokenScope(policies=[gateway.named(name="build")], labels={"team": "red"})
    tokens = [gateway.client.create_token(f"team-{k}", scope).token for k in range(n)]
    return gateway, scope, Client(gateway.control, tokens[0])


@row("Control API: create and revoke a token, among N", 30)
def token(rig, n):
    gateway, scope, _ = _with_tokens(rig, n)
    return lambda: gateway.client.revoke_token(gateway.client.create_token(unique(), scope).name)


@row("Control API: create and revoke a sandbox, with one of N scoped tokens", 30)
def scoped(rig, n):
    team = _with_tokens(rig, n)[2]
    return lambda: team.revoke(team.create(unique(), "build").name)


@row("`token list`, N tokens", 30, line="list", shows="team-7")
@row("`token create`, among N", 30, line="create {name} --policy build", shows="_")
def token_commands(rig, n, line, shows):
    gateway, rig.metered = _with_tokens(rig, n)[0], None

    def job():
        assert shows in _as_operator(rig, gateway, f"token {line.format(name=unique())}")

    return job


def _team(gateway, policy, n):
    labels = {"team": unique("team")}
    return labels, [gateway.client.create(unique(), policy, labels=labels) for _ in range(n)]


@row("Control API: suspend and resume N sandboxes by label", 30)
def suspend(rig, n):
    gateway = rig.own(Gateway)
    client, labels = gateway.client, _team(gateway, gateway.named(), n)[0]

    def job():
        assert len(client.suspend(labels=labels).sandboxes) == n
        assert len(client.resume(labels=labels).sandboxes) == n

    return job


@row("`sandbox revoke --label`, N sandboxes", 30, by_command=True)
@row("Control API: revoke N sandboxes by label", 30, by_command=False)
def revoke(rig, n, by_command):
    gateway = rig.own(Gateway)
    policy = gateway.named()
    if by_command:
        rig.metered = None

    def job():
        with rig.uncounted():
            labels, _ = _team(gateway, policy, n)
        if by_command:
            _as_operator(rig, gateway, f"sandbox revoke --label team={labels['team']}")
        else:
            gateway.client.revoke_labelled(labels)
        assert not gateway.client.sandboxes(labels)

    return job


@row("Gateway: a connection with 2 requests, under a ceiling of N rules", 200)
def ceiling(rig, n):
    origin, file = rig.origins.https(), rig.folder / "ceiling.yaml"
    file.write_text(f"allow:\n{entries(n)}  - {{host: '{origin.url}', private: [127.0.0.1]}}\n")
    gateway = rig.own(Gateway, f"--ceiling={file}")
    inside = gateway.inside(gateway.create(gateway.named(allow=[origin.rule()])))
    context = gateway.tls_context()
    return lambda: ask(inside.tunnel(origin.authority).start_tls(context, origin.name), 2)


def _asked(client, approver, scope="request"):
    """Sends a new request, and approves it."""
    path = f"/{uuid4()}"
    client.send_request("GET", path)
    approver.answer(approver.entry(path=path), scope=scope)
    expect(client.read_response())
    return path


@row("`ask:`: an approved request, among N answers in force", 30, again=True)
@row("`ask:`: a question and its answer, among N answers in force", 30, again=False)
def answers(rig, n, again):
    origin = rig.origins.https()
    gate = rig.own(Gate, {"ask": [origin.rule()]})
    client, approver = gate.open(origin), Approver.of(gate)
    paths = [_asked(client, approver, "path") for _ in range(n)]
    if again:
        return lambda: expect(client.request("GET", paths[n // 2]))
    return lambda: _asked(client, approver)


def _unanswered(rig, n):
    """A gateway on which each of N sandboxes has left a question."""
    origin, gateway = rig.origins.http(), rig.own(Gateway, "--ask")
    for grant in _team(gateway, gateway.named(), n)[1]:
        inside = gateway.inside(grant)
        wire = inside.open(origin, "other.test")
        assert wire.request("GET", "/", inside.login).reason == "approval_needed"
    return gateway


@row("Gateway: a question and its answer, while N sandboxes have one", 30)
def questions(rig, n):
    gateway, origin = _unanswered(rig, n), rig.origins.https()
    grant = gateway.create(gateway.named(ask=[origin.rule()]))
    client, approver = gateway.inside(grant).open(origin), Approver.at(gateway.control, TOKEN)
    return lambda: _asked(client, approver)


@row("`approvals list`, N questions", 30)
def listing(rig, n):
    gateway, rig.metered = _unanswered(rig, n), None

    def job():
        assert _as_operator(rig, gateway, "approvals list").count("other.test") >= n

    return job


def _read(stream):
    with suppress(LiveError):
        for _ in stream:
            pass


@row("`watch`: N requests, with a reader of live events", 100)
def watched(rig, n):
    origin = rig.origins.https()
    gate = rig.own(Gate, {"allow": [origin.rule()]})
    next(stream := Approver.of(gate).live.stream())
    threading.Thread(target=_read, args=(stream,), daemon=True).start()
    return lambda: ask(gate.open(origin), n)
