"""What an exchange reads: heads and credentials, in HTTP/1 and HTTP/2, and responses to scrub."""

import gzip
import zlib
from base64 import b64encode
from contextlib import suppress
from types import SimpleNamespace

import h11
from wsproto.frame_protocol import FrameProtocol, ParseFailed

from fuzz.pieces import PLACEHOLDER, SANDBOX, SECRET, Target, pieces
from gatekeeper.exchange.client_info import ClientInfo
from gatekeeper.exchange.codings import GrpcMessages, Inflating, WebSocketFrames
from gatekeeper.exchange.exchange import Exchange
from gatekeeper.exchange.message import unpack
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.exchange.scrub import Scrubber, SecretMatcher
from gatekeeper.limits import MIB, Limits
from gatekeeper.proxy.http1.parser import MessageParser
from gatekeeper.proxy.http1.syntax import Malformed
from gatekeeper.proxy.http2.fields import read_request
from gatekeeper.proxy.secrets import fetch_secrets

LIMITS = Limits(inflate_bytes=MIB, inflate_ratio=1)
HOSTS = ("api.test", "other.test")
MATCHER = SecretMatcher((SECRET,))
SECRET_STORE = SimpleNamespace(value=lambda *_: SECRET, known=lambda *_, **__: (SECRET,))


def filled(data, host):
    return data.replace(b"$P", PLACEHOLDER).replace(b"$H", host.encode())


def upstream_of(request, body, host, sandbox=SANDBOX, secret_store=SECRET_STORE):
    """The head and body that the gate would send. None if it sends nothing."""
    client_info = ClientInfo("127.0.0.1", sandbox, "https", host, 443)
    exchange = Exchange(client_info, sandbox, request, LIMITS, False)
    try:
        exchange.judge()
        if exchange.verdict.body_uses:
            exchange.read_body(body)
        return exchange.build_upstream_request(
            fetch_secrets(secret_store, exchange.verdict),
            body if exchange.verdict.body_uses else None,
        )
    except Refusal:
        return None
    finally:
        assert SECRET not in repr(exchange.event(None)).encode()


def upstream_of_bytes(data, host, *owner):
    """The same, for the bytes of an HTTP/1 request."""
    reader = MessageParser(True, LIMITS.head_bytes)
    reader.buffer = filled(data, host)
    with suppress(Malformed):
        if request := reader.request():
            return upstream_of(request, reader.buffer, host, *owner)
    return None


def check_at_origin(request, body, host):
    """h11 stands for the origin: it must read the one request that was judged."""
    head = b"%b %b HTTP/1.1%b\r\n" % (request.method, request.target, request.fields)
    origin = h11.Connection(h11.SERVER, max_incomplete_event_size=MIB)
    origin.receive_data(head)
    fields = [(name.lower(), value) for name, value in unpack(request.fields)]
    if request.target.isascii():  # h11 takes no other
        assert list(origin.next_event().headers) == fields
    named = dict(fields)
    assert named[b"host"].lower().partition(b":")[0].removesuffix(b".") == host.encode()
    assert int(named.get(b"content-length", 0)) == (request.length or 0)
    assert not named.keys() & {b"transfer-encoding", b"proxy-authorization"}
    if host == "other.test":
        assert SECRET not in head + (body or b"")
        return
    assert b"cookie" not in named and SECRET not in request.target.partition(b"?")[0]
    for name, value in fields:
        if name in (b"authorization", b"x-api-key"):
            assert not value or SECRET in value or value.lower().startswith(b"basic "), value
        else:
            assert SECRET not in value


def heads(data):
    for host in HOSTS:
        if SECRET not in data and (found := upstream_of_bytes(data, host)):
            check_at_origin(*found, host)


def http2_heads(data):
    """A NUL ends each field, as HPACK lets one hold any other byte that HTTP/1 would split at."""
    for host in HOSTS:
        fields = [tuple(line.partition(b"=")[::2]) for line in filled(data, host).split(b"\0")]
        try:
            request = read_request(fields, len(data) % 2 == 0)
        except ValueError:
            return
        if SECRET in data or not (found := upstream_of(request, b"", host)):
            continue
        check_at_origin(*found, host)
        sent, given = found[0], dict(fields)
        assert sent.method == given[b":method"] and given[b":scheme"] == b"https"
        assert sent.target.partition(b"?")[0] == given[b":path"].partition(b"?")[0]
        for name, value in fields:
            if name in (b":authority", b"host"):
                assert value.strip().lower().partition(b":")[0].rstrip(b".") == host.encode()
        ours = {b"host", b"content-length", b"accept-encoding", b"connection"}
        assert {name.lower() for name, _ in unpack(sent.fields)} <= given.keys() | ours


def scrub(scrubber, reads):
    """What it lets out, and whether it came to the end."""
    out = b""
    with suppress(Refusal):
        for data in reads:
            out += scrubber.feed(data, False)
        return out + scrubber.feed(b"", True), True
    return out, False


def expanded(data):
    return data.replace(b"$S", SECRET).replace(b"$A", SECRET[:9]).replace(b"$B", SECRET[9:])


def scrubbers(data):
    data = expanded(data)
    for kind in (Scrubber, WebSocketFrames, GrpcMessages):
        out, whole = scrub(kind(MATCHER), pieces(data))
        if whole:
            assert (out, True) == scrub(kind(MATCHER), [data]) and len(out) == len(data)
        assert all(new in (old, ord("*")) for old, new in zip(data, out, strict=False))
        if kind is Scrubber:
            assert not MATCHER.find(out) and (out == data or MATCHER.find(data))
        elif kind is WebSocketFrames:
            assert SECRET not in message_seen_in(out)
        else:
            while out:
                end = 5 + int.from_bytes(out[1:5])
                assert SECRET not in out[5:end]
                out = out[end:]
    for packed in (data, gzip.compress(data[:20], 1) + gzip.compress(data[20:], 1)):
        out, whole = scrub(Inflating(MATCHER, LIMITS), pieces(packed))
        assert packed.startswith(out) and (out == packed or not whole)
        assert not any(SECRET in inflated(out, bits) for bits in (47, -15))
        assert packed is data or whole == (not MATCHER.find(data)) or len(data) > MIB


def message_seen_in(frames):
    """The payloads as wsproto reads them, with a line's end after each message."""
    client, seen = FrameProtocol(client=True, extensions=[]), b""
    client.receive_bytes(frames)
    with suppress(ParseFailed):
        for frame in client.received_frames():
            if not frame.opcode.iscontrol():
                payload = frame.payload
                seen += payload.encode() if isinstance(payload, str) else payload
                seen += b"\n" * frame.message_finished
    return seen


def inflated(data, bits):
    plain = b""
    with suppress(zlib.error):
        while data and len(plain) < MIB:
            inflater = zlib.decompressobj(bits)
            plain += inflater.decompress(data, MIB)
            data = inflater.unused_data
    return plain


POST = b"POST /open/ HTTP/1.1\r\nHost: $H\r\nContent-Length: 9\r\nContent-Type: "
TARGETS = {
    "heads": Target(
        heads,
        [
            b"GET /open/?key=$P&_method=POST;a=b HTTP/1.1\r\nHost: $H\r\nCookie: a\r\n"
            b"Authorization: Bearer $P\r\nConnection: x-a, te\r\nX-A: $P\r\nTE: a\r\n\r\n",
            b"GET https://$H/open/ HTTP/1.0\r\nX_Api_Key: $P\r\nAccept-Encoding: br, gzip\r\n"
            b"Authorization: Basic %b\r\n\r\n" % b64encode(b"me:" + PLACEHOLDER),
            b"GET /open/ HTTP/1.1\r\nHost: $H\r\nUpgrade: websocket\r\n"
            b"Sec-WebSocket-Key: a\r\n\r\n",
            POST + b'application/json\r\nExpect: 100-continue\r\n\r\n{"auth": [{"key": "$P"}]}',
            POST + b"application/x-www-form-urlencoded\r\n\r\nkey=$P&a[]=%41",
            POST + b"multipart/form-data; boundary=b\r\n\r\n"
            b'--b\r\nContent-Disposition: form-data; name="_method"\r\n\r\nGET\r\n--b--\r\n',
        ],
    ),
    "http2": Target(
        http2_heads,
        [
            b":method=GET\0:scheme=https\0:authority=$H\0:path=/open/?key=$P\0te=trailers\0"
            b"cookie=a\0cookie=b\0authorization=Bearer $P",
            b":path=/open/\0:method=POST\0:scheme=https\0host=$H:443\0content-length=0\0a= b",
            b":method=OPTIONS\0:scheme=https\0:authority=$H\0:path=*\0host=$H\0expect=100-continue",
        ],
    ),
    "scrubbers": Target(
        scrubbers,
        [
            b"a $S\n$A$B %b" % b64encode(SECRET),
            b"\x01\x09$A\x89\x01a\x80\x0f$B\x82\x7e\x00\x18$S",
            b"\0\0\0\0\x18$S\0\0\0\0\0",
            gzip.compress(SECRET) + b"\0",
            zlib.compress(b"a" * 99 + SECRET, wbits=-15),
        ],
        longest=128,
    ),
}
