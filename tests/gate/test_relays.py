"""tls: passthrough and tcp://, whose bytes the gate does not read."""

import random
import socket
import ssl
import threading

import pytest

from tests.support import hellos
from tests.support.checks import assert_alerted, assert_failed, assert_hung_up, assert_refused
from tests.support.ports import reserved_port
from tests.support.resolver import fresh_name
from tests.support.wire import head

DATA = random.Random(4).randbytes(8 * 2**20)


@pytest.fixture
def pinned(gate, origins):
    origin = origins.h2(name=fresh_name())
    gate.load(allow=[origin.rule(tls="passthrough")])
    return origin


@pytest.fixture
def database(gate, origins):
    origin = origins.tcp(name="db.test")
    gate.load(allow=[origin.rule()])
    return origin


def test_passthrough_shows_the_origin_s_own_certificate(gate, pinned, pki):
    wire = gate.open(pinned, trust=pki.file)
    assert wire.request("GET", "/unseen").status == 200
    wire.close()
    [event] = gate.events(1, port=pinned.port)
    assert (event["verdict"], event["protocol"], event.get("path")) == ("allow", "tls", None)


def test_passthrough_still_checks_sni(gate, pinned, pki, resolver):
    context = gate.tls_context(trust=pki.file)
    context.check_hostname = False
    for name, reason in [("other.test", "host_mismatch"), (None, "sni_missing")]:
        assert_alerted(gate.tunnel(pinned.authority), context, name)
        gate.event(verdict="deny", reason=reason, port=pinned.port)
    assert pinned.untouched and not resolver.names
    assert gate.open(pinned, trust=pki.file).request().status == 200


def test_passthrough_refuses_an_encrypted_hello(gate, pinned):
    plain = hellos.client_hello(pinned.name)
    hidden = hellos.with_extension(plain, hellos.ENCRYPTED_CLIENT_HELLO, bytes(100))
    assert gate.tunnel(pinned.authority).send(hidden).read(1) == hellos.ALERT
    gate.event(verdict="deny", reason="ech_not_allowed")
    assert pinned.untouched
    assert gate.tunnel(pinned.authority).send(plain).read(1) == b"\x16"


def test_passthrough_carries_only_tls(gate, pinned):
    gate.tunnel(pinned.authority).send(b"SSH-2.0-client\r\n").read_to_end()
    gate.event(verdict="deny", reason="unknown_protocol", port=pinned.port)
    assert gate.tunnel(pinned.authority).request().status == 403
    assert pinned.untouched


def test_relays_keep_the_address_guard(gate, origins, pki):
    pinned, database = origins.https(), origins.tcp()
    gate.load(allow=[{"host": pinned.url, "tls": "passthrough"}, database.url])
    assert_refused(gate, gate.connect(database.authority)[1], "private_address", port=database.port)
    assert_alerted(gate.tunnel(pinned.authority), gate.tls_context(trust=pki.file), pinned.name)
    gate.event(verdict="deny", reason="private_address", port=pinned.port)
    assert pinned.untouched and database.untouched


@pytest.mark.parametrize("way", ["connect", "socks"])
def test_the_server_may_speak_first(gate, database, way):
    database.script = lambda wire: wire.send(b"SSH-2.0-server\r\n").send(wire.read(5))
    wire = gate.open(database) if way == "connect" else gate.socks(database.name, database.port)[0]
    assert wire.read_until(b"\r\n") == b"SSH-2.0-server\r\n"
    assert wire.send(b"hello").read_to_end() == b"hello"
    wire.close()
    event = gate.event(verdict="allow", protocol="tcp", host="db.test", port=database.port)
    assert (event["bytes_sent"], event["bytes_received"]) == (5, 21)


def test_bytes_sent_with_connect_are_kept(gate, database):
    opening = head(f"CONNECT {database.authority} HTTP/1.1", {"Host": database.authority})
    wire = gate.dial().send(opening + b"early")
    assert wire.read_response("CONNECT").status == 200
    assert wire.read(5) == b"early"


def test_large_flows_cross_at_once(gate, database):
    wire = gate.open(database)
    sender = threading.Thread(target=lambda: wire.send(DATA).half_close())
    sender.start()
    assert wire.read_to_end() == DATA
    sender.join()
    assert not wire.aborted


def test_the_client_may_close_its_half_first(gate, database):
    database.script = lambda wire: wire.send(wire.read_to_end().upper())
    wire = gate.open(database).send(b"question")
    wire.half_close()
    assert wire.read_to_end() == b"QUESTION"


def test_the_server_may_close_its_half_first(gate, database):
    database.script = lambda wire: wire.send(b"bye")
    wire = gate.open(database)
    assert wire.read_to_end() == b"bye"
    wire.send(b"last words").half_close()
    assert_hung_up(database)
    assert database.received == b"last words"


def test_a_tcp_rule_opens_one_name_and_port(gate, database, origins, resolver):
    neighbour = origins.tcp(name="db.test")
    assert gate.connect(neighbour.authority)[1].status == 403
    gate.event(verdict="deny", port=neighbour.port)
    assert_refused(gate, gate.connect(f"x.db.test:{database.port}")[1], "host_not_allowed")
    assert database.untouched and neighbour.untouched and not resolver.names
    assert gate.open(database).send(b"hi").read(2) == b"hi"


def test_a_range_rule_opens_only_its_addresses(gate, origins):
    inside = origins.tcp(name="127.0.0.2", address="127.0.0.2")
    outside = origins.tcp(name="127.0.0.4", address="127.0.0.4", port=inside.port)
    gate.load(allow=[f"tcp://127.0.0.2/31:{inside.port}"])
    wire, code = gate.socks(outside.name, outside.port)
    if code == 0:  # a name might still have followed
        assert b"marker" not in wire.send(b"\0marker\r\n").read_to_end()
    gate.event(verdict="deny", port=outside.port)
    assert outside.untouched
    assert gate.socks(inside.name, inside.port)[0].send(b"hi").read(2) == b"hi"


def test_socks_reaches_an_ipv6_address(gate, origins):
    origin = origins.tcp(name="::1", address="::1")
    gate.load(allow=[origin.url])
    assert gate.socks("::1", origin.port)[0].send(b"hi").read(2) == b"hi"


def test_a_closed_port_fails_the_connect(gate):
    with reserved_port() as port:
        gate.load(allow=[f"tcp://127.0.0.1:{port}"])
        assert_failed(gate, gate.connect(f"127.0.0.1:{port}")[1], "connect_failed")
        assert gate.socks("127.0.0.1", port)[1] == 5  # connection refused


def test_an_urgent_byte_neither_ends_nor_stalls_a_relay(gate, database):
    wire = gate.open(database).send(b"before")
    assert wire.read(6) == b"before"
    wire.sock.send(b"!", socket.MSG_OOB)
    assert wire.send(b"after").read(5) == b"after"
    wire.sock.send(b"!", socket.MSG_OOB)
    wire.send(b"last").half_close()
    assert wire.read_to_end() == b"last"


TOKEN_PATH = "/api/models/a/b/xet-write-token/main"  # The preset `huggingface` denies it at hf.co.


@pytest.fixture
def hub(origins, resolver):
    resolver.records["hf.co"] = resolver.records["cdn.hf.co"] = {"A": ["127.0.0.1"]}
    return origins.https(name="hf.co")


def test_a_host_with_a_presets_deny_is_inspected_under_a_passthrough_rule(gate, origins, pki, hub):
    cdn = origins.https(name="cdn.hf.co")
    rule = hub.rule(host=".hf.co", ports=[hub.port, cdn.port], tls="passthrough")
    gate.load(include=["huggingface"], allow=[rule])
    with pytest.raises(ssl.SSLCertVerificationError):
        gate.open(hub, trust=pki.file).request("GET", TOKEN_PATH)
    assert_refused(gate, gate.open(hub).request("GET", TOKEN_PATH), "denied")
    assert hub.untouched
    assert gate.open(hub).request("PUT", "/anything").status == 200
    assert gate.open(cdn, trust=pki.file).request("GET", TOKEN_PATH).status == 200


def test_a_tcp_rule_does_not_lead_round_a_presets_deny(gate, hub):
    relay = hub.rule(host=f"tcp://{hub.authority}")
    gate.load(include=["huggingface"], allow=[relay])
    assert gate.connect(hub.authority)[1].status == 403
    gate.load(include=["huggingface"], allow=[relay, hub.rule()])
    assert_refused(gate, gate.open(hub).request("GET", TOKEN_PATH), "denied")
    assert hub.untouched
    assert gate.open(hub).request("GET", "/a/b/resolve/main/config.json").status == 200
