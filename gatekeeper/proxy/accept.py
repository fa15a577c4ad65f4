"""The front door: who is this, and where do they want to go?"""

import asyncio
import re
import ssl
from base64 import b64decode
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import chain, takewhile
from time import monotonic

from gatekeeper.exchange.client_info import ClientInfo, authority
from gatekeeper.exchange.message import RequestHead, unpack
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.identity import Directory
from gatekeeper.net import socks
from gatekeeper.net.bridge import bridge
from gatekeeper.net.buffered_reader import BufferedReader
from gatekeeper.net.capture import original_destination
from gatekeeper.net.descriptors import in_reserve
from gatekeeper.net.stream import Stream
from gatekeeper.proxy.gate import NEVER, Activity, ConnectionSlot, refusal_for
from gatekeeper.proxy.http1.reader import Reader
from gatekeeper.proxy.http1.server import Http1Server, refusal_of, write_refusal
from gatekeeper.proxy.http1.syntax import Malformed
from gatekeeper.proxy.pool import UpstreamPool
from gatekeeper.proxy.socks import serve_socks
from gatekeeper.proxy.tunnel import TLS_HANDSHAKE, Tunnel, TunnelReplies, accept_tls
from gatekeeper.reasons import Reason

_MAX_CHALLENGES = 3
_LINGERING_EXTRAS = 16
_STALLED_SECONDS = 1.0  # at the door for so long, a client gives way when the gate is full
_HAS_BODY = re.compile(rb"(?i)\n(?:transfer-encoding:|content-length:[ \t0]*+[^\r])").search
_SAYS_CLOSE = re.compile(rb"(?i)\nconnection:[^\r]*\bclose\b").search


_CONNECT = TunnelReplies(b"HTTP/1.1 200 Connection established\r\n\r\n", write_refusal)
_CAPTURED = TunnelReplies(b"", lambda refusal: b"")


def accept(
    origins: UpstreamPool,
    directory: Directory,
    transparent: bool,
    tls: Callable[[], ssl.SSLContext] | None = None,
) -> Stream:
    """The protocol for a new connection. With `tls`, the proxy's own port speaks TLS."""
    return ClientConnection(origins, directory, transparent, tls).inbox.stream


class ClientConnection(Activity):
    """One connection, until a session or a relay takes it over."""

    client_info: ClientInfo
    _task: asyncio.Task[None] | None = None

    def __init__(
        self,
        origins: UpstreamPool,
        directory: Directory,
        transparent: bool,
        tls: Callable[[], ssl.SSLContext] | None,
    ) -> None:
        self.sandbox, self.deadline = None, NEVER
        self._tls = tls
        self.origins = origins
        self.gate = origins.gate
        self.inbox = BufferedReader(self.gate.limits.idle_timeout)
        self.inbox.stream.on_made = self._begin
        self.explain = _CAPTURED.explain if transparent else write_refusal
        # What to log if the client falls silent. None is for one that has said nothing.
        self._silence: Refusal | Reason | None = None
        self._directory = directory
        self._transparent = transparent

    def _begin(self) -> None:
        gate, stream = self.gate, self.inbox.stream
        address = stream.peer()
        if address is None:
            stream.abort()
            return
        self.client_info = ClientInfo(address, self._directory.by_address(address))
        self.sandbox = self.client_info.sandbox
        self.client_info.protocol = "tcp" if self._transparent else "connect"
        stream.on_lost = self._seat = ConnectionSlot(gate)
        gate.activities.add(self)
        if in_reserve(stream.raw_socket().fileno()):
            self._make_room()  # for the next one
            self._end(Refusal(Reason.TOO_MANY_CONNECTIONS), linger=False)
        elif gate.connections > gate.limits.connections and not self._make_room():
            # Lingering takes a descriptor, and those who were admitted need some to dial.
            few = gate.connections <= gate.limits.connections + _LINGERING_EXTRAS
            self._end(Refusal(Reason.TOO_MANY_CONNECTIONS), linger=few)
        else:
            gate.arrivals[self] = monotonic()
            if self._directory.has_tokens:
                gate.unclaimed[self] = None
            self.wait(None, gate.limits.head_timeout)
            self._task = gate.spawn(
                self._run(self._captured if self._transparent else self._proxied)
            )

    def _make_room(self) -> bool:
        """Or connections that never log in, or never finish a handshake, would shut all out."""
        arrivals, long_ago = self.gate.arrivals, monotonic() - _STALLED_SECONDS
        stalled = takewhile(lambda door: arrivals[door] < long_ago, arrivals)
        if oldest := next(chain(self.gate.unclaimed, stalled), None):
            oldest.stop(Refusal(Reason.TOO_MANY_CONNECTIONS))
            oldest.inbox.stream.abort()
        return oldest is not None

    async def _run(self, step: Callable[[], Awaitable[None]]) -> None:
        try:
            await step()
        except (EOFError, ConnectionError):
            self._client_left()
        except Exception as error:
            self._task = None
            self.stop(refusal_for(error))
        finally:
            if self._task in (None, asyncio.current_task()):  # else it has been sent back
                self._forget()
                self._task = None

    def _forget(self) -> None:
        self.gate.activities.discard(self)
        self.gate.unclaimed.pop(self, None)
        self.gate.arrivals.pop(self, None)

    def _client_left(self) -> None:
        """Leaving early hides neither a refusal that was due, nor a dial that had begun."""
        self.inbox.stream.close()
        silence, record = self._silence, self.gate.recorder.record
        if silence == Reason.CONNECT_TIMEOUT:
            record(self.client_info.event(Refusal(Reason.CLIENT_CLOSED)))
        elif isinstance(silence, Refusal):
            observed = self.gate.observe and self.sandbox is not None
            record(
                self.client_info.event(None, None, silence)
                if observed
                else self.client_info.event(silence)
            )

    async def _captured(self) -> None:
        host, port = original_destination(self.inbox.stream.raw_socket())
        await Tunnel(self, host, port, _CAPTURED).open()

    async def _proxied(self) -> None:
        if self._tls:
            await self._unwrap(self._tls())
        inbox = self.inbox
        if not inbox.data:
            await inbox.more()
        if inbox.data[0] == socks.VERSION:
            await serve_socks(self, self._directory.has_tokens, self._identify)
        elif inbox.data[0] < 0x20 and inbox.data[0] != 0x0D:
            raise Refusal(Reason.BAD_REQUEST, "this port speaks plain HTTP, CONNECT and SOCKS5")
        else:
            await self._http()

    async def _unwrap(self, context: ssl.SSLContext) -> None:
        """Ends the proxy port's own TLS. All that follows sees a plain socket, as ever."""
        outer, patience = self.inbox, self.gate.limits.idle_timeout
        if not outer.data:
            await outer.more()
        self.wait(Reason.HANDSHAKE_TIMEOUT, self.gate.limits.handshake_timeout)
        if outer.data[0] != TLS_HANDSHAKE:
            raise Refusal(Reason.BAD_REQUEST, "this port speaks TLS; use an https:// proxy URL")
        self.explain = _CAPTURED.explain
        await accept_tls(outer, context)
        inner = BufferedReader(patience)
        await bridge(outer, inner, patience)
        self.inbox = inner
        self.explain = write_refusal

    def admit(self) -> None:
        """Takes one of the sandbox's places, now that we know which sandbox it is."""
        if self.sandbox is None:
            raise Refusal(Reason.UNKNOWN_CLIENT)
        self.gate.require_ready()
        self._seat.claim(self.sandbox.meter)
        self.gate.unclaimed.pop(self, None)

    def leave(self) -> Callable[[bool], None]:
        """The connection lives on without its stream. Returns what to call when it ends."""
        on_lost, self.inbox.stream.on_lost = self.inbox.stream.on_lost, None
        if on_lost is None:
            raise ConnectionResetError
        return on_lost

    async def _http(self) -> None:
        inbox, client_info = self.inbox, self.client_info
        unanswered: Refusal | Reason = Reason.HEAD_TIMEOUT
        for _ in range(_MAX_CHALLENGES):
            self.wait(unanswered, self.gate.limits.head_timeout)
            request, size = await self._peek_head()
            if request.method == b"CONNECT":
                client_info.host, client_info.port = authority(request.target, None)
                if _HAS_BODY(request.fields):  # it would pass for the tunnel's first bytes
                    raise Refusal(Reason.BAD_REQUEST, "CONNECT can have no body")
            else:
                client_info.protocol = "http"
                self.explain = partial(write_refusal, method=request.method)
            login = _login(request) if self._directory.has_tokens else None
            if self._identify(login):
                break
            if not self._directory.has_tokens:
                raise Refusal(Reason.UNKNOWN_CLIENT)
            # git and Maven send a password only once they are asked, on the same connection.
            # Asking is a refusal only if no login follows.
            stays = request.method == b"CONNECT" and request.version != "1.0"
            stays = stays and not _SAYS_CLOSE(request.fields)
            last = login is not None or not stays
            self._challenge(request, log=last, stays=stays)
            unanswered = Reason.HEAD_TIMEOUT if last else Refusal(Reason.UNKNOWN_CLIENT)
            if not stays:
                inbox.stream.close(linger=True)
                return
            inbox.take(size)
        else:
            raise Refusal(Reason.UNKNOWN_CLIENT)
        if client_info.host is not None and client_info.port is not None:
            inbox.take(size)
            await Tunnel(self, client_info.host, client_info.port, _CONNECT).open()
        else:
            self.admit()
            send_back = partial(self._take_back, login)
            inbox.hand_over(Http1Server(self.origins, inbox.stream, client_info, send_back))

    def _take_back(self, login: tuple[str, str] | None, request: RequestHead, rest: bytes) -> bool:
        """A connection that began with plain requests may go on to CONNECT, or as someone else."""
        same = not self._directory.has_tokens or _login(request) in (login, None)
        if same and request.method != b"CONNECT":
            return False
        line = b"%b %b HTTP/%b" % (request.method, request.target, request.version.encode())
        self.inbox.take_back(line + request.fields + b"\r\n" + rest)
        self.client_info = ClientInfo(self.client_info.address, self.sandbox, "connect")
        self.explain = write_refusal
        self.gate.activities.add(self)
        self.wait(Reason.HEAD_TIMEOUT, self.gate.limits.head_timeout)
        self._task = self.gate.spawn(self._run(self._http))
        return True

    async def _peek_head(self) -> tuple[RequestHead, int]:
        reader = Reader(self.gate.express, self.gate.limits.head_bytes)
        fed = 0
        while True:
            reader.buffer += self.inbox.data[fed:]
            fed = len(self.inbox.data)
            try:
                if request := reader.request():
                    return request, fed - len(reader.buffer)
            except Malformed as error:
                raise refusal_of(error) from None
            if fed > 2 * self.gate.limits.head_bytes:  # empty lines count here
                raise Refusal(Reason.HEAD_TOO_LARGE)
            await self.inbox.more()

    def _challenge(self, request: RequestHead, log: bool, stays: bool) -> None:
        refusal = Refusal(Reason.UNKNOWN_CLIENT)
        if log:
            self.gate.recorder.record(self.client_info.event(refusal))
        self.inbox.stream.write(write_refusal(refusal.challenge(407), request.method, stays))

    def _identify(self, login: tuple[str, str] | None) -> bool:
        """A token outranks the address, and a wrong one does not fall back on it."""
        if login is not None and self._directory.has_tokens:
            self.sandbox = self.client_info.sandbox = self._directory.by_token(*login)
        return self.sandbox is not None

    def wait(self, silence: Refusal | Reason | None, seconds: float) -> None:
        if silence == Reason.CONNECT_TIMEOUT:  # it is the origin that we wait for
            self.gate.arrivals.pop(self, None)
        self._silence = silence
        self.deadline = monotonic() + seconds

    def expire(self) -> None:
        silence = self._silence
        self._end(Refusal(silence) if isinstance(silence, Reason) else silence)

    def drain(self) -> None:
        if self._silence is None:
            self._end(None)

    def stop(self, refusal: Refusal) -> None:
        self._end(refusal)

    def _end(self, refusal: Refusal | None, linger: bool = True) -> None:
        stream = self.inbox.stream
        self._forget()
        if self._task:
            self._task.cancel()
        try:
            if refusal:
                stream.write(self.explain(refusal))
                head = self.inbox.data[: self.gate.limits.head_bytes]
                self.gate.recorder.record(self.client_info.event(refusal, head=head))
        finally:
            stream.close(linger=linger and refusal is not None)


def _login(request: RequestHead) -> tuple[str, str] | None:
    for name, value in unpack(request.fields):
        if name.lower() == b"proxy-authorization":
            if value[:6].lower() != b"basic ":
                return "", ""
            try:
                user, _, password = b64decode(value[6:]).decode().partition(":")
            except ValueError:
                return "", ""
            return user, password
    return None
