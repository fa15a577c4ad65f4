"""Serves DNS over UDP and TCP, on sockets that the caller has bound."""

import asyncio
import socket
from contextlib import suppress
from functools import partial
from typing import Any

from gatekeeper.audit.recorder import Recorder
from gatekeeper.dns.backlog import Backlog
from gatekeeper.dns.eviction import slot_to_evict
from gatekeeper.dns.flood import FloodFilter
from gatekeeper.dns.responder import Responder
from gatekeeper.dns.wire import QUERY_BYTES
from gatekeeper.identity import Directory
from gatekeeper.net.resolver import Resolver
from gatekeeper.net.shares import Account, Scheduler, create_task
from gatekeeper.reasons import Reason

CONNECTIONS = 512
CONNECTIONS_PER_CLIENT = 64
DEADLINE_SECONDS = 10.0  # A TCP client has this long to send a query, and to read its reply.
_DATAGRAMS_PER_TURN = 128
_BUFFER_BYTES = 4 * 2**20

Ancillary = list[tuple[int, int, bytes]]


class DnsServer:
    def __init__(
        self,
        directory: Directory,
        recorder: Recorder,
        resolver: Resolver,
        observe: bool,
        scheduler: Scheduler,
    ) -> None:
        self._directory = directory
        self._responder = Responder(directory, recorder, resolver, observe)
        self._scheduler = scheduler
        self._backlogs: dict[Account, Backlog] = {}
        self._listeners: list[tuple[socket.socket, asyncio.Server]] = []
        self._connections: dict[asyncio.StreamWriter, tuple[str, Account]] = {}

    async def start(self, udp: socket.socket, tcp: socket.socket) -> None:
        """Serves on these sockets, which `close` closes."""
        udp.setblocking(False)
        with suppress(OSError):  # Linux grants less than this in silence, and others refuse.
            udp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
        if udp.family == socket.AF_INET6:
            udp.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_RECVPKTINFO, 1)
        else:
            udp.setsockopt(socket.IPPROTO_IP, socket.IP_PKTINFO, 1)
        server = await asyncio.start_server(self._serve_tcp, sock=tcp, limit=QUERY_BYTES)
        server.get_loop().add_reader(udp.fileno(), self._read_datagrams, udp, FloodFilter(udp))
        self._listeners.append((udp, server))

    def close(self) -> None:
        self._responder.close()
        for udp, server in self._listeners:
            server.get_loop().remove_reader(udp.fileno())
            udp.close()
            server.close()
        self._listeners.clear()
        for backlog in self._backlogs.values():
            backlog.answers.clear()
        for writer in self._connections:
            writer.transport.abort()

    def _account(self, client: str) -> Account:
        """All unknown clients share one account."""
        if sandbox := self._directory.by_address(client):
            return self._scheduler.account(sandbox, has_neighbours=sandbox.meter is not None)
        return self._scheduler.account("unknown DNS clients")

    def _read_datagrams(self, udp: socket.socket, floods: FloodFilter) -> None:
        """Reading is far cheaper than answering, so each query then waits in its own account."""
        for _ in range(_DATAGRAMS_PER_TURN):
            try:
                data, ancillary, _, peer = udp.recvmsg(QUERY_BYTES + 1, socket.CMSG_SPACE(32))
            except OSError:  # There are no more, or another worker has read them.
                return
            account = self._account(client := _client(peer))
            send = partial(_send_datagram, udp, ancillary, peer)
            answer = partial(self._responder.respond, data, client, account, send, udp=True)
            if backlog := self._backlogs.get(account):
                if not backlog.is_full:
                    backlog.answers.append(answer)
                elif account.has_neighbours and floods.block(client):
                    self._responder.refuse(client, Reason.OVERLOADED, "it floods the DNS port")
            elif account.must_wait():
                on_empty = partial(self._backlogs.pop, account)
                self._backlogs[account] = Backlog(account, answer, on_empty)
            else:
                account.run(answer)
            if not account.has_neighbours:
                return  # The socket's buffer is this sandbox's own queue.
        # Neighbours' queries may be lost in the full buffer, so a flood never counts as alone.
        self._scheduler.begin_sharing()

    async def _serve_tcp(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            # This is cancelled only when the process ends, which is not worth a traceback.
            with suppress(OSError, asyncio.CancelledError):
                if (peer := writer.get_extra_info("peername")) and self._admit(
                    writer, _client(peer)
                ):
                    # With nothing buffered after drain(), abort() below loses no reply.
                    writer.transport.set_write_buffer_limits(0)
                    client, account = self._connections[writer]
                    await create_task(self._serve_queries(reader, writer, client), account)
        finally:
            self._connections.pop(writer, None)
            writer.transport.abort()

    def _admit(self, writer: asyncio.StreamWriter, client: str) -> bool:
        entry = client, self._account(client)
        is_over_limit = list(self._connections.values()).count(entry) >= CONNECTIONS_PER_CLIENT
        if is_over_limit or not self._make_room(entry[1]):
            self._responder.refuse(client, Reason.TOO_MANY_CONNECTIONS)
            return False
        self._connections[writer] = entry
        return True

    def _make_room(self, account: Account) -> bool:
        if len(self._connections) < CONNECTIONS:
            return True
        owners = {writer: owner for writer, (_, owner) in self._connections.items()}
        if evicted := slot_to_evict(owners, account):
            client, _ = self._connections.pop(evicted)
            self._responder.refuse(client, Reason.TOO_MANY_CONNECTIONS)
            evicted.transport.abort()
        return evicted is not None

    async def _serve_queries(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, client: str
    ) -> None:
        while await self._serve_query(reader, writer, client):
            await asyncio.sleep(0)  # Pipelined queries would otherwise never yield.

    async def _serve_query(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, client: str
    ) -> bool:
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
        send = partial(_send_framed, writer)
        if forward := self._responder.respond(data, client, self._account(client), send, udp=False):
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
