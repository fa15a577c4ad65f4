"""A connection that has named its target: refuse it, relay it, or look inside."""

import asyncio
import re
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, Protocol

from gatekeeper.exchange.client_info import ClientInfo
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.net.buffered_reader import BufferedReader
from gatekeeper.net.descriptors import require_spare
from gatekeeper.net.synthetic import name_for
from gatekeeper.policy import Scheme, Site, is_address
from gatekeeper.proxy import mitm
from gatekeeper.proxy.hello import Hello, read_hello
from gatekeeper.proxy.http1.server import Http1Server
from gatekeeper.proxy.pool import UpstreamPool, dial
from gatekeeper.proxy.relay import Relay
from gatekeeper.reasons import Reason

TLS_HANDSHAKE = 22
_ACCESS_DENIED = b"\x15\x03\x03\x00\x02\x02\x31"  # a fatal TLS alert
_HTTP = re.compile(rb"(?:\r\n)?[A-Za-z_-]{1,32} (?:[/*]|(?i:https?://)|[!-~]+ HTTP/)").match
_MAY_BECOME_HTTP = re.compile(rb"\r?|(?:\r\n)?[A-Za-z_-]{0,32}(?: [!-~]{0,300}(?: [HTP]{0,4})?)?")
# Under --observe, a client that is silent for so long is waiting for the server to speak.
_SILENCE_SECONDS = 1.0
_MAX_HELLO_PIECES = 1024  # each one means parsing from the start again
_TRUST_HINT = "it may not trust the gate's CA; see `gatekeeper env`, or use `tls: passthrough`"
_EXPIRY_HINT = "the gate's CA expired; replace it with `gatekeeper ca prepare`, then `switch`"

Explain = Callable[[Refusal], bytes]


class TunnelReplies(NamedTuple):
    """How the client's way of asking for a tunnel says yes and no."""

    welcome: bytes
    explain: Explain


class Doorway(Protocol):
    origins: UpstreamPool
    inbox: BufferedReader
    client_info: ClientInfo
    explain: Explain

    def wait(self, silence: Refusal | Reason | None, seconds: float) -> None: ...

    def admit(self) -> None: ...

    def leave(self) -> Callable[[bool], None]: ...


def _nothing(refusal: Refusal) -> bytes:
    return b""


async def accept_tls(
    inbox: BufferedReader, context: ssl.SSLContext, hint: str = _TRUST_HINT
) -> None:
    try:
        await inbox.stream.start_tls(context, hello=inbox.take())
    except OSError as error:
        cause = getattr(error, "reason", None) or "closed"
        raise Refusal(Reason.CLIENT_TLS_FAILED, f"{cause}; {hint}") from None


class Tunnel:
    def __init__(self, door: Doorway, host: str, port: int, manners: TunnelReplies) -> None:
        self._door, self._inbox, self._client_info = door, door.inbox, door.client_info
        self._gate = door.origins.gate
        self._host, self._port = host, port
        self._welcome, door.explain = manners
        self._bare = is_address(host)
        self._waived: Refusal | None = None
        self._client_info.host, self._client_info.port = host, port

    def _site(self, scheme: Scheme) -> Site:
        """Asked afresh at each step, since the policy can change between any two."""
        assert self._client_info.sandbox is not None
        return self._client_info.sandbox.policy.site(scheme, self._host, self._port)

    def _rename(self, name: str) -> None:
        self._host = self._client_info.host = name
        self._bare = False

    def _waive(self, refusal: Refusal) -> None:
        if not self._gate.observe:
            raise refusal
        self._waived = self._waived or refusal

    async def open(self) -> None:
        door, sandbox, limits = self._door, self._client_info.sandbox, self._gate.limits
        door.admit()
        assert sandbox is not None
        if self._bare and (name := name_for(sandbox.policy, self._host)):
            self._rename(name)
        if self._site("tcp").decision.allowed:
            await self._relay("tcp")
            return
        known = self._site("https").decision.allowed or self._site("http").decision.allowed
        # A bare address may yet be replaced by the name in SNI or Host.
        if not (known or self._bare or self._gate.observe):
            raise Refusal.of(self._site(_likely_scheme(self._port)).decision)
        self._say_yes()
        if known:
            door.wait(Reason.HANDSHAKE_TIMEOUT, limits.handshake_timeout)
        else:
            door.wait(Refusal.of(self._site("tcp").decision), limits.handshake_timeout)
        protocol = await self._sniff()
        if protocol == "tls":
            await self._tls()
        elif protocol == "http":
            self._client_info.protocol = "http"
            self._client_info.host = None if self._bare else self._host
            self._inbox.hand_over(Http1Server(door.origins, self._inbox.stream, self._client_info))
        else:
            self._client_info.protocol = "tcp"
            decision = self._site("tcp").decision
            self._waive(Refusal(Reason.UNKNOWN_PROTOCOL) if known else Refusal.of(decision))
            await self._relay("tcp")

    def _say_yes(self) -> None:
        if self._welcome:
            self._inbox.stream.write(self._welcome)
        self._welcome, self._door.explain = b"", _nothing

    async def _sniff(self) -> str:
        inbox = self._inbox
        if not inbox.data:
            if self._gate.observe and self._port not in (80, 443):
                with suppress(TimeoutError):
                    await asyncio.wait_for(inbox.more(), _SILENCE_SECONDS)
            else:
                await inbox.more()
        if not inbox.data:
            return "tcp"
        if inbox.data[0] == TLS_HANDSHAKE:
            return "tls"
        while not _HTTP(inbox.data):
            if not _MAY_BECOME_HTTP.fullmatch(inbox.data):
                return "tcp"
            await inbox.more()
        return "http"

    async def _tls(self) -> None:
        door = self._door
        self._client_info.protocol = "tls"
        door.explain = lambda refusal: _ACCESS_DENIED
        door.wait(Reason.HANDSHAKE_TIMEOUT, self._gate.limits.handshake_timeout)
        hello = await self._read_hello()
        if self._bare and hello.name:
            self._rename(hello.name)
            if self._site("tcp").decision.allowed:
                await self._relay("tcp")
                return
        site = self._site("https")
        if not site.decision.allowed:
            self._waive(self._closed(site))
        if not self._bare and hello.name != self._host:
            mismatch = Refusal(Reason.HOST_MISMATCH, f"the TLS handshake names {hello.name}")
            self._waive(mismatch if hello.name else Refusal(Reason.SNI_MISSING))
        if site.passthrough and hello.encrypted:
            self._waive(Refusal(Reason.ECH_NOT_ALLOWED))
        if site.passthrough or self._waived:
            await self._relay("https")
        else:
            await self._intercept(site)

    def _closed(self, site: Site) -> Refusal:
        if self._bare:
            return Refusal(Reason.SNI_MISSING, "and no rule allows its address")
        refusal = Refusal.of(site.decision)
        if site.secrets and self._gate.observe:
            refusal.detail = "relayed unread: a secret is swapped in only where a rule allows"
        return refusal

    async def _read_hello(self) -> Hello:
        inbox, limit = self._inbox, self._gate.limits.hello_bytes
        for _ in range(_MAX_HELLO_PIECES):
            if hello := read_hello(inbox.data[:limit], self._gate.express):
                return hello
            if len(inbox.data) >= limit:
                break
            await inbox.more()
        raise Refusal(Reason.HELLO_TOO_LARGE)

    async def _intercept(self, site: Site) -> None:
        inbox, stream, client_info = self._inbox, self._inbox.stream, self._client_info
        leaves = self._gate.leaves
        context = leaves.context(site.host, site.http2)
        self._door.explain = _nothing
        await accept_tls(inbox, context, _EXPIRY_HINT if leaves.expired else _TRUST_HINT)
        client_info.protocol = "https"
        http2 = stream.tls is not None and stream.tls.selected_alpn_protocol() == "h2"
        server = mitm.http2_server.Http2Server if http2 else Http1Server
        inbox.hand_over(server(self._door.origins, stream, client_info))

    async def _relay(self, scheme: Scheme) -> None:
        gate, inbox, site = self._gate, self._inbox, self._site(scheme)
        if self._client_info.protocol != "tls":
            self._client_info.protocol = "tcp"
        if gate.before_relay:
            gate.before_relay(site)
        if self._client_info.sandbox and (meter := self._client_info.sandbox.meter):
            meter.request()
        self._door.wait(Reason.CONNECT_TIMEOUT, gate.limits.connect_timeout)
        origin, address = await dial(gate, site, site.decision)
        try:
            require_spare()  # for `detach`
            self._say_yes()
            client = await inbox.stream.detach()
            on_close = self._door.leave()
        except BaseException:
            origin.close()
            raise
        relay = Relay(gate, self._client_info, site, address, self._waived, (client, origin))
        relay.start(inbox.take(), on_close)


def _likely_scheme(port: int) -> Scheme:
    """CONNECT does not say. This only chooses which rule a refusal suggests."""
    if port in (80, 8080):
        return "http"
    return "tcp" if port in (22, 25, 587, 1433, 3306, 5432, 6379, 9418, 27017) else "https"
