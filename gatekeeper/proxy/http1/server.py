"""An HTTP/1 connection with the sandbox. It serves one request at a time, in order."""

from collections.abc import Callable
from enum import Enum, auto
from time import monotonic

from gatekeeper.exchange.client_info import ClientInfo
from gatekeeper.exchange.message import Fields, RequestHead, ResponseHead
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.limits import KIB
from gatekeeper.net.stream import Stream
from gatekeeper.proxy.activities import NEVER, RESTART
from gatekeeper.proxy.gate import Gate
from gatekeeper.proxy.http1.parser import UNTIL_CLOSE, MessageParser
from gatekeeper.proxy.http1.syntax import (
    Malformed,
    refusal_of,
    write_chunk,
    write_head,
    write_refusal,
)
from gatekeeper.proxy.interfaces import Upstream
from gatekeeper.proxy.session import Session
from gatekeeper.proxy.transaction import HttpTransaction
from gatekeeper.proxy.transaction_response import wants_the_rest
from gatekeeper.reasons import Reason

# The body of a refused request is skipped up to this size. A longer one ends the connection.
_SKIP_BYTES = 64 * KIB
_REQUESTS_PER_TURN = 4  # A long pipeline must not hold up other clients.

# It is offered each request and the bytes after it, and returns True if it takes the connection.
TakeBack = Callable[[RequestHead, bytes], bool]


class ServerState(Enum):
    """The states of a connection that is served.

    IDLE ──> READING_HEAD ──> IN_TRANSACTION ──> IDLE
                                    └──> LAST_RESPONSE ──> (closed)

    READING_HEAD is skipped when a head arrives in one piece. In IDLE, the rest of a body that
    its transaction did not want may still be arriving, and is discarded.
    """

    IDLE = auto()
    READING_HEAD = auto()
    IN_TRANSACTION = auto()
    LAST_RESPONSE = auto()


class Framing(Enum):
    """How the client finds the end of the present response."""

    LENGTH = auto()
    CHUNKED = auto()
    UNTIL_CLOSE = auto()


# Every request meets these, and a global is found much faster than an enum's member.
_IDLE = ServerState.IDLE
_IN_TRANSACTION = ServerState.IN_TRANSACTION
_LAST_RESPONSE = ServerState.LAST_RESPONSE
_LENGTH = Framing.LENGTH
_CHUNKED = Framing.CHUNKED


class Http1Server(Session):
    __slots__ = (
        *("_framing", "_input_ended", "_parser", "_parsing", "_paused", "_request", "_state"),
        *("_take_back", "_transaction", "_upstream"),
    )

    _request: RequestHead  # This is the latest one.

    def __init__(
        self,
        gate: Gate,
        upstream: Upstream,
        stream: Stream,
        client_info: ClientInfo,
        take_back: TakeBack | None = None,
    ) -> None:
        super().__init__(gate, stream, client_info)
        self._upstream = upstream
        self._take_back = take_back
        self._parser = MessageParser(gate.express, gate.limits.head_bytes)
        self._state, self._framing = _IDLE, _LENGTH
        self._transaction: HttpTransaction | None = None  # It is set in the last two states.
        self._input_ended = False  # A client may close its half and still read responses.
        self._parsing = False  # `_parse` is on the call stack, and will go on by itself.
        self._paused = False  # The transaction can take no more of the body for now.

    # The stream calls these.

    def received(self, data: bytes) -> None:
        self._parser.buffer += data
        self._parse()

    def ended(self, clean: bool) -> None:
        self._input_ended = True
        self._parse()

    def lost(self) -> None:
        if self._transaction:
            self._transaction.stop(Refusal(Reason.CLIENT_CLOSED))
        self.unregister()

    def congested(self, full: bool) -> None:
        if self._transaction:
            self._transaction.client_congested(full)
        elif not full:
            self.call_soon(self._resume)

    def buffered(self) -> int:
        return len(self._parser.buffer) + (self._transaction.buffered() if self._transaction else 0)

    def _parse(self) -> None:
        parser, stream = self._parser, self.stream
        self._parsing = True
        allowance = _REQUESTS_PER_TURN
        try:
            while parser.buffer and not stream.closed:
                if parser.in_body:
                    self._read_body()
                elif self._transaction or stream.full or not self._read_head():
                    break
                elif not (allowance := allowance - 1):
                    self.call_soon(self._resume)
                    self.pause(self._paused)
                    return
        finally:
            self._parsing = False
        if self._input_ended and not stream.closed:
            self._handle_end_of_input()
        elif parser.buffer:
            self.pause(self._paused)

    def _resume(self) -> None:
        self._parse()
        if self.stream.receiver is self:
            self.pause(self._paused)

    def _read_head(self) -> bool:
        """Returns True if it has started a transaction."""
        parser = self._parser
        try:
            request = parser.request()
        except Malformed as error:
            self.stop(refusal_of(error))
            return False
        if request is None:
            if parser.buffer and self._state is _IDLE:
                self._state = ServerState.READING_HEAD
                self.deadline = monotonic() + self.gate.limits.head_timeout
            return False
        if self._take_back and self._take_back(request, parser.buffer):
            self.unregister()
            parser.buffer, self._input_ended = b"", False
            return False
        self._state, self._request, self.deadline = _IN_TRANSACTION, request, NEVER
        transaction = HttpTransaction(self.gate, self._upstream, self.client_info, self, request)
        self._transaction = transaction
        transaction.start()
        if request.length != 0:
            parser.expect_body(request.length)
        return True

    def _read_body(self) -> None:
        parser = self._parser
        data = parser.body()
        if self._transaction and (data or not parser.in_body):
            self._transaction.request_body(data, not parser.in_body, parser.trailers)
        if parser.broken:
            self.stop(Refusal(Reason.BAD_REQUEST, "its chunks are malformed"))

    def _handle_end_of_input(self) -> None:
        parser = self._parser
        if self._transaction is None:
            if not (parser.buffer and self.stream.full):  # Otherwise requests are still waiting.
                self.close()
        elif parser.until_close:
            self._transaction.request_body(b"", True)
        elif parser.in_body:
            self._transaction.stop(Refusal(Reason.CLIENT_CLOSED))
        else:
            self.deadline = RESTART

    # The transaction calls these.

    def send_interim(self, response: ResponseHead) -> None:
        if self._request.version != "1.0":
            self.stream.write(write_head(response))

    def send_head(self, response: ResponseHead) -> None:
        request, extra = self._request, b""
        closing = request.close or self.gate.admission.draining
        if response.length is not None:
            self._framing = _LENGTH
        elif response.until_close or request.version == "1.0":
            self._framing, closing = Framing.UNTIL_CLOSE, True
            self.stream.reset_unless_closed()
        else:
            self._framing, extra = _CHUNKED, b"Transfer-Encoding: chunked\r\n"
        if request.length != 0 and (self._parsing or self._parser.in_body):
            # The response comes before the body's end. A client that waits for 100 may never
            # send that body, so it cannot be skipped.
            short = request.length is not None and request.length <= _SKIP_BYTES
            skipped = short and not request.expects_continue
            closing |= not (skipped or wants_the_rest(request, response.status))
        if closing:
            self._state = _LAST_RESPONSE
        if response.status == 101:
            self._parser.expect_body(UNTIL_CLOSE)
            self.call_soon(self._resume)
        elif closing:
            extra = b"Connection: close\r\n" + extra
        self.stream.write(write_head(response, extra))

    def send_body(self, data: bytes, last: bool, trailers: Fields | None = None) -> None:
        chunked = self._framing is _CHUNKED
        self.stream.write(write_chunk(data, last, trailers) if chunked else data)
        if self._input_ended:
            self.deadline = RESTART

    def finish(self) -> None:
        closing = self._state is _LAST_RESPONSE or self.gate.admission.draining
        self._state, self._transaction = _IDLE, None
        if closing:
            self.close(linger=True)
            return
        self.deadline = RESTART
        if self._paused:
            self.pause(False)
        if (self._parser.buffer or self._input_ended) and not self._parsing:
            self.call_soon(self._resume)

    def abort(self, at_once: bool) -> None:
        # Where a close would be the body's end, only a reset shows that it is incomplete.
        self._cut_off(reset=at_once or self._framing is Framing.UNTIL_CLOSE)

    def end_without_close_notify(self) -> None:
        self._cut_off(reset=self.stream.tls is None)  # Without TLS, only a reset casts doubt.

    def _cut_off(self, reset: bool) -> None:
        self._state, self._transaction = _IDLE, None
        self.unregister()
        if reset:
            self.stream.abort()
        else:
            self.stream.close(linger=True, close_notify=False)

    def pause(self, paused: bool) -> None:
        self._paused = paused
        # The pipelined requests that wait behind the present one are bounded too.
        self.stream.pause(paused or len(self._parser.buffer) >= self.gate.limits.head_bytes)

    # As an activity, it has a deadline during a transaction only after the client's half-close.

    @property
    def busy(self) -> bool:
        return self._transaction is not None

    def timeout(self) -> float:
        limits = self.gate.limits
        return limits.half_close_timeout if self._transaction else limits.idle_timeout

    def expire(self) -> None:
        if self._transaction and self.stream.unsent():
            self.deadline = RESTART  # The client may only be reading slowly.
        elif self._transaction:
            self._transaction.stop(Refusal(Reason.CLIENT_CLOSED))
        elif self._state is ServerState.READING_HEAD:
            self.stop(Refusal(Reason.HEAD_TIMEOUT))
        else:
            self.close()

    def stop(self, refusal: Refusal) -> None:
        try:
            if self._transaction:
                self._request.close = True
                self._transaction.stop(refusal)
            elif not self.stream.closed and refusal.reason != Reason.SHUTDOWN:
                self.record(refusal, self._parser.buffer[: self.gate.limits.head_bytes])
                malformed = refusal.reason in (Reason.BAD_REQUEST, Reason.HEAD_TOO_LARGE)
                if malformed or self._state is ServerState.READING_HEAD:
                    self.stream.write(write_refusal(refusal))
        finally:
            self.close(linger=True, complete=self._framing is not Framing.UNTIL_CLOSE)
