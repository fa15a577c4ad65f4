"""Requests that wait for a person, through a real gate."""

import hmac
import json
import subprocess
from contextlib import closing
from functools import partial

import pytest

from gatekeeper.live_client import LiveError
from tests.support.approver import Approver
from tests.support.canary import SECRETS
from tests.support.gate import GATEKEEPER
from tests.support.waiting import DEADLINE, wait_for
from tests.support.wire import Reply


@pytest.fixture
def api(origins):
    return origins.https()


def sent(gate, origin, method="POST", target="/pulls", headers=(), body=b"{}"):
    wire = gate.open(origin)
    wire.send_request(method, target, {"Content-Type": "application/json", **dict(headers)}, body)
    return wire


def cli(gate, *words, code=0):
    command = [*GATEKEEPER, *words, "--state-dir", gate.state_dir]
    done = subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE)
    assert done.returncode == code, done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize("workers", [1, 2])
def test_nothing_leaves_before_the_answer_which_covers_one_request(
    start_gate, api, resolver, workers
):
    policy = {"ask": [api.rule(methods=["POST"])], "secrets": {"API_KEY": api.secret()}}
    gate = start_gate(policy, f"--workers={workers}")
    person, key = Approver.of(gate), {"X-Api-Key": gate.placeholder()}
    wires = [sent(gate, api, target="/pulls?draft=1", headers=key) for _ in range(4)]
    wait_for(lambda: len(person.call("GET", "/v1/connections")) == 4)
    entry = person.entry(url=f"{api.url}/pulls?draft=1", secrets=["API_KEY"], size=2, waiting=True)
    assert len(person.entries()) == 1
    assert api.untouched and not resolver.names

    assert "allowed for this request" in cli(gate, "approvals", "allow", entry["id"])
    approved = gate.event(reason="approved", approval=entry["id"])
    assert approved["answered_by"] == gate.event(protocol="control")["answered_by"] != ""
    cli(gate, "approvals", "allow", entry["id"], code=1)

    while len(gate.events(reason="approval_denied")) < 3:
        for each in person.entries():
            person.answer(each, "deny", reason="Open an issue first.")
    replies = [wire.read_response() for wire in wires]
    assert sorted(reply.status for reply in replies) == [200, 403, 403, 403]
    assert sum(b"Open an issue first." in reply.body for reply in replies) == 3
    assert [request["x-api-key"] for request in api.requests] == [SECRETS["API_KEY"]]


def test_a_late_answer_lets_one_retry_of_the_same_body_pass(start_gate, api):
    gate = start_gate({"ask": [api.rule()]}, limits={"ask_timeout": 0.3})
    reply = sent(gate, api, body=b"[1]").read_response()
    assert reply.reason == "approval_timeout"
    (entry,) = json.loads(cli(gate, "approvals", "list", "--format", "json"))
    assert f"approvals allow {entry['id']}".encode() in reply.body
    Approver.of(gate).answer(entry)
    statuses = [sent(gate, api, body=b).read_response().status for b in (b"[2]", b"[1]", b"[1]")]
    assert statuses == [403, 200, 403]
    assert [request.body for request in api.requests] == [b"[1]"]


def test_a_body_that_is_hashed_in_the_thread_is_told_from_another(start_gate, api):
    gate = start_gate({"ask": [api.rule()]}, limits={"ask_timeout": 0.3})
    asked, other = (b"[%d]" % n + b" " * 600_000 for n in (1, 2))
    assert sent(gate, api, body=asked).read_response().reason == "approval_timeout"
    (person := Approver.of(gate)).answer(person.entry(size=len(asked)))
    statuses = [sent(gate, api, body=b).read_response().status for b in (other, asked)]
    assert statuses == [403, 200]


def test_ask_refuses_at_once_unless_somebody_watches(start_gate, api):
    gate = start_gate({"allow": [f"https://127.0.0.1:{api.port}"]}, "--ask")
    person = Approver.of(gate)
    assert sent(gate, api).read_response().reason == "approval_needed"
    assert person.entry(rule="--ask", waiting=False) and api.untouched
    with closing(person.live.stream()) as stream:
        assert len(next(stream)["approvals"]) == 1
        wire = sent(gate, api, target="/other")
        person.answer(person.entry(path="/other", waiting=True), scope="host")
        assert wire.read_response().status == 200
        assert any(e["reason"] == "approved" for m in stream for e in m.get("events", ()))
    assert not person.entries()
    assert sent(gate, api, "PUT", "/third").read_response().status == 200

    (lasting,) = person.call("GET", "/v1/approvals?all=true")
    person.answer(lasting, "deny")
    wait_for(lambda: sent(gate, api, "PUT", "/third").read_response().status == 403)


def test_an_approval_opens_no_private_address(start_gate, api):
    gate = start_gate({"allow": ["other.test"]}, "--ask")
    person = Approver.of(gate)
    sent(gate, api).read_response()
    person.answer(person.entry(), scope="host")
    assert sent(gate, api).read_response().reason == "private_address"
    assert api.untouched


def test_a_waiting_request_follows_the_policy(start_gate, api):
    gate = start_gate({"ask": [api.rule()]})
    person = Approver.of(gate)
    doomed, freed = sent(gate, api, target="/a"), sent(gate, api, target="/b")
    person.entry(path="/a"), person.entry(path="/b")
    gate.load(allow=[api.rule(paths=["/b"])])
    assert (doomed.read_response().reason, freed.read_response().status) == ("revoked", 200)
    assert len(api.requests) == 1


def test_a_large_body_waits_unread_and_arrives_whole(start_gate, api):
    gate = start_gate({"ask": [api.rule()]}, limits={"held_body_bytes": 1024})
    wire, person = sent(gate, api, body=b"x" * 100_000), Approver.of(gate)
    person.answer(person.entry(size=100_000))
    assert wire.read_response().status == 200
    assert api.requests[0].body == b"x" * 100_000


@pytest.mark.parametrize("flags", [(), ("--addon=example",)])
def test_other_http2_streams_go_on_while_one_waits_and_is_asked_once(start_gate, origins, flags):
    site = origins.h2()
    gate = start_gate(
        {"allow": [site.rule(methods=["GET"])], "ask": [site.rule(http2=True)]}, *flags
    )
    client, person = gate.open_h2(site), Approver.of(gate)
    waiting = client.start("POST", "/a", {"content-length": "2"})
    client.send_data(waiting, b"{}", end=True)
    entry = person.entry(method="POST")
    assert client.request("GET", "/b").status == 200
    person.answer(entry)
    assert client.read(waiting).status == 200


def test_a_connection_waits_too(start_gate, origins):
    database = origins.tcp()
    gate = start_gate({"ask": [database.rule()]})
    person, wire = Approver.of(gate), gate.dial()
    wire.send(
        f"CONNECT {database.authority} HTTP/1.1\r\nHost: {database.authority}\r\n\r\n".encode()
    )
    entry = person.entry(protocol="tcp")
    assert database.untouched
    person.answer(entry)
    assert wire.read_response("CONNECT").status == 200
    assert wire.send(b"ping").read(4) == b"ping"
    assert [each["reason"] for each in person.call("GET", "/v1/connections")] == ["approved"]
    gate.load(allow=["other.test"])
    gate.event(reason="revoked", approval=entry["id"])


def test_what_is_shown_stays_text(start_gate, origins):
    site = origins.https(name="xn--pple-43d.test")
    gate = start_gate({"ask": [site.rule()]})
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
    call["params"] = {"name": "drop\u202eelbat"}
    sent(gate, site, target="/mcp", body=json.dumps(call).encode())
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    sent(gate, site, target="/f", headers=form, body=b"_method=DELETE")
    sent(gate, site, target="/s", headers={"X-HTTP-Method": "B  SIZE"})
    person = Approver.of(gate)
    assert person.entry(path="/s")
    assert person.entry(path="/mcp")["actions"] and person.entry(path="/f", overrides=["DELETE"])
    listing = cli(gate, "approvals", "list")
    assert "B\\x20\\x20SIZE" in listing
    assert listing.isascii() and "xn--pple-43d.test" in listing and "DELETE" in listing


def test_the_webhook_gets_a_signed_notice_without_query_or_headers(start_gate, api, origins):
    hook = origins.http()
    gate = start_gate({"ask": [api.rule()]}, f"--approval-webhook=http://127.0.0.1:{hook.port}/n")
    sent(gate, api, target="/pulls?token=abc", headers={"X-Note": "token=abc"})
    wait_for(lambda: hook.requests)
    (notice,) = hook.requests
    key = (gate.state_dir / "webhook.key").read_bytes().strip()
    signature = hmac.new(key, notice.body, "sha256").hexdigest()
    assert notice["x-gatekeeper-signature"] == f"sha256={signature}"
    assert json.loads(notice.body)["id"] == Approver.of(gate).entry()["id"]
    assert b"token=abc" not in notice.body


@pytest.mark.parametrize(
    ("method", "path", "body", "status"),
    [
        ("GET", "/v1/approvals?al=true", None, 422),
        ("POST", "/v1/approvals/none/allow", {}, 404),
        ("POST", "/v1/approvals/none/allow", {"for": "ever"}, 422),
        ("POST", "/v1/approvals/none/allow", {"ttl": 0}, 422),
        ("POST", "/v1/rules", {"rule": "a.test"}, 409),
    ],
)
def test_bad_calls(gate, method, path, body, status):
    with pytest.raises(LiveError) as raised:
        Approver.of(gate).call(method, path, body)
    assert raised.value.status == status


def chunked(gate, origin, body, kind="application/json", target="/pulls", end=True):
    head = f"POST {target} HTTP/1.1\r\nHost: {origin.authority}\r\nContent-Type: {kind}\r\n"
    chunks = b"%x\r\n%b\r\n" % (len(body), body) + b"0\r\n\r\n" * end
    return gate.open(origin).send(head.encode() + b"Transfer-Encoding: chunked\r\n\r\n" + chunks)


def pushed(gate, origin, commit):
    command = b"%b %b refs/heads/main\0" % (b"0" * 40, commit * 40)
    body = b"%04x%b0000PACK" % (len(command) + 4, command)
    kind = "application/x-git-receive-pack-request"
    return chunked(gate, origin, body, kind, "/r.git/git-receive-pack")


@pytest.mark.parametrize("send", [chunked, pushed])
def test_an_approval_covers_no_other_chunked_body_or_commit(start_gate, api, send):
    gate = start_gate({"allow": [f"https://127.0.0.1:{api.port}"]}, "--ask")
    person = Approver.of(gate)
    send(gate, api, b"1").read_response()
    person.answer(person.entry())
    send(gate, api, b"2").read_response()
    assert api.untouched
    for _ in range(2):
        send(gate, api, b"1").read_response()
    assert len(api.requests) == 1


@pytest.mark.parametrize("send", [chunked, lambda gate, api, body: sent(gate, api, body=body)])
def test_an_unread_body_is_like_no_other(start_gate, api, send):
    policy = {"allow": [f"https://127.0.0.1:{api.port}"]}
    gate = start_gate(policy, "--ask", limits={"held_body_bytes": 1024})
    person, send = Approver.of(gate), partial(send, gate, api)
    assert b"--for path" in send(b"a" * 2000).read_response().body
    assert "no longer waits" in cli(gate, "approvals", "allow", person.entry()["id"], code=1)
    with closing(person.live.stream()) as stream:
        next(stream)
        wire = send(b"b" * 2000)
        entry = person.entry(waiting=True)
        send(b"c" * 2000)
        wait_for(lambda: len(person.entries()) == 3)
        person.answer(entry)
        assert wire.read_response().status == 200
    assert [request.body for request in api.requests] == [b"b" * 2000]


def test_a_chunked_form_shows_its_override_and_an_open_stream_is_asked_about(start_gate, api):
    gate = start_gate({"ask": [api.rule()]})
    person = Approver.of(gate)
    chunked(gate, api, b"_method=DELETE", "application/x-www-form-urlencoded")
    assert person.entry(overrides=["DELETE"])
    wire = chunked(gate, api, b"first", target="/stream", end=False)
    person.answer(person.entry(path="/stream", size=None))
    assert wire.send(b"4\r\nlast\r\n0\r\n\r\n").read_response().status == 200
    assert [request.body for request in api.requests] == [b"firstlast"]


def test_a_header_that_overrides_the_path_is_refused_when_the_body_leads_to_asking(start_gate, api):
    gate = start_gate({"allow": [api.rule(methods=["POST"])], "ask": [api.rule()]})
    headers = {"Content-Type": "application/x-www-form-urlencoded", "X-Original-URL": "/admin"}
    wire = sent(gate, api, headers=headers, body=b"_method=DELETE")
    assert wire.read_response().reason == "bad_request"


@pytest.mark.parametrize("ending", ["withdrawal", "expiry"])
def test_the_end_of_an_approval_ends_what_it_let_through(start_gate, api, origins, ending):
    database = origins.tcp()
    gate = start_gate({"ask": [api.rule(), database.rule()]}, limits={"held_body_bytes": 1024})
    person, tunnel = Approver.of(gate), gate.dial()
    tunnel.send(f"CONNECT {database.authority} HTTP/1.1\r\nHost: x\r\n\r\n".encode())
    upload = chunked(gate, api, b"x" * 2000, end=False)
    entries = [person.entry(protocol=protocol) for protocol in ("tcp", "https")]
    for entry in entries:
        person.answer(entry, scope="host", ttl=1.5 if ending == "expiry" else None)
    assert tunnel.read_response("CONNECT").status == 200
    wait_for(lambda: not api.untouched)
    for entry in entries:
        if ending == "withdrawal":
            person.answer(entry, "deny")
        assert "approval" in gate.event(reason="revoked", approval=entry["id"])["detail"]
    assert upload.read_response().reason == "revoked"


def test_watch_finds_a_gate_that_starts_later(start_gate, api):
    first = start_gate({"allow": ["other.test"]})
    command = [*GATEKEEPER, "watch", "--state-dir", first.state_dir]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, **pipes) as watch:
        try:
            assert "watching" in watch.stdout.readline()
            later = start_gate({"ask": [api.rule()]}, "--state-dir", first.state_dir)
            later.state_dir = first.state_dir
            assert "watching" in watch.stdout.readline()
            sent(later, api)
            assert any(f"POST {api.url}/pulls" in line for line in watch.stdout)
        finally:
            watch.kill()


def test_a_session_that_a_secret_opened_is_shown_as_that_secret(start_gate, origins):
    site = origins.https(lambda _: Reply(headers={"Set-Cookie": "sid=" + "0123456789abcdef" * 2}))
    rules = {"allow": [site.rule(methods=["GET"])], "ask": [site.rule()]}
    gate = start_gate({**rules, "secrets": {"API_KEY": site.secret()}})
    login = sent(gate, site, "GET", headers={"X-Api-Key": gate.placeholder()}, body=b"")
    sent(gate, site, headers={"Cookie": login.read_response()["set-cookie"]})
    assert Approver.of(gate).entry()["secrets"] == ["API_KEY"]
