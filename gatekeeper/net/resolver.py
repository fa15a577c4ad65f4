"""Looks up names that policy has already allowed."""

import asyncio
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import dns.asyncresolver
import dns.exception
import dns.name
import dns.resolver

from gatekeeper.net.descriptors import require_spare
from gatekeeper.net.shares import Account, create_task, current_account
from gatekeeper.policy import BadName, normalise_host
from gatekeeper.state import Stamp, stamp

_SETTINGS = Path("/etc/resolv.conf")
_MAX_TTL = 60
_CACHED_NAMES = 10_000
_LIFETIME = 5.0
_AAAA_WAIT = 0.5  # Some resolvers never answer this query.


class ResolveError(Exception):
    """The name has no address."""


@dataclass(slots=True)
class _LookUp:
    task: asyncio.Task[tuple[str, ...]]
    waiters: int = 0


def _hosts_file() -> dict[str, tuple[str, ...]]:
    table: dict[str, tuple[str, ...]] = {}
    with suppress(OSError):
        for line in Path("/etc/hosts").read_text(errors="replace").splitlines():
            with suppress(BadName, ValueError):
                address, *names = map(normalise_host, line.partition("#")[0].split())
                for name in names:
                    table[name] = (*table.get(name, ()), address)
    return table


class Resolver:
    """Asks `server`, or else the hosts file and then the system's name servers."""

    def __init__(self, server: tuple[str, int] | None) -> None:
        self._server = server
        self._cache: dict[str, tuple[float, tuple[str, ...]]] = {}
        # Accounts share no look-up, since one that is over its share would delay the other.
        self._asking: dict[tuple[Account | None, str], _LookUp] = {}
        self._made: tuple[Stamp, dns.asyncresolver.Resolver] | None = None

    @property
    def _client(self) -> dns.asyncresolver.Resolver:
        """It is made anew when the system's settings change, as they do with a VPN."""
        settings = stamp(_SETTINGS)
        if self._made is None or self._made[0] != settings:
            client = dns.asyncresolver.Resolver(str(_SETTINGS), configure=self._server is None)
            if self._server is not None:
                client.port = self._server[1]
                client.nameservers = [self._server[0]]
            client.lifetime = _LIFETIME
            self._made = settings, client
        return self._made[1]

    def search_list(self) -> list[str]:
        with suppress(dns.resolver.NoResolverConfiguration):
            return [name.to_text(omit_final_dot=True).lower() for name in self._client.search]
        return []

    async def query(self, name: str, rdtype: str) -> dns.resolver.Answer:
        require_spare()
        # A search list may not turn an allowed name into another; a lone label has no other use.
        question = dns.name.from_text(name, None if "." not in name else dns.name.root)
        try:
            return await self._client.resolve(
                question, rdtype, search=True, raise_on_no_answer=False
            )
        except BaseException as error:
            # dnspython's frames keep the error of each attempt, and those keep the frames.
            traceback.clear_frames(error.__traceback__)
            raise

    async def addresses(self, name: str) -> tuple[str, ...]:
        expiry, addresses = self._cache.get(name, (0, ()))
        if expiry > time.monotonic():
            return addresses
        key = current_account.get(), name
        look_up = self._asking.get(key)
        if look_up is None:
            look_up = self._asking[key] = _LookUp(create_task(self._ask(name)))
            look_up.task.add_done_callback(lambda task: task.cancelled() or task.exception())
        look_up.waiters += 1
        try:
            return await asyncio.shield(look_up.task)
        finally:
            look_up.waiters -= 1
            if not look_up.waiters:  # An abandoned look-up would hold sockets that nobody pays for.
                self._asking.pop(key).task.cancel()

    async def _ask(self, name: str) -> tuple[str, ...]:
        addresses = _hosts_file().get(name, ()) if self._server is None else ()
        ttl = 1
        if not addresses:
            addresses, ttl = await self._ask_both_families(name)
        cache, now = self._cache, time.monotonic()
        cache.pop(name, None)
        while cache and (len(cache) >= _CACHED_NAMES or next(iter(cache.values()))[0] < now):
            del cache[next(iter(cache))]
        cache[name] = (now + min(ttl, _MAX_TTL), addresses)
        return addresses

    async def _ask_family(self, name: str, rdtype: str) -> list[tuple[str, int]] | None:
        """Returns addresses with their lifetimes, or None if there was no answer."""
        try:
            answer = await self.query(name, rdtype)
        except dns.resolver.NXDOMAIN:
            return []
        except (dns.exception.DNSException, OSError):
            return None
        ttl = answer.chaining_result.minimum_ttl  # An alias may expire before its target does.
        return [(normalise_host(each.address), ttl) for each in answer.rrset or ()]

    async def _ask_both_families(self, name: str) -> tuple[tuple[str, ...], int]:
        asking_six = create_task(self._ask_family(name, "AAAA"))
        try:
            four = await self._ask_family(name, "A")
            await asyncio.wait([asking_six], timeout=_AAAA_WAIT if four else None)
            six = asking_six.result() if asking_six.done() else None
        finally:
            asking_six.cancel()
        found, whole = (four or []) + (six or []), four is not None and six is not None
        if not found:
            try:
                require_spare()
            except OSError as error:
                raise ResolveError(error.strerror) from None
            raise ResolveError("it has no address" if whole else "the resolver did not answer")
        addresses, ttls = zip(*found, strict=True)
        # Half an answer may lack the only family that this machine can reach.
        return addresses, min(ttls) if whole else min(*ttls, 1)
