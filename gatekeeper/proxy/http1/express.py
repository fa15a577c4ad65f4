"""Fast parsers for ordinary messages.

mitmproxy's parsers decide about the fields and chunks that these do not recognise. Only a chunk
that does not end in CRLF is refused here.
"""

import re
from functools import lru_cache

import httptools

from gatekeeper.exchange.headers import MAX_CACHED_BYTES
from gatekeeper.exchange.message import TOKEN, Fields
from gatekeeper.proxy import mitm

_SIZE_LINE = re.compile(rb"([0-9a-fA-F]{1,8})\r\n").match
_LONGEST_SIZE_LINE = 10
_TOKEN_BYTES = b"".join(re.findall(TOKEN, bytes(range(256))))
_VALUE_BYTES = bytes([*range(0x21, 0x7F), *range(0x80, 0x100)]).translate(None, _TOKEN_BYTES + b":")
_TO_SHAPE = bytes.maketrans(
    _TOKEN_BYTES + _VALUE_BYTES, b"a" * len(_TOKEN_BYTES) + b"/" * len(_VALUE_BYTES)
)
_SHAPES = 256


def are_valid_fields(fields: Fields) -> bool:
    """Checks the fields' shape: `X-Key: k=1` has the shape `aaaaa: a/a`.

    `a` stands for a byte of a token, and `/` for one that is valid only in a value. The syntax
    treats the bytes of each class alike. A shape holds no secret, and it recurs even where each
    message has a new date, length or id.
    """
    is_valid = _is_valid_cached if len(fields) <= MAX_CACHED_BYTES else _is_valid_shape
    return is_valid(fields.translate(_TO_SHAPE))


def _is_valid_shape(shape: Fields) -> bool:
    try:
        httptools.HttpResponseParser(None).feed_data(b"HTTP/1.1 200 OK%b\r\n" % shape)
    except httptools.HttpParserError:
        return mitm.http1.are_valid_fields(shape)
    return True


_is_valid_cached = lru_cache(_SHAPES)(_is_valid_shape)


class ExpressChunkDecoder:
    """Decodes plain chunks. mitmproxy takes over at an extension, a trailer or a bad size."""

    def __init__(self, limit: int) -> None:
        self.rest: bytes | None = None
        self.trailers: Fields | None = None
        self.broken = False
        self._limit = limit
        self._pending = b""
        self._left = -1  # It counts down the present chunk, and is -1 between chunks.
        self._fallback: mitm.http1.H11ChunkDecoder | None = None

    def read(self, data: bytes) -> bytes:
        if self._fallback:
            return self._fall_back(data)
        data = self._pending + data
        pieces = []
        position, left, size = 0, self._left, len(data)
        while position < size:
            if left > 0:
                pieces.append(data[position : position + left])
                position += len(pieces[-1])
                left -= len(pieces[-1])
            elif left == 0:
                if not b"\r\n".startswith(data[position : position + 2]):
                    self.broken = True
                if self.broken or size - position < 2:
                    break
                position, left = position + 2, -1
            elif (line := _SIZE_LINE(data, position)) and (count := int(line[1], 16)):
                position, left = line.end(), count
                if data.startswith(b"\r\n", end := position + count):  # Most arrive whole.
                    pieces.append(data[position:end])
                    position, left = end + 2, -1
            elif line and data.startswith(b"\r\n", line.end()):
                self.rest = data[line.end() + 2 :]
                break
            elif size - position < _LONGEST_SIZE_LINE and b"\n" not in data[position:]:
                break
            else:
                pieces.append(self._fall_back(data[position:]))
                break
        self._pending, self._left = data[position:], left
        return b"".join(pieces)

    def _fall_back(self, data: bytes) -> bytes:
        decoder = self._fallback = self._fallback or mitm.http1.H11ChunkDecoder(self._limit)
        data = decoder.read(data)
        self.rest, self.trailers, self.broken = decoder.rest, decoder.trailers, decoder.broken
        return data
