"""Binds every socket before anything starts, so that a taken port is a clear error."""

import errno
import socket
from collections.abc import Iterator
from dataclasses import dataclass, field
from ipaddress import ip_address

from gatekeeper.net.listener_marks import mark_listener
from gatekeeper.net.sockets import keep_alive
from gatekeeper.policy import format_authority
from gatekeeper.server.settings import Address, StartError

BACKLOG = 4096
_PAIR_TRIES = 20


@dataclass
class Listeners:
    """The sockets that one process serves."""

    proxy: list[socket.socket] = field(default_factory=list)
    tls: list[socket.socket] = field(default_factory=list)
    transparent: list[socket.socket] = field(default_factory=list)
    # Each pair is a UDP and a TCP socket.
    dns: list[tuple[socket.socket, socket.socket]] = field(default_factory=list)
    metrics: list[socket.socket] = field(default_factory=list)
    control: list[socket.socket] = field(default_factory=list)

    def named(self) -> Iterator[tuple[str, socket.socket]]:
        yield from (("proxy", sock) for sock in self.proxy)
        yield from (("tls", sock) for sock in self.tls)
        yield from (("transparent", sock) for sock in self.transparent)
        yield from (("dns", tcp) for _, tcp in self.dns)
        yield from (("metrics", sock) for sock in self.metrics)
        yield from (("control", sock) for sock in self.control)

    def sockets(self) -> list[socket.socket]:
        return [*(sock for _, sock in self.named()), *(udp for udp, _ in self.dns)]

    def close(self) -> None:
        for sock in self.sockets():
            sock.close()


def address_of(sock: socket.socket) -> Address:
    host, port = sock.getsockname()[:2]
    return host, port


def is_loopback(sock: socket.socket) -> bool:
    return ip_address(address_of(sock)[0]).is_loopback


def _bind(address: Address, kind: socket.SocketKind, shared: bool = False) -> socket.socket:
    sock = socket.socket(socket.AF_INET6 if ":" in address[0] else socket.AF_INET, kind)
    try:
        if sock.family == socket.AF_INET6:
            sock.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        if kind == socket.SOCK_STREAM:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            keep_alive(sock)
        if shared:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        sock.bind(address)
        if kind == socket.SOCK_STREAM:
            mark_listener(*address_of(sock))
            sock.listen(BACKLOG)
    except OSError:
        sock.close()
        raise
    return sock


def _bind_for_workers(address: Address, workers: int) -> list[socket.socket]:
    """Bind a socket for each worker. The kernel spreads the connections among them."""
    # Bind without sharing first, because a shared socket would silently join another gate on this
    # port.
    first = _bind(address, socket.SOCK_STREAM)
    if workers == 1:
        return [first]
    with first:
        address = address_of(first)
    return [_bind(address, socket.SOCK_STREAM, shared=True) for _ in range(workers)]


def _dns_pair(address: Address) -> tuple[socket.socket, socket.socket]:
    for _ in range(_PAIR_TRIES):
        tcp = _bind(address, socket.SOCK_STREAM)
        try:
            return _bind(address_of(tcp), socket.SOCK_DGRAM), tcp
        except OSError:
            tcp.close()
            if address[1]:  # With port 0, another pick may be free for both protocols.
                raise
    raise OSError(errno.EADDRINUSE, "no port is free for both UDP and TCP")


def bind(addresses: dict[str, list[Address]], workers: int) -> list[Listeners]:
    """`addresses` is keyed by the fields of Listeners."""
    sets = [Listeners() for _ in range(workers)]
    for kind, wanted in addresses.items():
        for address in wanted:
            bound: list[socket.socket] | list[tuple[socket.socket, socket.socket]]
            try:
                if kind == "dns":
                    bound = [_dns_pair(address)] * workers
                elif kind in ("metrics", "control"):
                    bound = _bind_for_workers(address, 1) * workers
                else:
                    bound = _bind_for_workers(address, workers)
            except OSError as error:
                where = format_authority(*address)
                raise StartError(f"cannot listen on {where} ({kind}): {error.strerror}") from None
            for listeners, sock in zip(sets, bound, strict=True):
                getattr(listeners, kind).append(sock)
    return sets
