"""Dials origins and reuses the connections. None ever passes from one sandbox to another."""

import asyncio
import socket
import ssl
from time import monotonic
from weakref import WeakKeyDictionary

from gatekeeper.exchange.exchange import Exchange
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.exchange.upstream import Certificate
from gatekeeper.net.buffered_reader import BufferedReader
from gatekeeper.net.dialler import DialError
from gatekeeper.net.shares import Account
from gatekeeper.net.sockets import keep_alive
from gatekeeper.policy import Decision, Site
from gatekeeper.proxy.gate import Gate
from gatekeeper.proxy.http1.client import Http1Client, IdleConnections, PoolKey
from gatekeeper.proxy.interfaces import OriginSide
from gatekeeper.proxy.offload import run_in_thread
from gatekeeper.proxy.tls_failures import alert_on, tls_problem
from gatekeeper.reasons import Reason

# A request that cannot be repeated is lost if the origin closes just as it is sent. No common
# server closes a connection that has been idle for less than this.
_SURELY_OPEN_SECONDS = 1.5
_LONGEST_ROUND_TRIP_SECONDS = 1.0
_KNOWN_ORIGINS = 4096
_DIAL_DESCRIPTORS = 2  # A dial may try IPv4 and IPv6 at once.
_DIAL_BYTES = 32 * 1024


class _Dial:
    """Stands in an account for the sockets of a look-up, and then of the attempts to connect."""

    def __init__(self, account: Account) -> None:
        self.account = account
        self.timeout = asyncio.timeout(None)

    def memory(self) -> int:
        return _DIAL_BYTES

    def evict(self, error: Exception) -> None:
        self.account.release(self)
        self.error = error
        self.timeout.reschedule(0)


async def dial(
    gate: Gate, account: Account, site: Site, decision: Decision
) -> tuple[socket.socket, str | None]:
    gate.capacity.require_descriptor(account)
    account.hold(holder := _Dial(account), _DIAL_DESCRIPTORS)
    try:
        async with holder.timeout:
            sock, address = await gate.dialler.dial(site, decision)
    except TimeoutError:
        if not holder.timeout.expired():
            raise
        raise holder.error from None
    except DialError as error:
        if error.decision:
            raise Refusal.of(error.decision) from None
        raise Refusal(error.reason, error.detail) from None
    finally:
        account.release(holder)
        del holder  # It refers to the task, whose error refers to this frame.
    keep_alive(sock)
    return sock, address


def pool_key(exchange: Exchange) -> PoolKey:
    """An origin credits every request on a connection to the certificate that opened it."""
    site, certificate = exchange.verdict.dialled, exchange.certificate
    fingerprint = certificate.fingerprint if certificate else None
    return exchange.sandbox, site.scheme, site.host, site.port, fingerprint


def may_reuse(exchange: Exchange, address: str | None) -> bool:
    """This request's rule may not grant the address that an earlier request's rule did."""
    verdict = exchange.verdict
    return address is None or not verdict.dialled.address_denial(address, verdict.decision)


class UpstreamPool:
    """Holds HTTP/1 connections, which all the clients of a sandbox share."""

    def __init__(self, gate: Gate) -> None:
        self.gate = gate
        self._idle = IdleConnections()
        # This is the longest that each origin has left a connection idle, or None if distrusted.
        self._longest_idle: dict[tuple[str, int], float | None] = {}
        # The inner key says whether a context offers HTTP/2.
        self._contexts = WeakKeyDictionary[Certificate, dict[bool, ssl.SSLContext]]()

    def take(self, exchange: Exchange, repeatable: bool) -> OriginSide | None:
        idle = self._idle.by_key.get(pool_key(exchange))
        if not idle:
            return None
        origin = next(reversed(idle))
        if not may_reuse(exchange, origin.address):
            return None
        if not (repeatable or self._will_stay_open(exchange.verdict.dialled, idle, origin)):
            return None
        origin.check_out()
        return origin

    def _will_stay_open(
        self, site: Site, idle: dict[Http1Client, float], origin: Http1Client
    ) -> bool:
        """An agent pauses between its POSTs, and should not pay for a handshake each time."""
        now = monotonic()
        if (age := now - idle[origin]) <= _SURELY_OPEN_SECONDS:
            return True
        if (longest := self._longest_idle.get((site.host, site.port), 0)) is None:
            return False
        self._note(site, longest := max(longest, now - min(idle.values())))
        return age + _LONGEST_ROUND_TRIP_SECONDS < longest

    def distrust(self, site: Site) -> None:
        self._note(site, None)

    def _note(self, site: Site, longest: float | None) -> None:
        if len(self._longest_idle) >= _KNOWN_ORIGINS:
            self._longest_idle.clear()
        self._longest_idle[site.host, site.port] = longest

    async def open(self, exchange: Exchange) -> OriginSide:
        reader, address = await self.connect(exchange, http2=False)
        return self.start_http1(exchange, reader, address)

    def start_http1(
        self, exchange: Exchange, reader: BufferedReader, address: str | None
    ) -> OriginSide:
        origin = Http1Client(self.gate, reader.stream, address, self._idle, pool_key(exchange))
        reader.hand_over(origin)
        if reader.stream.closed:
            raise alert_on(reader.stream) or Refusal(Reason.UPSTREAM_CLOSED)
        return origin

    async def _context(self, exchange: Exchange, http2: bool) -> ssl.SSLContext:
        tls, certificate = self.gate.origin_tls, exchange.certificate
        if certificate is None:
            return tls.http2 if http2 else tls.http1
        contexts = self._contexts.setdefault(certificate, {})

        def make() -> None:
            if http2 not in contexts:  # Another request may have made it while this one waited.
                contexts[http2] = tls.presenting(certificate.chain_pem, certificate.key_pem, http2)

        if http2 not in contexts:
            try:  # Loading the roots takes long enough to stall all traffic.
                await run_in_thread(exchange.sandbox, make, small=True)
            except ssl.SSLError as error:
                cause = f"OpenSSL rejects the client certificate ({error.reason})"
                raise Refusal(Reason.SECRET_UNAVAILABLE, cause) from None
        return contexts[http2]

    async def connect(self, exchange: Exchange, http2: bool) -> tuple[BufferedReader, str | None]:
        """Dials, and verifies the origin if it speaks TLS. Also returns the address, if known."""
        gate, site = self.gate, exchange.verdict.dialled
        account, tls = gate.account(exchange.sandbox), await self._context(exchange, http2)
        sock, address = await dial(gate, account, site, exchange.verdict.decision)
        reader = BufferedReader(gate.limits.connect_timeout, account)
        try:
            await asyncio.get_running_loop().create_connection(lambda: reader.stream, sock=sock)
        except BaseException:
            sock.close()
            raise
        if site.scheme == "http":
            return reader, address
        try:
            await reader.stream.start_tls(tls, server_name=site.host)
        except BaseException as error:
            reader.stream.abort()
            if isinstance(error, OSError):
                raise Refusal(Reason.UPSTREAM_TLS_FAILED, tls_problem(error)) from None
            raise
        return reader, address
