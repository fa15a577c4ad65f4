"""Connections to origins, and their reuse. None ever passes from one sandbox to another."""

import asyncio
import socket
import ssl
from time import monotonic

from gatekeeper.exchange.exchange import Exchange
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.net.buffered_reader import BufferedReader
from gatekeeper.net.dialler import DialError
from gatekeeper.policy import Decision, Site
from gatekeeper.proxy import mitm
from gatekeeper.proxy.gate import Gate
from gatekeeper.proxy.http1.client import Http1Client, Key, Shelf
from gatekeeper.proxy.sides import OriginSide
from gatekeeper.reasons import Reason

# A request that cannot be repeated is lost if the origin closes just then. No common server
# closes a connection that has been idle for less than this.
_SURELY_OPEN_SECONDS = 1.5
_ROUND_TRIP_SECONDS = 1.0  # at most
_KNOWN_ORIGINS = 4096


async def dial(gate: Gate, site: Site, decision: Decision) -> tuple[socket.socket, str | None]:
    try:
        return await gate.dialler.dial(site, decision)
    except DialError as error:
        if error.decision:
            raise Refusal.of(error.decision) from None
        raise Refusal(error.reason, error.detail) from None


def _may_use(exchange: Exchange, address: str | None) -> bool:
    # The rule that opened a connection may have granted more than this request's rule does.
    decision = exchange.decision
    return address is None or exchange.dialled.check_address(decision, address) is decision


class UpstreamPool:
    """HTTP/1 connections, which all the clients of a sandbox share."""

    def __init__(self, gate: Gate) -> None:
        self.gate = gate
        self.shelf = Shelf()
        # The longest that each origin has left a connection open.
        self._waited: dict[tuple[str, int], float | None] = {}

    def take(self, exchange: Exchange, repeatable: bool) -> OriginSide | None:
        idle = self.shelf.idle.get(_key(exchange))
        if not idle:
            return None
        origin = next(reversed(idle))
        if not _may_use(exchange, origin.address):
            return None
        if not (repeatable or self._stays_open(exchange.dialled, idle, origin)):
            return None
        origin.wake()
        return origin

    def _stays_open(self, site: Site, idle: dict[Http1Client, float], origin: Http1Client) -> bool:
        """An agent pauses between its POSTs, and should not pay for a handshake each time."""
        now = monotonic()
        if (age := now - idle[origin]) <= _SURELY_OPEN_SECONDS:
            return True
        if (waited := self._waited.get((site.host, site.port), 0)) is None:
            return False
        self._note(site, waited := max(waited, now - min(idle.values())))
        return age + _ROUND_TRIP_SECONDS < waited

    def distrust(self, site: Site) -> None:
        """It has lost a request on a connection that looked open."""
        self._note(site, None)

    def _note(self, site: Site, waited: float | None) -> None:
        if len(self._waited) >= _KNOWN_ORIGINS:
            self._waited.clear()
        self._waited[site.host, site.port] = waited

    async def open(self, exchange: Exchange) -> OriginSide:
        inbox, address = await self._connect(exchange, self.gate.origin_tls.http1)
        return self._http1(exchange, inbox, address)

    def _http1(self, exchange: Exchange, inbox: BufferedReader, address: str | None) -> OriginSide:
        origin = Http1Client(self.gate, inbox.stream, address, self.shelf, _key(exchange))
        inbox.hand_over(origin)
        if inbox.stream.closed:
            raise Refusal(Reason.UPSTREAM_CLOSED)
        return origin

    async def _connect(
        self, exchange: Exchange, tls: ssl.SSLContext
    ) -> tuple[BufferedReader, str | None]:
        gate, site = self.gate, exchange.dialled
        sock, address = await dial(gate, site, exchange.decision)
        inbox = BufferedReader(gate.limits.connect_timeout)
        try:
            await asyncio.get_running_loop().create_connection(lambda: inbox.stream, sock=sock)
        except BaseException:
            sock.close()
            raise
        if site.scheme == "http":
            return inbox, address
        try:
            await inbox.stream.start_tls(tls, server_name=site.host)
        except BaseException as error:
            inbox.stream.abort()
            if isinstance(error, OSError):
                raise Refusal(Reason.UPSTREAM_TLS_FAILED, _tls_problem(error)) from None
            raise
        return inbox, address


class MultiplexedUpstreamPool(UpstreamPool):
    """For one HTTP/2 client. Its connection to the origin is its own, so that a client which
    stops reading fills nobody else's window."""

    def __init__(self, shared: UpstreamPool) -> None:
        self.gate, self.shelf, self._waited = shared.gate, shared.shelf, shared._waited
        self._connections: dict[mitm.http2_client.Http2Client, Key] = {}
        self._only_http1: Key | None = None
        self._opening = asyncio.Lock()

    def take(self, exchange: Exchange, repeatable: bool) -> OriginSide | None:
        wanted = _key(exchange)
        if wanted == self._only_http1:
            return super().take(exchange, repeatable)
        for connection, key in self._connections.items():
            if key == wanted and connection.has_room() and _may_use(exchange, connection.address):
                return connection.open_channel()
        return None

    async def open(self, exchange: Exchange) -> OriginSide:
        # One at a time: the first to connect probably serves the rest.
        async with self._opening:
            if _key(exchange) != self._only_http1:
                return self.take(exchange, False) or await self._negotiate(exchange)
        return await super().open(exchange)

    async def _negotiate(self, exchange: Exchange) -> OriginSide:
        inbox, address = await self._connect(exchange, self.gate.origin_tls.http2)
        tls = inbox.stream.tls
        if tls is None or tls.selected_alpn_protocol() != "h2":
            self._only_http1 = _key(exchange)
            return self._http1(exchange, inbox, address)
        connection = mitm.http2_client.Http2Client(self.gate, inbox.stream, address)
        inbox.hand_over(connection)
        self._connections = {c: key for c, key in self._connections.items() if not c.stream.closed}
        self._connections[connection] = _key(exchange)
        try:
            await connection.settled()
            if not connection.has_room():
                raise Refusal(Reason.UPSTREAM_CLOSED)
        except BaseException:
            connection.close()
            raise
        return connection.open_channel()

    def close(self) -> None:
        for connection in self._connections:
            connection.close_when_idle()  # the end of an upload may still be on its way


def _key(exchange: Exchange) -> Key:
    site = exchange.dialled
    return exchange.sandbox, site.scheme, site.host, site.port


def _tls_problem(error: OSError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"{error.verify_message.rstrip('.')}; a private CA needs --upstream-ca"
    return getattr(error, "reason", None) or "it closed the connection"
