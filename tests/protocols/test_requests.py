"""Requests that no ordinary client sends, each beside an allowed twin.

The tables are in tests/exchange/test_actions.py.
"""

import json
from contextlib import suppress

import pytest
import yaml

from tests.protocols.samples import (
    GOOD,
    JSON,
    MAIN,
    NOT_ALLOWED,
    PUSH,
    PUSHING,
    UNREADABLE,
    command,
    rules,
)
from tests.support.checks import assert_refused
from tests.support.programs import CHECKOUT
from tests.support.waiting import wait_for
from tests.support.wire import chunk


@pytest.fixture
def api(gate, origins):
    origin = origins.h2()
    gate.load(allow=rules(origin.rule))
    return origin


CALL = {"jsonrpc": "2.0", "id": 7, "method": "tools/call"}
MESSAGES = {
    "git": (PUSHING, PUSH, GOOD + b"0000PACK", GOOD + MAIN + b"0000"),
    "graphql": ("/graphql", JSON, {"query": "{ a }"}, {"query": "mutation { updateRef }"}),
    "mcp": ("/mcp", JSON, CALL | {"params": {"name": "get_a"}}, CALL | {"params": {"name": "a"}}),
}


@pytest.mark.parametrize(("target", "headers", "good", "bad"), MESSAGES.values(), ids=MESSAGES)
def test_only_an_allowed_action_arrives(api, connect, target, headers, good, bad):
    good, bad = (each if type(each) is bytes else json.dumps(each).encode() for each in (good, bad))
    assert connect(api).request("POST", target, headers, bad).reason == NOT_ALLOWED
    assert connect(api).request("POST", target, headers, b"junk").reason == UNREADABLE
    assert api.untouched
    assert connect(api).request("POST", target, headers, good).status == 200
    assert [(each.target, each.body) for each in api.requests] == [(target, good)]


def test_nothing_leaves_before_the_commands_end_and_then_the_pack_streams(gate, api):
    wire = gate.open(api).send_request("POST", PUSHING, PUSH | {"Transfer-Encoding": "chunked"})
    wire.send(chunk(GOOD))
    assert gate.open(api).request("GET", "/elsewhere").status == 403  # the gate has had its turn
    assert api.untouched
    wire.send(chunk(b"0000PACK, first part"))
    wait_for(lambda: b"first part" in api.received)
    assert wire.send(chunk(b", last part") + chunk(b"")).read_response().status == 200
    assert api.requests[0].body == GOOD + b"0000PACK, first part, last part"


@pytest.mark.parametrize("unread_at_first", [False, True])
def test_a_reload_cuts_a_pack_whose_ref_it_forbids(gate, api, unread_at_first):
    if unread_at_first:
        gate.load(allow=[api.rule()])
    wire = gate.open(api).send_request("POST", PUSHING, PUSH | {"Transfer-Encoding": "chunked"})
    wire.send(chunk(GOOD + b"0000PACK, first part"))
    wait_for(lambda: b"first part" in api.received)
    gate.load(allow=[api.rule(git={"repos": "acme/app", "push": "refs/heads/other"})])
    assert gate.event(path=PUSHING)["verdict"] == "deny"
    with suppress(OSError):
        wire.send(chunk(b", last part") + chunk(b""))
    assert wire.read_response().reason
    assert b"last part" not in api.received and not any(each.complete for each in api.requests)


def test_a_refused_push_is_logged_though_its_client_leaves(gate, api):
    wire = gate.open(api).send_request("POST", PUSHING, PUSH | {"Content-Length": 2**30})
    wire.send(command(b"refs/left", b"\0report-status") + b"0000PACK").half_close()
    assert gate.event(actions=["push:refs/left"])["reason"] == NOT_ALLOWED and api.untouched


@pytest.mark.parametrize("path", ["/graphql", "/mcp"])
def test_a_websocket_would_go_unread_and_is_refused(gate, api, path):
    upgrade = {
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Key": "a" * 22 + "==",
    }
    assert_refused(gate, gate.open(api).request("GET", path, upgrade), "websocket_not_allowed")
    assert api.untouched


def test_a_body_too_large_to_read_is_refused_without_waiting_for_it(gate, api):
    reply = gate.open(api).request("POST", "/graphql", JSON | {"Content-Length": 2**30})
    assert_refused(gate, reply, "body_too_large")


def test_a_reload_applies_to_a_body_that_is_still_held(gate, api):
    body = json.dumps({"query": "mutation { createPullRequest }"}).encode()
    wire = gate.open(api).send_request("POST", "/graphql", JSON | {"Content-Length": len(body)})
    gate.load(allow=[api.rule(graphql={})])
    assert_refused(gate, wire.send(body).read_response(), NOT_ALLOWED)
    assert api.untouched


def test_observing_logs_the_actions_that_would_be_refused(start_gate, origins):
    api = origins.https()
    gate = start_gate({"allow": [*rules(api.rule), f"127.0.0.1:{api.port}"]}, "--observe")
    assert gate.open(api).request("POST", PUSHING, PUSH, MAIN + b"0000").body == b"ok"
    assert gate.event(verdict="would_deny")["actions"] == ["push:refs/heads/main"]


def test_what_an_addon_has_changed_is_read_again(start_gate, origins, tmp_path):
    addon = tmp_path / "rename.py"
    addon.write_text(
        "def request(flow):\n"
        "    flow.request.content = flow.request.content.replace(b'addComment', b'updateRef')\n"
        "    if flow.request.path == '/mcp':\n"
        "        flow.request.host, flow.request.path = 'direct.test', '/'\n"
    )
    api, mirror = origins.https(), origins.https(name="mirror.test")
    forwarded = [rule | {"forward": f"{mirror.url}/base"} for rule in rules(api.rule)]
    allow = [*forwarded, api.rule(host=f"direct.test:{api.port}")]
    gate = start_gate({"allow": allow}, "--addon", addon)
    changed = json.dumps({"query": "mutation { addComment }"}).encode()
    assert gate.open(api).request("POST", "/graphql", JSON, changed).reason == NOT_ALLOWED
    assert gate.event(path="/graphql")["actions"] == ["mutation:updateRef"]
    refused = gate.open(api).request("POST", PUSHING, PUSH, [GOOD, MAIN, b"0000", b"PACK"])
    assert b"ng refs/heads/main gatekeeper: action_not_allowed" in refused.body
    assert mirror.untouched
    pieces = [GOOD, b"0000", b"PACK" * 100_000]
    assert gate.open(api).request("POST", PUSHING, PUSH, pieces).body == b"ok"
    assert [(r.target, r.body) for r in mirror.requests] == [("/base" + PUSHING, b"".join(pieces))]
    assert gate.open(api).request("GET", "/mcp").body == b"ok"
    assert {"actions", "forwarded_to"}.isdisjoint(gate.event(host="direct.test"))


@pytest.mark.parametrize("forge", ["github", "gitlab"])
def test_a_read_only_preset_asks_for_no_lfs_upload(gate, origins, forge):
    api = origins.https()
    preset = yaml.safe_load((CHECKOUT / f"policies/{forge}-read.yaml").read_text())
    own = [rule for rule in preset["allow"] if rule["host"] == f"{forge}.com"]
    gate.load(allow=[rule | api.rule() for rule in own])
    lfs = {"Content-Type": "application/vnd.git-lfs+json"}
    for operation, reason in (("upload", NOT_ALLOWED), ("download", None)):
        body = json.dumps({"operation": operation}).encode()
        reply = gate.open(api).request("POST", "/acme/app.git/info/lfs/objects/batch", lfs, body)
        assert reply.reason == reason
    assert [request.body for request in api.requests] == [body]
