"""HTTP/1's first lines, its errors, and how heads and chunks are written."""

import re
from typing import Protocol

from gatekeeper.exchange.message import NO_FIELDS, TOKEN, Fields, ResponseHead, Version
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.reasons import Reason

# A later minor version is read as the latest that we know (RFC 9110 section 6.2).
_VERSIONS: dict[bytes, Version] = {b"%d" % minor: "1.1" if minor else "1.0" for minor in range(10)}
_REQUEST_LINE = re.compile(rb"([!-~]+) ([!-~\x80-\xff]+) HTTP/1\.(\d)\r\n").match
_STATUS_LINE = re.compile(rb"HTTP/1\.(\d) ([1-9]\d\d)(?: ([\t -~\x80-\xff]*))?\r\n").match
_OK_LINE = b"HTTP/1.1 200 OK\r\n"
_NAMED = re.compile(TOKEN + b":").match

# These are a method and a target, or a status and a reason; the version; and the line's length.
type FirstLine[T] = tuple[T, bytes, Version, int]


class Malformed(Exception):
    """The bytes are not HTTP/1, or are HTTP/1 that two parsers could read differently."""


class HeadTooLarge(Malformed):
    pass


class LineTooLong(HeadTooLarge):
    """The head's first line alone is too large."""


class ChunkDecoder(Protocol):
    rest: bytes | None  # Once the body has ended, these are the bytes that came after it.
    trailers: Fields | None
    broken: bool  # A fault is not raised, so that the data before it can still be passed on.

    def read(self, data: bytes) -> bytes: ...


def request_line(data: bytes) -> FirstLine[bytes] | None:
    if found := _REQUEST_LINE(data):
        method, target, minor = found.groups()
        return method, target, _VERSIONS[minor], found.end()
    return None


def status_line(data: bytes) -> FirstLine[int] | None:
    if data.startswith(_OK_LINE):  # Most responses are spared the pattern.
        return 200, b"OK", "1.1", len(_OK_LINE)
    if found := _STATUS_LINE(data):
        minor, status, reason = found.groups(b"")
        return int(status), reason, _VERSIONS[minor], found.end()
    return None


def refusal_of(error: Malformed) -> Refusal:
    if isinstance(error, LineTooLong):
        return Refusal(Reason.HEAD_TOO_LARGE, "its target is too long", status=414)
    return Refusal(Reason.HEAD_TOO_LARGE if isinstance(error, HeadTooLarge) else Reason.BAD_REQUEST)


def fault_in_response(error: Malformed, data: bytes) -> str:
    """Names what is wrong with the head at the start of `data`, and quotes none of it."""
    if isinstance(error, HeadTooLarge):
        return "its head is larger than --limit head_bytes"
    if not status_line(data):
        return "it has no HTTP/1 status line; check the scheme and the port"
    for line in data.partition(b"\r\n\r\n")[0].split(b"\r\n")[1:]:
        if line.startswith((b" ", b"\t")):
            return "a header is folded over several lines"
        if line and not _NAMED(line):
            return "a header lacks a plain name directly before its colon"
    return "a header has a control character"


def write_head(response: ResponseHead, extra: bytes = b"") -> bytes:
    return b"HTTP/1.1 %d %b%b%b\r\n" % (response.status, response.reason, response.fields, extra)


def write_chunk(data: bytes, last: bool, trailers: Fields | None = None) -> bytes:
    chunk = b"%x\r\n%b\r\n" % (len(data), data) if data else b""
    return b"%b0%b\r\n" % (chunk, trailers or NO_FIELDS) if last else chunk


def write_refusal(refusal: Refusal, method: bytes = b"", keep_alive: bool = False) -> bytes:
    """Writes the response to a request that is refused outside any transaction."""
    response, body = refusal.answer()
    head = write_head(response, b"" if keep_alive else b"Connection: close\r\n")
    return head if method == b"HEAD" else head + body
