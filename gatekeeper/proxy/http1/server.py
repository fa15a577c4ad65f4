"""The sandbox's side of an HTTP/1 connection: one request at a time, in order."""

from collections.abc import Callable
from time import monotonic

from gatekeeper.exchange.client_info import ClientInfo
from gatekeeper.exchange.message import Fields, RequestHead, ResponseHead
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.limits import KIB
from gatekeeper.net.stream import Stream
from gatekeeper.proxy.gate import MOVED, NEVER
from gatekeeper.proxy.http1.reader import UNTIL_CLOSE, Reader
from gatekeeper.proxy.http1.syntax import Malformed, TooLarge, TooLong, write_chunk
from gatekeeper.proxy.pool import UpstreamPool
from gatekeeper.proxy.session import Session
from gatekeeper.proxy.sides import RequestSink
from gatekeeper.proxy.transaction import HttpTransaction, wants_the_rest
from gatekeeper.reasons import Reason

# The body of a refused request is skipped up to this size; a longer one ends the connection.
_SKIP_BYTES = 64 * KIB
_STEPS_A_TURN = 16  # so that a long pipeline does not hold up other clients

# Offered each request, with the bytes behind it. True if it has taken the connection back.
SendBack = Callable[[RequestHead, bytes], bool]


def write_head(response: ResponseHead, extra: bytes = b"") -> bytes:
    return b"HTTP/1.1 %d %b%b%b\r\n" % (response.status, response.reason, response.fields, extra)


def write_refusal(refusal: Refusal, method: bytes = b"", stays: bool = False) -> bytes:
    """A connection's last words, unless it `stays`."""
    response, body = refusal.answer()
    head = write_head(response, b"" if stays else b"Connection: close\r\n")
    return head if method == b"HEAD" else head + body


def refusal_of(error: Malformed) -> Refusal:
    if isinstance(error, TooLong):
        return Refusal(Reason.HEAD_TOO_LARGE, "its target is too long", status=414)
    return Refusal(Reason.HEAD_TOO_LARGE if isinstance(error, TooLarge) else Reason.BAD_REQUEST)


class Http1Server(Session):
    __slots__ = (
        *("_advancing", "_chunked", "_closing", "_ended", "_held_up", "_in_head", "_origins"),
        *("_reader", "_request", "_send_back", "_trip", "_until_close"),
    )

    _request: RequestHead

    def __init__(
        self,
        origins: UpstreamPool,
        stream: Stream,
        client_info: ClientInfo,
        send_back: SendBack | None = None,
    ) -> None:
        super().__init__(origins.gate, stream, client_info)
        self._origins = origins
        self._send_back = send_back
        self._trip: RequestSink | None = None
        self._advancing = self._ended = self._in_head = self._held_up = False
        self._closing = self._chunked = self._until_close = False
        self._reader = Reader(self.gate.express, self.gate.limits.head_bytes)

    # From the stream.

    def received(self, data: bytes) -> None:
        self._reader.buffer += data
        self._advance()

    def ended(self, clean: bool) -> None:
        # A client that has sent its whole request may close its half and still read.
        self._ended = True
        self._advance()

    def lost(self) -> None:
        if self._trip:
            self._trip.stop(Refusal(Reason.CLIENT_CLOSED))
        self.forget()

    def congested(self, full: bool) -> None:
        if self._trip:
            self._trip.client_congested(full)
        elif not full:
            self.later(self._carry_on)

    def _advance(self) -> None:
        reader, stream = self._reader, self.stream
        self._advancing = True
        steps = _STEPS_A_TURN
        try:
            while reader.buffer and not stream.closed:
                if reader.in_body:
                    self._read_body()
                elif self._trip or stream.full or not self._read_head():
                    break
                elif not (steps := steps - 1):
                    self.later(self._carry_on)
                    self.pause(self._held_up)
                    return
        finally:
            self._advancing = False
        if self._ended and not stream.closed:
            self._after_end()
        elif reader.buffer:
            self.pause(self._held_up)

    def _carry_on(self) -> None:
        self._advance()
        if self.stream.receiver is self:
            self.pause(self._held_up)

    def _read_head(self) -> bool:
        reader = self._reader
        try:
            request = reader.request()
        except Malformed as error:
            self.stop(refusal_of(error))
            return False
        if request is None:
            if reader.buffer and not self._in_head:
                self._in_head = True
                self.deadline = monotonic() + self.gate.limits.head_timeout
            return False
        if self._send_back and self._send_back(request, reader.buffer):
            self.forget()
            reader.buffer, self._ended = b"", False
            return False
        self._request, self._in_head, self.deadline = request, False, NEVER
        trip = self._trip = (self.gate.detour or HttpTransaction)(
            self._origins, self.client_info, self, request
        )
        trip.start()
        if request.length != 0:
            reader.expect_body(request.length)
        return True

    def _read_body(self) -> None:
        reader = self._reader
        data = reader.body()
        if self._trip and (data or not reader.in_body):
            self._trip.request_body(data, not reader.in_body)
        if reader.broken:
            self.stop(Refusal(Reason.BAD_REQUEST, "its chunks are malformed"))

    def _after_end(self) -> None:
        reader = self._reader
        if self._trip is None:
            if not (reader.buffer and self.stream.full):
                self.close()
        elif reader.until_close:
            self._trip.request_body(b"", True)
        elif reader.in_body:
            self._trip.stop(Refusal(Reason.CLIENT_CLOSED))
        else:
            self.deadline = MOVED

    # For the trip.

    def send_interim(self, response: ResponseHead) -> None:
        if self._request.version != "1.0":
            self.stream.write(write_head(response))

    def send_head(self, response: ResponseHead) -> None:
        request, extra = self._request, b""
        unknown = response.length is None
        self._until_close = unknown and (response.until_close or request.version == "1.0")
        self._chunked = unknown and not self._until_close
        if self._until_close:
            self.stream.guard_end()
        self._closing = request.close or self._until_close or self.gate.draining
        if request.length != 0 and (self._advancing or self._reader.in_body):
            # An early answer. A client that waits for 100 may never send its body.
            short = request.length is not None and request.length <= _SKIP_BYTES
            skipped = short and not request.expects_continue
            self._closing |= not (skipped or wants_the_rest(request, response.status))
        if response.status == 101:
            self._reader.expect_body(UNTIL_CLOSE)
            self.later(self._carry_on)
        elif self._closing:
            extra = b"Connection: close\r\n"
        if self._chunked:
            extra += b"Transfer-Encoding: chunked\r\n"
        self.stream.write(write_head(response, extra))

    def send_body(self, data: bytes, last: bool, trailers: Fields | None = None) -> None:
        self.stream.write(write_chunk(data, last, trailers) if self._chunked else data)
        if self._ended:
            self.deadline = MOVED

    def finish(self) -> None:
        self._trip = None
        if self._closing or self.gate.draining:
            self.close(linger=True)
            return
        self.deadline = MOVED
        if self._held_up:
            self.pause(False)
        if (self._reader.buffer or self._ended) and not self._advancing:
            self.later(self._carry_on)

    def cut(self, at_once: bool) -> None:
        self._trip = None
        self.forget()
        # Where the close is the body's end, only a reset says that it is not whole.
        if at_once or self._until_close:
            self.stream.abort()
        else:
            self.stream.close(linger=True, whole=False)

    def end_unannounced(self) -> None:
        self._until_close = self.stream.tls is None  # without TLS, only a reset can tell
        self.cut(False)

    def pause(self, paused: bool) -> None:
        self._held_up = paused
        # Requests that wait behind the present one are bounded too.
        self.stream.pause(paused or len(self._reader.buffer) >= self.gate.limits.head_bytes)

    # For the gate.

    @property
    def busy(self) -> bool:
        return self._trip is not None

    def patience(self) -> float:
        limits = self.gate.limits
        return limits.half_close_timeout if self._trip else limits.idle_timeout

    def expire(self) -> None:
        if self._trip and self.stream.unsent():
            self.deadline = MOVED  # it may only be reading slowly
        elif self._trip:
            self._trip.stop(Refusal(Reason.CLIENT_CLOSED))
        elif self._in_head:
            self.stop(Refusal(Reason.HEAD_TIMEOUT))
        else:
            self.close()

    def stop(self, refusal: Refusal) -> None:
        try:
            if self._trip:
                self._request.close = True
                self._trip.stop(refusal)
            elif not self.stream.closed and refusal.reason != Reason.SHUTDOWN:
                self.record(refusal, self._reader.buffer[: self.gate.limits.head_bytes])
                if self._in_head or refusal.reason in (Reason.BAD_REQUEST, Reason.HEAD_TOO_LARGE):
                    self.stream.write(write_refusal(refusal))
        finally:
            self.close(linger=True, whole=not self._until_close)
