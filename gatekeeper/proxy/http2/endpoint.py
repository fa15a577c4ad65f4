"""What both ends of HTTP/2 share: passing events to streams, and flow control."""

from collections.abc import Iterator
from enum import Enum, auto
from itertools import groupby
from time import perf_counter
from typing import Any

import h2.events
import h2.exceptions
from h2.errors import ErrorCodes

from gatekeeper.exchange.message import Fields, Headers
from gatekeeper.net.shares import LONE_TURN, SHARED_TURN
from gatekeeper.net.stream import Stream
from gatekeeper.proxy.http2.fields import lowered
from gatekeeper.proxy.mitm.http2 import GoAwayReceived, H2Connection

# A sandbox that is alone holds up only itself, and longer turns split fewer writes.
_LONE_BYTES = 16 * 1024
_HEAD_EVENTS = (
    h2.events.RequestReceived,
    h2.events.ResponseReceived,
    h2.events.InformationalResponseReceived,
)


class EndpointState(Enum):
    """The states of a connection.

    AWAITING_SETTINGS ──> OPEN ──> GOING_AWAY ──> CLOSED

    Only a client waits for settings. In GOING_AWAY no stream begins, and the connection closes
    when its last stream does. A fault or the peer's close leads from any state to CLOSED.
    """

    AWAITING_SETTINGS = auto()
    OPEN = auto()
    GOING_AWAY = auto()
    CLOSED = auto()


class Http2StreamState(Enum):
    """These follow RFC 9113 section 5.1, but a half is closed as soon as its end is queued.

    OPEN ──> HALF_CLOSED_LOCAL ───> CLOSED
      └────> HALF_CLOSED_REMOTE ──────^

    A reset is not among them: it takes the stream out of its endpoint's `streams`.
    """

    OPEN = auto()
    HALF_CLOSED_LOCAL = auto()
    HALF_CLOSED_REMOTE = auto()
    CLOSED = auto()


_SENDING = (Http2StreamState.OPEN, Http2StreamState.HALF_CLOSED_REMOTE)
_RECEIVING = (Http2StreamState.OPEN, Http2StreamState.HALF_CLOSED_LOCAL)


class Http2Stream:
    """While a stream is paused its window is not refilled, so the peer has to wait."""

    def __init__(self, endpoint: "Http2Endpoint[Any]", stream_id: int) -> None:
        self.endpoint = endpoint
        self.id = stream_id
        self.state = Http2StreamState.OPEN
        self._paused = self._full = False
        self._unacknowledged = 0

    def on_data(self, data: bytes) -> None:
        raise NotImplementedError

    def on_end(self, trailers: Headers | None) -> None:
        raise NotImplementedError

    def on_reset(self, code: int) -> None:
        raise NotImplementedError

    def on_congestion(self, full: bool) -> None:
        raise NotImplementedError

    def crashed(self, error: Exception) -> None:
        raise NotImplementedError

    @property
    def writable(self) -> bool:
        """It is also false when a reset has been read, but its event is still to come."""
        endpoint = self.endpoint
        stream = endpoint.h2.streams.get(self.id)
        alive = stream is not None and not stream.closed
        return alive and self.state in _SENDING and endpoint.state is not EndpointState.CLOSED

    @property
    def backlog(self) -> bool:
        """Says whether data is waiting for the peer's window."""
        return bool(self.endpoint.h2.stream_buffers.get(self.id))

    def write_head(self, fields: Headers, last: bool) -> None:
        self.endpoint.h2.send_headers(self.id, fields, end_stream=last)
        if last:
            self._close_half(Http2StreamState.HALF_CLOSED_LOCAL)
        self.endpoint.flush()

    def send_body(self, data: bytes, last: bool, trailers: Fields | None = None) -> None:
        if not self.writable:
            return
        trailing = lowered(trailers) if trailers else None
        connection = self.endpoint.h2
        if last and not trailing and len(data) <= connection.max_outbound_frame_size:
            connection.send_data(self.id, data, end_stream=True)
        else:
            if data:
                connection.send_data(self.id, data)
            if trailing:
                connection.send_trailers(self.id, trailing)
            elif last:
                connection.end_stream(self.id)
        if last:
            self._close_half(Http2StreamState.HALF_CLOSED_LOCAL)
        self.endpoint.flush()
        self.check_congestion()

    def receive_end(self, trailers: Headers | None) -> None:
        if self.state in _RECEIVING:  # h2 reports the end once more after trailers.
            self._close_half(Http2StreamState.HALF_CLOSED_REMOTE)
            self.on_end(trailers)

    def _close_half(self, half: Http2StreamState) -> None:
        self.state = half if self.state is Http2StreamState.OPEN else Http2StreamState.CLOSED

    def check_congestion(self) -> None:
        full = self.endpoint.stream.full or self.backlog
        if full != self._full:
            self._full = full
            self.on_congestion(full)

    def pause(self, paused: bool) -> None:
        self._paused = paused
        if self._unacknowledged and not paused:
            self.acknowledge(0)
            self.endpoint.flush()

    def acknowledge(self, size: int) -> None:
        self._unacknowledged += size
        if not self._paused and self.endpoint.state is not EndpointState.CLOSED:
            self.endpoint.h2.acknowledge_received_data(self._unacknowledged, self.id)
            self._unacknowledged = 0

    def close(self, code: ErrorCodes) -> None:
        """Forgets the stream, and resets it if it is still open."""
        endpoint = self.endpoint
        if endpoint.streams.pop(self.id, None) is None or endpoint.state is EndpointState.CLOSED:
            return
        self.pause(False)
        endpoint.h2.stream_trailers.pop(self.id, None)
        stream = endpoint.h2.streams.get(self.id)
        if stream is not None and not stream.closed:
            endpoint.h2.reset_stream(self.id, code)
            endpoint.flush()
        endpoint.on_stream_closed()


class Http2Endpoint[S: Http2Stream]:
    stream: Stream  # This is the TCP connection that carries all the `streams`.
    streams: dict[int, S]
    h2: H2Connection
    state: EndpointState

    def on_head(self, event: Any) -> None:
        raise NotImplementedError

    def on_goaway(self, last_stream_id: int) -> None:
        raise NotImplementedError

    def on_stream_closed(self) -> None:
        raise NotImplementedError

    def on_violation(self, too_large: bool) -> None:
        raise NotImplementedError

    def flush(self) -> None:
        if data := self.h2.data_to_send():
            self.stream.write(data)

    def buffered(self) -> int:
        return self.h2.buffered()

    def received(self, data: bytes) -> None:
        """Works in turns, as one read can hold thousands of frames while other clients wait."""
        is_shared = self.stream.account.has_active_neighbours
        self.h2.incoming_buffer.bytes_at_once = 0 if is_shared else _LONE_BYTES
        until = perf_counter() + (SHARED_TURN if is_shared else LONE_TURN)
        while (is_open := self._receive_frames(data)) and self.h2.incoming_buffer.has_more:
            data = b""
            if perf_counter() > until:
                self.stream.defer(lambda: self.received(b""))
                break
        if is_open:
            self.flush()
            self.congested(self.stream.full)

    def _receive_frames(self, data: bytes) -> bool:
        """Returns False if the connection has ended."""
        try:
            events = self.h2.receive_data(data)
        except (h2.exceptions.ProtocolError, ValueError, IndexError) as error:
            self.state = EndpointState.CLOSED
            self.flush()
            self.on_violation(isinstance(error, h2.exceptions.DenialOfServiceError))
            return False
        for event in _coalesce_data(events):
            if self.stream.closed:
                return False
            target = self.streams.get(getattr(event, "stream_id", 0))
            try:
                self._dispatch(event, target)
            except Exception as error:
                if target is None:
                    raise
                target.crashed(error)
        return not self.stream.closed

    def _dispatch(self, event: object, target: S | None) -> None:
        if isinstance(event, h2.events.DataReceived):
            if target is None:
                self.h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
                return
            target.acknowledge(event.flow_controlled_length)
            target.on_data(event.data)
        elif isinstance(event, _HEAD_EVENTS):
            self.on_head(event)
        elif isinstance(event, GoAwayReceived):
            self.on_goaway(event.last_stream_id)
        elif target is None:
            return
        elif isinstance(event, h2.events.StreamReset):
            target.on_reset(event.error_code)
        elif isinstance(event, h2.events.TrailersReceived):
            target.receive_end(event.headers)
        elif isinstance(event, h2.events.StreamEnded):
            target.receive_end(None)

    def congested(self, full: bool) -> None:
        for each in list(self.streams.values()):
            each.check_congestion()


def _stream_of_data(event: h2.events.Event) -> int | None:
    return event.stream_id if isinstance(event, h2.events.DataReceived) else None


def _coalesce_data(events: list[h2.events.Event]) -> Iterator[h2.events.Event]:
    """Joins each run of one stream's DATA frames, so that small frames are handled together."""
    for stream_id, group in groupby(events, _stream_of_data):
        run: list[Any] = list(group)
        if stream_id is None or len(run) == 1:
            yield from run
        else:
            yield h2.events.DataReceived(
                stream_id=stream_id,
                data=b"".join(each.data for each in run),
                flow_controlled_length=sum(each.flow_controlled_length for each in run),
            )
