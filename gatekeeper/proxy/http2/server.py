"""An HTTP/2 connection with the sandbox."""

from time import monotonic
from typing import Any

from h2.errors import ErrorCodes
from hyperframe.frame import GoAwayFrame

from gatekeeper.exchange.client_info import ClientInfo
from gatekeeper.exchange.message import NO_FIELDS, Headers, RequestHead, ResponseHead
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.limits import KIB, MIB
from gatekeeper.net.stream import Stream
from gatekeeper.proxy.activities import NEVER, RESTART
from gatekeeper.proxy.errors import refusal_for
from gatekeeper.proxy.http2.endpoint import EndpointState, Http2Endpoint, Http2Stream
from gatekeeper.proxy.http2.fields import lowered, read_request, read_trailers
from gatekeeper.proxy.http2.pool import MultiplexedPool
from gatekeeper.proxy.mitm.http2 import H2Connection
from gatekeeper.proxy.pool import UpstreamPool
from gatekeeper.proxy.session import Session
from gatekeeper.proxy.transaction import HttpTransaction
from gatekeeper.proxy.transaction_base import send_refusal
from gatekeeper.reasons import Reason

_WINDOW = 4 * MIB
_FRAME_SIZE = 16 * KIB
_STREAM_BYTES = 14 * KIB  # This was measured for an empty stream, with its state on both legs.


class ClientStream(Http2Stream):
    """The client's side of one transaction. It outlives that until its backlog has been sent."""

    transaction: HttpTransaction | None = None
    _received = 0

    def on_data(self, data: bytes) -> None:
        self._received += len(data)
        if self.transaction and data:
            length = self.transaction.request.length
            if length is not None and self._received > length:
                raise Refusal(Reason.BAD_REQUEST, "its body is longer than it said")
            self.transaction.request_body(data, self._received == length)

    def on_end(self, trailers: Headers | None) -> None:
        if not self.transaction:
            return
        if self.transaction.request.length not in (None, self._received):
            raise Refusal(Reason.BAD_REQUEST, "its body is not as long as it said")
        try:
            fields = read_trailers(trailers) if trailers else None
        except ValueError:
            raise Refusal(Reason.BAD_REQUEST, "its trailers are malformed") from None
        self.transaction.request_body(b"", True, fields)

    def on_reset(self, code: int) -> None:
        self.stop(Refusal(Reason.CLIENT_CLOSED))

    def on_congestion(self, full: bool) -> None:
        if self.transaction:
            self.transaction.client_congested(full)

    def check_congestion(self) -> None:
        super().check_congestion()
        if self.transaction is None and not self.backlog:
            # This also asks the client to send no more of its body (RFC 9113 section 8.1).
            self.close(ErrorCodes.NO_ERROR)

    def crashed(self, error: Exception) -> None:
        self.stop(refusal_for(error))

    def stop(self, refusal: Refusal) -> None:
        if self.transaction:
            self.transaction.stop(refusal)
        else:
            self.abort(at_once=True)

    # The transaction calls these, and `send_body` and `pause`.

    def send_interim(self, response: ResponseHead) -> None:
        self._send(response, False)

    def send_head(self, response: ResponseHead) -> None:
        self._send(response, response.length == 0 and not response.trailers_may_follow)

    def _send(self, response: ResponseHead, last: bool) -> None:
        if self.writable:
            status = (b":status", b"%d" % response.status)
            self.write_head([status, *lowered(response.fields)], last)

    def finish(self) -> None:
        self.transaction = None
        self.pause(False)
        self.check_congestion()
        if self.backlog:
            self.endpoint.on_stream_closed()  # The connection's deadline now covers the backlog.

    def abort(self, at_once: bool) -> None:
        self.transaction = None
        self.close(ErrorCodes.INTERNAL_ERROR)

    def end_without_close_notify(self) -> None:
        self.abort(at_once=False)  # HTTP/2 has no way to leave a body's end in doubt.


class Http2Server(Http2Endpoint[ClientStream], Session):
    def __init__(self, pool: UpstreamPool, stream: Stream, client_info: ClientInfo) -> None:
        Session.__init__(self, pool.gate, stream, client_info)
        self.state = EndpointState.OPEN
        self.streams = {}
        self.h2 = H2Connection(False, _WINDOW, _FRAME_SIZE, self.gate.limits.head_bytes)
        self._pool = MultiplexedPool(pool)
        self._last_stream_id = 0  # It is set on entering GOING_AWAY.
        self._timing_head = False  # The deadline is that of a header block which has begun.
        self.flush()

    def received(self, data: bytes) -> None:
        super().received(data)
        if self.h2.in_head and not self._timing_head:
            self._timing_head = True
            self.deadline = monotonic() + self.gate.limits.head_timeout

    def buffered(self) -> int:
        transactions = (each.transaction for each in self.streams.values())
        own = super().buffered() + _STREAM_BYTES * len(self.streams)
        return own + sum(each.buffered() for each in transactions if each)

    def on_head(self, event: Any) -> None:
        self._timing_head = False
        client = self.streams[event.stream_id] = ClientStream(self, event.stream_id)
        if self.state is EndpointState.GOING_AWAY and client.id > self._last_stream_id:
            client.close(ErrorCodes.REFUSED_STREAM)
            return
        try:
            request = read_request(event.headers, event.stream_ended is not None)
        except ValueError:
            self._refuse_malformed(client, event.headers)
            return
        self.deadline = NEVER
        transaction = HttpTransaction(self.gate, self._pool, self.client_info, client, request)
        client.transaction = transaction
        transaction.start()

    def _refuse_malformed(self, client: ClientStream, fields: Headers) -> None:
        refusal = Refusal(Reason.BAD_REQUEST)
        self.record(refusal, b"\n".join(value for _, value in fields))
        method = b"HEAD" if (b":method", b"HEAD") in fields else b""
        send_refusal(client, RequestHead(method, b"", "2", NO_FIELDS), refusal)

    def on_goaway(self, last_stream_id: int) -> None:
        """The client will close the connection itself, once it has its responses."""

    def on_stream_closed(self) -> None:
        if not (self.busy or self._timing_head):
            self.deadline = RESTART
        if self.state is EndpointState.GOING_AWAY and not self.streams:
            self.close(linger=True)

    def on_violation(self, too_large: bool) -> None:
        self.stop(Refusal(Reason.HEAD_TOO_LARGE if too_large else Reason.BAD_REQUEST))

    def ended(self, clean: bool) -> None:
        self.lost()

    def lost(self) -> None:
        self.state = EndpointState.CLOSED
        self.stop(Refusal(Reason.CLIENT_CLOSED))

    def congested(self, full: bool) -> None:
        # A client that does not read must not make us queue answers to its pings.
        self.stream.pause(full)
        super().congested(full)

    @property
    def busy(self) -> bool:
        return any(client.transaction for client in self.streams.values())

    def unregister(self) -> None:
        super().unregister()
        self._pool.close()
        self.h2.stream_buffers.clear()  # h2 has reference cycles, which would keep these.

    def _send_goaway(self) -> None:
        if self.state is EndpointState.OPEN:
            self.state = EndpointState.GOING_AWAY
            self._last_stream_id = self.h2.highest_inbound_stream_id
            # The frame is written directly, because h2 would end the streams that are under way.
            self.stream.write(GoAwayFrame(last_stream_id=self._last_stream_id).serialize())

    def expire(self) -> None:
        if self._timing_head and self.h2.in_head:
            self.stop(Refusal(Reason.HEAD_TIMEOUT))
        elif self._timing_head or self.busy:  # The header block was trailers, and has ended.
            self._timing_head, self.deadline = False, NEVER if self.busy else RESTART
        else:
            self._send_goaway()
            self.close()

    def drain(self) -> None:
        self._send_goaway()
        if not self.streams:
            self.close()

    def stop(self, refusal: Refusal) -> None:
        routine = refusal.reason in (Reason.SHUTDOWN, Reason.CLIENT_CLOSED)
        if not (self.busy or self.stream.closed or routine):
            self.record(refusal)
        try:
            for client in list(self.streams.values()):
                client.stop(refusal)
            self._send_goaway()
        finally:
            self.close(linger=True)
