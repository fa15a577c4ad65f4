"""What a head's fields say about framing and the connection.

The reading depends only on the lines of note, which hardly change from one message to the next.
So it is a value that is worked out once and remembered.
"""

import re
from base64 import b64encode
from collections.abc import Callable
from functools import lru_cache
from hashlib import sha1

from gatekeeper.exchange.message import (
    Fields,
    Request,
    Response,
    Version,
    line_finder,
    split,
    tokens,
    without,
)
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.reasons import Reason

REMEMBERED = 4096
_WHOLE_HEADS = 256
_REMEMBERED_BYTES = 4096  # of a head: what is remembered must stay small
_MAX_NOTED = 100
_MAX_OPTIONS = 20
_MAX_METHOD = 32
_MAX_DIGITS = 18

_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-connection proxy-authorization proxy-authenticate te "
    b"transfer-encoding upgrade http2-settings".split()
)
_OVERRIDES = (b"x-http-method-override", b"x-http-method", b"x-method-override")
NOTED_IN_REQUESTS = _HOP_BY_HOP.union(
    _OVERRIDES, b"host content-encoding expect max-forwards sec-websocket-key".split()
)
# Alt-Svc would send the client to another address or to QUIC.
_DROPPED_FROM_RESPONSES = _HOP_BY_HOP | {b"alt-svc"}
_NOTED_IN_RESPONSES = _DROPPED_FROM_RESPONSES | frozenset(
    b"content-type content-encoding content-range sec-websocket-accept".split()
)
_find_in_response = line_finder(_NOTED_IN_RESPONSES)
_find_type = line_finder([b"content-type"])
# Connection may not remove these: the next hop would read the message differently.
_ESSENTIAL = frozenset(b"host content-length content-type content-encoding close".split())

_LENGTH_LINE = re.compile(rb"(?i)\ncontent-length:[^\r]*\r")
_METHOD = re.compile(rb"[A-Z][A-Z_-]{0,%d}" % (_MAX_METHOD - 1)).fullmatch
_TARGET = re.compile(rb"[\x21\x22\x24-\x7e\x80-\xff]+").fullmatch
_WEBSOCKET_GUID = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"  # RFC 6455 section 1.3


class Edits:
    """Changes to a block of fields."""

    __slots__ = ("added", "names", "swaps")

    def __init__(self) -> None:
        self.names: tuple[bytes, ...] = ()  # dropped, though they are not of note
        self.swaps: list[tuple[bytes, bytes]] = []
        self.added = b""

    def copy(self) -> "Edits":
        edits = Edits()
        edits.names, edits.swaps, edits.added = self.names, [*self.swaps], self.added
        return edits

    def drop(self, lines: list[bytes]) -> None:
        self.swaps += [(b"\n%b\r" % line, b"") for line in lines]

    def swap(self, line: bytes, value: bytes) -> None:
        self.swaps.append((b"\n%b\r" % line, b"\n%b: %b\r" % (split(line)[0], value)))

    def add(self, name: bytes, value: bytes) -> None:
        self.added += b"%b: %b\r\n" % (name, value)

    def apply(self, fields: Fields) -> Fields:
        if self.names:
            lines = fields.split(b"\r\n")
            fields = b"\r\n".join(x for x in lines if split(x)[0].lower() not in self.names)
        for old, new in self.swaps:
            fields = fields.replace(old, new, 1)
        return fields + self.added


class ParsedHeaders:
    """The lines of note in one head. Raises a Refusal if they make its framing ambiguous."""

    __slots__ = ("_length_at", "_reason", "chunked", "close", "edits", "lines", "loose")

    def __init__(
        self, version: Version, found: tuple[bytes, ...], dropped: frozenset[bytes], reason: Reason
    ) -> None:
        self._reason = reason
        self.edits = Edits()
        self.lines: dict[bytes, list[bytes]] = {}  # by lower-case name
        if len(found) > _MAX_NOTED:
            raise Refusal(reason, "it repeats its headers too often")
        for line in found:
            self.lines.setdefault(split(line)[0].lower(), []).append(line)
        options = set(self.tokens(b"connection"))
        if len(options) > _MAX_OPTIONS:
            raise Refusal(reason, "its Connection header is too long")
        self.close = version == "1.0" or b"close" in options
        self.edits.names = tuple(options - dropped - _ESSENTIAL)
        for name in self.edits.names:
            self.lines.pop(name, None)
        self.loose: dict[bytes, list[bytes]] = {}  # by name as CGI reads it
        for name, lines in self.lines.items():
            self.loose.setdefault(name.replace(b"_", b"-"), []).extend(lines)
        for name in dropped & self.loose.keys():
            self.edits.drop(self.loose[name])
        self._read_framing(version)

    def _read_framing(self, version: Version) -> None:
        """RFC 9112 section 6.3, with every ambiguity an error."""
        lengths = self.loose.get(b"content-length", [])
        codings = [split(line)[1].lower() for line in self.lines.get(b"transfer-encoding", ())]
        if codings and (lengths or version != "1.1"):
            raise Refusal(self._reason, "its Transfer-Encoding is ambiguous")
        if codings and codings != [b"chunked"]:
            *inner, last = self.tokens(b"transfer-encoding") or [b""]
            framed = inner and last == b"chunked" and last not in inner
            status = 501 if framed and self._reason == Reason.BAD_REQUEST else 0  # section 6.1
            raise Refusal(self._reason, "its Transfer-Encoding is not just chunked", status=status)
        if len(lengths) > 1 or (lengths and b"_" in lengths[0]):
            raise Refusal(self._reason, "it needs exactly one Content-Length")
        self.chunked = bool(codings)
        self._length_at = b"\n" + lengths[0] if lengths else b""

    def length(self, fields: Fields, otherwise: int | None) -> int | None:
        if not self._length_at:
            return None if self.chunked else otherwise
        value = fields.partition(self._length_at)[2].partition(b"\r")[0].strip()
        if not value.isdigit() or len(value) > _MAX_DIGITS:
            raise Refusal(self._reason, "its Content-Length is not a number")
        return int(value)

    def tokens(self, name: bytes) -> list[bytes]:
        return tokens(self.lines.get(name, ()))

    def values(self, name: bytes) -> list[bytes]:
        return [split(line)[1] for line in self.lines.get(name, ())]


class ParsedRequestHeaders(ParsedHeaders):
    __slots__ = ("expects_continue", "host", "overrides", "remembered", "unusual", "websocket")

    def __init__(self, version: Version, *found: bytes) -> None:
        super().__init__(version, found, _HOP_BY_HOP, Reason.BAD_REQUEST)
        self.remembered = sum(map(len, found)) <= _REMEMBERED_BYTES
        hosts = self.values(b"host")
        if len(hosts) > 1 or not (hosts or version == "1.0"):
            raise Refusal(Reason.BAD_REQUEST, "it needs exactly one Host")
        self.host = hosts[0] if hosts else None
        if self.host and not self.host.isascii():  # an origin would not read it as we do
            raise Refusal(Reason.BAD_REQUEST, "its Host must be ASCII")
        self.expects_continue = b"100-continue" in self.tokens(b"expect")
        offers = self.tokens(b"upgrade")
        if version == "1.0":
            # It goes on as HTTP/1.1, where both would count (RFC 9110 sections 7.8 and 10.1.1).
            self.edits.drop(self.lines.get(b"expect", []))
            self.expects_continue, offers = False, []
        self.overrides = tokens(line for name in _OVERRIDES for line in self.loose.get(name, ()))
        if b"te" in self.lines and version == "2":
            self.edits.add(b"te", b"trailers")  # gRPC servers insist on it
            self.edits.add(b"connection", b"te")  # for an HTTP/1 origin
        self.websocket = offers == [b"websocket"]
        if self.websocket:
            keys = self.values(b"sec-websocket-key")
            if version != "1.1" or len(keys) != 1 or b"upgrade" not in self.tokens(b"connection"):
                raise Refusal(Reason.BAD_REQUEST, "it is not a WebSocket handshake")
            self.edits.add(b"Connection", b"Upgrade")
            self.edits.add(*split(self.lines[b"upgrade"][0]))
        elif not all(offer == b"h2c" or offer.startswith(b"tls/") for offer in offers):
            # Java and Maven offer those two on their own, and carry on without.
            raise Refusal(Reason.UPGRADE_NOT_ALLOWED)
        self.unusual = self.websocket or b"max-forwards" in self.lines  # its method matters

    def count_hop(self) -> None:
        """RFC 9110 section 7.6.2. Only for notes that are not shared."""
        line, *more = self.lines[b"max-forwards"]
        left = split(line)[1]
        if more or not left.isdigit() or len(left) > _MAX_DIGITS:
            raise Refusal(Reason.BAD_REQUEST, "its Max-Forwards is not a number")
        if int(left) == 0:
            raise Refusal(Reason.MAX_FORWARDS_REACHED)
        self.edits.swap(line, b"%d" % (int(left) - 1))
        self.remembered = False


class ParsedResponseHeaders(ParsedHeaders):
    __slots__ = ("codings", "content_type")

    def __init__(self, version: Version, *found: bytes) -> None:
        super().__init__(version, found, _DROPPED_FROM_RESPONSES, Reason.BAD_RESPONSE)
        self.codings = [name for name in self.tokens(b"content-encoding") if name != b"identity"]
        self.content_type = b"".join(self.values(b"content-type")[:1])


_request_notes = lru_cache(REMEMBERED)(ParsedRequestHeaders)
_response_notes = lru_cache(REMEMBERED)(ParsedResponseHeaders)


@lru_cache(_WHOLE_HEADS)
def _notes_of_whole(
    fields: Fields, version: Version, find: Callable[[Fields], list[bytes]]
) -> ParsedRequestHeaders:
    """Saves the search too, for a client that fetches many paths with the same fields."""
    return _request_notes(version, *find(fields))


def forget_requests() -> None:
    _request_notes.cache_clear()
    _notes_of_whole.cache_clear()


def read_request(request: Request, find: Callable[[Fields], list[bytes]]) -> ParsedRequestHeaders:
    """`find` covers NOTED_IN_REQUESTS."""
    method, fields = request.method, request.fields
    request.close = True  # until we know where it ends, nothing may follow it
    if not _METHOD(method) or not _TARGET(request.target):
        if len(method) > _MAX_METHOD:
            raise Refusal(Reason.BAD_REQUEST, "its method is too long", status=501)
        raise Refusal(
            Reason.BAD_REQUEST, "its method or target has characters that are not allowed"
        )
    if method == b"CONNECT":
        raise Refusal(Reason.BAD_REQUEST, "CONNECT must be the first request on a connection")
    if len(fields) <= _REMEMBERED_BYTES:
        notes = _notes_of_whole(fields, request.version, find)
    else:
        notes = ParsedRequestHeaders(request.version, *find(fields))
    request.length = notes.length(fields, request.length)
    request.close, request.expects_continue = notes.close, notes.expects_continue
    if not notes.unusual:
        return notes
    if notes.websocket:
        if method != b"GET" or request.length != 0:
            raise Refusal(Reason.BAD_REQUEST, "it is not a WebSocket handshake")
        request.websocket = True
    elif method in (b"OPTIONS", b"TRACE"):
        notes = ParsedRequestHeaders(request.version, *find(fields))
        notes.count_hop()
    return notes


def content_type(request: Request) -> bytes:
    """Not among the lines of note: a multipart boundary is new each time."""
    lines = [line for line in _find_type(request.fields) if line[8] in b"tT"]
    if len(lines) > 1 or (lines and lines[0][7:8] == b"_"):
        raise Refusal(Reason.BAD_REQUEST, "its Content-Type is ambiguous")
    return split(lines[0])[1] if lines else b""


def read_response(
    response: Response, method: bytes, asked: ParsedRequestHeaders
) -> ParsedResponseHeaders:
    """Also removes what is hop-by-hop."""
    fields, status = response.fields, response.status
    # A WebSocket's proof and a range are of note, and never come again.
    recurs = len(fields) <= _REMEMBERED_BYTES and status not in (101, 206)
    read = _response_notes if recurs else ParsedResponseHeaders
    notes = read(response.version, *_find_in_response(fields))
    length = notes.length(fields, response.length)
    response.fields, response.close = notes.edits.apply(fields), notes.close
    if status < 200 or status == 204:
        # A client might wait for the body that this promises (RFC 9110 section 8.6).
        if length is not None:
            response.fields = _LENGTH_LINE.sub(b"", response.fields)
        if status == 101:
            _read_switch(response, notes, asked)
        else:
            response.length = 0
    elif status == 304 or method == b"HEAD":
        response.length = 0
    elif length is not None:
        response.length = length
    elif response.version != "2" and not notes.chunked:
        response.until_close = response.close = True
    return notes


def _read_switch(
    response: Response, notes: ParsedResponseHeaders, asked: ParsedRequestHeaders
) -> None:
    """After a 101 nothing is judged, so the origin must prove that it speaks WebSocket."""
    agreed = notes.tokens(b"upgrade") == [b"websocket"] and b"upgrade" in notes.tokens(
        b"connection"
    )
    if asked.websocket and agreed:
        key = asked.values(b"sec-websocket-key")[0]
        proof = b64encode(sha1(key + _WEBSOCKET_GUID, usedforsecurity=False).digest())
        if notes.values(b"sec-websocket-accept") == [proof]:
            response.fields += b"Connection: Upgrade\r\n%b\r\n" % notes.lines[b"upgrade"][0]
            response.until_close = response.close = True
            return
    raise Refusal(Reason.BAD_RESPONSE, "it switches to a protocol that was not allowed")


def read_trailers(trailers: Fields, notes: ParsedResponseHeaders) -> Fields:
    return without(trailers, b"content-length", *_NOTED_IN_RESPONSES, *notes.edits.names)
