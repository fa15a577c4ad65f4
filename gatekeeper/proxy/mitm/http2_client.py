"""The origin's side of an HTTP/2 connection."""

import asyncio
from collections.abc import Callable
from typing import Any

from h2.errors import ErrorCodes

from gatekeeper.exchange.message import Headers, RequestHead, ResponseHead, pack
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.limits import KIB
from gatekeeper.net.stream import Stream
from gatekeeper.proxy.gate import Gate, refusal_for
from gatekeeper.proxy.mitm.http2 import (
    STREAM_WINDOW,
    Channel,
    Connection,
    Peer,
    lowered,
    pack_trailers,
    split_fields,
)
from gatekeeper.proxy.sides import ResponseSink
from gatekeeper.reasons import Reason

# Room for all of a client's streams, or those that it does not read would starve the others.
_WINDOW = 256 * STREAM_WINDOW
_MAX_CHATTER = 256 * KIB
_FRAME_SIZE = 128 * KIB
_LAST_STREAM = 2**31 - 1
_NOT_SENT = (b"host", b"connection")


def _checked[T](read: Callable[[Headers], T], fields: Headers) -> T:
    try:
        return read(fields)
    except ValueError:
        raise Refusal(Reason.BAD_RESPONSE) from None


class _Call(Channel):
    sink: ResponseSink | None = None
    _left: int | None = None
    _answered = False

    def __init__(self, peer: "Http2Client") -> None:
        super().__init__(peer, 0)
        self._connection = peer
        self.address = peer.address
        self.reused = peer.h2.highest_outbound_stream_id > 0

    def send_head(self, request: RequestHead, sink: ResponseSink) -> None:
        self.sink = sink
        self.number = self.peer.h2.get_next_available_stream_id()
        self.peer.channels[self.number] = self
        fields = lowered(request.fields)
        host = next(value for name, value in fields if name == b"host")
        pseudo = [(b":method", request.method), (b":scheme", b"https"), (b":authority", host)]
        rest = (field for field in fields if field[0] not in _NOT_SENT)
        self.write_head([*pseudo, (b":path", request.target), *rest], request.length == 0)

    def send_body(self, data: bytes, last: bool) -> None:
        self.write(data, last)

    @property
    def unsent(self) -> int:
        return sum(len(each.data) for each in self.peer.h2.stream_buffers.get(self.number, ()))

    def release(self) -> None:
        self.sink = None
        self.close(ErrorCodes.CANCEL)

    def on_head(self, fields: Headers, ended: bool) -> None:
        pseudo, headers = _checked(split_fields, fields)
        status = pseudo.get(b":status", b"")
        if not (len(pseudo) == 1 and len(status) == 3 and status.isdigit() and status >= b"100"):
            raise Refusal(Reason.BAD_RESPONSE)
        response = ResponseHead(int(status), b"", "2", pack(headers), 0 if ended else None)
        response.trailers_may_follow = not ended
        if self.sink:
            self.sink.response_head(response)
        if response.status >= 200:
            self._answered, self._left = True, response.length

    def on_data(self, data: bytes) -> None:
        self._connection.chatter -= len(data)
        if self._left is not None:
            self._left -= len(data)
        if not self._answered or (self._left or 0) < 0:
            raise Refusal(Reason.BAD_RESPONSE)
        if self.sink and data:
            self.sink.response_body(data, False)

    def on_end(self, trailers: Headers | None) -> None:
        if self._left or not self._answered:
            raise Refusal(Reason.UPSTREAM_CLOSED)
        if self.sink:
            self.sink.response_body(
                b"", True, _checked(pack_trailers, trailers) if trailers else None
            )

    def on_reset(self, code: int) -> None:
        self.reused = False  # it was listening, so this is no stale connection
        self.leave(code == ErrorCodes.REFUSED_STREAM)

    def leave(self, unprocessed: bool) -> None:
        if self.sink:
            self.sink.origin_left(unprocessed)

    def on_congestion(self, full: bool) -> None:
        if self.sink:
            self.sink.origin_congested(full)

    def crashed(self, error: Exception) -> None:
        if self.sink:
            self.sink.stop(refusal_for(error))


class Http2Client(Peer[_Call]):
    _leaving = False
    chatter = 0  # what it has sent besides bodies, while it does not read

    def __init__(self, gate: Gate, stream: Stream, address: str | None) -> None:
        self._gate = gate
        self.stream = stream
        self.address = address
        self.channels = {}
        self.h2 = Connection(True, _WINDOW, _FRAME_SIZE, gate.limits.head_bytes)
        self._greeted = asyncio.Event()
        self.flush()

    async def settled(self) -> None:
        """Waits for its settings, which say how many streams it takes."""
        await self._greeted.wait()

    def has_room(self) -> bool:
        return (
            self._greeted.is_set()
            and not (self._leaving or self.broken)
            and len(self.channels) < self.h2.remote_settings.max_concurrent_streams
            and self.h2.highest_outbound_stream_id < _LAST_STREAM
        )

    def open_channel(self) -> _Call:
        return _Call(self)

    def received(self, data: bytes) -> None:
        self.chatter += len(data)
        super().received(data)
        self._greeted.set()

    def congested(self, full: bool) -> None:
        if not full:
            self.chatter = 0
        self.stream.pause(self.chatter > _MAX_CHATTER)  # or answers to its pings would pile up
        super().congested(full)

    def on_head(self, event: Any) -> None:
        if call := self.channels.get(event.stream_id):
            call.on_head(event.headers, getattr(event, "stream_ended", None) is not None)

    def on_leaving(self, last_stream: int) -> None:
        self._leaving = True
        for call in list(self.channels.values()):
            if call.number > last_stream:
                call.leave(True)
        self.on_channel_closed()

    def close_when_idle(self) -> None:
        self.on_leaving(_LAST_STREAM)

    def on_channel_closed(self) -> None:
        if self._leaving and not self.channels:
            self.close()

    def on_violation(self, too_large: bool) -> None:
        self.crashed(Refusal(Reason.BAD_RESPONSE))

    def crashed(self, error: Exception) -> None:
        refusal = refusal_for(error)
        self.close()
        for call in list(self.channels.values()):
            call.crashed(refusal)

    def ended(self, clean: bool) -> None:
        self.lost()

    def lost(self) -> None:
        self.close()
        for call in list(self.channels.values()):
            call.leave(False)

    def close(self) -> None:
        self.broken = True
        self._greeted.set()
        self._gate.close_origin(self.stream, linger=True)  # it answers our last bytes too
