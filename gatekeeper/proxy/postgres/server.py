"""Plays the server until the client has said who it is."""

from gatekeeper.exchange.protocols.postgres import (
    Authentication,
    Cancel,
    Negotiation,
    Startup,
    body_size,
    error_response,
    parse_opening,
)
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.net.tls import POSTGRES
from gatekeeper.policy import Site
from gatekeeper.proxy.connection import TLS_HANDSHAKE, ClientConnection, accept_tls, write_nothing
from gatekeeper.proxy.postgres.client import read_message
from gatekeeper.proxy.postgres.session import Cancellation, PostgresSession
from gatekeeper.reasons import Reason


async def serve(connection: ClientConnection, site: Site) -> None:
    reader = connection.reader
    connection.write_refusal = error_response
    opening = await _read_opening(connection, site)
    if isinstance(opening, Cancel):
        Cancellation(connection, site, opening).start()
        return
    # With SCRAM, the gate could not tell which placeholder a client has tried.
    reader.stream.write(opening.downgrade + Authentication.CLEARTEXT.message())
    kind, body = await read_message(reader, Reason.BAD_REQUEST)
    if kind != b"p" or body.find(b"\0") != len(body) - 1:
        raise Refusal(Reason.BAD_REQUEST, "the client has sent no password")
    PostgresSession(connection, site, opening, body[:-1]).begin()


async def _read_opening(connection: ClientConnection, site: Site) -> Startup | Cancel:
    reader = connection.reader
    untried = set(Negotiation)
    if await reader.peek_byte() == TLS_HANDSHAKE:  # This is sslnegotiation=direct.
        await _accept_tls(connection, site)
        untried.clear()
    while True:
        size = body_size(await reader.read(4), Reason.BAD_REQUEST)
        opening = parse_opening(await reader.read(size))
        if not isinstance(opening, Negotiation):
            return opening
        if opening not in untried:
            raise Refusal(Reason.BAD_REQUEST, "the client asks for encryption again")
        untried.remove(opening)
        reader.stream.write(b"S" if opening is Negotiation.TLS else b"N")
        if opening is Negotiation.TLS:
            await _accept_tls(connection, site)
            untried.clear()


async def _accept_tls(connection: ClientConnection, site: Site) -> None:
    connection.write_refusal = write_nothing
    context = connection.gate.leaves.context(site.host, POSTGRES)
    await accept_tls(
        connection.reader, context, "it may not trust the gate's CA; set PGSSLROOTCERT"
    )
    connection.write_refusal = error_response
