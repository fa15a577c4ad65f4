"""mitmproxy's messages from ours, and ours from theirs.

What an addon wrote is checked as strictly as what a peer sent, and its word on framing counts for
nothing. A message that cannot go on the wire raises ValueError or TypeError.
"""

import re
import time

from mitmproxy import connection, http

from gatekeeper.exchange.client_info import ClientInfo
from gatekeeper.exchange.exchange import Exchange
from gatekeeper.exchange.message import (
    TOKEN,
    Fields,
    Headers,
    RequestHead,
    ResponseHead,
    find_control,
    pack,
    unpack,
)
from gatekeeper.policy import format_authority, normalise_host

_VERSIONS = {"1.0": b"HTTP/1.0", "1.1": b"HTTP/1.1", "2": b"HTTP/2.0"}
_NAME = re.compile(TOKEN).fullmatch


def new_flow(exchange: Exchange, request: RequestHead, hidden: set[bytes]) -> http.HTTPFlow:
    site, sandbox, now = exchange.verdict.site, exchange.sandbox, time.time()
    tls = site.scheme == "https"
    flow = http.HTTPFlow(
        connection.Client(peername=(exchange.client_info.address, 0), sockname=("", 0), tls=tls),
        connection.Server(address=(site.host, site.port), tls=tls),
        live=True,
    )
    flow.client_conn.sni = flow.server_conn.sni = site.host if tls else None
    headers = tuple(each for each in unpack(request.fields) if each[0].lower() not in hidden)
    flow.request = http.Request(
        *(site.host, site.port, request.method, site.scheme.encode(), b"", request.target),
        *(_VERSIONS[request.version], headers, None, None, now, None),
    )
    # Addons compare `pretty_host` and `pretty_url`, which come from Host, with one spelling.
    authority = format_authority(site.host, site.port)
    if flow.request.headers["host"] not in (authority, authority.rpartition(":")[0]):
        flow.request.headers["host"] = authority.removesuffix(":443" if tls else ":80")
    flow.metadata.update(sandbox=sandbox.name, labels=dict(sandbox.labels or {}))
    return flow


def new_response(head: ResponseHead) -> http.Response:
    version, headers = _VERSIONS[head.version], tuple(unpack(head.fields))
    return http.Response(version, head.status, head.reason, headers, None, None, time.time(), None)


def content_of(message: http.Message) -> bytes | None:
    content: object = message.raw_content
    if content is None or isinstance(content, bytes):
        return content
    raise TypeError


def checked(headers: http.Headers) -> Headers:
    fields = [(name, value) for name, value in headers.fields]
    if any(not _NAME(name) or find_control(value) for name, value in fields):
        raise ValueError
    return fields


def trailers_of(message: http.Response) -> Fields | None:
    return pack(checked(message.trailers)) if message.trailers else None


def _framed(headers: Headers, length: int | None) -> Fields:
    """Sets or removes Content-Length. One that was there keeps its place among the fields."""
    names = [name.lower() for name, _ in headers]
    if length is not None and b"content-length" in names:
        first = names.index(b"content-length")
        headers[first], names[first] = (headers[first][0], b"%d" % length), b""
    elif length:
        headers, names = [*headers, (b"Content-Length", b"%d" % length)], [*names, b""]
    framing = (b"content-length", b"transfer-encoding")
    return pack(each for each, name in zip(headers, names, strict=True) if name not in framing)


def request_from(
    message: http.Request, length: int | None, asked: RequestHead, client_info: ClientInfo
) -> tuple[ClientInfo, RequestHead]:
    """Also returns a ClientInfo for a tunnel to wherever the request now points."""
    data = message.data
    method, target, port = bytes(data.method), bytes(data.path), data.port
    if not (target.startswith(b"/") or target == b"*") or data.scheme not in (b"http", b"https"):
        raise ValueError
    if type(port) is not int or not 0 < port < 65536:
        raise ValueError
    fields = _framed(checked(message.headers), length)
    if asked.version == "2":
        fields = pack((name.lower(), value) for name, value in unpack(fields))
    return (
        ClientInfo(
            client_info.address,
            client_info.sandbox,
            "https" if data.scheme == b"https" else "http",
            normalise_host(data.host),
            port,
        ),
        RequestHead(method, target, asked.version, fields, length),
    )


def response_from(
    message: http.Response, length: int | None, method: bytes, head: ResponseHead | None
) -> ResponseHead:
    """`head` is the origin's, if there is one."""
    status, reason = message.data.status_code, message.data.reason
    switched = head is not None and head.status == 101
    if not isinstance(status, int) or not (status == 101 if switched else 200 <= status < 1000):
        raise ValueError
    if find_control(reason):
        raise ValueError
    headers = checked(message.headers)
    if switched or status in (204, 304) or method == b"HEAD":
        # Its Content-Length frames nothing, and may describe another response.
        return ResponseHead(status, reason, "1.1", pack(headers))
    if length == 0 and "content-length" not in message.headers:
        headers.append((b"Content-Length", b"0"))
    # As in HTTP/2, the length is then known without a header, unless the close is to end it.
    until_close = length is None and head is not None and head.until_close
    response = ResponseHead(status, reason, "1.1" if until_close else "2", _framed(headers, length))
    response.trailers_may_follow = head is not None and head.trailers_may_follow
    return response
