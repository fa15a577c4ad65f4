"""What reads a connection: HTTP/1 framing, the ClientHello, CONNECT and SOCKS5."""

import asyncio
import ssl
import sys
from functools import cache
from types import SimpleNamespace

from fuzz.content import SECRET_STORE
from fuzz.pieces import SANDBOX, Target, pieces, run
from gatekeeper.exchange.connection import ClientHello
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.identity import OneSandbox
from gatekeeper.limits import Limits
from gatekeeper.net.ca import Authority, new_authority
from gatekeeper.net.dialler import DialError
from gatekeeper.net.tls import Leaves
from gatekeeper.proxy.accept import accept
from gatekeeper.proxy.client_hello import _read_express, read_hello
from gatekeeper.proxy.gate import Gate
from gatekeeper.proxy.http1.parser import MessageParser
from gatekeeper.proxy.http1.syntax import Malformed
from gatekeeper.proxy.pool import UpstreamPool
from gatekeeper.reasons import Reason
from tests.support.hellos import client_hello, in_records

ALPN = 16
ALLOWED = {
    *(("https", name, 443) for name in ("api.test", "other.test", "pinned.test")),
    ("http", "plain.test", 80),
    ("tcp", "db.test", 5432),
}


def messages(express, reads, is_request):
    """Each head is taken to have a chunked body. Returns the whole messages, then any more body."""
    reader, whole, body = MessageParser(express, sys.maxsize), [], b""
    try:
        for data in reads:
            reader.buffer += data
            while reader.buffer and not reader.broken:
                if reader.in_body:
                    body += reader.body()
                    if not reader.in_body:
                        whole.append((body, reader.trailers))
                        body = b""
                elif head := reader.request() if is_request else reader.response():
                    whole.append(head)
                    reader.expect_body(None)
                else:
                    break
    except Malformed:
        pass
    return whole, body


def framing(data):
    is_request = not data.startswith(b"HTTP")
    expected = messages(False, [data], is_request)
    for express, reads in ((True, [data]), (True, pieces(data)), (False, pieces(data))):
        assert messages(express, reads, is_request) == expected, (express, reads)


def server_name(data, express):
    try:
        return read_hello(data, express)
    except Refusal as refusal:
        return refusal.reason


@cache
def openssl():
    """A server that notes the name which it is asked for, and goes no further."""
    context, asked = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    context.sni_callback = lambda _, name, __: (
        asked.append(name) or ssl.ALERT_DESCRIPTION_ACCESS_DENIED
    )
    return context, asked


def hellos(data):
    fast, complete = server_name(data, True), server_name(data, False)
    if fast != complete:  # mitmproxy also looks inside the ALPN list, which names no destination
        assert complete == "bad_hello" and ALPN in _read_express(data)[1]
    if isinstance(fast, ClientHello) and fast.name:
        (context, asked), incoming = openssl(), ssl.MemoryBIO()
        asked.clear()
        incoming.write(data)
        try:
            context.wrap_bio(incoming, ssl.MemoryBIO(), True).do_handshake()
        except ssl.SSLError:
            assert all(name and name.lower().removesuffix(".") == fast.name for name in asked)


class Line:
    """Stands for a transport and its socket."""

    def __init__(self, stream):
        self._stream, self._closing = stream, False

    def close(self):
        if not self._closing:
            self._closing = True
            asyncio.get_running_loop().call_soon(self._stream.connection_lost, None)

    abort = close

    def is_closing(self):
        return self._closing

    def get_extra_info(self, name):
        return ("127.0.0.1", 1) if name == "peername" else self

    def __getattr__(self, name):
        return lambda *_: 0


class Nowhere:
    """Stands for the dialler."""

    def __init__(self):
        self.asked = set()

    async def dial(self, site, decision):
        self.asked.add((site.scheme, site.host, site.port))
        raise DialError(Reason.CONNECT_FAILED, "there is no network")


class Tokens:
    has_tokens = True

    def by_address(self, address):
        return None

    def by_token(self, user, password):
        return SANDBOX if (user, password) == ("u", "p") else None


@cache
def leaves():
    return Leaves(Authority(new_authority()))


async def visit(data, directory, express):
    events, dialler = [], Nowhere()
    metrics = SimpleNamespace(connections=0)
    recorder = SimpleNamespace(metrics=metrics, healthy=True, record=events.append)
    origin_tls = SimpleNamespace(http1=None, http2=None)
    gate = Gate(Limits(), recorder, SECRET_STORE, dialler, leaves(), origin_tls, express)
    stream = accept(UpstreamPool(gate), directory, False)
    stream.connection_made(line := Line(stream))

    async def next_turn():
        await asyncio.sleep(0)
        while gate.scheduler.busy:  # It rests after a slow step, as on a busy machine.
            await asyncio.sleep(0)

    for piece in pieces(data):
        if not line.is_closing():
            stream.data_received(piece)
            await next_turn()
    if not line.is_closing():
        stream.eof_received()
    for turn in range(12):
        await next_turn()
        if turn == 6:
            line.close()
    assert dialler.asked <= ALLOWED
    assert "internal_error" not in {event.reason for event in events}
    assert len(events) >= len(dialler.asked), "a dial was not logged"
    assert not (
        gate.activities
        or gate.admission.handshaking
        or gate.admission.anonymous
        or metrics.connections
    )
    return dialler.asked


def accepting(data):
    run(visit(data, OneSandbox(SANDBOX), len(data) % 2 == 0))
    if run(visit(data, Tokens(), True)):
        assert b"\x01u\x01p" in data or b"proxy-authorization" in data.lower()


HELLO = client_hello("pinned.test")
LOGIN = b"Proxy-Authorization: Basic dTpw\r\n"
BODY = b"3\r\nabc\r\nA;b=c\r\n0123456789\r\n0\r\nX: y\r\n\r\n"
TARGETS = {
    "framing": Target(
        framing,
        [
            b"POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n" + BODY,
            b"\r\nGET / HTTP/1.0\r\nContent-Length: 1\r\n\r\n1\r\na\r\n0\r\n\r\n" * 2,
            b"HTTP/1.1 200 OK\r\nConnection: upgrade\r\nUpgrade: a\r\n\r\n" + BODY,
        ],
    ),
    "hellos": Target(hellos, [HELLO, in_records(HELLO, 60)]),
    "accept": Target(
        accepting,
        [
            b"CONNECT pinned.test:443 HTTP/1.1\r\n%b\r\n%b" % (LOGIN, HELLO),
            b"CONNECT api.test:443 HTTP/1.1\r\n\r\n" + client_hello("api.test"),
            b"CONNECT 192.0.2.1:80 HTTP/1.0\r\n\r\nGET / HTTP/1.1\r\nHost: plain.test\r\n\r\n",
            b"POST http://plain.test/ HTTP/1.1\r\nHost: plain.test\r\n%bTransfer-Encoding: chunked"
            b"\r\n\r\n%bCONNECT db.test:5432 HTTP/1.1\r\n\r\n" % (LOGIN, BODY),
        ],
    ),
    "socks": Target(
        lambda data: accepting(b"\x05" + data),
        [
            b"\x01\x00\x05\x01\x00\x03\x07db.test\x15\x38",
            b"\x02\x00\x02\x01\x01u\x01p\x05\x01\x00\x01\xc0\x00\x02\x01\x01\xbb" + HELLO,
            b"\x01\x00\x05\x01\x00\x04" + bytes(15) + b"\x01\x00\x50GET / HTTP/1.0\r\n\r\n",
        ],
    ),
}
