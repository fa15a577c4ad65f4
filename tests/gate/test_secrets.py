"""A secret goes to its hosts, in its positions, and nowhere else.

The tables are in tests/exchange/test_secret_positions.py.
"""

import base64
import json
from urllib.parse import parse_qs, unquote

import pytest

from tests.support.canary import SECRETS, assert_clean
from tests.support.checks import assert_refused
from tests.support.waiting import wait_for

REAL, ODD = SECRETS["API_KEY"], SECRETS["ODD_KEY"]
FORM = {"Content-Type": "application/x-www-form-urlencoded"}


def basic(text):
    return "Basic " + base64.b64encode(text.encode()).decode()


@pytest.fixture
def declare(gate, origins):
    """Binds ODD_KEY, which needs escaping, in the given positions."""

    def declare(*positions):
        origin = origins.h2()
        secret = origin.secret("ODD_KEY", **{"in": positions})
        gate.load(allow=[origin.rule()], secrets={"ODD_KEY": secret})
        return origin, gate.placeholder("ODD_KEY")

    return declare


def test_a_header_is_swapped(gate, api, connect):
    headers = {"Authorization": f"Bearer {gate.placeholder()}"}
    assert connect(api).request(headers=headers).status == 200
    assert api.requests[0]["authorization"] == f"Bearer {REAL}"
    assert gate.event(port=api.port)["secrets"] == ["API_KEY"]


@pytest.mark.parametrize(
    "body", [b"x", bytes(2**20), [b"0000", bytes(2**20)]], ids=["small", "large", "chunked"]
)
def test_the_swap_does_not_depend_on_the_body(gate, api, connect, body):
    assert connect(api).request("POST", "/", {"X-Api-Key": gate.placeholder()}, body).status == 200
    assert api.requests[0]["x-api-key"] == REAL


def test_a_swap_does_not_carry_over_to_the_next_request(gate, api, connect):
    client = connect(api)
    client.request(headers={"X-Api-Key": gate.placeholder()})
    client.request()
    assert [request["x-api-key"] for request in api.requests] == [REAL, None]
    assert [event.get("secrets") for event in gate.events(2, port=api.port)] == [["API_KEY"], None]


def test_a_path_is_swapped_and_logged_as_sent(gate, declare, connect):
    origin, placeholder = declare("path")
    connect(origin).request("GET", f"/bot{placeholder}/send?note={placeholder}")
    _, first, second = origin.requests[0].target.split("/")
    assert (unquote(first), second) == (f"bot{ODD}", f"send?note={placeholder}")
    assert gate.event(port=origin.port)["path"] == f"/bot{placeholder}/send"


@pytest.mark.parametrize("chunked", [False, True], ids=["length", "chunked"])
def test_a_form_field_is_swapped_and_the_rest_kept(declare, connect, chunked):
    origin, placeholder = declare("form:client_secret")
    form = f"a=%2f+b&client_secret={placeholder}&note={placeholder}".encode()
    body = [form[:30], form[30:]] if chunked else form
    assert connect(origin).request("POST", "/", FORM, body).status == 200
    before, swapped, after = origin.requests[0].body.decode().split("&")
    assert (before, after) == ("a=%2f+b", f"note={placeholder}")
    assert parse_qs(swapped) == {"client_secret": [ODD]}


def test_a_held_body_is_asked_for_with_100_continue(gate, declare):
    origin, placeholder = declare("form:client_secret")
    form = f"client_secret={placeholder}"
    headers = FORM | {"Expect": "100-continue", "Content-Length": len(form)}
    wire = gate.open(origin).send_request("POST", "/", headers)
    assert wire.read_head().status == 100
    assert wire.send(form).read_response().status == 200
    assert parse_qs(origin.requests[0].body.decode()) == {"client_secret": [ODD]}


@pytest.mark.parametrize("where", ["another host", "another port", "cleartext"])
def test_a_placeholder_sent_elsewhere_is_refused_and_flagged(gate, origins, where):
    api = origins.https()
    elsewhere = origins.http() if where == "cleartext" else origins.https()
    if where == "another host":
        elsewhere.name = "second.test"
    gate.load(allow=[api.rule(), elsewhere.rule()], secrets={"API_KEY": api.secret()})
    headers = {"Authorization": f"Bearer {gate.placeholder()}"}
    reply = gate.open(elsewhere).request(headers=headers)
    assert_refused(gate, reply, "secret_out_of_scope", flagged=True, port=elsewhere.port)
    assert elsewhere.untouched
    assert gate.open(elsewhere).request().status == 200
    assert gate.open(api).request(headers=headers).status == 200


def test_cleartext_to_the_secret_s_own_port_gets_no_secret(gate, origins):
    origin = origins.http()
    rules = [origin.rule(), origin.rule(host=f"https://{origin.authority}")]
    gate.load(allow=rules, secrets={"API_KEY": origin.secret()})
    for wire in (gate.open(origin), gate.tunnel(origin.authority)):
        reply = wire.request(headers={"X-Api-Key": gate.placeholder()})
        assert_refused(gate, reply, "secret_out_of_scope")
    assert origin.untouched


def test_the_host_header_cannot_borrow_a_secret(gate, origins):
    api = origins.https()
    rules = [api.rule(), api.rule(host=f"second.test:{api.port}")]
    gate.load(allow=rules, secrets={"API_KEY": api.secret()})
    headers = {"Host": api.authority, "X-Api-Key": gate.placeholder()}
    assert_refused(gate, gate.open(api, "second.test").request(headers=headers), "host_mismatch")
    assert api.untouched


def test_a_secret_s_host_list_grants_no_access(gate, origins):
    api = origins.https()
    gate.load(secrets={"API_KEY": api.secret()})
    assert_refused(gate, gate.connect(api.authority)[1], "host_not_allowed")
    assert api.untouched


def test_inject_needs_no_placeholder_and_replaces_the_client_s_header(gate, origins, connect):
    api = origins.h2()
    inject = {"header": "Authorization", "value": "Bearer {secret}"}
    gate.load(allow=[api.rule()], secrets={"API_KEY": api.secret(inject=inject, paths=["/v1/**"])})
    client = connect(api)
    client.request("GET", "/v1/a")
    client.request("GET", "/v1/a", [("Authorization", "Bearer theirs"), ("authorization", "x")])
    client.request("GET", "/v2/a")
    seen = [request.all("authorization") for request in api.requests]
    assert seen == [[f"Bearer {REAL}"], [f"Bearer {REAL}"], []]
    assert gate.event(port=api.port)["secrets"] == ["API_KEY"]


@pytest.fixture
def key_file(gate, origins, tmp_path):
    file, api = tmp_path / "key", origins.h2()
    file.write_text(REAL + "\n")
    gate.load(allow=[api.rule()], secrets={"API_KEY": api.secret(**{"from": f"file:{file}"})})
    yield file, api
    gate.load()


def test_rotation_reaches_an_open_connection(gate, key_file, connect):
    file, api = key_file
    client, headers = connect(api), {"X-Api-Key": gate.placeholder()}

    def value_at_origin():
        assert client.request(headers=headers).status == 200
        return api.requests[-1]["x-api-key"]

    assert value_at_origin() == REAL
    draft = file.with_name("draft")
    draft.write_text(SECRETS["OTHER_KEY"])
    draft.replace(file)
    wait_for(lambda: value_at_origin() == SECRETS["OTHER_KEY"], "the new value")


@pytest.mark.parametrize(
    "content", [None, "", f"{REAL}\r\nX-Injected: 1"], ids=["gone", "empty", "two lines"]
)
def test_a_secret_that_becomes_unusable_sends_nothing(gate, key_file, content):
    file, api = key_file
    headers = {"X-Api-Key": gate.placeholder()}
    if content is None:
        file.unlink()
    else:
        file.write_text(content)
    wait_for(lambda: gate.open(api).request(headers=headers).status != 200, "the failure")
    before = api.received
    reply = gate.open(api).request(headers=headers)
    assert (reply.status, reply.reason) == (503, "secret_unavailable")
    gate.event(reason="secret_unavailable", port=api.port)
    assert api.received == before
    assert {request["x-api-key"] for request in api.requests} <= {REAL}
    file.write_text(REAL)
    wait_for(lambda: gate.open(api).request(headers=headers).status == 200, "recovery")


def test_a_failed_exchange_logs_neither_secret_nor_query(gate, declare):
    origin, placeholder = declare("path", "query:key", "header:Authorization")
    origin.script = lambda wire: wire.read_request()
    target = f"/{placeholder}?key={placeholder}&signature=unbrokered"
    reply = gate.open(origin).request("GET", target, {"Authorization": basic(f"u:{placeholder}")})
    assert reply.status == 502 and origin.requests[0]["authorization"] == basic(f"u:{ODD}")
    logged = json.dumps(gate.event(verdict="error", port=origin.port)) + gate.stderr
    assert "unbrokered" not in logged
    assert_clean(logged.encode() + reply.body, "the log or the error page")
