"""A client's connection, from its acceptance until a session or a relay takes it over."""

import asyncio
import ssl
from collections.abc import Awaitable, Callable
from enum import IntEnum, auto
from functools import partial

from gatekeeper.exchange.client_info import ClientInfo
from gatekeeper.exchange.events import connection_event
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.identity import Directory
from gatekeeper.net.buffered_reader import BufferedReader
from gatekeeper.net.descriptors import in_reserve
from gatekeeper.net.shares import Account, create_task
from gatekeeper.net.stream import Stream
from gatekeeper.proxy.activities import NEVER, RESTART, Activity
from gatekeeper.proxy.admission import ConnectionSlot
from gatekeeper.proxy.errors import refusal_for
from gatekeeper.proxy.pool import UpstreamPool
from gatekeeper.reasons import Reason

TLS_HANDSHAKE = 22  # This is the first byte of a ClientHello's record.

Handler = Callable[["ClientConnection"], Awaitable[None]]
RefusalWriter = Callable[[Refusal], bytes]
ProxyLogin = tuple[str, str]


class Phase(IntEnum):
    """What the connection is waiting for.

        ACCEPTED ──> PROXY_TLS                              on a port that speaks TLS
           │<───────────┘
           ├──> READING_HEAD ─────┬──> a plain HTTP request ──> (HTTP/1 session)
           ├──> SOCKS_HANDSHAKE   │
           │ captured  │          │ CONNECT
           v           v          v
           the target is judged ──────────────────────┐
           v                                          │
        SNIFFING ──> HTTP ──> (HTTP/1 session)        │
           ├──> neither HTTP nor TLS ─────────────────┤
           v                                          │
        TLS_HANDSHAKE ──> the name is judged ─────────┤
           v                                          ├──> AWAITING_APPROVAL
        (HTTP/1 or HTTP/2 session)                    v<──────────┘
                                                   DIALLING ──> (relay)

    An ssh:// or postgres:// rule leads to LOGIN in place of DIALLING, and then to its session.

    The step in brackets takes the connection over. A refusal closes it in any phase. An HTTP/1
    session of plain requests hands it back to READING_HEAD for a CONNECT or a new login.
    """

    ACCEPTED = auto()
    PROXY_TLS = auto()
    SOCKS_HANDSHAKE = auto()
    READING_HEAD = auto()
    SNIFFING = auto()
    TLS_HANDSHAKE = auto()
    AWAITING_APPROVAL = auto()  # It comes before DIALLING, if only a person can allow the relay.
    DIALLING = auto()
    LOGIN = auto()


# Each of these reasons is also the name of the limit that sets the time.
_TIMEOUTS = {
    Phase.ACCEPTED: Reason.HEAD_TIMEOUT,
    Phase.PROXY_TLS: Reason.HANDSHAKE_TIMEOUT,
    Phase.SOCKS_HANDSHAKE: Reason.HANDSHAKE_TIMEOUT,
    Phase.READING_HEAD: Reason.HEAD_TIMEOUT,
    Phase.SNIFFING: Reason.HANDSHAKE_TIMEOUT,
    Phase.TLS_HANDSHAKE: Reason.HANDSHAKE_TIMEOUT,
    Phase.LOGIN: Reason.HANDSHAKE_TIMEOUT,
    Phase.DIALLING: Reason.CONNECT_TIMEOUT,
}
# A slow origin or person does not make a client a stalled one.
_WAITS_FOR_OTHERS = {Phase.AWAITING_APPROVAL, Phase.DIALLING}


def write_nothing(refusal: Refusal) -> bytes:
    return b""


async def accept_tls(reader: BufferedReader, context: ssl.SSLContext, hint: str) -> None:
    try:
        await reader.stream.start_tls(context, hello=reader.take())
    except OSError as error:
        cause = getattr(error, "reason", None) or "closed"
        raise Refusal(Reason.CLIENT_TLS_FAILED, f"{cause}; {hint}") from None


class ClientConnection(Activity):
    client_info: ClientInfo  # It is set by `begin`.

    def __init__(
        self, pool: UpstreamPool, directory: Directory, write_refusal: RefusalWriter
    ) -> None:
        self.sandbox, self.deadline = None, NEVER
        self.phase = Phase.ACCEPTED
        self.pool, self.gate, self.directory = pool, pool.gate, directory
        self.reader = BufferedReader(self.gate.limits.idle_timeout, self.gate.accepting)
        # On a TLS port, the reader's stream runs inside these.
        self.outer_streams: tuple[Stream, ...] = ()
        self.write_refusal = write_refusal  # Each handler sets it for the protocol that it speaks.
        self._due_refusal: Refusal | None = None
        self._task: asyncio.Task[None] | None = None

    @property
    def account(self) -> Account:
        return self.reader.stream.account

    def _choose_account(self) -> None:
        """Until a client has been identified, its address has an account."""
        gate, sandbox = self.gate, self.sandbox
        address = self.client_info.address
        account = gate.account(sandbox) if sandbox else gate.scheduler.account(address)
        self.reader.stream.move_to(account)
        for stream in self.outer_streams:
            stream.move_to(account)

    def begin(self, handler: Handler, captured: bool) -> None:
        gate, stream = self.gate, self.reader.stream
        address = stream.peer()
        if address is None:
            stream.abort()
            return
        self.sandbox = self.directory.by_address(address)
        self.client_info = ClientInfo(address, self.sandbox, "tcp" if captured else "connect")
        self._choose_account()
        self._slot = ConnectionSlot(gate.recorder)
        stream.on_lost = self._slot.release
        descriptor = stream.raw_socket().fileno()
        if gate.admission.admit(self, descriptor, anonymous=self.directory.has_tokens):
            self.run(handler, Phase.ACCEPTED)
        else:
            linger = gate.admission.may_linger and not in_reserve(descriptor)
            self._close(Refusal(Reason.TOO_MANY_CONNECTIONS), linger)

    def run(self, handler: Handler, phase: Phase) -> None:
        self.gate.activities.add(self)
        self.enter(phase)
        self._task = create_task(self._run(handler), self)

    async def _run(self, handler: Handler) -> None:
        try:
            await handler(self)
        except (EOFError, ConnectionError):
            self._client_left()
        except Exception as error:
            self._task = None
            self.stop(refusal_for(error))
        finally:
            # If a session has already handed the connection back, a new task is running it.
            if self._task in (None, asyncio.current_task()):
                self._unregister()
                self._task = None

    # For the handlers.

    def enter(self, phase: Phase, due_refusal: Refusal | None = None) -> None:
        """`due_refusal` is logged if the client leaves or falls silent during this phase."""
        self.phase, self._due_refusal = phase, due_refusal
        # The wait for a person has a timer of its own.
        self.deadline = RESTART if phase in _TIMEOUTS else NEVER
        if phase in _WAITS_FOR_OTHERS:
            self.gate.admission.handshaking.pop(self, None)

    def identify_by_address(self, address: str) -> None:
        """A load balancer has said that this is the client's address."""
        self.client_info.address = address
        self.sandbox = self.client_info.sandbox = self.directory.by_address(address)
        self._choose_account()

    def identify(self, login: ProxyLogin | None) -> bool:
        """A token takes precedence over the address, even if the token is wrong."""
        if login is not None and self.directory.has_tokens:
            self.sandbox = self.client_info.sandbox = self.directory.by_token(*login)
            self._choose_account()
        return self.sandbox is not None

    def charge_to_sandbox(self) -> None:
        """Counts the connection against the quota of its sandbox, which must be known by now."""
        if self.sandbox is None:
            raise Refusal(Reason.UNKNOWN_CLIENT)
        if self.sandbox.suspended:
            raise Refusal(Reason.SUSPENDED)
        self.gate.admission.require_ready()
        self._slot.claim(self.sandbox.meter)
        self.gate.capacity.require_descriptor(self.account, self.gate.admission.connections)
        self.gate.admission.anonymous.pop(self, None)

    def take_close_callback(self) -> Callable[[bool], None]:
        """Returns what a relay must call when it ends, in place of the stream that it replaces."""
        on_lost, self.reader.stream.on_lost = self.reader.stream.on_lost, None
        if on_lost is None:
            raise ConnectionResetError
        return on_lost

    # The end.

    def timeout(self) -> float:
        seconds: float = getattr(self.gate.limits, _TIMEOUTS[self.phase])
        return seconds

    def expire(self) -> None:
        if self.phase is Phase.ACCEPTED:
            self._close(None)  # A client that has sent nothing has not been refused anything.
        else:
            self._close(self._due_refusal or Refusal(_TIMEOUTS[self.phase]))

    def drain(self) -> None:
        if self.phase is Phase.ACCEPTED:
            self._close(None)

    def stop(self, refusal: Refusal) -> None:
        self._close(refusal)

    def evict(self) -> None:
        self._close(Refusal(Reason.TOO_MANY_CONNECTIONS))
        self.reader.stream.abort()

    def _client_left(self) -> None:
        """A client cannot hide a due refusal, or a dial that has begun, by leaving early."""
        self.reader.stream.close()
        event, record = partial(connection_event, self.client_info), self.gate.recorder.record
        if self.phase is Phase.DIALLING:
            record(event(Refusal(Reason.CLIENT_CLOSED)))
        elif refusal := self._due_refusal:
            waived = self.gate.observe and self.sandbox is not None
            record(event(None, waived=refusal) if waived else event(refusal))

    def _close(self, refusal: Refusal | None, linger: bool = True) -> None:
        stream = self.reader.stream
        self._unregister()
        if self._task:
            self._task.cancel()
        try:
            if refusal:
                stream.write(self.write_refusal(refusal))
                head = self.reader.data[: self.gate.limits.head_bytes]
                self.gate.recorder.record(connection_event(self.client_info, refusal, head=head))
        finally:
            stream.close(linger=linger and refusal is not None)

    def _unregister(self) -> None:
        self.gate.activities.discard(self)
        self.gate.admission.forget(self)
