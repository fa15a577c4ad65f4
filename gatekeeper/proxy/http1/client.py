"""An HTTP/1 connection to an origin, and the idle ones that wait for reuse."""

from collections import defaultdict
from enum import Enum, auto
from time import monotonic

from gatekeeper.exchange.message import Fields, RequestHead
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.identity import SandboxIdentity
from gatekeeper.net.stream import Stream
from gatekeeper.proxy.activities import NEVER, RESTART, Activity
from gatekeeper.proxy.gate import Gate
from gatekeeper.proxy.http1.parser import UNTIL_CLOSE, MessageParser
from gatekeeper.proxy.http1.syntax import Malformed, fault_in_response, write_chunk
from gatekeeper.proxy.interfaces import ResponseSink
from gatekeeper.proxy.tls_failures import alert_on
from gatekeeper.proxy.upload_tail import ClosingUploadTail
from gatekeeper.reasons import Reason

_IDLE_SECONDS = 30
_IDLE_PER_ORIGIN = 128
_IDLE_IN_ALL = 1024

# After the sandbox come the scheme, the host, the port, and the client certificate's fingerprint.
PoolKey = tuple[SandboxIdentity, str, str, int, bytes | None]


class IdleConnections:
    """Each origin's idle connections, oldest first, with the time at which they became idle."""

    __slots__ = ("by_key", "size")

    def __init__(self) -> None:
        self.by_key: defaultdict[PoolKey, dict[Http1Client, float]] = defaultdict(dict)
        self.size = 0


class ClientState(Enum):
    """Follows the response. The request's body may still be going out in any state but IDLE.

        IDLE ──> AWAITING_HEAD ──> READING_BODY ──> ANSWERED ──> IDLE, if it can be reused
                       └─── 101 ──> WEBSOCKET ─────────^

    A transaction that releases the connection before both messages are complete resets it.
    """

    IDLE = auto()
    AWAITING_HEAD = auto()
    READING_BODY = auto()
    WEBSOCKET = auto()
    ANSWERED = auto()


# Every request meets these, and a global is found much faster than an enum's member.
_IDLE = ClientState.IDLE
_AWAITING_HEAD = ClientState.AWAITING_HEAD
_READING_BODY = ClientState.READING_BODY
_ANSWERED = ClientState.ANSWERED


class Http1Client(Activity):
    __slots__ = (
        *("_chunked", "_gate", "_idle", "_keep_alive", "_key", "_parser", "_request_sent"),
        *("_sent_body", "_sink", "_state", "_stream", "address", "reused"),
    )

    unsent = 0  # What is queued at `release` is still sent, as an upload's tail.

    def __init__(
        self, gate: Gate, stream: Stream, address: str | None, idle: IdleConnections, key: PoolKey
    ) -> None:
        self.sandbox, self.deadline = key[0], NEVER
        self.address = address
        self.reused = False
        self._gate = gate
        self._stream = stream
        self._idle = idle
        self._key = key
        self._parser = MessageParser(gate.express, gate.limits.head_bytes)
        self._state = _IDLE
        self._sink: ResponseSink | None = None  # It is set in every state but IDLE.
        self._chunked = self._keep_alive = self._request_sent = self._sent_body = False
        gate.activities.add(self)

    def check_out(self) -> None:
        """Takes it from among the idle connections."""
        del self._idle.by_key[self._key][self]
        self._idle.size -= 1
        self.deadline = NEVER
        self.reused = True

    # A transaction calls these.

    def send_head(self, request: RequestHead, sink: ResponseSink) -> None:
        self._state, self._sink = _AWAITING_HEAD, sink
        self._chunked = request.length is None
        self._keep_alive = not request.close
        self._request_sent = request.length == 0
        self._sent_body = False
        extra = b"Transfer-Encoding: chunked\r\n" if self._chunked else b""
        if request.close:
            extra += b"Connection: close\r\n"
        self._stream.write(
            b"%b %b HTTP/1.1%b%b\r\n" % (request.method, request.target, request.fields, extra)
        )

    def send_body(self, data: bytes, last: bool, trailers: Fields | None = None) -> None:
        self._request_sent, self._sent_body = last, True
        self._stream.write(write_chunk(data, last, trailers) if self._chunked else data)
        if last and self._state is ClientState.WEBSOCKET:
            self.ended(True)  # WebSocket has no half-close.

    def pause(self, paused: bool) -> None:
        self._stream.pause(paused)

    def release(self) -> None:
        complete = self._request_sent and self._state is _ANSWERED
        sink, self._state, self._sink = self._sink, _IDLE, None
        stream, idle = self._stream, self._idle
        if not complete:
            self._unregister()
            stream.abort()
        elif self._sent_body and sink and not stream.closed and stream.undelivered():
            self._unregister()
            ClosingUploadTail(self._gate, stream, sink.exchange, self.address)
        elif (
            self._keep_alive
            and not (self._parser.buffer or stream.closed or stream.full)
            and idle.size < _IDLE_IN_ALL
            and len(at_origin := idle.by_key[self._key]) < _IDLE_PER_ORIGIN
        ):
            stream.pause(False)  # A paused stream would not notice that the origin closes it.
            at_origin[self] = monotonic()
            idle.size += 1
            self.deadline = RESTART
        else:
            self._close()

    # The stream calls these.

    def received(self, data: bytes) -> None:
        parser, sink = self._parser, self._sink
        if sink is None or self._state is _ANSWERED:
            # Bytes that nobody asked for would be taken for the next response.
            self._keep_alive = False
            if sink is None:
                self._close()
            return
        parser.buffer += data
        if not (parser.in_body or self._read_head(sink)):
            return
        data = parser.body() if parser.in_body else b""
        if not parser.in_body:
            self._state = _ANSWERED
            sink.response_body(data, True, parser.trailers)
        elif data:
            sink.response_body(data, False)
        if parser.broken:
            raise Refusal(Reason.BAD_RESPONSE, "its chunks are malformed")

    def _read_head(self, sink: ResponseSink) -> bool:
        """Passes on the heads that have arrived. Returns True if the final one's body is due."""
        parser = self._parser
        while True:
            try:
                response = parser.response()
            except Malformed as error:
                cause = fault_in_response(error, parser.buffer)
                raise Refusal(Reason.BAD_RESPONSE, cause) from None
            if response is None:
                return False
            sink.response_head(response)
            if self._sink is not sink:
                return False
            if response.status >= 200 or response.status == 101:
                switched = response.status == 101
                self._state = ClientState.WEBSOCKET if switched else _READING_BODY
                self._keep_alive &= not response.close
                parser.expect_body(UNTIL_CLOSE if response.until_close else response.length)
                return True

    def ended(self, clean: bool) -> None:
        sink = self._sink
        self._keep_alive = False
        if sink is None or not self._parser.until_close:
            self.lost()
            return
        websocket, self._state = self._state is ClientState.WEBSOCKET, _ANSWERED
        if clean or websocket:
            self._request_sent |= websocket
            sink.response_body(b"", True)
            sink.origin_closed(False)
        else:
            sink.response_ended_without_close_notify()

    def lost(self) -> None:
        sink = self._sink
        if sink is None:
            self._close()
            return
        self._keep_alive = False
        if self._parser.buffer:  # It began to answer, so the connection was not stale.
            self.reused = False
        if not self.reused and self._state is _AWAITING_HEAD and (alert := alert_on(self._stream)):
            sink.origin_failed(alert)
        else:
            sink.origin_closed(False)

    def congested(self, full: bool) -> None:
        if self._sink:
            self._sink.origin_congested(full)

    def buffered(self) -> int:
        return len(self._parser.buffer)

    # It is an activity so that it can expire while idle, and end with its sandbox.

    def timeout(self) -> float:
        return _IDLE_SECONDS

    def expire(self) -> None:
        self._close()

    def stop(self, refusal: Refusal) -> None:
        try:
            if self._sink:
                self._sink.origin_failed(refusal)
        finally:
            self._close()

    def _unregister(self) -> None:
        self._gate.activities.discard(self)
        idle = self._idle
        if idle.by_key[self._key].pop(self, None) is not None:
            idle.size -= 1
        if not idle.by_key[self._key]:
            del idle.by_key[self._key]

    def _close(self) -> None:
        if self not in self._gate.activities:
            return  # It has been released, and the stream may be an upload's tail by now.
        self._unregister()
        self._stream.close()
