"""The sandbox's side of an HTTP/2 connection."""

import re
from time import monotonic
from typing import Any

from h2.errors import ErrorCodes
from hyperframe.frame import GoAwayFrame

from gatekeeper.exchange.client_info import ClientInfo
from gatekeeper.exchange.message import Headers, RequestHead, ResponseHead, pack
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.limits import KIB, MIB
from gatekeeper.net.stream import Stream
from gatekeeper.proxy.gate import MOVED, NEVER, refusal_for
from gatekeeper.proxy.mitm.http2 import (
    Channel,
    Connection,
    Peer,
    lowered,
    pack_trailers,
    split_fields,
)
from gatekeeper.proxy.pool import MultiplexedUpstreamPool, UpstreamPool
from gatekeeper.proxy.session import Session
from gatekeeper.proxy.sides import RequestSink
from gatekeeper.proxy.transaction import HttpTransaction
from gatekeeper.reasons import Reason

_WINDOW = 4 * MIB
_FRAME_SIZE = 16 * KIB
_TURN_SECONDS = 0.01
_AUTHORITY = re.compile(rb"[^/?]+").fullmatch
_PSEUDO = {b":method", b":scheme", b":path", b":authority"}


def _request(fields: Headers, ended: bool) -> RequestHead:
    """In HTTP/1's shape. A whole URL is its target, so :scheme and :authority must agree too."""
    pseudo, headers = split_fields(fields)
    if pseudo.keys() | {b":authority"} != _PSEUDO:
        raise ValueError
    names = {name for name, _ in headers}
    method, scheme, path = pseudo[b":method"], pseudo[b":scheme"], pseudo[b":path"]
    authority = pseudo.get(b":authority")
    if authority is None:
        authority = dict(headers).get(b"host", b"")
    elif b"host" not in names:
        headers.insert(0, (b"host", authority))
    if (method, path) == (b"OPTIONS", b"*"):
        path = b""  # as a URL says it
    elif not path.startswith(b"/"):
        raise ValueError
    if scheme not in (b"http", b"https") or not _AUTHORITY(authority):
        raise ValueError
    if b"te" in names and any(n == b"te" and v.lower() != b"trailers" for n, v in headers):
        raise ValueError
    if b"cookie" in names:  # RFC 9113 section 8.2.3
        cookies = b"; ".join(value for name, value in headers if name == b"cookie")
        headers = [*(each for each in headers if each[0] != b"cookie"), (b"cookie", cookies)]
    if ended and any(name == b"content-length" and value.strip(b"0") for name, value in headers):
        raise ValueError
    if ended and method in (b"POST", b"PUT", b"PATCH") and b"content-length" not in names:
        headers.append((b"content-length", b"0"))
    target = b"%b://%b%b" % (scheme, authority, path)
    return RequestHead(method, target, "2", pack(headers), 0 if ended else None)


class _Call(Channel):
    request: RequestHead
    trip: RequestSink | None = None
    _seen = 0
    _finished = False

    def on_data(self, data: bytes) -> None:
        self._seen += len(data)
        if self.trip and data:
            if self.request.length is not None and self._seen > self.request.length:
                raise Refusal(Reason.BAD_REQUEST, "its body is longer than it said")
            self.trip.request_body(data, self._seen == self.request.length)

    def on_end(self, trailers: Headers | None) -> None:
        if self.trip:
            if self.request.length not in (None, self._seen):
                raise Refusal(Reason.BAD_REQUEST, "its body is not as long as it said")
            if trailers:
                try:
                    pack_trailers(trailers)  # only to check them: they go no further
                except ValueError:
                    raise Refusal(Reason.BAD_REQUEST, "its trailers are malformed") from None
            self.trip.request_body(b"", True)

    def on_reset(self, code: int) -> None:
        self.stop(Refusal(Reason.CLIENT_CLOSED))

    def on_congestion(self, full: bool) -> None:
        if self.trip:
            self.trip.client_congested(full)

    def check_congestion(self) -> None:
        super().check_congestion()
        if self._finished and not self.backlog:
            self.close(ErrorCodes.NO_ERROR)  # also asks for no more of a body: RFC 9113 8.1

    def crashed(self, error: Exception) -> None:
        self.stop(refusal_for(error))

    def stop(self, refusal: Refusal) -> None:
        if self.trip:
            self.trip.stop(refusal)
        else:
            self.cut(True)

    def send_interim(self, response: ResponseHead) -> None:
        self._send(response, False)

    def send_head(self, response: ResponseHead) -> None:
        self._send(response, response.length == 0 and not response.trailers_may_follow)

    def _send(self, response: ResponseHead, last: bool) -> None:
        if self.writable:
            status = (b":status", b"%d" % response.status)
            self.write_head([status, *lowered(response.fields)], last)

    send_body = Channel.write

    def finish(self) -> None:
        self.trip, self._finished = None, True
        self.pause(False)
        self.check_congestion()
        if self.backlog:
            self.peer.on_channel_closed()  # what remains is timed by the connection

    def cut(self, at_once: bool) -> None:
        self.trip = None
        self.close(ErrorCodes.INTERNAL_ERROR)

    def end_unannounced(self) -> None:
        self.cut(False)  # HTTP/2 cannot say "perhaps whole"


class Http2Server(Peer[_Call], Session):
    _last_stream: int | None = None  # once we have said that we take no more

    def __init__(self, origins: UpstreamPool, stream: Stream, client_info: ClientInfo) -> None:
        Session.__init__(self, origins.gate, stream, client_info)
        self._origins = MultiplexedUpstreamPool(origins)
        self.channels = {}
        self._unread = b""
        self._in_head = False
        self.h2 = Connection(False, _WINDOW, _FRAME_SIZE, self.gate.limits.head_bytes)
        self.flush()

    def received(self, data: bytes) -> None:
        """In turns: one read can hold thousands of frames, and other clients are waiting."""
        data, self._unread = self._unread + data, b""
        until = monotonic() + _TURN_SECONDS
        for start in range(0, len(data), _FRAME_SIZE):
            if self.stream.closed:
                return
            if monotonic() > until:
                self._unread = data[start:]
                self.later(lambda: self.received(b""))
                break
            super().received(data[start : start + _FRAME_SIZE])
        self.stream.pause(self.stream.full or bool(self._unread))
        if self.h2.in_head and not self._in_head:
            self._in_head = True
            self.deadline = monotonic() + self.gate.limits.head_timeout

    def on_head(self, event: Any) -> None:
        self._in_head = False
        call = self.channels[event.stream_id] = _Call(self, event.stream_id)
        if self._last_stream is not None and call.number > self._last_stream:
            call.close(ErrorCodes.REFUSED_STREAM)
            return
        try:
            call.request = _request(event.headers, event.stream_ended is not None)
        except ValueError:
            refusal = Refusal(Reason.BAD_REQUEST)
            self.record(refusal, b"\n".join(value for _, value in event.headers))
            response, body = refusal.answer()
            if (b":method", b"HEAD") in event.headers:
                response.length, body = 0, b""
            call.send_head(response)
            call.send_body(body, True)
            call.finish()
            return
        self.deadline = NEVER
        call.trip = (self.gate.detour or HttpTransaction)(
            self._origins, self.client_info, call, call.request
        )
        call.trip.start()

    def on_leaving(self, last_stream: int) -> None:
        """It closes when it has what it wants."""

    def on_channel_closed(self) -> None:
        if not (self.busy or self._in_head):
            self.deadline = MOVED
        if self._last_stream is not None and not self.channels:
            self.close(linger=True)

    def on_violation(self, too_large: bool) -> None:
        self.stop(Refusal(Reason.HEAD_TOO_LARGE if too_large else Reason.BAD_REQUEST))

    def ended(self, clean: bool) -> None:
        self.lost()

    def lost(self) -> None:
        self.broken = True
        self.stop(Refusal(Reason.CLIENT_CLOSED))

    def congested(self, full: bool) -> None:
        # A client that does not read cannot make us queue answers to its pings.
        self.stream.pause(full or bool(self._unread))
        super().congested(full)

    @property
    def busy(self) -> bool:
        return any(call.trip for call in self.channels.values())

    def forget(self) -> None:
        super().forget()
        self._origins.close()

    def _say_goodbye(self) -> None:
        if self._last_stream is None and not self.broken:
            # Written past h2, which would end the streams that are under way.
            self._last_stream = self.h2.highest_inbound_stream_id
            self.stream.write(GoAwayFrame(last_stream_id=self._last_stream).serialize())

    def expire(self) -> None:
        if self._in_head and self.h2.in_head:
            self.stop(Refusal(Reason.HEAD_TIMEOUT))
        elif self._in_head or self.busy:  # that block was trailers, and has ended
            self._in_head, self.deadline = False, NEVER if self.busy else MOVED
        else:
            self._say_goodbye()
            self.close()

    def drain(self) -> None:
        self._say_goodbye()
        if not self.channels:
            self.close()

    def stop(self, refusal: Refusal) -> None:
        if not (
            self.busy
            or self.stream.closed
            or refusal.reason in (Reason.SHUTDOWN, Reason.CLIENT_CLOSED)
        ):
            self.record(refusal)
        try:
            for call in list(self.channels.values()):
                call.stop(refusal)
            self._say_goodbye()
        finally:
            self.close(linger=True)
