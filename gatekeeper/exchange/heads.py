"""Validates the head of a request or a response, and works out where its body ends."""

import re
from base64 import b64encode
from hashlib import sha1

from gatekeeper.exchange import caches
from gatekeeper.exchange.headers import (
    MAX_CACHED_BYTES,
    PARSED_IN_RESPONSES,
    ParsedRequestHeaders,
    ParsedResponseHeaders,
    read_content_type,
)
from gatekeeper.exchange.message import (
    Fields,
    RequestHead,
    ResponseHead,
    line_finder,
    without,
    without_length,
)
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.reasons import Reason

_MAX_METHOD = 32

_find_in_response = line_finder(PARSED_IN_RESPONSES)

_LENGTH_LINE = re.compile(rb"(?i)\ncontent-length:[^\r]*\r")
_METHOD = re.compile(rb"[A-Z][A-Z_-]{0,%d}" % (_MAX_METHOD - 1)).fullmatch
_USUAL_METHODS = frozenset({b"GET", b"POST"})  # They are spared the pattern, for speed.
_TARGET = re.compile(rb"[\x21\x22\x24-\x7e\x80-\xff]+").fullmatch
_WEBSOCKET_GUID = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"  # RFC 6455 section 1.3


def read_request(request: RequestHead, watched: caches.Watched) -> ParsedRequestHeaders:
    """Fills in the request's framing. The headers in `watched` are parsed too, as credentials."""
    method, fields = request.method, request.fields
    request.close = True  # Nothing may follow a request whose end is not yet known.
    if not (method in _USUAL_METHODS or _METHOD(method)) or not _TARGET(request.target):
        if len(method) > _MAX_METHOD:
            raise Refusal(Reason.BAD_REQUEST, "its method is too long", status=501)
        raise Refusal(
            Reason.BAD_REQUEST, "its method or target has characters that are not allowed"
        )
    if method == b"CONNECT":
        raise Refusal(Reason.BAD_REQUEST, "CONNECT must be the first request on a connection")
    if len(fields) <= MAX_CACHED_BYTES:
        key = fields if method == b"GET" else without_length(fields)
        headers = caches.request_headers(key, request.version, watched)
    else:
        headers = _parse_uncached(request, watched)
    request.length = headers.length(fields, request.length)
    request.close, request.expects_continue = headers.close, headers.expects_continue
    if not headers.unusual:
        return headers
    if headers.websocket:
        if method != b"GET" or request.length != 0:
            raise Refusal(Reason.BAD_REQUEST, "it is not a WebSocket handshake")
        request.websocket = True
    elif method in (b"OPTIONS", b"TRACE"):
        headers = _parse_uncached(request, watched)
        headers.count_hop()
    return headers


def _parse_uncached(request: RequestHead, watched: caches.Watched) -> ParsedRequestHeaders:
    lines = caches.request_line_finder(watched)(request.fields)
    return ParsedRequestHeaders(request.version, *lines)


def content_type(request: RequestHead) -> bytes:
    """It stays out of the parsed headers, since each multipart boundary is new."""
    if len(request.fields) <= MAX_CACHED_BYTES:
        return caches.content_type(without_length(request.fields))
    return read_content_type(request.fields)


def read_response(
    response: ResponseHead, method: bytes, asked: ParsedRequestHeaders, shows_secret: bool
) -> ParsedResponseHeaders:
    """Fills in the response's framing, and removes its hop-by-hop headers."""
    fields, status = response.fields, response.status
    # A WebSocket's proof and a range differ each time, so caching them would gain nothing.
    recurs = len(fields) <= MAX_CACHED_BYTES and status not in (101, 206)
    read = caches.response_headers if recurs and not shows_secret else ParsedResponseHeaders
    headers = read(response.version, *_find_in_response(fields))
    length = headers.length(fields, response.length)
    response.fields, response.close = headers.edits.apply(fields), headers.close
    if status < 200 or status == 204:
        # A client might wait for the body that this promises (RFC 9110 section 8.6).
        if length is not None:
            response.fields = _LENGTH_LINE.sub(b"", response.fields)
        if status == 101:
            _read_switch(response, headers, asked)
        else:
            response.length = 0
    elif status == 304 or method == b"HEAD":
        response.length = 0
    elif length is not None:
        response.length = length
    elif response.version != "2" and not headers.chunked:
        response.until_close = response.close = True
    return headers


def _read_switch(
    response: ResponseHead, headers: ParsedResponseHeaders, asked: ParsedRequestHeaders
) -> None:
    """No request is judged after a 101, so the origin must prove that it speaks WebSocket."""
    agreed = headers.tokens(b"upgrade") == [b"websocket"] and b"upgrade" in headers.tokens(
        b"connection"
    )
    if asked.websocket and agreed:
        key = asked.values(b"sec-websocket-key")[0]
        proof = b64encode(sha1(key + _WEBSOCKET_GUID, usedforsecurity=False).digest())
        if headers.values(b"sec-websocket-accept") == [proof]:
            response.fields += b"Connection: Upgrade\r\n%b\r\n" % headers.lines[b"upgrade"][0]
            response.until_close = response.close = True
            return
    raise Refusal(Reason.BAD_RESPONSE, "it switches to a protocol that was not allowed")


def read_trailers(trailers: Fields, headers: ParsedResponseHeaders) -> Fields:
    return without(trailers, b"content-length", *PARSED_IN_RESPONSES, *headers.edits.names)
