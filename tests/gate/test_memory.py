"""Bodies stream in bounded memory, however slow the far end."""

import random
import threading
import time
from contextlib import suppress
from unittest.mock import Mock

import pytest
from wsproto.events import BytesMessage, CloseConnection
from zlib_ng import zlib_ng

from gatekeeper.limits import Limits
from gatekeeper.proxy.http2.client import Http2Client
from tests.support.http2 import Http2
from tests.support.waiting import DEADLINE
from tests.support.websocket import WebSocket
from tests.support.wire import Reply

MIB = 2**20
BLOCK = random.Random(9).randbytes(MIB)
ALLOWANCE = 20 * MIB
WIDE = 2**30

pytestmark = pytest.mark.no_fork


class Transfer:
    """A body that is counted at both ends, and the gate's peak memory while it crosses."""

    def __init__(self, gate, mebibytes):
        self.size = mebibytes * MIB
        self.sent = self.received = self.sent_sum = self.received_sum = 0
        self.peak = gate.watch_memory()

    def produce(self):
        while self.sent < self.size:
            block = self.sent.to_bytes(8) + BLOCK[8:]
            self.sent_sum = zlib_ng.crc32(block, self.sent_sum)
            self.sent += MIB
            yield block

    def stall(self):
        """Reads nothing until the sender has got stuck."""
        before = None
        while before != self.sent:
            before = self.sent
            time.sleep(0.7)

    def consume(self, pieces):
        self.stall()
        for piece in pieces:
            self.received_sum = zlib_ng.crc32(piece, self.received_sum)
            self.received += len(piece)

    def check(self):
        assert (self.received, self.received_sum) == (self.size, self.sent_sum)
        assert self.peak() < ALLOWANCE, f"grew by {self.peak() / MIB:.0f} MiB"


def download(transfer, client, origin):
    origin.respond = lambda _: Reply(transfer.produce())
    if isinstance(client, Http2):
        transfer.consume(client.stream_body(client.start(end=True)))
    else:
        transfer.consume(client.stream_body(client.send_request().read_head()))


def upload(transfer, client, origin):
    def script(wire):
        if wire.tls.selected_alpn_protocol() == "h2":
            peer = Http2(wire, client=False, window=WIDE)
            transfer.consume(peer.stream_body(stream := peer.accept()))
            peer.send_reply(stream, Reply())
        else:
            transfer.consume(wire.stream_body(wire.read_head()))
            wire.send_reply(Reply())

    origin.script = script
    assert client.request("PUT", body=transfer.produce()).status == 200


def cross(gate, origins, direction, mebibytes, client_version, origin_version, window=WIDE):
    warm, origin = origins.h2(), origins.h2() if origin_version == 2 else origins.https()
    secret = origin.secret(hosts=[warm.authority, origin.authority])
    gate.load(allow=[warm.rule(), origin.rule()], secrets={"API_KEY": secret})

    def connect(origin):
        return gate.open_h2(origin, window=window) if client_version == 2 else gate.open(origin)

    assert connect(warm).request().status == 200  # loads whatever this path imports
    transfer = Transfer(gate, mebibytes)
    direction(transfer, connect(origin), origin)
    transfer.check()


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("direction", [download, upload])
def test_a_gibibyte_over_http1(start_gate, origins, direction):
    cross(start_gate(), origins, direction, 1024, 1, 1)


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("direction", [download, upload])
def test_a_gibibyte_over_http2(make_gate, origins, direction):
    """Both engines hand HTTP/2 to the same code, so the full size runs once."""
    cross(make_gate().start(), origins, direction, 1024, 2, 2)


@pytest.mark.parametrize(
    ("direction", "origin_version"),
    [(download, 2), (download, 1), (upload, 1)],
    ids=["shut window", "from http1", "to http1"],
)
def test_other_http2_stalls(start_gate, origins, direction, origin_version):
    cross(start_gate(), origins, direction, 64, 2, origin_version, window=65535)


def test_a_stalled_relay(make_gate, origins):
    origin = origins.tcp(lambda wire: [wire.send(block) for block in transfer.produce()])
    gate = make_gate({"allow": [origin.rule()]}).start()
    transfer = Transfer(gate, 256)
    transfer.consume(iter(gate.open(origin).recv, b""))
    transfer.check()


@pytest.mark.parametrize("method", ["GET", "DELETE"], ids=["unanswered", "refused"])
def test_a_client_that_only_writes_is_not_buffered_for(start_gate, origins, method):
    released = threading.Event()
    origin = origins.https(lambda r: Reply() if r.target == "/" or released.wait(DEADLINE) else b"")
    gate = start_gate({"allow": [origin.rule(methods=["GET"])]})
    wire = gate.open(origin)
    assert wire.request().status == 200
    peak = gate.watch_memory()
    batch = f"{method} /more HTTP/1.1\r\nHost: {origin.authority}\r\n\r\n".encode() * 20_000
    wire.sock.settimeout(1)
    with pytest.raises(OSError):  # stuck, or hung up on
        for _ in range(100):
            wire.send(batch)
    grown = peak()
    wire.close()
    released.set()
    assert grown < ALLOWANCE


def test_many_requests_on_one_http2_connection_leave_nothing_behind(make_gate, origins):
    origin = origins.h2()
    gate = make_gate({"allow": [origin.rule()]}).start()
    client = gate.open_h2(origin)

    def ask(batches):
        for _ in range(batches):
            streams = [client.start(end=True) for _ in range(20)]
            assert [client.read(stream).status for stream in streams] == [200] * 20

    ask(5)
    base = gate.rss()
    ask(75)
    assert gate.rss() - base < 3 * MIB


def test_an_http2_client_that_only_pings_is_not_buffered_for(make_gate, origins):
    origin = origins.h2()
    gate = make_gate({"allow": [origin.rule()]}).start()
    client = gate.open_h2(origin)
    assert client.request().status == 200
    peak = gate.watch_memory()
    pings = (b"\0\0\x08\x06\0\0\0\0\0" + bytes(8)) * 60_000
    client.wire.sock.settimeout(1)
    with suppress(OSError):
        for _ in range(40):
            client.wire.send(pings)
    assert gate.open(origin).request().status == 200
    assert peak() < ALLOWANCE


def test_an_endless_websocket_message_is_not_collected(start_gate, origins):
    origin = origins.https(
        script=lambda wire: transfer.consume(iter(WebSocket.accept(wire).wire.recv, b""))
    )
    gate = start_gate({"allow": [origin.rule()], "secrets": {"API_KEY": origin.secret()}})
    transfer = Transfer(gate, 64)
    socket = WebSocket.open(gate.open(origin))
    peak = gate.watch_memory()
    with suppress(ConnectionError):  # refusing it is as good as streaming it
        for block in transfer.produce():
            socket.send(BytesMessage(block, message_finished=False))
    assert peak() < ALLOWANCE


def test_what_follows_a_websockets_close_is_not_collected(gate, origins):
    origin = origins.https(script=lambda wire: WebSocket.accept(wire).wire.read_to_end())
    gate.load(allow=[origin.rule()], secrets={"API_KEY": origin.secret(**{"in": "websocket"})})
    socket = WebSocket.open(gate.open(origin))
    socket.send(CloseConnection(1000))
    peak = gate.watch_memory()
    for _ in range(64):
        socket.wire.send(BLOCK)
    assert peak() < ALLOWANCE and len(origin.received) < 1000


def test_an_http2_origin_that_does_not_read_is_not_read_from_but_for_bodies():
    """Through sockets, it would take seconds of pings to fill the kernel's buffers."""
    stream = Mock(full=True, closed=False)
    connection = Http2Client(Mock(limits=Limits()), stream, None)
    connection.received(b"\0\0\0\x04\0\0\0\0\0")
    stream.pause.assert_called_with(False)
    connection.received((b"\0\0\x08\x06\0\0\0\0\0" + bytes(8)) * 16_000)
    stream.pause.assert_called_with(True)
    connection.congested(False)
    stream.pause.assert_called_with(False)
