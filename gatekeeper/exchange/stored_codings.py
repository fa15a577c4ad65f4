"""Searches a file that its origin keeps in Brotli or Zstandard, and sends so unasked."""

from typing import Any, cast

import brotli  # type: ignore[import-untyped]
import zstandard

from gatekeeper.exchange.codings import Inflating
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.exchange.scrub import Matcher
from gatekeeper.limits import KIB, MIB, Limits
from gatekeeper.reasons import Reason

_STEP = 256 * KIB
_WINDOW_BYTES = 16 * MIB  # This is Brotli's largest, and twice what RFC 9659 allows Zstandard.


class Decoding(Inflating):
    def __init__(self, coding: bytes, matcher: Matcher, limits: Limits) -> None:
        super().__init__(matcher, limits)
        if coding == b"br":
            self._brotli = brotli.Decompressor()
        else:
            decompressor = zstandard.ZstdDecompressor(max_window_size=_WINDOW_BYTES)
            self._zstd = decompressor.stream_writer(cast(Any, self), _STEP)
        self._is_brotli = coding == b"br"

    @property
    def buffered(self) -> int:
        return super().buffered + min(self._decoded, _WINDOW_BYTES)

    def _inflate(self, data: bytes) -> None:
        try:
            if not self._is_brotli:
                self._zstd.write(data)
                return
            while self.write(self._brotli.process(data, output_buffer_limit=_STEP)):
                data = b""
        except (brotli.error, zstandard.ZstdError):
            raise Refusal(Reason.UNREADABLE_RESPONSE, "its compression is damaged") from None

    def write(self, plain: bytes) -> int:
        """Takes each step of the decoded text."""
        self._decoded += len(plain)
        self._scrubber.feed(plain, False)
        if self._scrubber.found:
            raise Refusal(Reason.SECRET_IN_RESPONSE)
        if self._decoded > self._limits.inflate_bytes + self._limits.inflate_ratio * self._read:
            raise Refusal(Reason.INFLATE_LIMIT)
        return len(plain)
