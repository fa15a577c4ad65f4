"""An HTTP/2 connection to an origin."""

import asyncio
from typing import Any

from h2.errors import ErrorCodes

from gatekeeper.exchange.exchange import Exchange
from gatekeeper.exchange.message import Fields, Headers, RequestHead
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.limits import KIB
from gatekeeper.net.stream import Stream
from gatekeeper.proxy.errors import refusal_for
from gatekeeper.proxy.gate import Gate
from gatekeeper.proxy.http2.endpoint import EndpointState, Http2Endpoint, Http2Stream
from gatekeeper.proxy.http2.fields import lowered, read_response, read_trailers
from gatekeeper.proxy.interfaces import ResponseSink
from gatekeeper.proxy.mitm.http2 import STREAM_WINDOW, H2Connection
from gatekeeper.proxy.tls_failures import alert_on
from gatekeeper.proxy.upload_tail import ClosingUploadTail, UploadTail
from gatekeeper.reasons import Reason

# The window has room for all of a client's streams, so that unread ones cannot starve the others.
_WINDOW = 256 * STREAM_WINDOW
_MAX_CONTROL_BYTES = 256 * KIB
_FRAME_SIZE = 128 * KIB
_MAX_STREAM_ID = 2**31 - 1
_NOT_SENT = (b"host", b"connection")


class OriginStream(Http2Stream):
    """The origin's side of one transaction."""

    endpoint: "Http2Client"
    _sink: ResponseSink | None = None
    _has_final_head = _sent_body = False
    _remaining: int | None = None  # It is known if the response has a Content-Length.

    def __init__(self, endpoint: "Http2Client") -> None:
        super().__init__(endpoint, 0)  # Ids must be used in order, so `send_head` takes one.
        self.address = endpoint.address
        self.reused = endpoint.h2.highest_outbound_stream_id > 0

    def send_head(self, request: RequestHead, sink: ResponseSink) -> None:
        self._sink = sink
        self.id = self.endpoint.h2.get_next_available_stream_id()
        self.endpoint.streams[self.id] = self
        fields = lowered(request.fields)
        host = next(value for name, value in fields if name == b"host")
        pseudo = [(b":method", request.method), (b":scheme", b"https"), (b":authority", host)]
        rest = (field for field in fields if field[0] not in _NOT_SENT)
        self.write_head([*pseudo, (b":path", request.target), *rest], request.length == 0)

    def send_body(self, data: bytes, last: bool, trailers: Fields | None = None) -> None:
        self._sent_body = True
        super().send_body(data, last, trailers)

    @property
    def unsent(self) -> int:
        return sum(len(each.data) for each in self.endpoint.h2.stream_buffers.get(self.id, ()))

    @property
    def upload(self) -> Exchange | None:
        """Returns its exchange, if that has sent any of a body."""
        return self._sink.exchange if self._sink and self._sent_body else None

    def release(self) -> None:
        if upload := self.upload:
            self.endpoint.watch_upload(upload)
        self._sink = None
        self.close(ErrorCodes.CANCEL)

    def on_head(self, fields: Headers, ended: bool) -> None:
        try:
            response = read_response(fields, ended)
        except ValueError:
            raise Refusal(Reason.BAD_RESPONSE) from None
        if self._sink:
            self._sink.response_head(response)
        if response.status >= 200:
            self._has_final_head, self._remaining = True, response.length

    def on_data(self, data: bytes) -> None:
        self.endpoint.control_bytes -= len(data)
        if self._remaining is not None:
            self._remaining -= len(data)
        if not self._has_final_head or (self._remaining or 0) < 0:
            raise Refusal(Reason.BAD_RESPONSE)
        if self._sink and data:
            self._sink.response_body(data, False)

    def on_end(self, trailers: Headers | None) -> None:
        if self._remaining or not self._has_final_head:
            raise Refusal(Reason.UPSTREAM_CLOSED)
        try:
            fields = read_trailers(trailers) if trailers else None
        except ValueError:
            raise Refusal(Reason.BAD_RESPONSE) from None
        if self._sink:
            self._sink.response_body(b"", True, fields)

    def on_reset(self, code: int) -> None:
        self.reused = False  # The origin saw the request, so the connection was not stale.
        self.on_closed(unprocessed=code == ErrorCodes.REFUSED_STREAM)

    def on_closed(self, unprocessed: bool) -> None:
        if self._sink:
            self._sink.origin_closed(unprocessed)

    def on_congestion(self, full: bool) -> None:
        if self._sink:
            self._sink.origin_congested(full)

    def crashed(self, error: Exception) -> None:
        if self._sink:
            self._sink.origin_failed(refusal_for(error))


class Http2Client(Http2Endpoint[OriginStream]):
    def __init__(self, gate: Gate, stream: Stream, address: str | None) -> None:
        self._gate = gate
        self.stream = stream
        self.address = address
        self.state = EndpointState.AWAITING_SETTINGS
        self.streams = {}
        self.h2 = H2Connection(True, _WINDOW, _FRAME_SIZE, gate.limits.head_bytes)
        # While the origin does not read, this counts the bytes of all our frames but DATA.
        self.control_bytes = 0
        self._settled = asyncio.Event()
        self._last_upload: Exchange | None = None  # Its end may still be on its way.
        self.flush()

    async def wait_for_settings(self) -> None:
        """They say how many streams the origin takes. This also returns if the origin closes."""
        await self._settled.wait()

    def has_room(self) -> bool:
        return (
            self.state is EndpointState.OPEN
            and len(self.streams) < self.h2.remote_settings.max_concurrent_streams
            and self.h2.highest_outbound_stream_id < _MAX_STREAM_ID
        )

    def new_stream(self) -> OriginStream:
        return OriginStream(self)

    def watch_upload(self, exchange: Exchange) -> None:
        if not self.stream.closed and self.stream.undelivered():
            self._last_upload = exchange
            UploadTail(self._gate, self.stream, exchange, self.address)

    def received(self, data: bytes) -> None:
        self.control_bytes += len(data)
        super().received(data)
        if self.state is EndpointState.AWAITING_SETTINGS:
            self.state = EndpointState.OPEN
            self._settled.set()

    def congested(self, full: bool) -> None:
        if not full:
            self.control_bytes = 0
        # An origin that does not read must not make us queue answers to its pings.
        self.stream.pause(self.control_bytes > _MAX_CONTROL_BYTES)
        super().congested(full)

    def on_head(self, event: Any) -> None:
        if target := self.streams.get(event.stream_id):
            target.on_head(event.headers, getattr(event, "stream_ended", None) is not None)

    def on_goaway(self, last_stream_id: int) -> None:
        if self.state is not EndpointState.CLOSED:
            self.state = EndpointState.GOING_AWAY
        for each in list(self.streams.values()):
            if each.id > last_stream_id:
                each.on_closed(unprocessed=True)
        self.on_stream_closed()

    def close_when_idle(self) -> None:
        self.on_goaway(_MAX_STREAM_ID)

    def on_stream_closed(self) -> None:
        if self.state is EndpointState.GOING_AWAY and not self.streams:
            self.close()

    def on_violation(self, too_large: bool) -> None:
        self.crashed(Refusal(Reason.BAD_RESPONSE))

    def crashed(self, error: Exception) -> None:
        refusal = refusal_for(error)
        self.close()
        for each in list(self.streams.values()):
            each.crashed(refusal)

    def ended(self, clean: bool) -> None:
        self.lost()

    def lost(self) -> None:
        self.close()
        for each in list(self.streams.values()):
            if not each.reused and (alert := alert_on(self.stream)):
                each.crashed(alert)
            else:
                each.on_closed(unprocessed=False)

    def close(self) -> None:
        self.state = EndpointState.CLOSED
        self._settled.set()
        stream = self.stream
        if stream.receiver is not self:
            return
        uploads = (each.upload for each in self.streams.values())
        upload = next(filter(None, uploads), self._last_upload)
        if upload and not stream.closed and stream.undelivered():
            ClosingUploadTail(self._gate, stream, upload, self.address)
        else:
            # The origin acknowledges our last frames, and closing with those unread would reset it.
            stream.close(linger=True)
