"""Requests that the gate and an origin could read differently."""

import pytest

from tests.support.canary import SECRETS
from tests.support.checks import assert_refused
from tests.support.gate import both_engines
from tests.support.wire import head

pytestmark = both_engines

FORM = {"Content-Type": "application/x-www-form-urlencoded"}
JSON = {"Content-Type": "application/json"}


@pytest.mark.parametrize("name", [":authority", ":method", ":scheme", ":path"])
def test_no_pseudo_header_carries_a_line_break_to_the_origin(gate, origins, name):
    api = origins.https()
    gate.load(allow=[api.rule(methods=["OPTIONS"])])
    client = gate.open_h2(api)
    good = {":authority": api.authority, ":method": "OPTIONS", ":scheme": "https", ":path": "*"}
    reply = client.request("OPTIONS", "*", [(name, f"{good[name]}\r\nContent-Length: 3\r\n")])
    assert_refused(gate, reply, "bad_request", 400)
    assert api.untouched
    assert client.request("OPTIONS", "*").status == 200


def test_names_must_agree_in_a_request_about_the_whole_server(gate, origins):
    api = origins.https()
    gate.load(allow=[api.rule()])
    client = gate.open_h2(api)
    reply = client.request("OPTIONS", "*", [(":authority", "other.test"), ("host", api.authority)])
    assert_refused(gate, reply, "host_mismatch")
    assert api.untouched
    assert client.request("OPTIONS", "*", [("host", api.authority)]).status == 200


def test_a_host_that_only_normalises_to_the_name_is_refused(gate, origins):
    api = origins.https()
    gate.load(allow=[api.rule()])
    reply = gate.open(api).request("GET", "/", {"Host": "ａpi。test".encode().decode("latin-1")})
    assert_refused(gate, reply, "bad_request", 400)
    assert api.untouched
    assert gate.open(api).request("GET", "/", {"Host": "API.test"}).status == 200


@pytest.mark.parametrize(
    ("target", "headers", "body", "swapped"),
    [
        ("/?q=hi&key=PH", {}, "", True),
        ("/?q=hi;key=PH", {}, "", False),
        ("/?key=PH;q=hi", {}, "", False),
        ("/", FORM, "text=hi&login=PH", True),
        ("/", FORM, "text=hi;login=PH", False),
        ("/", {"Content-Type": "text/plain"}, "my notes &login=PH", False),
        ("/", {"Content-Type": "application/json; x=urlencoded"}, '{"a":"&login=PH&"}', False),
        ("/", JSON, '{"token":"PH"}', True),
        ("/", {"Content-Type": "text/plain"}, '{"token":"PH"}', False),
        ("/", FORM, '{"token":"PH","x":"=1"}', False),
    ],
)
def test_a_secret_goes_only_where_every_origin_reads_the_declared_field(
    gate, origins, target, headers, body, swapped
):
    api = origins.https()
    secret = api.secret(**{"in": ["query:key", "form:login", "json:token"]})
    gate.load(allow=[api.rule()], secrets={"API_KEY": secret})
    target, body = (text.replace("PH", gate.placeholder()) for text in (target, body))
    assert gate.open(api).request("POST", target, headers, body.encode()).status == 200
    assert (SECRETS["API_KEY"].encode() in api.received) == swapped


def test_a_foreign_key_counts_even_where_only_some_origins_would_read_it(gate, origins):
    api = origins.https()
    gate.load(allow=[api.rule()], secrets={"API_KEY": api.secret()})
    assert_refused(gate, gate.open(api).request("GET", "/?q=1;key=theirs"), "foreign_credential")
    assert api.untouched
    assert gate.open(api).request("GET", "/?q=1;page=2").status == 200


def test_the_origin_gets_the_content_type_that_was_judged(gate, origins):
    api = origins.https()
    gate.load(allow=[api.rule(methods=["POST"])])
    body = b"_method=DELETE"
    reply = gate.open(api).request("POST", "/", {"Content_Type": "application/json"}, body)
    assert_refused(gate, reply, "bad_request", 400)
    assert api.untouched
    gate.open(api).request("POST", "/", {**JSON, "Connection": "content-type"}, body)
    assert [request["content-type"] for request in api.requests] == ["application/json"]


def test_the_body_of_a_refused_upgrade_is_not_taken_for_a_request(gate, origins):
    api = origins.https()
    gate.load(allow=[api.rule()])
    wire, body = gate.open(api), head("DELETE /from-body HTTP/1.1", {"Host": api.authority})
    reply = wire.request("POST", "/", {"Upgrade": "tcp", "Connection": "Upgrade"}, body)
    assert_refused(gate, reply, "upgrade_not_allowed")
    assert wire.read_to_end() == b""
    assert api.untouched
    assert gate.open(api).request("POST", "/", {}, body).status == 200


@pytest.mark.parametrize("body", [b"a", b"abc"])
def test_one_stream_with_a_wrong_length_fails_alone(gate, origins, body):
    api = origins.h2()
    gate.load(allow=[api.rule()])
    client = gate.open_h2(api)
    stream = client.start("POST", "/wrong", {"content-length": "2"})
    client.send_data(stream, body, end=True)
    assert_refused(gate, client.read(stream), "bad_request", 400)
    assert client.request("POST", "/right", body=b"ab").status == 200
    assert [request.target for request in api.requests if request.complete] == ["/right"]
