"""An addon's `.content` decodes a whole body at once, so its size is learnt first, in steps."""

import zlib
from collections.abc import Callable, Iterator
from functools import partial

import brotli  # type: ignore[import-untyped]
import zstandard

from gatekeeper.limits import MIB


class UndecodableBody(Exception):
    """The text says why, and quotes nothing."""


def _inflate(body: bytes, window: int) -> Iterator[bytes]:
    inflater = zlib.decompressobj(window)
    for start in range(0, len(body), MIB):
        data = body[start : start + MIB]
        while data and not inflater.eof:
            yield inflater.decompress(data, MIB)
            data = inflater.unconsumed_tail
        # A receiver may read on into a second member, which the addon would not be shown.
        if inflater.eof and (inflater.unused_data or start + MIB < len(body)):
            raise UndecodableBody("more follows the end of its compressed body")


def _deflate(body: bytes) -> Iterator[bytes]:
    # It comes with or without zlib's wrapper (RFC 9110 section 8.4.1.2).
    return _inflate(body, 15 if body[0] & 0x0F == 8 and int.from_bytes(body[:2]) % 31 == 0 else -15)


def _brotli(body: bytes) -> Iterator[bytes]:
    decoder = brotli.Decompressor()
    while piece := decoder.process(body, output_buffer_limit=MIB):
        yield piece
        if decoder.is_finished():
            return
        body = b""


def _zstd(body: bytes) -> Iterator[bytes]:
    reader = zstandard.ZstdDecompressor().stream_reader(body, read_across_frames=True)
    return iter(partial(reader.read, MIB), b"")


_DECODERS: dict[str, Callable[[bytes], Iterator[bytes]]] = {
    "gzip": partial(_inflate, window=47),
    "deflate": _deflate,
    "br": _brotli,
    "zstd": _zstd,
}
PLAIN = ("", "identity", "aws-chunked")


def decoded_size(body: bytes, coding: str, limit: int) -> int:
    """Stops counting just past `limit`."""
    if coding not in _DECODERS:
        raise UndecodableBody("its Content-Encoding is unknown")
    size = 0
    try:
        for piece in _DECODERS[coding](body):
            if (size := size + len(piece)) > limit:
                break
    except (zlib.error, brotli.error, zstandard.ZstdError):
        raise UndecodableBody("its compression is damaged") from None
    return size
