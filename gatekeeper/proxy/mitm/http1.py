"""The complete HTTP/1 parsers: mitmproxy's, held to RFC 9112's strictest reading."""

import re

import h11
from h11._receivebuffer import ReceiveBuffer
from mitmproxy.net.http.http1.read import _read_headers
from mitmproxy.proxy.layers.http._http1 import make_body_reader

from gatekeeper.exchange.message import TOKEN, Fields, pack

_FIELD_LINE = re.compile(TOKEN + rb":[\t -~\x80-\xff]*").fullmatch
_SPACE_AFTER_SIZE = re.compile(rb"\A([0-9A-Fa-f]++)[ \t]++;")
_LARGEST_CHUNK = 2**62


def are_valid_fields(fields: Fields) -> bool:
    lines = fields.split(b"\r\n")[1:-1]
    try:
        read = _read_headers(lines).fields
    except (ValueError, IndexError):
        return False
    return len(read) == len(lines) and all(map(_FIELD_LINE, lines))


class _SizeLineBuffer(ReceiveBuffer):
    def maybe_extract_next_line(self) -> bytearray | None:
        """Accepts space before a chunk's extension (RFC 9112 section 7.1.1)."""
        line = super().maybe_extract_next_line()
        return line and bytearray(_SPACE_AFTER_SIZE.sub(rb"\1;", line))


class H11ChunkDecoder:
    def __init__(self, limit: int) -> None:
        """`limit` bounds a chunk's size line, and the trailers."""
        self.rest: bytes | None = None
        self.trailers: Fields | None = None
        self.broken = False
        self._limit = limit
        self._buffer: ReceiveBuffer = _SizeLineBuffer()
        self._next = make_body_reader(None)

    def read(self, data: bytes) -> bytes:
        self._buffer += data
        pieces = []
        try:
            while isinstance(event := self._next(self._buffer), h11.Data):
                self._check_size(len(event.data))
                pieces.append(event.data)
            self._check_size(0)
        except h11.ProtocolError:
            self.broken = True
        else:
            if event is None:
                self.broken = len(self._buffer) > self._limit
            else:
                self.trailers = pack(event.headers.raw_items()) if event.headers else None
                self.rest = bytes(self._buffer)
        return b"".join(pieces)

    def _check_size(self, just_read: int) -> None:
        if getattr(self._next, "_bytes_in_chunk", 0) + just_read > _LARGEST_CHUNK:
            raise h11.RemoteProtocolError("the size overflows")
