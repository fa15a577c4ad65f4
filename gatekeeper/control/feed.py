"""News from the control process to the workers.

A worker makes a socket pair and passes one end through the `Line` that all have inherited. So there
is no name or file that anyone else could connect to, and either side can be restarted.
"""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import cast

import msgspec
from msgspec.structs import replace

from gatekeeper.control.meters import Rows
from gatekeeper.control.records import Record, StateDelta

# A worker that takes longer to obey is cut off. It then has to ask for everything again.
PATIENCE_SECONDS = 3.0

_DECODER = msgspec.msgpack.Decoder(StateDelta)


class Line:
    """Made before the processes are forked."""

    def __init__(self) -> None:
        self.hub_end, self.worker_end = socket.socketpair()


def _frame(news: StateDelta) -> bytes:
    data = msgspec.msgpack.encode(news)
    return len(data).to_bytes(8) + data


class _Follower(asyncio.Protocol):
    """The hub's view of a worker, which answers each message with a byte once it is in force."""

    transport: asyncio.Transport

    def __init__(self, hub: "Hub") -> None:
        self._hub = hub
        self.sent = self.obeyed = 0
        self.moved = asyncio.Event()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._hub.followers.add(self)
        self.send(_frame(self._hub.everything()))

    def send(self, frame: bytes) -> None:
        if not self.transport.is_closing():
            self.sent += 1
            self.transport.write(frame)

    def data_received(self, data: bytes) -> None:
        self.obeyed += len(data)
        self.moved.set()

    def connection_lost(self, error: Exception | None) -> None:
        self._hub.followers.discard(self)
        self.moved.set()


class Hub:
    """Keeps the sum of all news, so that a new worker can start while the store is away."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self.followers: set[_Follower] = set()
        self.records: dict[str, Record] = {}
        self._latest = StateDelta(whole=True)

    async def serve(self, line: Line) -> None:
        loop, calls = asyncio.get_running_loop(), asyncio.Queue[int]()

        def answer() -> None:
            for descriptor in socket.recv_fds(line.hub_end, 1, 1)[1]:
                calls.put_nowait(descriptor)

        loop.add_reader(line.hub_end.fileno(), answer)
        try:
            while True:
                sock = socket.socket(fileno=await calls.get())
                await loop.create_unix_connection(lambda: _Follower(self), sock=sock)
        finally:
            loop.remove_reader(line.hub_end.fileno())

    def everything(self) -> StateDelta:
        return replace(self._latest, records=list(self.records.values()))

    def publish(self, news: StateDelta) -> None:
        if news.whole:
            self.records.clear()
            self._rows.keep({record.uid for record in news.records})
        for uid in news.ended:
            self.records.pop(uid, None)
            self._rows.release(uid)
        news.records = [replace(each, row=self._rows.of(each.uid)) for each in news.records]
        self.records.update((record.uid, record) for record in news.records)
        for name in ("heard", "shelf", "protected"):
            if (value := getattr(news, name)) is not None:
                setattr(self._latest, name, value)
        frame = _frame(news)
        for follower in self.followers:
            follower.send(frame)

    async def obeyed(self) -> None:
        """Returns once all that has been published is in force on every worker."""
        awaited = {follower: follower.sent for follower in self.followers}
        with suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                for follower, count in awaited.items():
                    while follower.obeyed < count and follower in self.followers:
                        follower.moved.clear()
                        await follower.moved.wait()
        for follower, count in awaited.items():
            if follower.obeyed < count:
                follower.transport.abort()


async def follow(line: Line, obey: Callable[[StateDelta], None]) -> None:
    """A worker's side. Returns when the hub has gone; the first news is always whole."""
    ours, theirs = socket.socketpair()
    with theirs:
        socket.send_fds(line.worker_end, [b"?"], [theirs.fileno()])
    reader, writer = await asyncio.open_unix_connection(sock=ours)
    try:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                size = int.from_bytes(await reader.readexactly(8))
                obey(_DECODER.decode(await reader.readexactly(size)))
                if not writer.is_closing():
                    writer.write(b"!")
    finally:
        writer.close()
