"""Accepts a connection, and picks the handler for the protocol that the client speaks."""

import ssl
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module

from gatekeeper.exchange.refusal import Refusal
from gatekeeper.identity import Directory, Network
from gatekeeper.net import socks
from gatekeeper.net.bridge import bridge
from gatekeeper.net.buffered_reader import BufferedReader
from gatekeeper.net.capture import original_destination
from gatekeeper.net.stream import Stream
from gatekeeper.proxy import mitm
from gatekeeper.proxy.balancers import serve_behind
from gatekeeper.proxy.connection import (
    TLS_HANDSHAKE,
    ClientConnection,
    Handler,
    Phase,
    accept_tls,
    write_nothing,
)
from gatekeeper.proxy.http1.syntax import write_refusal
from gatekeeper.proxy.http_proxy import serve_http_proxy
from gatekeeper.proxy.pool import UpstreamPool
from gatekeeper.proxy.socks import serve_socks
from gatekeeper.proxy.tunnel import TRUST_HINT, Tunnel
from gatekeeper.reasons import Reason

# The protocols of the proxy port, by the client's first byte. HTTP may begin with an empty line.
_HANDLERS: dict[int, Handler] = {
    socks.VERSION: serve_socks,
    **dict.fromkeys([ord("\r"), *range(ord(" "), 256)], serve_http_proxy),
}


def accept(
    pool: UpstreamPool,
    directory: Directory,
    captured: bool,
    tls: Callable[[], ssl.SSLContext] | None = None,
    balancers: Sequence[Network] = (),
) -> Stream:
    """Makes the event loop's protocol for a new connection. With `tls`, the port speaks TLS."""
    handler: Handler = _serve_proxy_port
    if captured:
        handler = _serve_captured
    elif tls:
        handler = partial(_serve_tls_port, tls)
    if balancers and not captured:
        handler = partial(serve_behind, balancers, handler)
    connection = ClientConnection(pool, directory, write_nothing if captured else write_refusal)
    stream = connection.reader.stream
    stream.on_made = partial(connection.begin, handler, captured)
    return stream


def preload() -> None:
    """Imports what would otherwise be imported on first use, and would then hold up traffic."""
    mitm.load()
    import_module("gatekeeper.audit.exposition")
    import_module("gatekeeper.exchange.websocket")
    import_module("gatekeeper.proxy.http2.server")


async def _serve_captured(connection: ClientConnection) -> None:
    host, port = original_destination(connection.reader.stream.raw_socket())
    await Tunnel(connection, b"", write_nothing).open(host, port)


async def _serve_proxy_port(connection: ClientConnection) -> None:
    handler = _HANDLERS.get(await connection.reader.peek_byte())
    if handler is None:
        raise Refusal(Reason.BAD_REQUEST, "this port speaks plain HTTP, CONNECT and SOCKS5")
    await handler(connection)


async def _serve_tls_port(tls: Callable[[], ssl.SSLContext], connection: ClientConnection) -> None:
    """Ends the port's own TLS, so that the handlers see a plain socket."""
    outer, context, timeout = connection.reader, tls(), connection.gate.limits.idle_timeout
    first_byte = await outer.peek_byte()
    connection.enter(Phase.PROXY_TLS)
    if first_byte != TLS_HANDSHAKE:
        raise Refusal(Reason.BAD_REQUEST, "this port speaks TLS; use an https:// proxy URL")
    connection.write_refusal = write_nothing
    await accept_tls(outer, context, TRUST_HINT)
    inner = BufferedReader(timeout, connection.account)
    connection.outer_streams = (outer.stream, await bridge(outer, inner, timeout))
    connection.reader, connection.write_refusal = inner, write_refusal
    await _serve_proxy_port(connection)
