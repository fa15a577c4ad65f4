"""Presents the inside of a TLS stream as a plain socket, which can carry TLS of its own."""

import asyncio
import socket

from gatekeeper.net.buffered_reader import BufferedReader
from gatekeeper.net.stream import Stream


class _Forwarder:
    """Passes all that one stream receives into another."""

    def __init__(self, stream: Stream, closes_fully: bool) -> None:
        self._stream = stream
        self._closes_fully = closes_fully

    def received(self, data: bytes) -> None:
        self._stream.write(data)

    def ended(self, clean: bool) -> None:
        if self._closes_fully:
            self._stream.close(linger=True)
        else:
            self._stream.write_eof()

    def lost(self) -> None:
        if not self._stream.closed:
            self._stream.abort()

    def congested(self, full: bool) -> None:
        self._stream.pause(full)

    def crashed(self, error: Exception) -> None:
        self._stream.abort()

    def buffered(self) -> int:
        return 0


async def bridge(outer: BufferedReader, inner: BufferedReader, close_timeout: float) -> Stream:
    """From now on `inner` speaks with the peer of `outer`. Returns the stream between them."""
    loop = asyncio.get_running_loop()
    middle = Stream(
        _Forwarder(outer.stream, closes_fully=True), close_timeout, outer.stream.account
    )
    ours, theirs = socket.socketpair()
    await loop.create_connection(lambda: middle, sock=ours)
    await loop.create_connection(lambda: inner.stream, sock=theirs)

    def inner_lost(aborted: bool) -> None:
        # A socket pair has no reset to pass on.
        if aborted:
            outer.stream.abort()
        outer.stream.abort_after(close_timeout)

    inner.stream.on_lost = inner_lost
    outer.hand_over(_Forwarder(middle, closes_fully=False))
    return middle
