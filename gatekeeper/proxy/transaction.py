"""Drives one exchange between the sandbox and an origin."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from time import monotonic

from gatekeeper.audit.event import Event
from gatekeeper.broker.sources import Pending
from gatekeeper.exchange.client_info import ClientInfo
from gatekeeper.exchange.exchange import Exchange
from gatekeeper.exchange.message import NO_FIELDS, Fields, RequestHead, ResponseHead
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.limits import KIB
from gatekeeper.policy import Policy
from gatekeeper.proxy.aside import aside
from gatekeeper.proxy.gate import MOVED, OPEN_LINE_SECONDS, Activity, open_line, review
from gatekeeper.proxy.pool import UpstreamPool
from gatekeeper.proxy.secrets import fetch_secrets
from gatekeeper.proxy.sides import ClientSide, OriginSide
from gatekeeper.reasons import Reason

# So much of a body is taken before there is an origin, and kept in case it must be sent again.
_QUEUE_BYTES = 64 * KIB
_IDEMPOTENT = frozenset({b"GET", b"HEAD", b"OPTIONS", b"PUT", b"DELETE"})
_MAX_INTERIM = 1000
_TAIL_SECONDS = 30  # for the end of an upload whose client has left
_SECRET_SECONDS = 60
_READ_AT_ONCE_BYTES = 128 * KIB
_READING_SECONDS = 60


class HttpTransaction(Activity):
    __slots__ = (
        *("_charged", "_client", "_client_full", "_exchange", "_gate", "_held", "_interim"),
        *("_origin", "_origins", "_over", "_queue", "_queued", "_request_done", "_response_done"),
        *("_refusal", "_retried", "_task", "_waiting_for", "_wire"),
        *("_response_length", "event_id", "open_line_at"),
    )

    _wire: RequestHead
    _waiting_for: Reason  # while there is a task

    def __init__(
        self,
        origins: UpstreamPool,
        client_info: ClientInfo,
        client: ClientSide,
        request: RequestHead,
    ) -> None:
        gate = self._gate = origins.gate
        sandbox = self.sandbox = client_info.sandbox
        assert sandbox is not None
        self.deadline = MOVED
        self.open_line_at = monotonic() + OPEN_LINE_SECONDS
        self.event_id: str | None = None
        self._response_length: int | None = None
        self._origins = origins
        self._client = client
        self._exchange = Exchange(client_info, sandbox, request, gate.limits, gate.observe)
        self._origin: OriginSide | None = None
        self._task: asyncio.Task[None] | None = None
        self._held: bytearray | None = None
        self._refusal: Refusal | None = None  # it waits for the end of the request
        self._charged = 0
        self._queue: list[bytes] | None = []
        self._queued = self._interim = 0
        self._request_done = self._response_done = self._over = False
        self._retried = self._client_full = False

    def start(self) -> None:
        gate, exchange = self._gate, self._exchange
        gate.activities.add(self)
        try:
            exchange.judge()
            gate.require_ready()
            if meter := exchange.sandbox.meter:
                request = exchange.request
                meter.request()
                head = len(request.target) + len(request.fields)
                meter.send(head, request.length or 0)
            self._request_done = exchange.request.length == 0
            if not exchange.holds:
                self._forward(None)
                return
            self._held = bytearray()
            if exchange.request.expects_continue:
                self._client.send_interim(ResponseHead(100, b"Continue", "1.1", NO_FIELDS))
        except Exception as error:
            self.crashed(error)

    # From the client.

    def request_body(self, data: bytes, last: bool) -> None:
        if self._over or self._request_done:
            return
        self._exchange.sent += len(data)
        self._exchange.request.expects_continue = False  # it is not waiting
        self._request_done = last
        try:
            if meter := self._exchange.sandbox.meter:
                meter.send(len(data))
            if self._held is not None:
                self._hold(self._held, data)
                return
            origin = self._origin
            if self._queue is not None:
                self._queue.append(data)
                self._queued += len(data)
            if origin is None:
                self._client.pause(self._queued >= _QUEUE_BYTES)
                return
            if self._queued > _QUEUE_BYTES:
                self._queue = None
            if swapper := self._exchange.swapper:
                used = len(swapper.used)
                data = swapper.feed(data)
                if self.event_id and len(swapper.used) > used:
                    self.log_open()
                self._charge(swapper.messages.held)
            origin.send_body(data, last)
            self.deadline = MOVED
            if self._response_done:
                self._finish_once_sent()
        except Exception as error:
            self.crashed(error)

    def _charge(self, size: int) -> None:
        """Makes `size` our share of the gate's held bytes."""
        self._gate.hold(self.sandbox, size - self._charged)
        self._charged = size

    def _hold(self, held: bytearray, data: bytes) -> None:
        self.deadline = MOVED
        try:
            enough = not self._refusal and self._exchange.read_start(data, self._request_done)
        except Refusal as refusal:
            if refusal.status != 200:
                raise
            self._refusal = refusal
        if self._refusal:
            # git reads its report only once it has sent the whole pack, which goes nowhere.
            if self._request_done:
                raise self._refusal
            return
        if enough:
            held += data
            self._held, self._queue, self._queued = None, [bytes(held)], len(held)
            self._charge(0)
            self._forward(None)
            return
        self._exchange.check_held(len(held) + len(data))
        self._charge(len(held) + len(data))
        held += data
        if self._request_done:
            body, self._held = bytes(held), None
            if len(body) > _READ_AT_ONCE_BYTES or self._exchange.inflates:
                read = partial(self._read_aside, body, self._exchange.sandbox.policy)
                self._defer(Reason.OVERLOADED, _READING_SECONDS, read)
            else:
                self._exchange.read_body(body)
                self._forward(body)

    async def _read_aside(self, body: bytes, policy: Policy) -> None:
        """A body can be made slow to parse. `policy` is the one that it was last judged by."""
        exchange = self._exchange
        await aside(exchange.sandbox, partial(exchange.read_body, body))
        self._task = None
        if exchange.sandbox.policy is not policy:
            review(self)
        self._forward(body)

    def client_congested(self, full: bool) -> None:
        self._client_full = full
        if self._origin is not None:
            self._origin.pause(full)

    # To the origin.

    def _forward(self, body: bytes | None) -> None:
        try:
            self._wire, body = self._build_upstream_request(body)
        except Pending as pending:
            self._defer(
                Reason.SECRET_UNAVAILABLE,
                _SECRET_SECONDS,
                partial(self._forward_later, pending, body),
            )
            return
        if body:
            self._queue = [body]
        origin = self._origins.take(self._exchange, self._wire.method in _IDEMPOTENT)
        if origin is None:
            self._dial()
        else:
            self._send(origin)

    def _build_upstream_request(self, body: bytes | None) -> tuple[RequestHead, bytes | None]:
        secrets = fetch_secrets(self._gate.vault, self._exchange.verdict)
        return self._exchange.build_upstream_request(secrets, body)

    async def _forward_later(self, pending: Pending, body: bytes | None) -> None:
        await asyncio.wait([pending.done])
        self._task = None
        self._client.pause(False)
        self._forward(body)

    def _dial(self) -> None:
        self._defer(Reason.CONNECT_TIMEOUT, self._gate.limits.connect_timeout, self._dial_and_send)

    async def _dial_and_send(self) -> None:
        origin = await self._origins.open(self._exchange)
        self._task, self._origin = None, origin
        # The policy may have changed meanwhile, and only now is the address known.
        if origin.address is not None:
            self._exchange.check_address(origin.address)
        self._client.pause(False)
        self._send(origin)

    def _send(self, origin: OriginSide) -> None:
        self._origin = origin
        self._exchange.mark_sent()
        if self.event_id:
            self.log_open()
        self.deadline = MOVED
        origin.send_head(self._wire, self)
        if self._wire.length != 0 and (self._queue or self._request_done):
            origin.send_body(b"".join(self._queue or ()), self._request_done)
        if self._client_full:
            origin.pause(True)

    # From the origin. A refusal that these raise comes back through `stop`.

    def response_head(self, response: ResponseHead) -> None:
        exchange = self._exchange
        self._queue = None
        exchange.read_response(response)
        if response.status < 200 and response.status != 101:
            self._interim += 1
            if self._interim > _MAX_INTERIM:
                raise Refusal(Reason.BAD_RESPONSE, "its interim responses do not end")
            exchange.request.expects_continue &= response.status != 100
            self._client.send_interim(response)
        else:
            if self._charged:
                self._charge(0)
            exchange.status, self._response_length = response.status, response.length
            if response.status == 101:
                self._request_done = False
            self._client.send_head(response)
        self.deadline = MOVED

    def response_body(self, data: bytes, last: bool, trailers: Fields | None = None) -> None:
        exchange = self._exchange
        if exchange.scrubber:
            data = exchange.scrubber.feed(data, last)
        exchange.received += len(data)
        self._client.send_body(data, last, trailers and exchange.read_trailers(trailers))
        if not last:
            self.deadline = MOVED
        elif self._request_done and not (self._origin and self._origin.unsent):
            self._finish()
        elif wants_the_rest(exchange.request, exchange.status or 0):
            self._response_done = True
            self._finish_once_sent()
        else:
            self._finish()

    def response_unannounced(self) -> None:
        data = self._exchange.scrubber.feed(b"", True) if self._exchange.scrubber else b""
        self._exchange.received += len(data)
        self._client.send_body(data, False)
        self._end(None)
        self._client.end_unannounced()

    def origin_congested(self, full: bool) -> None:
        self._client.pause(full)
        if self._response_done:
            self._finish_once_sent()

    def origin_left(self, unprocessed: bool) -> None:
        origin = self._origin
        if self._over or origin is None:
            return
        if self._response_done:
            self._finish()
            return
        # An idle connection may close just as it is used. Only a request that is safe to
        # repeat is sent again (RFC 9110 section 9.2.2).
        safe = unprocessed or (origin.reused and self._wire.method in _IDEMPOTENT)
        if safe and self._queue is not None and not self._retried:
            self._retried, self._origin = True, None
            origin.release()
            self._dial()
        else:
            if origin.reused and self._exchange.status is None:
                self._origins.distrust(self._exchange.dialled)
            self.stop(Refusal(Reason.UPSTREAM_CLOSED))

    # The end.

    def _defer(self, overdue: Reason, seconds: float, step: Callable[[], Awaitable[None]]) -> None:
        """Carries on in a task. `overdue` is the reason for refusing if that takes too long."""

        async def run() -> None:
            try:
                await step()
            except Exception as error:
                self._task = None
                self.crashed(error)

        self._waiting_for, self.deadline = overdue, monotonic() + seconds
        self._task = self._gate.spawn(run())

    def _timer(self) -> Reason:
        if self._task:
            return self._waiting_for
        waiting = self._request_done and self._exchange.status is None
        return Reason.FIRST_BYTE_TIMEOUT if waiting else Reason.IDLE_TIMEOUT

    def patience(self) -> float:
        seconds: float = getattr(self._gate.limits, self._timer())
        return seconds

    def expire(self) -> None:
        self.stop(Refusal(self._timer()))

    def review(self) -> None:
        if not (
            self._task and self._waiting_for == Reason.OVERLOADED
        ):  # else once the body is read
            self._exchange.review(self._origin.address if self._origin else None)

    def _finish_once_sent(self) -> None:
        """The origin has answered early, and reads on."""
        if self._request_done and self._origin:
            if unsent := self._origin.unsent:
                self._charge(unsent)
            else:
                self._finish()

    def _finish(self) -> None:
        self._end(None)
        self._client.finish()

    def stop(self, refusal: Refusal) -> None:
        if self._over:
            return
        exchange, client = self._exchange, self._client
        gone = refusal.reason == Reason.CLIENT_CLOSED
        if gone and self._response_done and self._request_done:
            # It has done its part, and the origin is still taking the end.
            self.deadline = monotonic() + min(_TAIL_SECONDS, self.patience())
            return
        # In HTTP/2 the end of a response can follow its last byte, and need not be waited for.
        has_all = exchange.status == 101 or exchange.received == self._response_length
        if not gone and (frames := exchange.closing_frames(refusal)):
            self._end(refusal)
            client.send_body(frames, True)
            client.finish()
        elif self._response_done or (gone and has_all):
            # Only an upload that the origin had already answered, or a WebSocket, was left.
            self._end(None if gone else refusal)
            client.cut(at_once=not self._response_done)
        elif gone or exchange.status is not None:
            self._end(refusal)
            client.cut(
                at_once=refusal.verdict == "deny" or gone or refusal.reason == Reason.IDLE_TIMEOUT
            )
        else:
            response, body = refusal.answer(exchange.is_grpc(), exchange.request.fields)
            exchange.status = refusal.status
            self._end(refusal)
            # Where a malformed request ends is not known, so nothing may follow it.
            exchange.request.close |= refusal.reason in (Reason.BAD_REQUEST, Reason.INTERNAL_ERROR)
            if exchange.request.method == b"HEAD":
                response.length, body = 0, b""
            client.send_head(response)
            client.send_body(body, True)
            client.finish()

    def _end(self, refusal: Refusal | None) -> None:
        gate = self._gate
        self._over = True
        gate.activities.discard(self)
        if self._charged:
            self._charge(0)
        if self._task:
            self._task.cancel()
            self._task = None  # or the two would keep each other, and a held body, alive
        origin, self._origin = self._origin, None
        if origin is not None:
            origin.release()
        event = self._exchange.event(self._refusal or refusal)
        event.id = self.event_id
        self._record(event)

    def log_open(self) -> None:
        event = open_line(self._exchange.event(None), self.event_id)
        if self._origin is None:
            event.verdict = event.reason = "pending"
        self.event_id = event.id
        self._gate.recorder.record(event)

    def _record(self, event: Event) -> None:
        self._gate.recorder.record(event)


def wants_the_rest(request: RequestHead, status: int) -> bool:
    """Whether an origin that answers before the body has ended still gets the rest of it."""
    return 200 <= status < 300 and not request.expects_continue
