"""The one way out: resolve, check every answer, and dial only those that passed."""

import asyncio
import os
import socket
from collections.abc import Awaitable, Callable, Iterable, Sequence
from ipaddress import ip_address
from itertools import chain, zip_longest

from gatekeeper.net.descriptors import require_spare
from gatekeeper.net.parent import Parent, ParentError
from gatekeeper.net.resolver import ResolveError, Resolver
from gatekeeper.policy import Decision, Site, is_address
from gatekeeper.policy.addresses import classify
from gatekeeper.policy.reserved import CONSOLE_ADDRESS
from gatekeeper.reasons import Reason

_STAGGER = 0.25  # See RFC 8305 section 5.
_MAX_ATTEMPTS = 8
_OWN = "it belongs to the gate"
_OF_ANOTHER_GATE = "it belongs to another gatekeeper process"

Connect = Callable[[str, int], Awaitable[socket.socket]]


class DialError(Exception):
    def __init__(self, reason: Reason, detail: str, decision: Decision | None = None) -> None:
        self.reason = reason
        self.detail = detail
        self.decision = decision  # It is set if the policy refused the address.


def _family(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


async def open_socket(address: str, port: int) -> socket.socket:
    sock = socket.socket(_family(address))
    try:
        require_spare(sock.fileno())
        sock.setblocking(False)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await asyncio.get_running_loop().sock_connect(sock, (address, port))
    except BaseException:
        sock.close()
        raise
    return sock


def is_local(address: str) -> bool:
    """Whether this machine has the address. Binding asks the kernel and sends nothing."""
    try:
        with socket.socket(_family(address), socket.SOCK_DGRAM) as probe:
            probe.bind((address, 0))
    except OSError:
        return False
    return True


class Dialler:
    def __init__(
        self,
        resolver: Resolver,
        listeners: Iterable[tuple[str, int]] = (),
        parent: Parent | None = None,
        connect: Connect = open_socket,
        host_ports: Iterable[int] = (),
        is_other_gate: Callable[[str, int], bool] | None = None,
    ) -> None:
        """`is_other_gate` is asked about each address that is not public, with its port."""
        self._is_other_gate = is_other_gate
        # Through a parent proxy, these would be ports of the parent's machine.
        self._direct = {("127.0.0.1", port) for port in host_ports}
        self._resolver = resolver
        self._listeners = list(listeners)
        self.protect(())
        self._parent = parent
        self._connect = connect

    def protect(self, others: Iterable[tuple[str, int]]) -> None:
        """Sets further names and addresses, with their ports, that count as the gate's own."""
        self._own = {*self._listeners, *others}

    async def dial(self, site: Site, decision: Decision) -> tuple[socket.socket, str | None]:
        """Returns a connected socket, and its address unless the parent proxy chose that."""
        if (site.host, site.port) in self._own:
            raise DialError(Reason.FORBIDDEN_ADDRESS, _OWN)
        if self._parent and self._parent.resolves and not is_address(site.host):
            return await self._through_parent(site.host, site.port), None
        try:
            answers = await self._resolve(site.host)
        except ResolveError as error:
            raise DialError(Reason.RESOLVE_FAILED, str(error)) from None
        addresses = self._check(site, decision, answers)
        is_direct = not self._parent or (site.host, site.port) in self._direct
        connect = self._connect if is_direct else self._through_parent
        try:
            if self._is_other_gate:
                return await self._race_avoiding_gates(connect, addresses, site.port)
            return await _race(connect, addresses, site.port)
        except OSError as error:
            raise DialError(Reason.CONNECT_FAILED, os.strerror(error.errno or 0)) from None

    async def _race_avoiding_gates(
        self, connect: Connect, addresses: Sequence[str], port: int
    ) -> tuple[socket.socket, str]:
        def refuse_gate(address: str) -> None:
            assert self._is_other_gate
            if classify(address).non_public and self._is_other_gate(address, port):
                raise DialError(Reason.FORBIDDEN_ADDRESS, _OF_ANOTHER_GATE)

        for address in addresses:
            refuse_gate(address)
        sock, address = await _race(connect, addresses, port)
        try:
            refuse_gate(address)  # A gate may have started meanwhile.
        except BaseException:
            sock.close()
            raise
        return sock, address

    async def _resolve(self, host: str) -> tuple[str, ...]:
        return (host,) if is_address(host) else await self._resolver.addresses(host)

    def _check(self, site: Site, decision: Decision, answers: Sequence[str]) -> list[str]:
        passed, refusals = [], []
        for address in answers:
            if denial := site.address_denial(address, decision):
                refusals.append(DialError(denial.reason, denial.message, denial))
            elif self._is_own(address, site.port):
                refusals.append(DialError(Reason.FORBIDDEN_ADDRESS, _OWN))
            else:
                passed.append(address)
        if not passed:
            raise refusals[0]
        return passed

    def _is_own(self, address: str, port: int) -> bool:
        spellings = classify(address).spellings
        if CONSOLE_ADDRESS in spellings:
            return True
        address = spellings[0]  # An IPv4-mapped address leads to an IPv4 listener.
        for host, own_port in self._own:
            if port == own_port and is_address(host):
                bound, target = ip_address(host), ip_address(address)
                if target == bound or target.is_unspecified:
                    return True
                if bound.is_unspecified and (target.is_loopback or is_local(address)):
                    return True
        return False

    async def _through_parent(self, host: str, port: int) -> socket.socket:
        parent = self._parent
        assert parent is not None
        try:
            sock, _ = await _race(self._connect, await self._resolve(parent.host), parent.port)
            try:
                await parent.tunnel(sock, host, port)
            except BaseException:
                sock.close()
                raise
        except (ParentError, ResolveError) as error:
            raise DialError(Reason.UPSTREAM_PROXY_FAILED, str(error)) from None
        except OSError as error:
            raise DialError(Reason.UPSTREAM_PROXY_FAILED, os.strerror(error.errno or 0)) from None
        return sock


async def _race(connect: Connect, addresses: Sequence[str], port: int) -> tuple[socket.socket, str]:
    """Connects to the first to answer. Each gets a head start, and the families take turns."""
    if len(addresses) == 1:
        return await connect(addresses[0], port), addresses[0]
    families = [[a for a in addresses if (":" in a) == six] for six in (False, True)]
    waiting = [a for a in chain(*zip_longest(*families)) if a][:_MAX_ATTEMPTS]
    running: dict[asyncio.Future[socket.socket], str] = {}
    errors: list[BaseException] = []
    try:
        while waiting or running:
            if waiting:
                address = waiting.pop(0)
                running[asyncio.ensure_future(connect(address, port))] = address
            done, _ = await asyncio.wait(
                running, timeout=_STAGGER if waiting else None, return_when=asyncio.FIRST_COMPLETED
            )
            for attempt in done:
                address = running.pop(attempt)
                if (error := attempt.exception()) is None:
                    return attempt.result(), address
                errors.append(error)
        raise errors[0]
    finally:
        for attempt in running:
            if not attempt.cancel() and attempt.exception() is None:
                attempt.result().close()
