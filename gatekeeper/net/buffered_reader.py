"""Lets a coroutine read from a stream, until a faster receiver takes over."""

import asyncio

from gatekeeper.net.shares import Account
from gatekeeper.net.stream import Receiver, Stream
from gatekeeper.net.stream_state import Input

_PAUSE_AT = 64 * 1024


class BufferedReader:
    def __init__(self, close_timeout: float, account: Account) -> None:
        self.stream = Stream(self, close_timeout, account)
        self.data = b""
        self._waiter: asyncio.Future[None] | None = None

    async def more(self) -> None:
        """Waits until `data` has grown. Raises EOFError if it never will."""
        size = len(self.data)
        if not (self.stream.peer_closed or self.stream.closed):
            self.stream.pause(False)
            self._waiter = asyncio.get_running_loop().create_future()
            await self._waiter
        if len(self.data) == size:
            raise EOFError

    async def peek_byte(self) -> int:
        if not self.data:
            await self.more()
        return self.data[0]

    def take(self, count: int | None = None) -> bytes:
        taken, self.data = self.data[:count], b"" if count is None else self.data[count:]
        return taken

    async def read(self, count: int) -> bytes:
        while len(self.data) < count:
            await self.more()
        return self.take(count)

    def hand_over(self, receiver: Receiver) -> None:
        """From now on `receiver` gets everything, starting with what has not been taken."""
        stream = self.stream
        if stream.closed:
            receiver.lost()
            return
        stream.receiver = receiver
        stream.pause(False)
        try:
            if self.data:
                receiver.received(self.take())
            if stream.peer_closed and stream.receiver is receiver:
                receiver.ended(stream.input is Input.ENDED)
        except Exception as error:
            receiver.crashed(error)

    def take_back(self, data: bytes) -> None:
        """Undoes `hand_over`. `data` is what the receiver has not used."""
        self.data, self.stream.receiver = data, self

    def received(self, data: bytes) -> None:
        self.data += data
        if len(self.data) >= _PAUSE_AT:
            self.stream.pause(True)
        self._wake()

    def ended(self, clean: bool) -> None:
        self._wake()

    def lost(self) -> None:
        self._wake()

    def congested(self, full: bool) -> None:
        """A handshake's few replies need no flow control."""

    def crashed(self, error: Exception) -> None:
        self.stream.abort()
        self._wake()

    def buffered(self) -> int:
        return len(self.data)

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)
