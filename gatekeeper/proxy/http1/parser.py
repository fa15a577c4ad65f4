"""Cuts a stream of bytes into the heads and bodies of HTTP/1 messages."""

import re
from collections.abc import Callable
from re import Match

from gatekeeper.exchange.message import Fields, RequestHead, ResponseHead
from gatekeeper.proxy import mitm
from gatekeeper.proxy.http1 import express, syntax
from gatekeeper.proxy.http1.syntax import HeadTooLarge, LineTooLong, Malformed

UNTIL_CLOSE = -1

_EMPTY_LINES = re.compile(rb"(?:\r\n)++").match  # See RFC 9112 section 2.2.
_NOT_HTTP = re.compile(rb"(?<!\r)\n|[\x00-\x08\x0b\x0c\x0e-\x1f]").search
_BARE_LF = re.compile(rb"(?<!\r)\n")
_END_OF_HEAD = re.compile(rb"\n\r?\n").search


class MessageParser:
    __slots__ = (
        *("_chunks", "_express", "_is_valid", "_checked", "_remaining", "_limit", "_searched"),
        *("broken", "buffer", "in_body", "trailers"),
    )

    def __init__(self, use_express: bool, limit: int) -> None:
        self._express = use_express
        self._is_valid = express.is_valid_head if use_express else mitm.http1.is_valid_head
        self._limit = limit
        self._searched = self._remaining = 0
        self._chunks: syntax.ChunkDecoder | None = None
        self.buffer = self._checked = b""
        self.in_body = self.broken = False
        self.trailers: Fields | None = None

    def _head(
        self, first_line: Callable[[bytes], Match[bytes] | None], is_request: bool
    ) -> tuple[Match[bytes], Fields] | None:
        buffer, searched = self.buffer, self._searched
        end = buffer.find(b"\r\n\r\n", searched - 3 if searched > 3 else 0, self._limit) + 4
        if end < 4:
            self._searched = len(buffer)
            # A head that is already malformed is refused now, as its end may never come.
            line_ends_now = buffer.find(b"\n", 0, self._limit) >= searched
            if _NOT_HTTP(buffer, searched, self._limit) or (
                line_ends_now and not first_line(buffer)
            ):
                raise Malformed
            if len(buffer) >= self._limit:
                raise HeadTooLarge if buffer.find(b"\n", 0, self._limit) >= 0 else LineTooLong
            return None
        head = buffer[:end]
        line = first_line(head)
        if line is None:
            raise Malformed
        fields = head[line.end() - 2 : -2]
        if fields != self._checked:
            if not self._is_valid(head, is_request):
                raise Malformed
            self._checked = fields if is_request else b""  # A response's fields seldom recur.
        self.buffer, self._searched = buffer[end:], 0  # A malformed head stays, for the log.
        return line, fields

    def request(self) -> RequestHead | None:
        """Returns the next head, if all of it has arrived. Raises Malformed."""
        if self.buffer[:1] == b"\r" and (empty := _EMPTY_LINES(self.buffer)):
            self.buffer, self._searched = self.buffer[empty.end() :], 0
        if found := self._head(syntax.request_line, True):
            method, target, minor = found[0].groups()
            return RequestHead(method, target, syntax.VERSIONS[minor], found[1])
        return None

    def response(self) -> ResponseHead | None:
        searched = self._searched
        try:
            found = self._head(syntax.status_line, False)
        except Malformed:
            self._end_lines_with_crlf(searched)
            found = self._head(syntax.status_line, False)
        if found:
            minor, status, reason = found[0].groups(b"")
            return ResponseHead(int(status), reason, syntax.VERSIONS[minor], found[1])
        return None

    def _end_lines_with_crlf(self, searched: int) -> None:
        """A response's lines may end with LF (RFC 9112 section 2.2). Only the gate reads those."""
        buffer = self.buffer
        found = _END_OF_HEAD(buffer, max(searched - 2, 0), self._limit)
        end = found.end() if found else self._limit
        start = searched - buffer.endswith(b"\r", 0, searched)
        self.buffer = buffer[:start] + _BARE_LF.sub(b"\r\n", buffer[start:end]) + buffer[end:]
        self._searched = searched

    def expect_body(self, length: int | None) -> None:
        """`length` is a count of bytes, UNTIL_CLOSE, or None for chunks."""
        self.in_body = length != 0
        self.trailers = None
        if length is None:
            decoder = express.ExpressChunkDecoder if self._express else mitm.http1.H11ChunkDecoder
            self._chunks = decoder(self._limit)
        else:
            self._chunks, self._remaining = None, length

    @property
    def until_close(self) -> bool:
        return self.in_body and self._chunks is None and self._remaining == UNTIL_CLOSE

    def body(self) -> bytes:
        """Returns what has arrived of the body, and updates `in_body` and `broken`."""
        data, self.buffer = self.buffer, b""
        if chunks := self._chunks:
            data = chunks.read(data)
            self.broken = chunks.broken
            if chunks.rest is not None:
                self.in_body, self.buffer, self.trailers = False, chunks.rest, chunks.trailers
                self._chunks = None
        elif len(data) < self._remaining:
            self._remaining -= len(data)
        elif self._remaining != UNTIL_CLOSE:
            data, self.buffer, self.in_body = (
                data[: self._remaining],
                data[self._remaining :],
                False,
            )
        return data
