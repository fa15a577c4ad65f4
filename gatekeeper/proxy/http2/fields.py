"""Checks HTTP/2's header blocks, and converts them. A malformed one raises ValueError."""

import re

from gatekeeper.exchange.message import (
    Fields,
    Headers,
    RequestHead,
    ResponseHead,
    find_control,
    pack,
    unpack,
)

_NAME = re.compile(rb"[!#-'*+\-.^-`|~0-9a-z]+").fullmatch
_ONLY_IN_HTTP1 = frozenset(  # See RFC 9113 section 8.2.2.
    b"connection keep-alive proxy-connection transfer-encoding upgrade".split()
)
_AUTHORITY = re.compile(rb"[^/?]+").fullmatch
_REQUEST_PSEUDO_HEADERS = {b":method", b":scheme", b":path", b":authority"}


def read_request(fields: Headers, ended: bool) -> RequestHead:
    """The target becomes a whole URL, so that :scheme and :authority are judged too."""
    pseudo, headers = _split(fields)
    if pseudo.keys() | {b":authority"} != _REQUEST_PSEUDO_HEADERS:
        raise ValueError
    names = {name for name, _ in headers}
    method, scheme, path = pseudo[b":method"], pseudo[b":scheme"], pseudo[b":path"]
    authority = pseudo.get(b":authority")
    if authority is None:
        authority = dict(headers).get(b"host", b"")
    elif b"host" not in names:
        headers.insert(0, (b"host", authority))
    if (method, path) == (b"OPTIONS", b"*"):
        path = b""  # A URL says this by having no path.
    elif not path.startswith(b"/"):
        raise ValueError
    if scheme not in (b"http", b"https") or not _AUTHORITY(authority):
        raise ValueError
    if b"te" in names and any(n == b"te" and v.lower() != b"trailers" for n, v in headers):
        raise ValueError
    if b"cookie" in names:  # See RFC 9113 section 8.2.3.
        cookies = b"; ".join(value for name, value in headers if name == b"cookie")
        headers = [*(each for each in headers if each[0] != b"cookie"), (b"cookie", cookies)]
    if ended and any(name == b"content-length" and value.strip(b"0") for name, value in headers):
        raise ValueError
    if ended and method in (b"POST", b"PUT", b"PATCH") and b"content-length" not in names:
        headers.append((b"content-length", b"0"))
    target = b"%b://%b%b" % (scheme, authority, path)
    return RequestHead(method, target, "2", pack(headers), 0 if ended else None)


def read_response(fields: Headers, ended: bool) -> ResponseHead:
    pseudo, headers = _split(fields)
    status = pseudo.get(b":status", b"")
    if not (len(pseudo) == 1 and len(status) == 3 and status.isdigit() and status >= b"100"):
        raise ValueError
    response = ResponseHead(int(status), b"", "2", pack(headers), 0 if ended else None)
    response.trailers_may_follow = not ended
    return response


def read_trailers(fields: Headers) -> Fields:
    pseudo, trailers = _split(fields)
    if pseudo:
        raise ValueError
    return pack(trailers)


def lowered(fields: Fields) -> Headers:
    return [(name.lower(), value) for name, value in unpack(fields)]


def _split(fields: Headers) -> tuple[dict[bytes, bytes], Headers]:
    """Returns the pseudo-headers, and the others."""
    pseudo: dict[bytes, bytes] = {}
    headers: Headers = []
    for name, value in fields:
        if find_control(value):
            raise ValueError
        if name.startswith(b":") and not headers and name not in pseudo:
            pseudo[name] = value
        elif _NAME(name) and name not in _ONLY_IN_HTTP1:
            headers.append((name, value.strip(b" \t")))
        else:
            raise ValueError
    return pseudo, headers
