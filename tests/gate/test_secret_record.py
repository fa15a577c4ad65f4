"""Every use of a secret is on record, including attempts and exchanges that are still open."""

import json
import queue
from base64 import b64encode

import pytest

from tests.insight.logs import gatekeeper
from tests.support.held import KINDS, Held
from tests.support.http2 import Http2
from tests.support.websocket import WebSocket, echo_messages
from tests.support.wire import Reply, head

NOT_SENT = {"secrets": ["API_KEY"], "secrets_sent": []}
SENT = {"secrets": ["API_KEY"], "secrets_sent": ["API_KEY"]}


def basic(key):
    return "Basic " + b64encode(f"user:{key}".encode()).decode()


ATTEMPTS = {
    "path_not_allowed": lambda key: ("GET", "/closed", {"X-Api-Key": key}),
    "method_not_allowed": lambda key: ("DELETE", "/open", {"Authorization": basic(key)}),
    "secret_out_of_scope": lambda key: ("GET", "/other", {"X-Api-Key": key}),
    "host_mismatch": lambda key: (
        "GET",
        f"/open?key=%{ord(key[0]):x}{key[1:]}",
        {"Host": "x.test"},
    ),
    "bad_request": lambda key: ("GET", "/open", {"X-Api-Key": key, "bad name": "x"}),
}


@pytest.mark.parametrize("reason", ATTEMPTS)
def test_a_refused_request_names_its_secret(gate, connect, origins, reason):
    api = origins.https()
    rule = api.rule(methods=["GET"], paths=["/open", "/other"])
    gate.load(allow=[rule], secrets={"API_KEY": api.secret(paths=["/open", "/closed"])})
    assert connect(api).request(*ATTEMPTS[reason](gate.placeholder())).status >= 400
    assert gate.event(reason=reason, **NOT_SENT) and api.untouched
    assert connect(api).request("GET", "/open", {"X-Api-Key": gate.placeholder()}).status == 200
    assert gate.event(reason="allowed", **SENT)


def test_so_do_a_body_a_first_head_and_a_failed_connection(gate, origins):
    api, other = origins.https(), origins.http(name="other.test")
    secret = api.secret(paths=["/open"], **{"in": ["header:x-api-key", "json:token"]})
    gate.load(allow=[api.rule()], secrets={"API_KEY": secret})
    key = gate.placeholder()
    body = json.dumps({"token": key}).encode()
    gate.open(api).request("POST", "/other", {"Content-Type": "application/json"}, body)
    gate.open(other).request("GET", "/", {"X-Api-Key": key})
    gate.dial().send(head("GET http://api.test/ HTTP/1.1", {"a b": key})).read_to_end()
    api.close()
    gate.open(api).request("GET", "/open", {"X-Api-Key": key})
    reasons = [event["reason"] for event in gate.events(4, **NOT_SENT)]
    assert reasons == [*["secret_out_of_scope"] * 2, "bad_request", "connect_failed"]


def test_a_stream_that_is_cut_says_that_its_secret_left(gate, origins):
    feed = queue.SimpleQueue()
    api = origins.https(lambda _: Reply(iter(feed.get, None)))
    gate.load(allow=[api.rule()], secrets={"API_KEY": api.secret()})
    gate.open(api).send_request("GET", "/", {"X-Api-Key": gate.placeholder()}).read_head()
    opened = gate.event(count=0, verdict="allow", status=200, **SENT)
    gate.load(allow=[])
    assert gate.event(reason="revoked", **SENT)["id"] == opened["id"]
    feed.put(None)


def test_each_kind_of_open_exchange_is_logged_and_then_counted_once(gate, origins, pki):
    held = [Held(kind, origins, f"{kind}.test") for kind in KINDS]
    gate.load(allow=[each.rule for each in held])
    for each in held:
        each.open(gate, pki)
    opened = gate.events(len(held), count=0)
    assert not gate.events()
    gate.hang_up()
    for each in held:
        each.origin.close()
    ended = gate.events(len(held))
    assert {e["id"]: e["host"] for e in opened} == {e["id"]: e["host"] for e in ended}
    assert sum(event.get("count", 1) for event in opened + ended) == len(held)
    assert not any("bytes_sent" in event or "duration_ms" in event for event in opened)


def test_a_secret_that_leaves_late_gets_another_line(gate, origins):
    api = origins.https(script=echo_messages)
    gate.load(allow=[api.rule()], secrets={"API_KEY": api.secret(**{"in": ["websocket"]})})
    socket = WebSocket.open(gate.open(api))
    opened = gate.event(count=0, secrets=None)
    socket.send(gate.placeholder())
    assert gate.event(count=0, id=opened["id"], **SENT)


def test_a_request_is_pending_until_it_leaves(gate, origins):
    api = origins.https()
    secret = api.secret(**{"in": ["header:x-api-key", "json:token"]})
    gate.load(allow=[api.rule()], secrets={"API_KEY": secret})
    fields = {"Host": api.authority, "X-Api-Key": gate.placeholder(), "Content-Length": 2}
    wire = gate.open(api).send(head("POST / HTTP/1.1", fields))
    pending = gate.event(count=0, verdict="pending", **NOT_SENT)
    assert wire.send(b"{}").read_response("POST").status == 200
    assert gate.event(count=0, verdict="allow", id=pending["id"], **SENT)
    assert gate.event(verdict="allow", id=pending["id"], **SENT)


@pytest.mark.parametrize("flags", [(), ("--addon", "example")])
def test_the_line_survives_kill(start_gate, origins, flags):
    feed = queue.SimpleQueue()
    api = origins.https(lambda _: Reply(iter(feed.get, None)))
    gate = start_gate({"allow": [api.rule()], "secrets": {"API_KEY": api.secret()}}, *flags)
    gate.open(api).send_request("GET", "/", {"X-Api-Key": gate.placeholder()}).read_head()
    gate.event(count=0)
    gate.kill()
    feed.put(None)
    assert f"open  GET https://{api.authority}/  200  [API_KEY]" in gatekeeper(
        "log", gate.audit_file
    )


@pytest.mark.parametrize(
    ("method", "length", "body", "reason"),
    [
        ("GET", 2, b"ok", "allowed"),
        ("GET", 0, b"", "allowed"),
        ("HEAD", 2, b"", "allowed"),
        ("GET", 3, b"ok", "client_closed"),
    ],
)
def test_a_client_need_not_wait_for_end_stream(gate, origins, method, length, body, reason):
    def never_end(wire):
        server = Http2(wire, client=False)
        stream = server.accept()
        server.send_headers(stream, {":status": 200, "content-length": length})
        server.send_data(stream, body)
        wire.read_to_end()

    api = origins.h2(script=never_end)
    gate.load(allow=[api.rule()])
    client = gate.open_h2(api)
    stream = client.start(method, end=True)
    assert client.read_head(stream).status == 200
    assert not body or next(client.stream_body(stream)) == body
    gate.hang_up()
    assert gate.event(port=api.port)["reason"] == reason
