"""The origin's side of an HTTP/1 connection, and the shelf on which it waits for reuse."""

from collections import defaultdict
from time import monotonic

from gatekeeper.exchange.message import RequestHead
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.identity import Sandbox
from gatekeeper.net.stream import Stream
from gatekeeper.proxy.gate import MOVED, NEVER, Activity, Gate
from gatekeeper.proxy.http1.reader import UNTIL_CLOSE, Reader
from gatekeeper.proxy.http1.syntax import Malformed, write_chunk
from gatekeeper.proxy.sides import ResponseSink
from gatekeeper.reasons import Reason

_IDLE_SECONDS = 30
_IDLE_PER_ORIGIN = 128
_IDLE_IN_ALL = 1024

Key = tuple[Sandbox, str, str, int]  # and scheme, host, port


class Shelf:
    """Idle connections, by origin. Dictionaries keep them in the order in which they came."""

    __slots__ = ("idle", "size")

    def __init__(self) -> None:
        self.idle: defaultdict[Key, dict[Http1Client, float]] = defaultdict(dict)  # since when
        self.size = 0


class Http1Client(Activity):
    __slots__ = (
        *("_answered", "_chunked", "_gate", "_keep", "_key", "_reader", "_sent", "_shelf"),
        *("_sink", "_stream", "_switched", "address", "reused"),
    )

    unsent = 0  # a stream that is closed still sends what is queued

    def __init__(
        self, gate: Gate, stream: Stream, address: str | None, shelf: Shelf, key: Key
    ) -> None:
        self.sandbox, self.deadline = key[0], NEVER
        self.address = address
        self.reused = False
        self._gate = gate
        self._stream = stream
        self._shelf = shelf
        self._key = key
        self._reader = Reader(gate.express, gate.limits.head_bytes)
        self._sink: ResponseSink | None = None
        self._chunked = self._keep = self._sent = self._answered = self._switched = False
        gate.activities.add(self)

    # For the trip.

    def wake(self) -> None:
        shelf = self._shelf
        del shelf.idle[self._key][self]
        shelf.size -= 1
        self.deadline = NEVER
        self.reused = True
        self._sent = self._answered = False

    def send_head(self, request: RequestHead, sink: ResponseSink) -> None:
        self._sink = sink
        self._chunked = request.length is None
        self._keep = not request.close
        self._sent = request.length == 0
        extra = b"Transfer-Encoding: chunked\r\n" if self._chunked else b""
        if request.close:
            extra += b"Connection: close\r\n"
        self._stream.write(
            b"%b %b HTTP/1.1%b%b\r\n" % (request.method, request.target, request.fields, extra)
        )

    def send_body(self, data: bytes, last: bool) -> None:
        self._sent = last
        self._stream.write(write_chunk(data, last) if self._chunked else data)
        if last and self._switched:
            self.ended(True)  # WebSocket has no half-close

    def pause(self, paused: bool) -> None:
        self._stream.pause(paused)

    def release(self) -> None:
        self._sink = None
        stream, shelf = self._stream, self._shelf
        if not (self._answered and self._sent):
            self._forget()
            stream.abort()
        elif (
            self._keep
            and not (self._reader.buffer or stream.closed or stream.full)
            and shelf.size < _IDLE_IN_ALL
            and len(idle := shelf.idle[self._key]) < _IDLE_PER_ORIGIN
        ):
            stream.pause(False)  # so that its closing is noticed
            idle[self] = monotonic()
            shelf.size += 1
            self.deadline = MOVED
        else:
            self._close()

    # From the stream.

    def received(self, data: bytes) -> None:
        reader, sink = self._reader, self._sink
        if sink is None or self._answered:
            # Bytes that nobody asked for would be taken for the next response.
            self._keep = False
            if sink is None:
                self._close()
            return
        reader.buffer += data
        while not reader.in_body:
            try:
                response = reader.response()
            except Malformed:
                raise Refusal(Reason.BAD_RESPONSE) from None
            if response is None:
                return
            sink.response_head(response)
            if response.status >= 200 or response.status == 101:
                self._keep &= not response.close
                self._switched = response.status == 101
                reader.expect_body(UNTIL_CLOSE if response.until_close else response.length)
                break
        data = reader.body() if reader.in_body else b""
        self._answered = not reader.in_body
        if (data or self._answered) and self._sink is sink:
            sink.response_body(data, self._answered, reader.trailers)
        if reader.broken:
            raise Refusal(Reason.BAD_RESPONSE, "its chunks are malformed")

    def ended(self, clean: bool) -> None:
        sink = self._sink
        self._keep = False
        if sink is None or not self._reader.until_close:
            self.lost()
            return
        self._answered = True
        if clean or self._switched:
            self._sent |= self._switched
            sink.response_body(b"", True)
            sink.origin_left(False)
        else:
            sink.response_unannounced()

    def lost(self) -> None:
        sink = self._sink
        if sink is None:
            self._close()
            return
        self._keep = False
        self.reused &= not self._reader.buffer  # half a head: it did see the request
        sink.origin_left(False)

    def congested(self, full: bool) -> None:
        if self._sink:
            self._sink.origin_congested(full)

    # For the gate.

    def patience(self) -> float:
        return _IDLE_SECONDS

    def expire(self) -> None:
        self._close()

    def stop(self, refusal: Refusal) -> None:
        try:
            if self._sink:
                self._sink.stop(refusal)
        finally:
            self._close()

    def _forget(self) -> None:
        self._gate.activities.discard(self)
        shelf = self._shelf
        if shelf.idle[self._key].pop(self, None) is not None:
            shelf.size -= 1
        if not shelf.idle[self._key]:
            del shelf.idle[self._key]

    def _close(self) -> None:
        self._forget()
        self._gate.close_origin(self._stream, linger=False)
