"""Connections to origins: reused when they can be, and never the cause of a quiet loss."""

import random
import socket
import time
from contextlib import suppress

import pytest
from OpenSSL import SSL

from tests.support.checks import assert_failed, assert_hung_up
from tests.support.origins import LOOPBACK
from tests.support.ports import reserved_port
from tests.support.resolver import fresh_name
from tests.support.waiting import DEADLINE
from tests.support.wire import Closed, Reply, chunk, head

DATA = random.Random(7).randbytes(2**20)
FRAMED = {
    "length": head("HTTP/1.1 200 OK", {"Content-Length": len(DATA)}) + DATA,
    "chunked": head("HTTP/1.1 200 OK", {"Transfer-Encoding": "chunked"}) + chunk(DATA) + chunk(b""),
    "close": head("HTTP/1.1 200 OK") + DATA,
}


def test_requests_share_one_connection_and_one_look_up(gate, origins, resolver, connect):
    origin = origins.h2(name=fresh_name())
    gate.load(allow=[origin.rule()])
    client = connect(origin)
    assert [client.request().status for _ in range(12)] == [200] * 12
    assert len(origin.connections) == 1
    assert gate.open(origin).request().status == 200
    assert resolver.queries.count((origin.name, "A")) == 1


def test_a_connection_serves_only_the_name_it_was_verified_for(gate, origins):
    origin = origins.https(certified="api.test")
    gate.load(allow=[origin.rule(), origin.rule(host=f"second.test:{origin.port}")])
    wire = gate.open(origin)
    assert wire.request().status == 200
    wire.close()
    assert_failed(gate, gate.open(origin, "second.test").request(), "upstream_tls_failed")
    assert len(origin.requests) == 1


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_an_origin_may_close_an_idle_connection(gate, origins, scheme):
    origin = getattr(origins, scheme)(script=lambda w: w.read_request() and w.send_reply(Reply()))
    gate.load(allow=[origin.rule()])
    wire = gate.open(origin)
    for _ in range(3):
        assert wire.request("POST", body=b"once").status == 200
        assert_hung_up(origin)
    assert len(origin.requests) == 3


def test_posts_with_pauses_share_a_connection_once_the_origin_is_known_to_wait(gate, origins):
    site = origins.https(name=fresh_name())  # the gate remembers earlier tests' origins
    gate.load(allow=[site.rule()])
    wire = gate.open(site)
    counts = []
    for pause in (0, 1.7, 1.7):  # each longer than the least that any origin waits
        time.sleep(pause)
        assert wire.request("POST", body=b"turn").status == 200
        counts.append(len(site.connections))
    assert counts == [1, 2, 2]

    site.respond = lambda request: site.connections[1].close() or b""
    assert wire.request("POST", body=b"lost").status == 502
    site.respond = lambda request: Reply()
    assert gate.open(site).request("POST", body=b"turn").status == 200
    assert len(site.connections) == 3  # the first one still looks open, and is not trusted


def test_a_post_that_may_have_arrived_is_not_sent_again(gate, site):
    def script(wire):
        while wire.read_request().method == "GET":
            wire.send_reply(Reply())

    site.script = script
    wire = gate.open(site)
    assert wire.request().status == 200
    with suppress(Closed):  # as the client would see it without a gate
        assert wire.request("POST", "/pay", body=b"once").status == 502
    gate.event(reason="upstream_closed", path="/pay")
    assert [request.method for request in site.requests] == ["GET", "POST"]


def test_an_abandoned_response_answers_nobody_else(gate, site):
    def script(wire):
        while wire.read_request().target != "/abandoned":
            wire.send_reply(Reply(b"yours"))
        wire.send(FRAMED["length"][:1000]).read_to_end()

    site.script = script
    wire = gate.open(site).send_request("GET", "/abandoned")
    wire.read_head()
    wire.close()
    assert gate.open(site).request().body == b"yours"


def test_a_closed_port_gives_a_502(gate, origins, connect):
    with reserved_port() as port:
        origin = origins.https(port=port)
        origin.close()
        gate.load(allow=[origin.rule()])
        assert_failed(gate, connect(origin).request(), "connect_failed", port=origin.port)


@pytest.mark.parametrize(
    "sent", [b"", b"HTTP/1.1 200 OK\r\nContent-"], ids=["nothing", "half a head"]
)
def test_an_origin_that_closes_without_answering_gives_a_502(gate, site, connect, sent):
    site.script = lambda wire: wire.read_request() and wire.send(sent)
    assert_failed(gate, connect(site).request(), "upstream_closed", port=site.port)


@pytest.mark.parametrize("framing", FRAMED)
def test_a_cut_body_never_looks_whole(gate, site, connect, framing):
    def script(wire):
        wire.read_request()
        wire.send(FRAMED[framing][:500_000])
        wire.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, b"\1\0\0\0\0\0\0\0")
        wire.sock.close()  # a reset

    site.script = script
    with suppress(Closed):
        reply = connect(site).request()
        assert reply.status != 200 or not reply.complete
    gate.event(verdict="error", reason="upstream_closed", port=site.port)


@pytest.mark.parametrize("framing", FRAMED)
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_closing_origin_and_a_slow_client_lose_nothing(gate, origins, scheme, framing):
    origin = getattr(origins, scheme)(script=lambda w: w.read_request() and w.send(FRAMED[framing]))
    gate.load(allow=[origin.rule()])
    pace = random.Random(8)
    wires = []
    for _ in range(40):
        wires.append(wire := gate.open(origin))
        wire.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
        wire.send_request(headers={"Connection": "close"})
    for wire in wires:
        reply, body = wire.read_head(), bytearray()
        for piece in wire.stream_body(reply):
            body += piece
            if pace.random() < 0.05:
                time.sleep(0.002)
        assert reply.complete and len(body) == len(DATA) and body == DATA


def test_an_origin_that_asks_to_renegotiate_is_told_no(gate, pki):
    leaf, context = pki.ca.issue_cert("api.test"), SSL.Context(SSL.TLS_METHOD)
    context.set_max_proto_version(SSL.TLS1_2_VERSION)
    with leaf.private_key_and_cert_chain_pem.tempfile() as file:
        context.use_certificate_chain_file(file)
        context.use_privatekey_file(file)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(DEADLINE)
        authority = f"api.test:{listener.getsockname()[1]}"
        gate.load(allow=[{"host": authority, "private": LOOPBACK}])
        wire = gate.tunnel(authority)
        wire.start_tls(gate.tls_context(), "api.test")
        wire.send_request()
        with listener.accept()[0] as sock:
            origin = SSL.Connection(context, sock)
            origin.set_accept_state()
            origin.recv(4096)
            origin.renegotiate()
            origin.do_handshake()
            with pytest.raises(SSL.Error, match="no renegotiation"):
                origin.recv(1)
    event = assert_failed(gate, wire.read_response(), "upstream_tls_failed")
    assert "renegotiating" in event["detail"]
