"""Drives one HTTP request and its response. `transaction_state` has the diagram."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from time import monotonic

from gatekeeper.audit.event import Event
from gatekeeper.broker.sources import Pending
from gatekeeper.exchange.client_info import ClientInfo
from gatekeeper.exchange.exchange import Exchange, RequestStage
from gatekeeper.exchange.message import NO_FIELDS, Fields, RequestHead, ResponseHead
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.limits import KIB, MIB
from gatekeeper.net.shares import Account
from gatekeeper.policy import Policy
from gatekeeper.proxy.activities import (
    NEVER,
    OPEN_LINE_SECONDS,
    RESTART,
    AuditedActivity,
    revoke_if_forbidden,
)
from gatekeeper.proxy.approval import approve_request
from gatekeeper.proxy.gate import Gate
from gatekeeper.proxy.held_body import HeldBody, Progress
from gatekeeper.proxy.interfaces import AddonSteps, ClientSide, OriginSide, Upstream
from gatekeeper.proxy.offload import run_in_thread
from gatekeeper.proxy.secrets import fetch_secrets
from gatekeeper.proxy.transaction_state import TransactionState
from gatekeeper.reasons import Reason

# This much of a body is taken before there is an origin, and is kept in case of a retry.
_QUEUE_BYTES = 64 * KIB
# The slowest body of this size takes a few milliseconds to read. Prompts are read much faster.
_PARSE_ON_LOOP_BYTES, _PARSE_PROMPT_ON_LOOP_BYTES = 2 * KIB, 32 * KIB
_PARSE_UNSHARED_BYTES = 128 * KIB  # The only sandbox of a gate can delay nobody but itself.
# A larger body is sent in pieces, because all at once it would be copied and hold up the loop.
_SEND_AT_ONCE_BYTES, _SEND_PIECE_BYTES = 8 * MIB, 512 * KIB
_OWN_BYTES = 4 * KIB
_HEAD_COPIES = 4
_IDEMPOTENT = frozenset({b"GET", b"HEAD", b"OPTIONS", b"PUT", b"DELETE"})
_MAX_INTERIM = 1000
_PARSE_SECONDS = 60
_SECRET_SECONDS = 60
# A body of unknown size may be a stream that ends only after the response has begun.
_HOLD_STREAM_SECONDS = 1
_ORPHANED_UPLOAD_SECONDS = 30
# In these states a task runs. The value is the reason for refusing if it takes too long.
_TASK_TIMEOUTS = {
    TransactionState.PARSING_BODY: Reason.OVERLOADED,
    TransactionState.AWAITING_SECRET: Reason.SECRET_UNAVAILABLE,
    TransactionState.CONNECTING: Reason.CONNECT_TIMEOUT,
}


# Every request meets these, and a global is found much faster than an enum's member.
_JUDGING = TransactionState.JUDGING
_AWAITING_RESPONSE = TransactionState.AWAITING_RESPONSE
_SENDING_RESPONSE = TransactionState.SENDING_RESPONSE
_FINISHING_UPLOAD = TransactionState.FINISHING_UPLOAD
_DONE = TransactionState.DONE


class HttpTransaction(AuditedActivity):
    __slots__ = (
        *("_addons", "_body_ended", "_charged", "_client", "_client_ended", "_gate", "_held"),
        *("_interim", "_origin", "_origin_paused", "_queue", "_queued", "_response_length"),
        *("_origin_full", "_unsent"),
        *("_retried", "_task", "_upstream", "_upstream_request", "exchange", "request", "state"),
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
        self.open_line_at, self.event_id = monotonic() + OPEN_LINE_SECONDS, None
        self.request = request  # This stays the client's head, even if an addon replaces it.
        self.exchange = Exchange(client_info, sandbox, request, gate.limits, gate.observe)
        self._gate, self._upstream, self._client = gate, upstream, client
        self._held: HeldBody | None = None  # It is set in HOLDING_BODY.
        self._task: asyncio.Task[None] | None = None  # It is set in the states that `_wait` enters.
        self._addons: AddonSteps | None = None  # It is set from REQUEST_HOOKS on.
        self._origin: OriginSide | None = None  # It is set from AWAITING_RESPONSE until released.
        self._queue: list[bytes] | None = []  # It is None once a retry is no longer possible.
        self._charged = self._queued = self._interim = 0
        # These say that the client's body, and the body for the origin, have ended. They differ
        # only where addons stand between the two.
        self._client_ended = self._body_ended = False
        self._retried = self._origin_paused = self._origin_full = False
        self._unsent: memoryview | None = None  # This is the rest of a large held body.

    @property
    def account(self) -> Account:
        return self._gate.account(self.exchange.sandbox)

    def buffered(self) -> int:
        head = len(self.request.target) + len(self.request.fields)
        body = max(self._gate.budget.held_by(self), self._queued if self._queue else 0)
        scrubber = self.exchange.scrubber
        return _OWN_BYTES + _HEAD_COPIES * head + body + (scrubber.buffered if scrubber else 0)

    # The request.

    def start(self) -> None:
        """Also fills in the request's framing, by which the session reads the body."""
        self._gate.activities.add(self)
        try:
            self.exchange.judge()
            self._client_ended = self.request.length == 0
            self._head_judged()
        except Exception as error:
            self.crashed(error)

    def replace_request(self, request: RequestHead, client_info: ClientInfo) -> None:
        """Ends REQUEST_HOOKS. What the addons have made goes the same way as any request."""
        self.state = _JUDGING
        self.exchange.judge_replacement(request, client_info)
        self._head_judged()

    def _head_judged(self) -> None:
        exchange = self.exchange
        request = exchange.request
        self._gate.admission.require_ready()
        if (meter := exchange.sandbox.meter) and not self._needs_addons():
            meter.request()
            meter.send(len(request.target) + len(request.fields), request.length or 0)
        self._body_ended = request.length == 0
        if not exchange.verdict.body_uses:
            self._allowed(None)
            return
        self.state, self._held = TransactionState.HOLDING_BODY, HeldBody(exchange.verdict)
        if exchange.verdict.may_stop_holding:
            self.deadline = monotonic() + _HOLD_STREAM_SECONDS
        if request.expects_continue:
            self.deliver_continue()

    def _needs_addons(self) -> bool:
        """Says whether the request hooks are still to come. Quotas count only what follows them."""
        addons = self._gate.addons
        return bool(
            addons and self._addons is None and addons.covers(self.exchange.verdict.site.host)
        )

    def request_body(self, data: bytes, last: bool, trailers: Fields | None = None) -> None:
        """Takes a piece of the client's body. Only the last can have trailers."""
        if self._client_ended or self.state is _DONE:
            return
        self.exchange.sent += len(data)
        self.request.expects_continue = False  # The client has stopped waiting for a 100.
        self._client_ended = last
        try:
            if trailers:
                self._keep_trailers(trailers)
            if self._addons is None:
                self.forward_body(data, last)
                return
            self._addons.request_body(data, last)
            if self._task is None:  # Progress by the client does not extend a task's deadline.
                self.deadline = RESTART
            self._finish_if_uploaded()
        except Exception as error:
            self.crashed(error)

    def _keep_trailers(self, trailers: Fields) -> None:
        if self._addons or self._needs_addons():
            return  # They would leave without the addons having seen them.
        if meter := self.exchange.sandbox.meter:
            meter.send(len(trailers))
        self.exchange.read_request_trailers(trailers)

    def forward_body(self, data: bytes, last: bool) -> None:
        """Holds, queues or sends a piece of the body for the origin."""
        exchange, origin = self.exchange, self._origin
        if origin is None and not (self._held or self._task):
            return  # The origin has been released, so nobody wants the rest.
        self._body_ended = last
        if (meter := exchange.sandbox.meter) and not self._needs_addons():
            meter.send(len(data))
        if self._held:
            self._hold(self._held, data)
            return
        if self._queue is not None:
            self._queue.append(data)
            self._queued += len(data)
        if origin is None:
            self._pause_body(self._queued >= _QUEUE_BYTES)
            return
        if self._queued > _QUEUE_BYTES:
            self._queue = None
        if swapper := exchange.swapper:
            used = len(swapper.used)
            data = swapper.feed(data)
            if self.event_id and len(swapper.used) > used:
                self.log_open()
            self._charge(swapper.messages.held)
        origin.send_body(data, last, exchange.request_trailers)
        self.deadline = RESTART
        self._finish_if_uploaded()

    def _hold(self, held: HeldBody, data: bytes) -> None:
        if not self.exchange.verdict.may_stop_holding:
            self.deadline = RESTART
        self._after_holding(held, held.add(data, self._body_ended))

    def _after_holding(self, held: HeldBody, progress: Progress) -> None:
        self._charge(0 if progress is Progress.ALLOWED else held.data.tell())
        if progress is Progress.NEEDS_MORE:
            return
        body, self._held = held.data.getvalue(), None
        is_prompt = self.exchange.verdict.prompt_reader is not None
        on_loop = _PARSE_PROMPT_ON_LOOP_BYTES if is_prompt else _PARSE_ON_LOOP_BYTES
        if not self.account.has_neighbours:
            on_loop = _PARSE_UNSHARED_BYTES
        if progress is Progress.ALLOWED:
            self._queue, self._queued = [body], len(body)
            self._allowed(None)
        elif len(body) > on_loop or self.exchange.inflates:
            parse = partial(self._parse_in_thread, body, self.exchange.sandbox.policy)
            self._wait(TransactionState.PARSING_BODY, _PARSE_SECONDS, parse)
        else:
            self.exchange.read_body(body)
            self._allowed(body)

    async def _parse_in_thread(self, body: bytes, policy: Policy) -> None:
        exchange = self.exchange
        await run_in_thread(exchange.sandbox, partial(exchange.read_body, body))
        self.state, self._task = _JUDGING, None
        if exchange.sandbox.policy is not policy:  # `review` passed over it while it was parsed.
            revoke_if_forbidden(self)
        self._allowed(body)

    def _allowed(self, body: bytes | None) -> None:
        """Goes on with an allowed request. `body` is given if all of it was held."""
        gate, exchange = self._gate, self.exchange
        if exchange.verdict.uncovered and not exchange.verdict.approval:
            ask = partial(self._await_approval, body)
            self._wait(TransactionState.AWAITING_APPROVAL, NEVER, ask)
            return
        if gate.addons and self._needs_addons():
            self._begin_addons(gate.addons.begin(self, body))
            return
        try:
            secrets = fetch_secrets(gate.secret_store, exchange.verdict)
        except Pending as pending:
            resume = partial(self._await_secret, pending, body)
            self._wait(TransactionState.AWAITING_SECRET, _SECRET_SECONDS, resume)
            return
        self._upstream_request, body = exchange.build_upstream_request(secrets, body)
        if body:
            self._queue = [body]
        if origin := self._upstream.take(exchange, self._upstream_request.method in _IDEMPOTENT):
            self._send(origin)
        else:
            self._wait(TransactionState.CONNECTING, gate.limits.connect_timeout, self._connect)

    def _begin_addons(self, addons: AddonSteps) -> None:
        self.state, self.deadline, self._addons = TransactionState.REQUEST_HOOKS, RESTART, addons
        addons.pause_response(self._origin_paused)
        if self._queue:
            addons.request_body(b"".join(self._queue), self._client_ended)
        self._queue, self._queued, self._origin_paused = [], 0, False

    async def _await_approval(self, body: bytes | None) -> None:
        try:
            await approve_request(self._gate, self.exchange, body)
        except Refusal as refusal:
            if refusal.status != 200 or self._body_ended:
                raise
            # git reads a refusal only once it has sent its whole pack.
            self.state, self._held = TransactionState.HOLDING_BODY, HeldBody(self.exchange.verdict)
            self._held.refusal, self.deadline = refusal, RESTART
        self._task = None
        self._pause_body(False)
        if self._held is None:
            self._allowed(body)

    async def _await_secret(self, pending: Pending, body: bytes | None) -> None:
        await asyncio.wait([pending.done])
        self._task = None
        self._pause_body(False)
        self._allowed(body)

    async def _connect(self) -> None:
        origin = await self._upstream.open(self.exchange)
        self._task, self._origin = None, origin
        # The policy may have changed during the dial, so the address is checked once more.
        if origin.address is not None:
            self.exchange.verdict.check_address(origin.address)
        self._pause_body(False)
        self._send(origin)

    def _send(self, origin: OriginSide) -> None:
        self.state, self.deadline, self._origin = _AWAITING_RESPONSE, RESTART, origin
        self.exchange.mark_sent()
        if self.event_id:
            self.log_open()
        origin.send_head(self._upstream_request, self)
        if self._upstream_request.length != 0 and (self._queue or self._body_ended):
            queued = b"".join(self._queue or ())
            if self._body_ended and len(queued) > _SEND_AT_ONCE_BYTES:
                self._unsent, self._origin_full = memoryview(queued), False
                self._send_piece()
            else:
                origin.send_body(queued, self._body_ended, self.exchange.request_trailers)
        if self._origin_paused:
            origin.pause(True)

    def _send_piece(self) -> None:
        if not (self._unsent and self._origin) or self._origin_full:
            return
        piece, rest = self._unsent[:_SEND_PIECE_BYTES], self._unsent[_SEND_PIECE_BYTES:]
        self._unsent, self.deadline = rest or None, RESTART
        try:
            self._origin.send_body(bytes(piece), not rest, self.exchange.request_trailers)
            if rest:
                self.account.run_soon(self._send_piece)
            else:
                self._finish_if_uploaded()
        except Exception as error:
            self.crashed(error)

    # The response, as it comes from the origin.

    def response_head(self, response: ResponseHead) -> None:
        sent_body, self._queue = self._queue if self._body_ended else None, None
        self.deadline = RESTART
        self.exchange.read_response(response, sent_body)
        if response.status < 200 and response.status != 101:
            self._interim += 1
            if self._interim > _MAX_INTERIM:
                raise Refusal(Reason.BAD_RESPONSE, "its interim responses do not end")
            self.request.expects_continue &= response.status != 100
            self._client.send_interim(response)
        elif not ((held := self.exchange.token_response) and held.holds_head):
            self._pass_head(response)

    def _pass_head(self, response: ResponseHead) -> None:
        if self._addons is None:
            self.deliver_head(response)
        else:
            self.state = TransactionState.RESPONSE_HOOKS
            self._body_ended &= response.status != 101
            self._addons.response_head(response)

    def response_body(self, data: bytes, last: bool, trailers: Fields | None = None) -> None:
        exchange = self.exchange
        if exchange.token_response:
            if (sealed := self._hold_for_sealing(data, last)) is None:
                return
            data = sealed
        elif exchange.scrubber:
            data = exchange.scrubber.feed(data, last)
        trailers = trailers and exchange.read_trailers(trailers)
        if self._addons is None:
            self.deliver_body(data, last, trailers)
            return
        self.deadline = RESTART
        self._addons.response_body(data, last, trailers)
        if last and self._origin_has_request():
            self.release_origin()  # The connection need not wait for the response hooks.

    def _hold_for_sealing(self, data: bytes, last: bool) -> bytes | None:
        """Returns None while a response is held. Then its head goes on, and this is its body."""
        exchange, held = self.exchange, self.exchange.token_response
        assert held is not None
        self.deadline = RESTART
        body = exchange.seal_tokens(data, last)
        if body is None or self._charged:
            self._charge(len(held.held) if body is None else 0)
        if body is None:
            return None
        body = exchange.scrubber.feed(body, last) if exchange.scrubber else body
        if held.holds_head:
            self._pass_head(held.head)
        return None if self.state is _DONE else body

    def response_ended_without_close_notify(self) -> None:
        exchange = self.exchange
        if not exchange.token_response:
            data = exchange.scrubber.feed(b"", True) if exchange.scrubber else b""
        elif (sealed := self._hold_for_sealing(b"", True)) is None:
            return
        else:
            data = sealed
        if self._addons is None:
            self.deliver_body(data, False)
            self.deliver_end_without_close_notify()
        else:
            self.release_origin()
            self._addons.response_ended_without_close_notify(data)

    def origin_closed(self, unprocessed: bool) -> None:
        origin = self._origin
        if origin is None:
            return
        if self.state is _FINISHING_UPLOAD:
            self._finish()
            return
        # An idle connection may close just as it is used. Only a request that is safe to
        # repeat is sent again (RFC 9110 section 9.2.2).
        safe = unprocessed or (origin.reused and self._upstream_request.method in _IDEMPOTENT)
        if safe and self._queue is not None and not self._retried:
            self._retried, self._origin = True, None
            origin.release()
            self._wait(
                TransactionState.CONNECTING, self._gate.limits.connect_timeout, self._connect
            )
            return
        if origin.reused and self.state is _AWAITING_RESPONSE:
            self._upstream.distrust(self.exchange.verdict.dialled)
        self.origin_failed(Refusal(Reason.UPSTREAM_CLOSED))

    def origin_failed(self, refusal: Refusal) -> None:
        responding = self.state in (TransactionState.RESPONSE_HOOKS, _SENDING_RESPONSE)
        if self._addons and responding and refusal.verdict == "error":
            self.release_origin()
            self._addons.response_failed(refusal)
        else:
            self.stop(refusal)

    def release_origin(self) -> None:
        origin, self._origin = self._origin, None
        if origin is not None:
            origin.release()
            if self._addons:
                self._addons.pause_request(False)

    # The response, as it goes to the client.

    def deliver_continue(self) -> None:
        self._client.send_interim(ResponseHead(100, b"Continue", "1.1", NO_FIELDS))

    def deliver_head(self, response: ResponseHead) -> None:
        self.state, self.deadline = _SENDING_RESPONSE, RESTART
        self.exchange.status, self._response_length = response.status, response.length
        if self._charged and not self._unsent:
            self._charge(0)
        if response.status == 101:  # The client's frames now flow as if they were a body.
            self._client_ended = self._body_ended = False
        self._client.send_head(response)

    def deliver_body(self, data: bytes, last: bool, trailers: Fields | None = None) -> None:
        self.exchange.received += len(data)
        self._client.send_body(data, last, trailers)
        if not last:
            self.deadline = RESTART
        elif self._client_ended and self._origin_has_request():
            self._finish()
        elif wants_the_rest(self.request, self.exchange.status or 0):
            self.state = _FINISHING_UPLOAD
            self._finish_if_uploaded()
        else:
            self._finish()

    def deliver_end_without_close_notify(self) -> None:
        self._end(None)
        self._client.end_without_close_notify()

    # Flow control. Where there are addons, their queues stand between the two sides.

    def client_congested(self, full: bool) -> None:
        if self._addons:
            self._addons.pause_response(full)
        else:
            self.pause_origin(full)

    def origin_congested(self, full: bool) -> None:
        self._origin_full = full
        if self._unsent and not full:
            self.account.run_soon(self._send_piece)
        self._pause_body(full)
        self._finish_if_uploaded()

    def _pause_body(self, paused: bool) -> None:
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

    def _charge(self, size: int) -> None:
        """Sets this transaction's share of the memory budget to `size`."""
        self._gate.budget.charge(self.exchange.sandbox, self, size - self._charged)
        self._charged = size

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
        return self._client_ended and self.exchange.status is None

    def timeout(self) -> float:
        limits = self._gate.limits
        return limits.first_byte_timeout if self._awaits_first_byte() else limits.idle_timeout

    def expire(self) -> None:
        if self._held and not self._held.refusal and self.exchange.verdict.may_stop_holding:
            self._after_holding(self._held, Progress.ALLOWED)
            return
        reason = Reason.FIRST_BYTE_TIMEOUT if self._awaits_first_byte() else Reason.IDLE_TIMEOUT
        self.stop(Refusal(_TASK_TIMEOUTS.get(self.state, reason)))

    def review(self) -> None:
        if (
            self.state is not TransactionState.PARSING_BODY
        ):  # In that state, a thread is using the verdict.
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

    def _origin_has_request(self) -> bool:
        origin = self._origin
        return origin is None or (self._body_ended and not (self._unsent or origin.unsent))

    def _finish_if_uploaded(self) -> None:
        if self.state is _FINISHING_UPLOAD and self._client_ended:
            if self._origin_has_request():
                self._finish()
            elif self._origin and not self._unsent:
                self._charge(self._origin.unsent)

    def _finish(self) -> None:
        self._end(None)
        self._client.finish()

    def stop(self, refusal: Refusal) -> None:
        state, exchange, client = self.state, self.exchange, self._client
        client_left = refusal.reason == Reason.CLIENT_CLOSED
        if state is _FINISHING_UPLOAD:
            if client_left and self._client_ended:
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
        self.state, self._unsent = _DONE, None
        self._gate.activities.discard(self)
        if self._charged:
            self._charge(0)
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


def wants_the_rest(request: RequestHead, status: int) -> bool:
    """Says whether an origin that answers before the body has ended still gets the rest of it."""
    return 200 <= status < 300 and not request.expects_continue
