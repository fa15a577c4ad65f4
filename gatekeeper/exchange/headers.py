"""Parses the few header lines that decide framing, the connection and credentials.

Those lines hardly change from one message to the next. So the result is a value that depends on
nothing else, which lets `caches` share it.
"""

import re

from gatekeeper.exchange.message import Fields, Version, line_finder, split, tokens
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.reasons import Reason

MAX_CACHED_BYTES = 4096  # A larger head is not cached, so that the caches stay small.
_MAX_PARSED_LINES = 100
_MAX_OPTIONS = 20
_MAX_DIGITS = 18

_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-connection proxy-authorization proxy-authenticate te "
    b"transfer-encoding upgrade http2-settings".split()
)
_OVERRIDES = (b"x-http-method-override", b"x-http-method", b"x-method-override")
# Frameworks that were written to run behind IIS route by these, in place of the request's path.
_PATH_OVERRIDES = frozenset((b"x-original-url", b"x-rewrite-url"))
PARSED_IN_REQUESTS = _HOP_BY_HOP.union(
    _OVERRIDES,
    _PATH_OVERRIDES,
    b"host content-encoding expect max-forwards sec-websocket-key".split(),
)
# Alt-Svc would send the client to another address or to QUIC.
_DROPPED_FROM_RESPONSES = _HOP_BY_HOP | {b"alt-svc"}
PARSED_IN_RESPONSES = _DROPPED_FROM_RESPONSES | frozenset(
    b"content-type content-encoding content-range sec-websocket-accept".split()
)
# Uploaders give stored objects these labels, and media types too. None means compression.
_IS_PLAIN = re.compile(
    rb"identity|none|null|undefined|aws-chunked|binary|[78]bit|base64|text|plain|(us-)?ascii"
    rb"|(charset=)?(utf[_-]?8|iso-8859-\d+|latin-?1|windows-125\d)|[\w.+-]+/.+"
).fullmatch
# A body of these types is a series of messages, each after its length.
_ENVELOPED_TYPE = re.compile(rb"(?i)application/(grpc(-web)?|connect(?=\+))($|[+; ])").match
_JSON_OR_FORM = re.compile(rb"(?i)application/(json|x-www-form-urlencoded)\s*(;|$)").match
# Connection may not remove these: the next hop would read the message differently.
_ESSENTIAL = frozenset(b"host content-length content-type content-encoding close".split())

find_content_type = line_finder([b"content-type"])


def read_content_type(fields: Fields) -> bytes:
    lines = [line for line in find_content_type(fields) if line[8] in b"tT"]
    if len(lines) > 1 or (lines and lines[0][7:8] == b"_"):
        raise Refusal(Reason.BAD_REQUEST, "its Content-Type is ambiguous")
    return split(lines[0])[1] if lines else b""


class Edits:
    """Changes to a block of fields."""

    __slots__ = ("added", "names", "swaps")

    def __init__(self) -> None:
        # Connection names these, so they are dropped although they were not parsed.
        self.names: tuple[bytes, ...] = ()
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
    """Holds the parsed lines of one head. Raises a Refusal if its framing is ambiguous."""

    __slots__ = ("_length_at", "_reason", "by_cgi_name", "chunked", "close", "edits", "lines")

    def __init__(
        self, version: Version, found: tuple[bytes, ...], dropped: frozenset[bytes], reason: Reason
    ) -> None:
        self._reason = reason
        self.edits = Edits()
        self.lines: dict[bytes, list[bytes]] = {}  # The key is the name in lower case.
        if len(found) > _MAX_PARSED_LINES:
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
        self.by_cgi_name: dict[bytes, list[bytes]] = {}  # Here the key also has `-` for `_`.
        for name, lines in self.lines.items():
            self.by_cgi_name.setdefault(name.replace(b"_", b"-"), []).extend(lines)
        for name in dropped & self.by_cgi_name.keys():
            self.edits.drop(self.by_cgi_name[name])
        self._read_framing(version)

    def _read_framing(self, version: Version) -> None:
        """Follows RFC 9112 section 6.3, but takes every ambiguity for an error."""
        lengths = self.by_cgi_name.get(b"content-length", [])
        codings = [split(line)[1].lower() for line in self.lines.get(b"transfer-encoding", ())]
        if codings and (lengths or version != "1.1"):
            raise Refusal(self._reason, "its Transfer-Encoding is ambiguous")
        if codings and codings != [b"chunked"]:
            *inner, last = self.tokens(b"transfer-encoding") or [b""]
            framed = inner and last == b"chunked" and last not in inner
            # Section 6.1 asks for 501 where only the coding is unknown.
            status = 501 if framed and self._reason == Reason.BAD_REQUEST else 0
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
    __slots__ = (
        *("cacheable", "expects_continue", "host", "overrides", "overrides_path", "unusual"),
        "websocket",
    )

    def __init__(self, version: Version, *found: bytes) -> None:
        super().__init__(version, found, _HOP_BY_HOP, Reason.BAD_REQUEST)
        self.cacheable = sum(map(len, found)) <= MAX_CACHED_BYTES
        hosts = self.values(b"host")
        if len(hosts) > 1 or not (hosts or version == "1.0"):
            raise Refusal(Reason.BAD_REQUEST, "it needs exactly one Host")
        self.host = hosts[0] if hosts else None
        if self.host and not self.host.isascii():  # An origin would not read it as we do.
            raise Refusal(Reason.BAD_REQUEST, "its Host must be ASCII")
        self.expects_continue = b"100-continue" in self.tokens(b"expect")
        offers = self.tokens(b"upgrade")
        if version == "1.0":
            # It goes on as HTTP/1.1, where both would count (RFC 9110 sections 7.8 and 10.1.1).
            self.edits.drop(self.lines.get(b"expect", []))
            self.expects_continue, offers = False, []
        self.overrides = tokens(
            line for name in _OVERRIDES for line in self.by_cgi_name.get(name, ())
        )
        self.overrides_path = not _PATH_OVERRIDES.isdisjoint(self.by_cgi_name)
        if b"te" in self.lines and version == "2":
            self.edits.add(b"te", b"trailers")  # gRPC servers insist on it.
            self.edits.add(b"connection", b"te")  # An HTTP/1 origin needs TE named in Connection.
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
        # Such a head cannot be judged without its method.
        self.unusual = self.websocket or b"max-forwards" in self.lines

    def count_hop(self) -> None:
        """Counts Max-Forwards down (RFC 9110 section 7.6.2).

        It must not be called on a cached object.
        """
        line, *more = self.lines[b"max-forwards"]
        hops = split(line)[1]
        if more or not hops.isdigit() or len(hops) > _MAX_DIGITS:
            raise Refusal(Reason.BAD_REQUEST, "its Max-Forwards is not a number")
        if int(hops) == 0:
            raise Refusal(Reason.MAX_FORWARDS_REACHED)
        self.edits.swap(line, b"%d" % (int(hops) - 1))
        self.cacheable = False


class ParsedResponseHeaders(ParsedHeaders):
    __slots__ = ("codings", "is_enveloped", "is_json_or_form")

    def __init__(self, version: Version, *found: bytes) -> None:
        super().__init__(version, found, _DROPPED_FROM_RESPONSES, Reason.BAD_RESPONSE)
        self.codings = [name for name in self.tokens(b"content-encoding") if not _IS_PLAIN(name)]
        content_type = b"".join(self.values(b"content-type")[:1])
        self.is_enveloped = bool(_ENVELOPED_TYPE(content_type))
        self.is_json_or_form = bool(_JSON_OR_FORM(content_type))
