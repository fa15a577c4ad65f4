"""Drives one HTTP request and its response. `transaction_state` has the diagram.

A transaction is one object, whose methods are in three files. Each calls only those below it:

transaction           the request, from its verdict until it has left, and the retry
transaction_response  the response, from the origin to the client
transaction_base      the data, flow control, deadlines and the end
"""

import asyncio
from collections.abc import Iterable
from functools import partial
from time import monotonic

from gatekeeper.broker.sources import Pending
from gatekeeper.exchange.client_info import ClientInfo
from gatekeeper.exchange.message import Fields, RequestHead
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.limits import KIB
from gatekeeper.policy import Policy
from gatekeeper.proxy.activities import (
    NEVER,
    RESTART,
    revoke_if_forbidden,
)
from gatekeeper.proxy.approval import approve_request
from gatekeeper.proxy.held_body import HeldBody, Progress
from gatekeeper.proxy.interfaces import AddonSteps, OriginSide
from gatekeeper.proxy.large_body import LARGE_BODY_BYTES, LargeBodySender
from gatekeeper.proxy.message_sender import MessageSender
from gatekeeper.proxy.offload import read_body_in_thread
from gatekeeper.proxy.secrets import fetch_secrets
from gatekeeper.proxy.transaction_response import ResponseSteps
from gatekeeper.proxy.transaction_state import TransactionState
from gatekeeper.reasons import Reason

# This much of a body is taken before there is an origin, and is kept in case of a retry.
_QUEUE_BYTES = 64 * KIB
# The slowest body of this size takes a few milliseconds to read. Prompts are read much faster.
_PARSE_ON_LOOP_BYTES, _PARSE_PROMPT_ON_LOOP_BYTES = 2 * KIB, 32 * KIB
_PARSE_UNSHARED_BYTES = 128 * KIB  # The only sandbox of a gate can delay nobody but itself.
_IDEMPOTENT = frozenset({b"GET", b"HEAD", b"OPTIONS", b"PUT", b"DELETE"})
_PARSE_SECONDS = 60
_SECRET_SECONDS = 60
# A body of unknown size may be a stream that ends only after the response has begun.
_HOLD_STREAM_SECONDS = 1

# Every request meets these, and a global is found much faster than an enum's member.
_JUDGING = TransactionState.JUDGING
_AWAITING_RESPONSE = TransactionState.AWAITING_RESPONSE
_FINISHING_UPLOAD = TransactionState.FINISHING_UPLOAD
_DONE = TransactionState.DONE


class HttpTransaction(ResponseSteps):
    __slots__ = ()

    # The verdict, and the request's body.

    def start(self) -> None:
        """Also fills in the request's framing, by which the session reads the body."""
        self._gate.activities.add(self)
        try:
            self.exchange.judge()
            self._client_body_ended = self.request.length == 0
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
        self._origin_body_ended = request.length == 0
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
        if self._client_body_ended or self.state is _DONE:
            return
        self.exchange.sent += len(data)
        self.request.expects_continue = False  # The client has stopped waiting for a 100.
        self._client_body_ended = last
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
        self._origin_body_ended = last
        if (meter := exchange.sandbox.meter) and not self._needs_addons():
            meter.send(len(data))
        if self._held:
            self._hold(self._held, data)
            return
        if self._queue is not None:
            self._queue.append(data)
            self._queued_bytes += len(data)
        elif exchange.upload_search:
            exchange.upload_search.feed(data)
        if origin is None:
            self.pause_body(self._queued_bytes >= _QUEUE_BYTES)
            return
        if self._queued_bytes > _QUEUE_BYTES and self._queue is not None:
            exchange.forget_body(self._queue)
            self._queue = None
        if swapper := exchange.swapper:
            if not isinstance(self._sender, MessageSender):
                self._sender = MessageSender(self, swapper, partial(self._gate.spawn, payer=self))
            self._sender.put(data, last)
        else:
            origin.send_body(data, last, exchange.request_trailers)
        self.deadline = RESTART
        self._finish_if_uploaded()

    def note_secrets(self, names: Iterable[str]) -> None:
        """Takes the secrets of a WebSocket message that is about to leave."""
        assert self.exchange.swapper is not None
        used = self.exchange.swapper.used
        if new := [name for name in names if name not in used]:
            used.update(dict.fromkeys(new))
            if self.event_id:
                self.log_open()

    def apply_new_policy(self) -> None:
        revoke_if_forbidden(self)

    def _hold(self, held: HeldBody, data: bytes) -> None:
        if not self.exchange.verdict.may_stop_holding:
            self.deadline = RESTART
        self._after_holding(held, held.add(data, self._origin_body_ended))

    def _after_holding(self, held: HeldBody, progress: Progress) -> None:
        self.charge(0 if progress is Progress.ALLOWED else held.data.tell())
        if progress is Progress.NEEDS_MORE:
            return
        body, self._held = held.data.getvalue(), None
        reader = self.exchange.verdict.prompt_reader
        on_loop = _PARSE_PROMPT_ON_LOOP_BYTES if reader else _PARSE_ON_LOOP_BYTES
        if not self.account.has_neighbours:
            on_loop, reader = _PARSE_UNSHARED_BYTES, None
        if progress is Progress.ALLOWED:
            self._queue, self._queued_bytes = [body], len(body)
            self._allowed(None)
        elif (
            len(body) > on_loop
            or self.exchange.inflates
            or (reader and not reader.read_ahead(body))
        ):
            parse = partial(self._parse_in_thread, body, self.exchange.sandbox.policy)
            self._wait(TransactionState.PARSING_BODY, _PARSE_SECONDS, parse)
        else:
            self.exchange.read_body(body)
            self._allowed(body)

    def expire(self) -> None:
        if self._held and not self._held.refusal and self.exchange.verdict.may_stop_holding:
            self._after_holding(self._held, Progress.ALLOWED)
        else:
            super().expire()

    async def _parse_in_thread(self, body: bytes, policy: Policy) -> None:
        exchange = self.exchange
        await read_body_in_thread(exchange, body)
        self.state, self._task = _JUDGING, None
        if exchange.sandbox.policy is not policy:  # `review` passed over it while it was parsed.
            revoke_if_forbidden(self)
        self._allowed(body)

    # The way from an allowed request to the origin.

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
            addons.request_body(b"".join(self._queue), self._client_body_ended)
        self._queue, self._queued_bytes, self._origin_paused = [], 0, False

    async def _await_approval(self, body: bytes | None) -> None:
        try:
            await approve_request(self._gate, self.exchange, body)
        except Refusal as refusal:
            if refusal.status != 200 or self._origin_body_ended:
                raise
            # git reads a refusal only once it has sent its whole pack.
            self.state, self._held = TransactionState.HOLDING_BODY, HeldBody(self.exchange.verdict)
            self._held.refusal, self.deadline = refusal, RESTART
        self._task = None
        self.pause_body(False)
        if self._held is None:
            self._allowed(body)

    async def _await_secret(self, pending: Pending, body: bytes | None) -> None:
        await asyncio.wait([pending.done])
        self._task = None
        self.pause_body(False)
        self._allowed(body)

    async def _connect(self) -> None:
        origin = await self._upstream.open(self.exchange)
        self._task, self._origin = None, origin
        # The policy may have changed during the dial, so the address is checked once more.
        if origin.address is not None:
            self.exchange.verdict.check_address(origin.address)
        self.pause_body(False)
        self._send(origin)

    def _send(self, origin: OriginSide) -> None:
        self.state, self.deadline, self._origin = _AWAITING_RESPONSE, RESTART, origin
        self.exchange.mark_sent()
        if self.event_id:
            self.log_open()
        origin.send_head(self._upstream_request, self)
        if self._upstream_request.length != 0 and (self._queue or self._origin_body_ended):
            queued = b"".join(self._queue or ())
            if self._origin_body_ended and len(queued) > LARGE_BODY_BYTES:
                self._sender = LargeBodySender(queued, self.account, self.send_piece)
                self._sender.send_next()
            else:
                origin.send_body(queued, self._origin_body_ended, self.exchange.request_trailers)
        if self._origin_paused:
            origin.pause(True)

    def send_piece(self, piece: bytes, last: bool) -> None:
        assert self._origin is not None  # The sender is cancelled when the origin goes.
        self.deadline = RESTART
        if last:
            self._sender = None
        try:
            self._origin.send_body(piece, last, self.exchange.request_trailers)
            self._finish_if_uploaded()
        except Exception as error:
            self.crashed(error)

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
            if self._sender:
                self._cancel_sender(self._sender)
            origin.release()
            self._wait(
                TransactionState.CONNECTING, self._gate.limits.connect_timeout, self._connect
            )
            return
        if origin.reused and self.state is _AWAITING_RESPONSE:
            self._upstream.distrust(self.exchange.verdict.dialled)
        self.origin_failed(Refusal(Reason.UPSTREAM_CLOSED))
