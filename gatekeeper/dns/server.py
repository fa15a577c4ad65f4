"""Serves DNS over UDP and TCP, on sockets that the caller has bound."""

import asyncio
import socket
from contextlib import suppress
from functools import partial
from typing import Any

from gatekeeper.audit.recorder import Recorder
from gatekeeper.dns.responder import Responder
from gatekeeper.dns.wire import QUERY_BYTES
from gatekeeper.identity import Directory
from gatekeeper.net.resolver import Resolver
from gatekeeper.reasons import Reason

CONNECTIONS = 512
CONNECTIONS_PER_CLIENT = 64
DEADLINE_SECONDS = 10.0  # A TCP client has this long to send a query, and to read its reply.

Ancillary = list[tuple[int, int, bytes]]


class DnsServer:
    def __init__(
        self, directory: Directory, recorder: Recorder, resolver: Resolver, observe: bool
    ) -> None:
        self._directory = directory
        self._responder = Responder(directory, recorder, resolver, observe)
        self._listeners: list[tuple[socket.socket, asyncio.Server]] = []
        self._connections: dict[asyncio.StreamWriter, str] = {}

    async def start(self, udp: socket.socket, tcp: socket.socket) -> None:
        """Serves on these sockets, which `close` closes."""
        udp.setblocking(False)
        if udp.family == socket.AF_INET6:
            udp.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_RECVPKTINFO, 1)
        else:
            udp.setsockopt(socket.IPPROTO_IP, socket.IP_PKTINFO, 1)
        server = await asyncio.start_server(self._serve_tcp, sock=tcp, limit=QUERY_BYTES)
        server.get_loop().add_reader(udp.fileno(), self._serve_udp, udp)
        self._listeners.append((udp, server))

    def close(self) -> None:
        self._responder.close()
        for udp, server in self._listeners:
            server.get_loop().remove_reader(udp.fileno())
            udp.close()
            server.close()
        self._listeners.clear()
        for writer in self._connections:
            writer.transport.abort()

    def _serve_udp(self, udp: socket.socket) -> None:
        # Each turn of the loop reads one datagram, so that a flood cannot starve the proxy.
        try:
            data, ancillary, _, peer = udp.recvmsg(QUERY_BYTES + 1, socket.CMSG_SPACE(32))
        except OSError:  # Another worker read the datagram first.
            return
        send = partial(_send_datagram, udp, ancillary, peer)
        self._responder.respond(data, _client(peer), send, udp=True)

    async def _serve_tcp(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            # This is cancelled only when the process ends, which is not worth a traceback.
            with suppress(OSError, asyncio.CancelledError):
                if (peer := writer.get_extra_info("peername")) and self._admit(
                    writer, _client(peer)
                ):
                    # With nothing buffered after drain(), abort() below loses no reply.
                    writer.transport.set_write_buffer_limits(0)
                    while await self._serve_query(reader, writer):
                        await asyncio.sleep(0)  # Pipelined queries would otherwise never yield.
        finally:
            self._connections.pop(writer, None)
            writer.transport.abort()

    def _admit(self, writer: asyncio.StreamWriter, client: str) -> bool:
        clients = list(self._connections.values())
        if len(clients) >= CONNECTIONS or clients.count(client) >= CONNECTIONS_PER_CLIENT:
            self._responder.refuse(client, Reason.TOO_MANY_CONNECTIONS)
            return False
        self._connections[writer] = client
        return True

    async def _serve_query(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> bool:
        client = self._connections[writer]
        async with asyncio.timeout(DEADLINE_SECONDS):
            if not (first := await reader.read(1)):
                return False
            try:
                length = int.from_bytes(first + await reader.readexactly(1))
                data = await reader.readexactly(min(length, QUERY_BYTES + 1))
            except (EOFError, OSError, asyncio.CancelledError):
                self._responder.refuse(client, Reason.BAD_QUERY, "incomplete")
                return False
        if writer.is_closing():
            return False
        if forward := self._responder.respond(
            data, client, partial(_send_framed, writer), udp=False
        ):
            await asyncio.wait([forward])
        async with asyncio.timeout(DEADLINE_SECONDS):
            await writer.drain()
        # An unknown client gets its refusal, but may not keep the connection open.
        return length <= QUERY_BYTES and self._directory.by_address(client) is not None


def _client(peer: Any) -> str:
    address: str = peer[0]
    return address.removeprefix("::ffff:") if "." in address else address


def _send_datagram(udp: socket.socket, ancillary: Ancillary, peer: Any, reply: bytes) -> None:
    # Reply from the address that was asked, which a wildcard socket would not do by itself.
    # For IPv4, the interface (the first four bytes) is left to the routing table.
    source = [
        (level, kind, bytes(4) + info[4:] if level == socket.IPPROTO_IP else info)
        for level, kind, info in ancillary
    ]
    with suppress(OSError):  # The client asks again, as after any lost datagram.
        udp.sendmsg([reply], source, 0, peer)


def _send_framed(writer: asyncio.StreamWriter, reply: bytes) -> None:
    if not writer.is_closing():
        writer.write(len(reply).to_bytes(2) + reply)
