"""Carries bytes unread between the client's socket and the origin's."""

import asyncio
import socket
from collections.abc import Callable
from time import monotonic

from gatekeeper.audit.event import Event
from gatekeeper.exchange.client_info import ClientInfo
from gatekeeper.exchange.connection import review_relay, site_in_force
from gatekeeper.exchange.events import connection_event, note_approval
from gatekeeper.exchange.refusal import Approval, Refusal
from gatekeeper.net.sockets import reset_on_close, unsent_in_kernel
from gatekeeper.policy import Site
from gatekeeper.proxy.activities import OPEN_LINE_SECONDS, RESTART, AuditedActivity
from gatekeeper.proxy.errors import refusal_for
from gatekeeper.proxy.gate import Gate
from gatekeeper.proxy.splice import Burst, Copier, CopyState
from gatekeeper.reasons import Reason

_DESCRIPTORS = 4  # These are two sockets, and the pipe that it holds while a peer does not read.
_IDLE_BYTES = 4096
_POLL_SECONDS = 0.1


class Relay(AuditedActivity):
    """It closes in order once both directions have ended. Any other end resets both sockets."""

    def __init__(
        self,
        gate: Gate,
        client_info: ClientInfo,
        site: Site,
        address: str | None,
        waived: Refusal | None,
        sockets: tuple[socket.socket, socket.socket],
        approval: Approval | None = None,
    ) -> None:
        self.sandbox, self.deadline = client_info.sandbox, RESTART
        self._gate, self._client_info, self._site = gate, client_info, site
        self._address, self._waived, self._sockets = address, waived, sockets
        self._approval, self._started = approval, monotonic()
        self.open_line_at, self.event_id = self._started + OPEN_LINE_SECONDS, None
        client, origin = sockets
        assert self.sandbox is not None
        account = self._account = gate.account(self.sandbox)
        meter, burst = self.sandbox.meter, Burst()
        self._upload = Copier(client, origin, self._on_step, meter, burst, account)
        self._download = Copier(origin, client, self._on_step, None, burst, account)

    def start(self, first: bytes, on_close: Callable[[bool], None]) -> None:
        """`first` is what has already been read from the client."""
        self._gate.activities.add(self)
        self._account.hold(self, _DESCRIPTORS)
        self._on_close = on_close
        for sock in self._sockets:  # Neither peer may take a killed gate for the stream's end.
            reset_on_close(sock, True)
        try:
            self.review()  # The policy may have changed during the dial.
            if self.sandbox and self.sandbox.meter:
                self.sandbox.meter.send(len(first))
        except Exception as error:
            self.crashed(error)
            return
        self._upload.start(first)
        if self in self._gate.activities:
            self._download.start(b"")

    def _on_step(self, error: Exception | None) -> None:
        if error is not None:
            # A reset is an ordinary way for a peer to end a connection, so it is no failure.
            self._close(None if isinstance(error, OSError) else refusal_for(error), reset=True)
        elif self._upload.state is self._download.state is CopyState.ENDED:
            self._close_once_sent(0)
        else:
            self.deadline = RESTART

    def _close_once_sent(self, before: int) -> None:
        """After a close, the kernel would send the rest of an upload in spite of a revocation."""
        if left := unsent_in_kernel(self._sockets[1]):
            if left != before:
                self.deadline = RESTART
            loop = asyncio.get_running_loop()
            loop.call_later(_POLL_SECONDS, self._account.run, lambda: self._close_once_sent(left))
        else:
            self._close(None, reset=False)

    def memory(self) -> int:
        return _IDLE_BYTES + self._upload.buffered + self._download.buffered

    def evict(self, error: Exception) -> None:
        self.crashed(error)

    def timeout(self) -> float:
        return self._gate.limits.idle_timeout

    def expire(self) -> None:
        self.stop(Refusal(Reason.IDLE_TIMEOUT))

    def review(self) -> None:
        assert self.sandbox is not None
        if self._approval and not site_in_force(self.sandbox, self._site, False).decision.allowed:
            self._approval.require_in_force()
        self._site = site_in_force(self.sandbox, self._site, self._approval is not None)
        review_relay(self._site, self._address, self._gate.observe)

    def log_open(self) -> None:
        self._gate.recorder.record(self.open_line(self.event_so_far()))

    def event_so_far(self) -> Event:
        return self._event(None)

    def stop(self, refusal: Refusal) -> None:
        self._close(refusal, reset=True)

    def _event(self, refusal: Refusal | None) -> Event:
        event = connection_event(self._client_info, refusal, self._site.decision.rule, self._waived)
        event.id = self.event_id
        if self._approval:
            note_approval(event, self._approval)
        event.bytes_sent, event.bytes_received = self._upload.count, self._download.count
        event.duration_ms = round((monotonic() - self._started) * 1000, 2)
        return event

    def _close(self, refusal: Refusal | None, reset: bool) -> None:
        gate = self._gate
        if self not in gate.activities:
            return
        gate.activities.discard(self)
        self._account.release(self)
        self._on_close(reset)
        self._upload.stop()
        self._download.stop()
        for sock in self._sockets:
            if not reset:
                reset_on_close(sock, False)
            sock.close()
        event = self._event(refusal)
        del self._upload, self._download  # This frees their pipes, with any bytes still in them.
        gate.recorder.record(event)
