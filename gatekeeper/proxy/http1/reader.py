"""Cuts a stream of bytes into the heads and bodies of HTTP/1 messages."""

import re
from collections.abc import Callable
from re import Match

from gatekeeper.exchange.message import Fields, RequestHead, ResponseHead
from gatekeeper.proxy import mitm
from gatekeeper.proxy.http1 import express, syntax
from gatekeeper.proxy.http1.syntax import Malformed, TooLarge, TooLong

UNTIL_CLOSE = -1

_EMPTY_LINES = re.compile(rb"(?:\r\n)++").match  # RFC 9112 section 2.2
_NOT_HTTP = re.compile(rb"(?<!\r)\n|[\x00-\x08\x0b\x0c\x0e-\x1f]").search


class Reader:
    __slots__ = (
        *("_chunks", "_express", "_check", "_checked", "_left", "_limit", "_seen"),
        *("broken", "buffer", "in_body", "trailers"),
    )

    def __init__(self, use_express: bool, limit: int) -> None:
        self._express = use_express
        self._check = express.check_fields if use_express else mitm.http1.check_fields
        self._limit = limit
        self._seen = self._left = 0
        self._chunks: syntax.Chunks | None = None
        self.buffer = self._checked = b""
        self.in_body = self.broken = False
        self.trailers: Fields | None = None

    def _head(
        self, first_line: Callable[[bytes], Match[bytes] | None], is_request: bool
    ) -> tuple[Match[bytes], Fields] | None:
        buffer, seen = self.buffer, self._seen
        end = buffer.find(b"\r\n\r\n", seen - 3 if seen > 3 else 0, self._limit) + 4
        if end < 4:
            self._seen = len(buffer)
            # Such a head might never end in the way that we wait for.
            line_ends_now = buffer.find(b"\n", 0, self._limit) >= seen
            if _NOT_HTTP(buffer, seen, self._limit) or (line_ends_now and not first_line(buffer)):
                raise Malformed
            if len(buffer) >= self._limit:
                raise TooLarge if buffer.find(b"\n", 0, self._limit) >= 0 else TooLong
            return None
        head = buffer[:end]
        line = first_line(head)
        if line is None:
            raise Malformed
        fields = head[line.end() - 2 : -2]
        if fields != self._checked:
            self._check(head, is_request)
            self._checked = fields if is_request else b""  # a response's are new each time
        self.buffer, self._seen = buffer[end:], 0  # A malformed head stays, for the log.
        return line, fields

    def request(self) -> RequestHead | None:
        """The next head, if all of it is here. Raises Malformed."""
        if self.buffer[:1] == b"\r" and (empty := _EMPTY_LINES(self.buffer)):
            self.buffer, self._seen = self.buffer[empty.end() :], 0
        if found := self._head(syntax.request_line, True):
            method, target, minor = found[0].groups()
            return RequestHead(method, target, syntax.VERSIONS[minor], found[1])
        return None

    def response(self) -> ResponseHead | None:
        if found := self._head(syntax.status_line, False):
            minor, status, reason = found[0].groups(b"")
            return ResponseHead(int(status), reason, syntax.VERSIONS[minor], found[1])
        return None

    def expect_body(self, length: int | None) -> None:
        """A count of bytes, UNTIL_CLOSE, or None for chunks."""
        self.in_body = length != 0
        self.trailers = None
        if length is None:
            self._chunks = (express.Chunks if self._express else mitm.http1.Chunks)(self._limit)
        else:
            self._chunks, self._left = None, length

    @property
    def until_close(self) -> bool:
        return self.in_body and self._chunks is None and self._left == UNTIL_CLOSE

    def body(self) -> bytes:
        """What is here of the body. Afterwards see `in_body` and `broken`."""
        data, self.buffer = self.buffer, b""
        if chunks := self._chunks:
            data = chunks.read(data)
            self.broken = chunks.broken
            if chunks.rest is not None:
                self.in_body, self.buffer, self.trailers = False, chunks.rest, chunks.trailers
                self._chunks = None
        elif len(data) < self._left:
            self._left -= len(data)
        elif self._left != UNTIL_CLOSE:
            data, self.buffer, self.in_body = data[: self._left], data[self._left :], False
        return data
