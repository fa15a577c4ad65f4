"""The ways in: plain HTTP, CONNECT and SOCKS5, on one port."""

import pytest
import yaml

from tests.support.checks import assert_alerted, assert_failed, assert_refused
from tests.support.hellos import client_hello
from tests.support.origins import LOOPBACK
from tests.support.resolver import fresh_name
from tests.support.wire import Reply, head


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_an_allowed_request_arrives_and_is_logged(gate, origins, resolver, scheme):
    origin = getattr(origins, scheme)(lambda _: Reply(b"made", status=201), name=fresh_name())
    gate.load(allow=[origin.rule()])
    reply = gate.open(origin).request("POST", "/things?q=private", body=b"hello")
    assert (reply.status, reply.body) == (201, b"made")
    [request] = origin.requests
    assert (request.target, request.body) == ("/things?q=private", b"hello")
    assert resolver.names == {origin.name}
    [event] = gate.events(1, port=origin.port)
    expected = {
        "sandbox": "local",
        "protocol": scheme,
        "verdict": "allow",
        "reason": "allowed",
        "policy": gate.policy().digest,
        "host": origin.name,
        "method": "POST",
        "path": "/things",
        "status": 201,
    }
    assert {key: event[key] for key in expected} == expected
    assert event["rule"].endswith("policy.yaml:3")
    assert event["client"].startswith("127.0.0.1")
    assert event["bytes_sent"] >= 5 and event["bytes_received"] >= 4
    assert "private" not in str(event)


def test_plain_http_to_another_host_causes_no_look_up(gate, origins, resolver):
    origin = origins.http()
    gate.load(allow=[origin.rule()])
    reply = gate.open(origin, "marker.other.test").request()
    assert_refused(gate, reply, "host_not_allowed", protocol="http", host="marker.other.test")
    assert origin.untouched and not resolver.names
    assert gate.open(origin).request().status == 200


def test_connect_to_another_host_causes_no_look_up(gate, site, resolver):
    _, reply = gate.connect(f"marker.other.test:{site.port}")
    assert_refused(gate, reply, "host_not_allowed", protocol="connect", host="marker.other.test")
    assert site.untouched and not resolver.names
    assert gate.open(site).request().status == 200


def test_socks_to_another_host_causes_no_look_up(gate, site, resolver):
    _, code = gate.socks("marker.other.test", site.port)
    assert code == 2  # not allowed by the rule set
    gate.event(verdict="deny", reason="host_not_allowed", protocol="socks5", port=site.port)
    assert site.untouched and not resolver.names
    wire, code = gate.socks(site.name, site.port)
    assert code == 0
    assert wire.start_tls(gate.tls_context(), site.name).request().status == 200


def test_nothing_leaves_before_the_request_is_judged(gate, origins, resolver):
    origin = origins.https(name=fresh_name())
    gate.load(allow=[origin.rule(methods=["GET"])])
    assert_refused(gate, gate.open(origin).request("DELETE"), "method_not_allowed")
    assert origin.untouched and not resolver.names
    assert gate.open(origin).request().status == 200
    assert resolver.names == {origin.name}


def test_a_refusal_gives_the_rule_that_would_allow_it(gate, origins):
    origin = origins.https()
    gate.load(allow=[])
    _, reply = gate.connect(origin.authority)
    assert reply["content-type"].startswith("text/plain")
    fix = gate.policy().site("https", origin.name, origin.port).decision.fix
    assert fix in reply.body.decode()
    gate.load(allow=[yaml.safe_load(fix)])
    assert gate.connect(origin.authority)[1].status == 200


def test_a_rule_opens_only_its_port(gate, site, origins):
    neighbour = origins.https()
    assert_refused(gate, gate.connect(neighbour.authority)[1], "port_not_allowed")
    assert neighbour.untouched
    assert gate.open(site).request().status == 200


def test_an_https_rule_does_not_allow_cleartext(gate, site):
    wire = gate.dial()
    reply = wire.request("GET", f"http://{site.authority}/", {"Host": site.authority})
    assert_refused(gate, reply, "scheme_not_allowed")
    assert_refused(gate, gate.tunnel(site.authority).request(), "scheme_not_allowed")
    assert site.untouched
    assert gate.open(site).request().status == 200


@pytest.mark.parametrize("way", ["connect", "socks"])
def test_plain_http_inside_a_tunnel_is_judged_like_any_other(gate, origins, way):
    origin = origins.http()
    gate.load(allow=[origin.rule(methods=["GET"])])
    connect = way == "connect"
    wire = gate.tunnel(origin.authority) if connect else gate.socks(origin.name, origin.port)[0]
    assert wire.request().status == 200
    assert_refused(gate, wire.request("DELETE"), "method_not_allowed", protocol="http")
    assert [request.method for request in origin.requests] == ["GET"]


def test_each_request_on_a_proxy_connection_goes_to_its_own_host(gate, origins):
    first, second = origins.http(name="one.test"), origins.http(name="two.test")
    gate.load(allow=[first.rule(), second.rule()])
    wire = gate.dial()
    statuses = [
        wire.request("GET", f"http://{authority}/", {"Host": authority}).status
        for authority in (first.authority, second.authority, f"other.test:{second.port}")
    ]
    assert statuses == [200, 200, 403]
    assert [request["host"] for request in first.requests] == [first.authority]
    assert [request["host"] for request in second.requests] == [second.authority]


def test_connect_may_follow_a_plain_request(gate, origins):
    plain, secure = origins.http(), origins.https()
    gate.load(allow=[plain.rule(), secure.rule()])
    wire = gate.open(plain)
    assert wire.request().status == 200
    wire.authority, wire.prefix = secure.authority, ""
    assert wire.request("CONNECT", secure.authority).status == 200
    assert wire.start_tls(gate.tls_context(), secure.name).request().status == 200


def test_an_http_1_0_connect_needs_no_host_header(gate, site):
    wire = gate.dial().send(head(f"CONNECT {site.authority} HTTP/1.0"))
    assert wire.read_response("CONNECT").status == 200
    wire.authority = site.authority
    assert wire.start_tls(gate.tls_context(), site.name).request().status == 200


def test_a_hello_may_share_a_packet_with_connect(gate, site):
    opening = head(f"CONNECT {site.authority} HTTP/1.1", {"Host": site.authority})
    wire = gate.dial().send(opening + client_hello(site.name))
    assert wire.read_response("CONNECT").status == 200
    assert wire.read(1) == b"\x16"


def test_socks_may_arrive_a_byte_at_a_time(gate, origins):
    origin = origins.tcp()
    gate.load(allow=[origin.rule()])
    wire = gate.dial()
    for byte in b"\x05\x01\x00\x05\x01\x00\x03\x08api.test" + origin.port.to_bytes(2) + b"early":
        wire.send(bytes([byte]))
    assert wire.read_until(b"early").startswith(b"\x05\x00\x05\x00")


@pytest.mark.parametrize("command", [2, 3], ids=["bind", "udp"])
def test_socks_offers_only_connect(gate, site, command):
    assert gate.socks(site.name, site.port, command)[1] == 7
    gate.event(verdict="deny", protocol="socks5")
    assert site.untouched
    assert gate.socks(site.name, site.port)[1] == 0


@pytest.mark.parametrize("way", ["connect", "socks"])
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_bare_address_is_discarded_for_the_name_inside(gate, origins, way, scheme):
    origin = getattr(origins, scheme)()
    decoy = origins.tcp(name="127.0.0.2", address="127.0.0.2", port=origin.port)
    gate.load(allow=[origin.rule()])

    def enter():
        connect = way == "connect"
        return gate.tunnel(decoy.authority) if connect else gate.socks(decoy.name, decoy.port)[0]

    if scheme == "https":
        assert_alerted(enter(), gate.tls_context(), "other.test")
    else:
        assert enter().request(headers={"Host": f"other.test:{origin.port}"}).status == 403
    gate.event(verdict="deny", reason="host_not_allowed", host="other.test")
    assert origin.untouched

    wire = enter().start_tls(gate.tls_context(), origin.name) if scheme == "https" else enter()
    assert wire.request(headers={"Host": origin.authority}).status == 200
    assert len(origin.requests) == 1 and decoy.untouched


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize(
    ("name", "address"), [("api.v6.test", "::1"), ("::1", "::1"), ("127.0.0.1", "127.0.0.1")]
)
def test_ipv6_names_and_allowed_addresses_are_reached(gate, origins, scheme, name, address):
    origin = getattr(origins, scheme)(name=name, address=address)
    gate.load(allow=[origin.rule() if name != address else origin.url])
    assert gate.open(origin).request().status == 200
    assert origin.requests[0]["host"] == origin.authority
    gate.event(verdict="allow", host=name, port=origin.port)


def test_the_gate_listens_on_ipv6(start_gate, origins):
    origin = origins.https()
    gate = start_gate({"allow": [origin.rule()]}, "--listen", "[::1]:0")
    assert gate.host == "::1"
    assert gate.open(origin).request().status == 200


def test_a_dead_address_does_not_hide_a_live_one(gate, origins, resolver):
    origin = origins.https(name=fresh_name())
    hanging_up = origins.tcp(address="::1", port=origin.port)
    hanging_up.close()  # the port was free, and now refuses
    resolver.records[origin.name] = {"AAAA": ["::1"], "A": ["127.0.0.1"]}
    gate.load(allow=[origin.rule()])
    assert gate.open(origin).request().status == 200


def test_a_private_address_needs_a_grant_on_its_own_rule(gate, origins):
    origin = origins.https()
    gate.load(allow=[origin.rule(), f"mirror.test:{origin.port}"])
    reply = gate.open(origin, "mirror.test").request()
    assert_refused(gate, reply, "private_address", host="mirror.test")
    assert origin.untouched
    assert gate.open(origin).request().status == 200


def test_an_open_upstream_connection_lends_no_grant_to_another_rule(gate, origins):
    origin = origins.https()
    gate.load(allow=[origin.rule(paths=["/granted"]), {"host": origin.url, "paths": ["/not"]}])
    wire = gate.open(origin)
    assert wire.request("GET", "/granted").status == 200
    assert_refused(gate, wire.request("GET", "/not"), "private_address")
    assert len(origin.requests) == 1


def test_the_gate_cannot_be_sent_to_itself(gate):
    own = f"self.test:{gate.port}"
    gate.load(allow=[{"host": f"http://{own}", "private": LOOPBACK}])
    reply = gate.dial().request("GET", f"http://{own}/", {"Host": own})
    assert_refused(gate, reply, "forbidden_address")


def test_a_dead_name_affects_only_itself(gate, origins, resolver):
    live, gone = origins.https(), origins.https(name=fresh_name())
    resolver.records[gone.name] = None
    gate.load(allow=[live.rule(), gone.rule()])
    assert_failed(gate, gate.open(gone).request(), "resolve_failed", host=gone.name)
    assert gate.connect(f"other.test:{live.port}")[1].status == 403
    assert gate.open(live).request().status == 200


@pytest.mark.parametrize("policy", ["version: 1\nallow: []\n", "version: 1\n", "# nothing yet\n"])
def test_an_empty_policy_allows_nothing(gate, site, policy):
    gate.load(policy)
    assert_refused(gate, gate.connect(site.authority)[1], "host_not_allowed")
    assert site.untouched
    assert gate.load(allow=[site.rule()]).open(site).request().status == 200
