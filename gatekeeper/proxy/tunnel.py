"""Carries out the verdicts of `exchange.connection` on a connection that has named its target."""

import asyncio
import re
from contextlib import suppress
from enum import IntEnum, auto
from importlib import import_module

from gatekeeper.exchange.connection import (
    Action,
    ClientHello,
    ConnectionVerdict,
    judge_hello,
    judge_opaque,
    judge_target,
)
from gatekeeper.exchange.refusal import Approval, Refusal
from gatekeeper.identity import SandboxIdentity
from gatekeeper.net.descriptors import require_spare
from gatekeeper.net.synthetic import name_for
from gatekeeper.policy import Site, is_address
from gatekeeper.proxy.approval import approve_connection
from gatekeeper.proxy.client_hello import read_hello
from gatekeeper.proxy.connection import (
    TLS_HANDSHAKE,
    ClientConnection,
    Phase,
    RefusalWriter,
    accept_tls,
    write_nothing,
)
from gatekeeper.proxy.http1.server import Http1Server
from gatekeeper.proxy.pool import dial
from gatekeeper.proxy.relay import Relay
from gatekeeper.reasons import Reason

_ACCESS_DENIED_ALERT = b"\x15\x03\x03\x00\x02\x02\x31"
_HTTP = re.compile(rb"(?:\r\n)?[A-Za-z_-]{1,32} (?:[/*]|(?i:https?://)|[!-~]+ HTTP/)").match
_MAY_BECOME_HTTP = re.compile(rb"\r?|(?:\r\n)?[A-Za-z_-]{0,32}(?: [!-~]{0,300}(?: [HTP]{0,4})?)?")
# Under --observe, a client that is silent for this long is waiting for the server to speak.
_SILENCE_SECONDS = 1.0
_MAX_HELLO_PIECES = 1024  # The ClientHello is parsed from its start for each piece.
TRUST_HINT = "it may not trust the gate's CA; see `gatekeeper env`, or use `tls: passthrough`"
_EXPIRY_HINT = "the gate's CA expired; replace it with `gatekeeper ca prepare`, then `switch`"


class Payload(IntEnum):
    """What the first bytes in a tunnel look like."""

    TLS = auto()
    HTTP = auto()
    OPAQUE = auto()


class Tunnel:
    def __init__(
        self, connection: ClientConnection, success_reply: bytes, write_refusal: RefusalWriter
    ) -> None:
        """The two replies are in the protocol in which the client asked for the tunnel."""
        self._connection, self._gate = connection, connection.gate
        self._reader, self._client_info = connection.reader, connection.client_info
        self._success_reply, connection.write_refusal = success_reply, write_refusal

    @property
    def _sandbox(self) -> SandboxIdentity:
        assert self._client_info.sandbox is not None
        return self._client_info.sandbox

    async def open(self, host: str, port: int) -> None:
        self._client_info.host, self._client_info.port = host, port
        self._connection.charge_to_sandbox()
        sandbox = self._sandbox
        if is_address(host):  # The gate's own DNS may have handed it out for a name.
            host = name_for(sandbox.policy, host) or host
        await self._carry_out(
            judge_target(sandbox.policy, host, port, self._gate.observe, sandbox.approvable)
        )

    async def _carry_out(self, verdict: ConnectionVerdict) -> None:
        action, site, refusal = verdict.action, verdict.site, verdict.refusal
        self._client_info.host = site.host
        if action is Action.SNIFF:
            self._confirm()
            self._connection.enter(Phase.SNIFFING, refusal)
            await _HANDLERS[await self._sniff(site.port)](self, site.host, site.port)
        elif action is Action.INTERCEPT:
            await self._intercept(site)
        elif action is Action.LOG_IN:
            await self._log_in(site)
        elif action is Action.RELAY:
            await self._relay(site, refusal)
        elif action is Action.ASK:
            await self._ask(site)
        else:
            assert refusal is not None
            raise refusal

    def _confirm(self) -> None:
        """Tells the client, once, that its tunnel is open."""
        if self._success_reply:
            self._reader.stream.write(self._success_reply)
        self._success_reply, self._connection.write_refusal = b"", write_nothing

    async def _sniff(self, port: int) -> Payload:
        reader = self._reader
        if not reader.data:
            if self._gate.observe and port not in (80, 443):
                with suppress(TimeoutError):
                    await asyncio.wait_for(reader.more(), _SILENCE_SECONDS)
            else:
                await reader.more()
        if not reader.data:
            return Payload.OPAQUE
        if reader.data[0] == TLS_HANDSHAKE:
            return Payload.TLS
        while not _HTTP(reader.data):
            if not _MAY_BECOME_HTTP.fullmatch(reader.data):
                return Payload.OPAQUE
            await reader.more()
        return Payload.HTTP

    async def serve_http(self, host: str, port: int) -> None:
        reader, client_info = self._reader, self._client_info
        client_info.protocol = "http"
        if is_address(host):
            client_info.host = None  # Each request's Host will name the destination.
        reader.hand_over(Http1Server(self._gate, self._connection.pool, reader.stream, client_info))

    async def serve_opaque(self, host: str, port: int) -> None:
        sandbox, self._client_info.protocol = self._sandbox, "tcp"
        await self._carry_out(
            judge_opaque(sandbox.policy, host, port, self._gate.observe, sandbox.approvable)
        )

    async def serve_tls(self, host: str, port: int) -> None:
        self._client_info.protocol = "tls"
        self._connection.write_refusal = lambda refusal: _ACCESS_DENIED_ALERT
        self._connection.enter(Phase.TLS_HANDSHAKE)
        hello, sandbox = await self._read_hello(), self._sandbox
        await self._carry_out(
            judge_hello(sandbox.policy, host, port, hello, self._gate.observe, sandbox.approvable)
        )

    async def _read_hello(self) -> ClientHello:
        reader, limit = self._reader, self._gate.limits.hello_bytes
        for _ in range(_MAX_HELLO_PIECES):
            if hello := read_hello(reader.data[:limit], self._gate.express):
                return hello
            if len(reader.data) >= limit:
                break
            await reader.more()
        raise Refusal(Reason.HELLO_TOO_LARGE)

    async def _intercept(self, site: Site) -> None:
        gate, reader, client_info = self._gate, self._reader, self._client_info
        pool, stream = self._connection.pool, reader.stream
        context = gate.leaves.context(site.host, site.http2)
        self._connection.write_refusal = write_nothing
        await accept_tls(reader, context, _EXPIRY_HINT if gate.leaves.expired else TRUST_HINT)
        client_info.protocol = "https"
        if stream.tls is not None and stream.tls.selected_alpn_protocol() == "h2":
            # This imports mitmproxy, which is slow and which many gates never need.
            from gatekeeper.proxy.http2.server import Http2Server

            reader.hand_over(Http2Server(pool, stream, client_info))
        else:
            reader.hand_over(Http1Server(gate, pool, stream, client_info))

    async def _ask(self, site: Site) -> None:
        self._connection.enter(Phase.AWAITING_APPROVAL)
        site, approval = await approve_connection(self._gate, self._client_info, site)
        await self._relay(site, None, approval)

    async def _log_in(self, site: Site) -> None:
        connection, self._client_info.protocol = self._connection, site.scheme
        self._confirm()
        connection.enter(Phase.LOGIN)
        try:
            # The first import would stall all traffic, and many gates never need it.
            server = await asyncio.to_thread(
                import_module, f"gatekeeper.proxy.{site.scheme}.server"
            )
        except ModuleNotFoundError as error:
            from gatekeeper.exchange.protocols.ssh import disconnect

            if error.name != "asyncssh":
                raise
            connection.write_refusal = disconnect
            fix = "install gatekeeper again, as in `uv tool install '.[ssh]'`"
            raise Refusal(
                Reason.LOGIN_FAILED, f"ssh:// needs the package asyncssh; {fix}"
            ) from None
        await server.serve(connection, site)

    async def _relay(
        self, site: Site, waived: Refusal | None, approval: Approval | None = None
    ) -> None:
        gate, reader, client_info = self._gate, self._reader, self._client_info
        if client_info.protocol != "tls":
            client_info.protocol = "tcp"
        if gate.addons:
            gate.addons.check_relay(site)
        if client_info.sandbox and (meter := client_info.sandbox.meter):
            meter.request()
        self._connection.enter(Phase.DIALLING)
        origin, address = await dial(gate, self._connection.account, site, site.decision)
        try:
            require_spare()  # `detach` takes a descriptor.
            self._confirm()
            client = await reader.stream.detach()
            on_close = self._connection.take_close_callback()
        except BaseException:
            origin.close()
            raise
        relay = Relay(gate, client_info, site, address, waived, (client, origin), approval)
        relay.start(reader.take(), on_close)


_HANDLERS = {
    Payload.TLS: Tunnel.serve_tls,
    Payload.HTTP: Tunnel.serve_http,
    Payload.OPAQUE: Tunnel.serve_opaque,
}
