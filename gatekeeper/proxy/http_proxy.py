"""A client that speaks HTTP to the proxy port: a CONNECT, or a request for a whole URL."""

import re
from base64 import b64decode
from functools import partial

from gatekeeper.exchange.client_info import ClientInfo, authority
from gatekeeper.exchange.events import connection_event
from gatekeeper.exchange.message import RequestHead, unpack
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.proxy.connection import ClientConnection, Phase, ProxyLogin
from gatekeeper.proxy.http1.parser import MessageParser
from gatekeeper.proxy.http1.server import Http1Server
from gatekeeper.proxy.http1.syntax import Malformed, refusal_of, write_refusal
from gatekeeper.proxy.tunnel import Tunnel
from gatekeeper.reasons import Reason

_MAX_CHALLENGES = 3
_ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"
_HAS_BODY = re.compile(rb"(?i)\n(?:transfer-encoding:|content-length:[ \t0]*+[^\r])").search
_SAYS_CLOSE = re.compile(rb"(?i)\nconnection:[^\r]*\bclose\b").search


async def serve_http_proxy(connection: ClientConnection) -> None:
    reader, client_info = connection.reader, connection.client_info
    has_tokens = connection.directory.has_tokens
    unanswered_challenge: Refusal | None = None
    for _ in range(_MAX_CHALLENGES):
        connection.enter(Phase.READING_HEAD, unanswered_challenge)
        request, size = await _peek_head(connection)
        _note_target(connection, request)
        login = _login(request) if has_tokens else None
        if connection.identify(login):
            break
        if not has_tokens:
            raise Refusal(Reason.UNKNOWN_CLIENT)
        keep_alive = _may_retry_login(request)
        # git and Maven send a password only once they are asked for it. So a challenge is
        # logged as a refusal only if no login follows.
        refusal = Refusal(Reason.UNKNOWN_CLIENT)
        unanswered_challenge = refusal if login is None and keep_alive else None
        if unanswered_challenge is None:
            connection.gate.recorder.record(connection_event(client_info, refusal))
        challenge = Refusal(Reason.UNKNOWN_CLIENT).challenge(407)
        reader.stream.write(write_refusal(challenge, request.method, keep_alive))
        if not keep_alive:
            reader.stream.close(linger=True)
            return
        reader.take(size)
    else:
        raise Refusal(Reason.UNKNOWN_CLIENT)
    if client_info.host is not None and client_info.port is not None:
        reader.take(size)
        await Tunnel(connection, _ESTABLISHED, write_refusal).open(
            client_info.host, client_info.port
        )
    else:
        connection.charge_to_sandbox()
        take_back = partial(_take_back, connection, login)
        gate, pool = connection.gate, connection.pool
        reader.hand_over(Http1Server(gate, pool, reader.stream, client_info, take_back))


async def _peek_head(connection: ClientConnection) -> tuple[RequestHead, int]:
    """Returns the next head and its size, and leaves its bytes in the connection's reader."""
    reader, limit = connection.reader, connection.gate.limits.head_bytes
    parser = MessageParser(connection.gate.express, limit)
    fed = 0
    while True:
        parser.buffer += reader.data[fed:]
        fed = len(reader.data)
        try:
            if request := parser.request():
                return request, fed - len(parser.buffer)
        except Malformed as error:
            raise refusal_of(error) from None
        if fed > 2 * limit:  # The parser's own limit does not count empty lines before the head.
            raise Refusal(Reason.HEAD_TOO_LARGE)
        await reader.more()


def _note_target(connection: ClientConnection, request: RequestHead) -> None:
    client_info = connection.client_info
    if request.method != b"CONNECT":
        client_info.protocol = "http"
        connection.write_refusal = partial(write_refusal, method=request.method)
        return
    client_info.host, client_info.port = authority(request.target, None)
    if _HAS_BODY(request.fields):  # Its body would be taken for the tunnel's first bytes.
        raise Refusal(Reason.BAD_REQUEST, "CONNECT can have no body")


def _may_retry_login(request: RequestHead) -> bool:
    """Only after a CONNECT is it certain, without reading a body, where the next head begins."""
    persistent = request.version != "1.0" and not _SAYS_CLOSE(request.fields)
    return request.method == b"CONNECT" and persistent


def _take_back(
    connection: ClientConnection, login: ProxyLogin | None, request: RequestHead, rest: bytes
) -> bool:
    """Restarts a connection of plain requests that goes on with CONNECT, or with another login."""
    same_sandbox = not connection.directory.has_tokens or _login(request) in (login, None)
    if same_sandbox and request.method != b"CONNECT":
        return False
    line = b"%b %b HTTP/%b" % (request.method, request.target, request.version.encode())
    connection.reader.take_back(line + request.fields + b"\r\n" + rest)
    address = connection.client_info.address
    connection.client_info = ClientInfo(address, connection.sandbox, "connect")
    connection.write_refusal = write_refusal
    connection.run(serve_http_proxy, Phase.READING_HEAD)
    return True


def _login(request: RequestHead) -> ProxyLogin | None:
    """A login that cannot be read is returned as an empty one, which matches no sandbox."""
    for name, value in unpack(request.fields):
        if name.lower() == b"proxy-authorization":
            if value[:6].lower() != b"basic ":
                return "", ""
            try:
                user, _, password = b64decode(value[6:]).decode().partition(":")
            except ValueError:
                return "", ""
            return user, password
    return None
