"""What every state of an HTTP transaction has: its data, flow control, deadlines and end."""

import asyncio
from collections.abc import Awaitable, Callable
from time import monotonic

from gatekeeper.audit.event import Event
from gatekeeper.exchange.client_info import ClientInfo
from gatekeeper.exchange.exchange import Exchange, RequestStage
from gatekeeper.exchange.message import RequestHead
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.limits import KIB
from gatekeeper.net.shares import Account
from gatekeeper.proxy.activities import (
    OPEN_LINE_SECONDS,
    RESTART,
    AuditedActivity,
)
from gatekeeper.proxy.gate import Gate
from gatekeeper.proxy.held_body import HeldBody
from gatekeeper.proxy.interfaces import AddonSteps, ClientSide, OriginSide, Upstream
from gatekeeper.proxy.large_body import LargeBodySender
from gatekeeper.proxy.message_sender import MessageSender
from gatekeeper.proxy.transaction_state import TransactionState
from gatekeeper.reasons import Reason

_OWN_BYTES = 4 * KIB
_HEAD_COPIES = 4
_ORPHANED_UPLOAD_SECONDS = 30
# In these states a task has a deadline. The value is the reason for refusing when it passes.
_TASK_TIMEOUTS = {
    TransactionState.PARSING_BODY: Reason.OVERLOADED,
    TransactionState.AWAITING_SECRET: Reason.SECRET_UNAVAILABLE,
    TransactionState.CONNECTING: Reason.CONNECT_TIMEOUT,
}

# Every request meets these, and a global is found much faster than an enum's member.
_JUDGING = TransactionState.JUDGING
_SENDING_RESPONSE = TransactionState.SENDING_RESPONSE
_FINISHING_UPLOAD = TransactionState.FINISHING_UPLOAD
_DONE = TransactionState.DONE


class TransactionBase(AuditedActivity):
    __slots__ = (
        *("_addons", "_charged_bytes", "_client", "_client_body_ended", "_gate", "_held"),
        *("_interim_count", "_origin", "_origin_body_ended", "_origin_paused", "_queue"),
        *("_queued_bytes", "_response_length", "_retried", "_sender", "_task", "_upstream"),
        *("_upstream_request", "exchange", "request", "state"),
    )

    _upstream_request: RequestHead  # It holds the real secrets.
    _response_length: int | None  # It is set from SENDING_RESPONSE on.

    def __init__(
        self,
        gate: Gate,
        upstream: Upstream,
        client_info: ClientInfo,
        client: ClientSide,
        request: RequestHead,
    ) -> None:
        sandbox = self.sandbox = client_info.sandbox
        assert sandbox is not None
        self.state = _JUDGING
        self.deadline = RESTART
        self.request = request  # This stays the client's head, even if an addon replaces it.
        self.exchange = Exchange(client_info, sandbox, request, gate.limits, gate.observe)
        self.open_line_at, self.event_id = self.exchange.started + OPEN_LINE_SECONDS, None
        self._gate, self._upstream, self._client = gate, upstream, client
        self._held: HeldBody | None = None  # It is set in HOLDING_BODY.
        self._task: asyncio.Task[None] | None = None  # It is set in the states that `_wait` enters.
        self._addons: AddonSteps | None = None  # It is set from REQUEST_HOOKS on.
        self._origin: OriginSide | None = None  # It is set from AWAITING_RESPONSE until released.
        # It is set while a large body leaves, or WebSocket messages that must be read.
        self._sender: LargeBodySender | MessageSender | None = None
        # The body waits here for an origin, and then stays for as long as a retry is possible.
        self._queue: list[bytes] | None = []
        self._queued_bytes = self._charged_bytes = self._interim_count = 0
        # These two differ only where addons stand between the client and the origin.
        self._client_body_ended = self._origin_body_ended = False
        self._retried = False
        self._origin_paused = False  # It also applies to an origin that is yet to be connected.

    @property
    def account(self) -> Account:
        return self._gate.account(self.exchange.sandbox)

    def buffered(self) -> int:
        head = len(self.request.target) + len(self.request.fields)
        # A body grows when its placeholders are swapped.
        queued = max(self._queued_bytes, len(self._queue[0])) if self._queue else 0
        body = max(self._gate.budget.held_by(self), queued) + self.exchange.action_bytes
        readers = filter(None, (self.exchange.scrubber, self.exchange.upload_search))
        return _OWN_BYTES + _HEAD_COPIES * head + body + sum(each.buffered for each in readers)

    # Flow control. Where there are addons, their queues stand between the two sides.

    def client_congested(self, full: bool) -> None:
        if self._addons:
            self._addons.pause_response(full)
        else:
            self.pause_origin(full)

    def origin_congested(self, full: bool) -> None:
        if self._sender:
            self._sender.pause(full)
            if self.exchange.swapper:
                return  # Its sender pauses the client.
        self.pause_body(full)
        self._finish_if_uploaded()

    def pause_body(self, paused: bool) -> None:
        if self._addons:
            self._addons.pause_request(paused)
        else:
            self._client.pause(paused)

    def pause_client(self, paused: bool) -> None:
        self._client.pause(paused)

    def pause_origin(self, paused: bool) -> None:
        self._origin_paused = paused
        if self._origin is not None:
            self._origin.pause(paused)

    def charge(self, size: int) -> None:
        """Sets this transaction's share of the memory budget to `size`."""
        self._gate.budget.charge(self.exchange.sandbox, self, size - self._charged_bytes)
        self._charged_bytes = size

    # Waiting, deadlines and changes of policy.

    def _wait(
        self, state: TransactionState, seconds: float, step: Callable[[], Awaitable[None]]
    ) -> None:
        async def run() -> None:
            try:
                await step()
            except Exception as error:
                self._task = None
                self.crashed(error)

        self.state, self.deadline = state, monotonic() + seconds
        self._task = self._gate.spawn(run(), self)

    def _awaits_first_byte(self) -> bool:
        return self._client_body_ended and self.exchange.status is None

    def timeout(self) -> float:
        limits = self._gate.limits
        return limits.first_byte_timeout if self._awaits_first_byte() else limits.idle_timeout

    def expire(self) -> None:
        reason = Reason.FIRST_BYTE_TIMEOUT if self._awaits_first_byte() else Reason.IDLE_TIMEOUT
        self.stop(Refusal(_TASK_TIMEOUTS.get(self.state, reason)))

    def review_work(self, most: int) -> int:
        is_parsing = self.state is TransactionState.PARSING_BODY
        return 0 if is_parsing else self.exchange.review_work(most)

    def review(self) -> None:
        # While the body is parsed, a thread is using the verdict. The review follows that.
        if self.state is not TransactionState.PARSING_BODY:
            self.exchange.review(self._origin.address if self._origin else None)

    def log_open(self) -> None:
        self._gate.recorder.record(self.open_line(self.event_so_far()))

    def event_so_far(self) -> Event:
        event = self.exchange.event(None)
        event.id = self.event_id
        if self.exchange.stage is not RequestStage.SENT and self.exchange.status is None:
            event.verdict = event.reason = "pending"
        return event

    # The end.

    def release_origin(self) -> None:
        origin, self._origin = self._origin, None
        if origin is not None:
            if self._sender:
                self._cancel_sender(self._sender)
            origin.release()
            if self._addons:
                self._addons.pause_request(False)

    def _cancel_sender(self, sender: LargeBodySender | MessageSender) -> None:
        sender.cancel()
        self._sender = None

    def _origin_has_request(self) -> bool:
        origin = self._origin
        return origin is None or (self._origin_body_ended and not (self._sender or origin.unsent))

    def _finish_if_uploaded(self) -> None:
        if self.state is _FINISHING_UPLOAD and self._client_body_ended:
            if self._origin_has_request():
                self._finish()
            elif self._origin and not self._sender:
                self.charge(self._origin.unsent)

    def _finish(self) -> None:
        self._end(None)
        self._client.finish()

    def stop(self, refusal: Refusal) -> None:
        state, exchange, client = self.state, self.exchange, self._client
        client_left = refusal.reason == Reason.CLIENT_CLOSED
        if state is _FINISHING_UPLOAD:
            if client_left and self._client_body_ended:
                # The client has sent and received everything, so the origin may still finish.
                self.deadline = monotonic() + min(_ORPHANED_UPLOAD_SECONDS, self.timeout())
                return
            self._end(None if client_left else refusal)
            client.abort(at_once=False)
        elif state is _SENDING_RESPONSE:
            # Addons may be halfway through a WebSocket message, which a frame of ours would break.
            if not (client_left or self._addons) and (frames := exchange.closing_frames(refusal)):
                self._end(refusal)
                client.send_body(frames, True)
                client.finish()
                return
            # Closing is how a WebSocket ends, and a client that has a response's last byte need
            # not wait for HTTP/2's END_STREAM.
            has_all = exchange.status == 101 or exchange.received == self._response_length
            self._end(None if client_left and has_all else refusal)
            stalled = refusal.reason == Reason.IDLE_TIMEOUT
            client.abort(at_once=refusal.verdict == "deny" or client_left or stalled)
        elif state is _DONE:
            return
        elif client_left:
            self._end(refusal)
            client.abort(at_once=True)
        else:
            if self._addons:
                self._addons.redact(refusal)
            exchange.status = refusal.status
            self._end(refusal)
            # Where a malformed request ends is not known, so no request may follow it.
            self.request.close |= refusal.reason in (Reason.BAD_REQUEST, Reason.INTERNAL_ERROR)
            send_refusal(client, self.request, refusal)

    def _end(self, refusal: Refusal | None) -> None:
        self.state = _DONE
        self._gate.activities.discard(self)
        if self._charged_bytes:
            self.charge(0)
        if self._task:
            self._task.cancel()
            self._task = None  # This breaks a reference cycle that would keep a held body.
        if self._held:
            refusal, self._held = self._held.refusal or refusal, None
        self.release_origin()
        event = self.exchange.event(refusal)
        event.id = self.event_id
        if self._addons:
            self._addons.close(event, refusal)
        self._gate.recorder.record(event)


def send_refusal(client: ClientSide, request: RequestHead, refusal: Refusal) -> None:
    grpc = request.version == "2" and b"\ncontent-type: application/grpc" in request.fields
    response, body = refusal.answer(grpc, request.fields)
    if request.method == b"HEAD":
        response.length, body = 0, b""
    client.send_head(response)
    client.send_body(body, True)
    client.finish()
