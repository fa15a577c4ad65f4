"""The connections to its origin that one HTTP/2 client uses."""

import asyncio

from gatekeeper.exchange.exchange import Exchange
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.policy import Site
from gatekeeper.proxy.http1.client import PoolKey
from gatekeeper.proxy.http2.client import Http2Client
from gatekeeper.proxy.interfaces import OriginSide
from gatekeeper.proxy.pool import UpstreamPool, may_reuse, pool_key
from gatekeeper.proxy.tls_failures import alert_on
from gatekeeper.reasons import Reason


class MultiplexedPool:
    """HTTP/2 connections are not shared, so a client that stops reading fills only its own window.

    An origin that speaks only HTTP/1 is reached through the shared pool.
    """

    def __init__(self, shared: UpstreamPool) -> None:
        self._shared = shared
        self._connections: dict[Http2Client, PoolKey] = {}
        self._only_http1: tuple[str, int] | None = None  # It is a host and a port.
        self._opening = asyncio.Lock()

    def take(self, exchange: Exchange, repeatable: bool) -> OriginSide | None:
        wanted = pool_key(exchange)
        if wanted[2:4] == self._only_http1:
            return self._shared.take(exchange, repeatable)
        for connection, key in self._connections.items():
            if key == wanted and connection.has_room() and may_reuse(exchange, connection.address):
                return connection.new_stream()
        return None

    async def open(self, exchange: Exchange) -> OriginSide:
        # Requests dial one at a time, since the first connection will probably serve them all.
        async with self._opening:
            if pool_key(exchange)[2:4] != self._only_http1:
                return self.take(exchange, False) or await self._negotiate(exchange)
        return await self._shared.open(exchange)

    async def _negotiate(self, exchange: Exchange) -> OriginSide:
        shared, gate = self._shared, self._shared.gate
        reader, address = await shared.connect(exchange, http2=True)
        tls = reader.stream.tls
        if tls is None or tls.selected_alpn_protocol() != "h2":
            self._only_http1 = pool_key(exchange)[2:4]
            return shared.start_http1(exchange, reader, address)
        connection = Http2Client(gate, reader.stream, address)
        reader.hand_over(connection)
        self._connections = {c: key for c, key in self._connections.items() if not c.stream.closed}
        self._connections[connection] = pool_key(exchange)
        try:
            await connection.wait_for_settings()
            if not connection.has_room():
                raise alert_on(reader.stream) or Refusal(Reason.UPSTREAM_CLOSED)
        except BaseException:
            connection.close()
            raise
        return connection.new_stream()

    def distrust(self, site: Site) -> None:
        self._shared.distrust(site)

    def close(self) -> None:
        for connection in self._connections:
            connection.close_when_idle()  # The end of an upload may still be on its way.
