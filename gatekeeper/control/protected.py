"""The addresses that no sandbox may reach: every replica's listeners, and the store."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import ip_address

import psutil

from gatekeeper.control.records import Address
from gatekeeper.control.store import ReplicaInfo
from gatekeeper.net.dialler import is_local
from gatekeeper.net.resolver import ResolveError, Resolver
from gatekeeper.policy import BadName, is_address, normalise_host

RESOLVE_SECONDS = 10.0
_EVERY_LOCAL_ADDRESS = "0.0.0.0"


def _normal(addresses: Iterable[Address]) -> set[Address]:
    found = set()
    for host, port in addresses:
        with suppress(BadName):  # No sandbox can ask for a bad name either.
            found.add((normalise_host(host.partition("%")[0]), port))
    return found


def _with_own_addresses(listeners: list[Address]) -> list[Address]:
    """Add this machine's own addresses for each listener that is on all interfaces."""
    interfaces = psutil.net_if_addrs().values()
    mine = [each.address for card in interfaces for each in card if "INET" in each.family.name]
    ports = [port for host, port in listeners if ip_address(host).is_unspecified]
    return sorted(_normal([*listeners, *((host, port) for host in mine for port in ports)]))


class ProtectedAddresses:
    def __init__(
        self, listeners: list[Address], others: Iterable[Address], resolver: Resolver
    ) -> None:
        self._listeners, self._resolver = listeners, resolver
        self.own = _with_own_addresses(listeners)
        self._others = _normal(others)
        self._resolved: dict[Address, tuple[str, ...]] = {}
        self._store: frozenset[Address] = frozenset()
        self._published: set[Address] = set()

    def note_store(self, addresses: frozenset[Address]) -> None:
        for host, port in _normal(addresses - self._store):
            self._others.add((host, port))
            # A local store may listen on the machine's other addresses too.
            if is_address(host) and is_local(host):
                self._others.add((_EVERY_LOCAL_ADDRESS, port))
        self._store = addresses

    def changes(self, store: frozenset[Address], peers: list[ReplicaInfo]) -> list[Address] | None:
        """Return all the protected addresses, or None if they have not changed."""
        self.note_store(store)
        found = {*self.own, *self._others, *(each for peer in peers for each in peer.listeners)}
        found.update((host, port) for (_, port), hosts in self._resolved.items() for host in hosts)
        if found == self._published:
            return None
        self._published = found
        return sorted(found)

    async def resolve(self) -> None:
        async def look_up(name: Address) -> None:
            with suppress(ResolveError):  # If the look-up fails, the last answer stands.
                self._resolved[name] = await self._resolver.addresses(name[0])

        await asyncio.gather(*(look_up(each) for each in self._others if not is_address(each[0])))

    async def run(self) -> None:
        while True:
            await asyncio.sleep(RESOLVE_SECONDS)
            self.own = _with_own_addresses(self._listeners)
            await self.resolve()
