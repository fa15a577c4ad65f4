"""Holds a response that may carry tokens, and seals them. Any other body goes on as it came."""

import json
import re
from collections.abc import Callable, Collection, Iterator
from enum import Enum, auto

from zlib_ng import zlib_ng

from gatekeeper.exchange.bodies import MAX_MEMBERS, Span
from gatekeeper.exchange.credentials import splice, unescape
from gatekeeper.exchange.message import ResponseHead, find_control, without
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.exchange.shallow import JsonDocument, JsonValue, TooManyMembers
from gatekeeper.limits import KIB, MIB
from gatekeeper.reasons import Reason

OAUTH_FIELDS = ("access_token", "refresh_token", "id_token")  # RFC 6749 section 5.1, and OpenID
MAX_POSSIBLE_BYTES = 64 * KIB
MAX_CERTAIN_BYTES = 2 * MIB

_MAX_DEPTH = 8
_MAX_TOKENS = 64
_MAX_PIECES = 64  # A body in more pieces is no longer parsed after each one.
_BOM = b"\xef\xbb\xbf"
_HAS_TOKEN = re.compile(rb'"(?:%b)"\s*:' % "|".join(OAUTH_FIELDS).encode()).search
_FORM = re.compile(rb"[\w.%+-]+=\S*\s*").fullmatch
_FORM_FIELDS = re.compile(rb"(?:\A|&)([\w.-]++)=([^&\s]+)").finditer
_first_json_value = json.JSONDecoder().raw_decode
_OF_THE_OLD_BODY = (b"content-length", b"content-md5", b"content-digest", b"repr-digest", b"digest")


class TokenExpectation(Enum):
    POSSIBLE = auto()  # Only the body can tell, and one that is large or streams is let go.
    CERTAIN = auto()  # All of the body has to be read.


_CERTAIN = TokenExpectation.CERTAIN  # A global is found much faster than an enum's member.


def cannot_seal(cause: str) -> Refusal:
    return Refusal(Reason.TOKEN_NOT_SEALED, cause)


class TokenResponse:
    """A head with a Content-Length has to wait too, since sealing makes the body longer."""

    def __init__(
        self,
        head: ResponseHead,
        is_compressed: bool,
        expectation: TokenExpectation,
        fields: Collection[str],
        seal: Callable[[str, bytes], bytes],
    ) -> None:
        """`fields` are dotted names, in which `*` stands for any key."""
        self.head = head
        self._is_certain = expectation is _CERTAIN
        self.holds_head = head.length is not None or self._is_certain
        self.held = bytearray()
        self._is_compressed = is_compressed
        self._fields, self._seal = fields, seal
        self._pieces = 0
        self._limit = MAX_CERTAIN_BYTES if self._is_certain else MAX_POSSIBLE_BYTES

    def feed(self, data: bytes, last: bool) -> bytes | None:
        """Returns None while the body is held, and then once all that has arrived of it."""
        if last and not (self.held or self._is_compressed or self._names_a_field(data)):
            return data
        self.held += data
        self._pieces += 1
        too_large = len(self.held) > self._limit
        if not (last or too_large) and (self.holds_head or self._pieces > _MAX_PIECES):
            return None
        body = bytes(self.held)
        text, is_whole = self._decoded(body) if self._is_compressed and body else (body, True)
        if too_large or len(text) > self._limit:
            if self._is_certain or _HAS_TOKEN(text, 0, 4 * KIB):
                raise cannot_seal(f"it is larger than {self._limit:,} bytes")
            return body
        if not last:
            return body if _streams(text) and not _HAS_TOKEN(text) else None
        if not is_whole and self._is_certain:
            raise cannot_seal("its compression is damaged, or has several parts")
        edits = self._edits(text) if self._names_a_field(text) else []
        return self._encoded(splice(text, edits), body) if edits else body

    def _names_a_field(self, text: bytes) -> bool:
        """Spares most bodies the parser. A key may have escapes, or be in UTF-16."""
        if not self._is_certain:
            return text.find(b"_token") >= 0  # For bytes, `in` is several times slower.
        lowered = text.lower()
        names = (field.rpartition(".")[2].lower().encode() for field in self._fields)
        return any(name in lowered for name in (*names, b"\\u00", b"\0"))

    def _decoded(self, body: bytes) -> tuple[bytes, bool]:
        inflater = zlib_ng.decompressobj(_window_bits(body))
        try:
            text = inflater.decompress(body, self._limit + 1)
        except zlib_ng.error:  # type: ignore[misc]  # its stubs do not say that it is one
            raise Refusal(Reason.UNREADABLE_RESPONSE, "its compression is damaged") from None
        return text, inflater.eof and not inflater.unused_data.strip(b"\0")

    def _encoded(self, text: bytes, like: bytes) -> bytes:
        if self._is_compressed:
            # Nothing is compressed, so the length says nothing about what the scrubber will find.
            text = zlib_ng.compress(text, 0, _window_bits(like))
        if self.head.length is not None:
            fields = without(self.head.fields, *_OF_THE_OLD_BODY)
            self.head.fields = fields + b"Content-Length: %d\r\n" % len(text)
            self.head.length = len(text)
        return text

    def _edits(self, text: bytes) -> list[tuple[Span, bytes]]:
        start = len(_BOM) if text.startswith(_BOM) else 0
        try:
            tokens = list(self._in_json(JsonDocument(text[start:], MAX_MEMBERS).root, ()))
        except (ValueError, TooManyMembers):
            return self._form_edits(text)
        _check([value for _, value, _ in tokens])
        return [
            ((start + first, start + end), b'"%b"' % self._seal(name, value))
            for name, value, (first, end) in tokens
        ]

    def _form_edits(self, text: bytes) -> list[tuple[Span, bytes]]:
        names = {field.rpartition(".")[2] for field in self._fields}
        if not _FORM(text):
            # This finds a field in broken JSON, in UTF-16 and in XML.
            keys = "|".join(map(re.escape, names)).encode()
            if re.search(rb"""(?i)["'<](?:%b)(?:["']\s*:|>)""" % keys, text.replace(b"\0", b"")):
                raise cannot_seal("it is neither valid JSON nor a form")
            return []
        tokens = [
            (found[1].decode(), unescape(found[2]), found.span(2))
            for found in _FORM_FIELDS(text)
            if found[1].decode() in names
        ]
        _check([value for _, value, _ in tokens])
        return [(span, self._seal(name, value)) for name, value, span in tokens]

    def _in_json(
        self, value: JsonValue, keys: tuple[str, ...]
    ) -> Iterator[tuple[str, bytes, Span]]:
        paths = [
            path
            for path in (field.lower().split(".") for field in self._fields)
            if len(path) >= len(keys)
            and all(want in ("*", key) for want, key in zip(path, keys, strict=False))
        ]
        pending = [(value, 0)] if paths else []
        is_field = any(len(path) == len(keys) for path in paths)
        for each, depth in pending:  # An array adds its items to the list.
            if each.is_array and (keys or self._is_certain):
                if depth == _MAX_DEPTH:
                    raise cannot_seal("its arrays are nested too deeply")
                pending += [(item, depth + 1) for item in each.items()]
            elif each.is_object:
                for key, member in each.members():
                    yield from self._in_json(member, (*keys, key.lower()))
            elif is_field and each.is_string and (text := each.string()):
                yield ".".join(keys), text.encode(errors="replace"), (each.start, each.end)
            elif is_field and each.raw[:1].isdigit():
                raise cannot_seal("a token in it is a number")


def _check(tokens: list[bytes]) -> None:
    if len(tokens) > _MAX_TOKENS:
        raise cannot_seal(f"it has more than {_MAX_TOKENS} tokens")
    if any(map(find_control, tokens)):
        raise cannot_seal("a token in it has a line break or a control byte")


def _window_bits(body: bytes) -> int:
    """Tells gzip from "deflate", which comes with or without zlib's wrapper."""
    return 31 if body[0] == 0x1F else 15 if body[0] & 0x0F == 8 else -15


def _streams(text: bytes) -> bool:
    """Says whether a client could already use the start of this unfinished body."""
    start = text.removeprefix(_BOM).lstrip()
    if not start.startswith(b"{"):
        return start.startswith(b"[")
    try:
        _first_json_value(start.decode(errors="replace"))
    except (ValueError, RecursionError):
        return False
    return True
