"""Cuts a stream of bytes into the heads and bodies of HTTP/1 messages."""

import re
from collections.abc import Callable

from gatekeeper.exchange.message import Fields, RequestHead, ResponseHead
from gatekeeper.proxy import mitm
from gatekeeper.proxy.http1 import express, syntax
from gatekeeper.proxy.http1.syntax import FirstLine, HeadTooLarge, LineTooLong, Malformed

UNTIL_CLOSE = -1

_EMPTY_LINES = re.compile(rb"(?:\r\n)++").match  # See RFC 9112 section 2.2.
_NOT_HTTP = re.compile(rb"(?<!\r)\n|[\x00-\x08\x0b\x0c\x0e-\x1f]").search
_BARE_LF = re.compile(rb"(?<!\r)\n")
_END_OF_HEAD = re.compile(rb"\n\r?\n").search


class MessageParser:
    __slots__ = (
        *("_chunks", "_express", "_are_valid", "_remaining", "_limit", "_searched"),
        *("broken", "buffer", "in_body", "trailers"),
    )

    def __init__(self, use_express: bool, limit: int) -> None:
        self._express = use_express
        self._are_valid = express.are_valid_fields if use_express else mitm.http1.are_valid_fields
        self._limit = limit
        self._searched = self._remaining = 0
        self._chunks: syntax.ChunkDecoder | None = None
        self.buffer = b""
        self.in_body = self.broken = False
        self.trailers: Fields | None = None

    def request(self) -> RequestHead | None:
        """Returns the next head, if all of it has arrived. Raises Malformed."""
        if self.buffer[:1] == b"\r" and (empty := _EMPTY_LINES(self.buffer)):
            self.buffer, self._searched = self.buffer[empty.end() :], 0
        if found := self._head(syntax.request_line):
            (method, target, version, _), fields = found
            return RequestHead(method, target, version, fields)
        return None

    def response(self) -> ResponseHead | None:
        searched = self._searched
        try:
            found = self._head(syntax.status_line)
        except Malformed:
            self._end_lines_with_crlf(searched)
            found = self._head(syntax.status_line)
        if found:
            (status, reason, version, _), fields = found
            return ResponseHead(status, reason, version, fields)
        return None

    def _head[T](
        self, read_line: Callable[[bytes], FirstLine[T] | None]
    ) -> tuple[FirstLine[T], Fields] | None:
        buffer, searched = self.buffer, self._searched
        end = buffer.find(b"\r\n\r\n", searched - 3 if searched > 3 else 0, self._limit)
        if end < 0:
            self._check_unfinished_head(read_line)
            return None
        line = read_line(buffer)
        if line is None or not self._are_valid(fields := buffer[line[3] - 2 : end + 2]):
            raise Malformed  # The head stays in the buffer, for the log.
        self.buffer, self._searched = buffer[end + 4 :], 0
        return line, fields

    def _check_unfinished_head(self, read_line: Callable[[bytes], object]) -> None:
        """A head that is already malformed is refused now, as its end may never come."""
        buffer, searched, self._searched = self.buffer, self._searched, len(self.buffer)
        line_end = buffer.find(b"\n", 0, self._limit)
        if _NOT_HTTP(buffer, searched, self._limit) or (
            line_end >= searched and not read_line(buffer)
        ):
            raise Malformed
        if len(buffer) >= self._limit:
            raise HeadTooLarge if line_end >= 0 else LineTooLong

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
