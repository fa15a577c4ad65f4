"""Copies one direction of a relay, inside the kernel where the platform allows."""

import asyncio
import fcntl
import os
import socket
import weakref
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from typing import ClassVar

from gatekeeper.limits import KIB, MIB
from gatekeeper.net.descriptors import require_spare
from gatekeeper.net.shares import Account
from gatekeeper.quota import Meter

_PIPE_BYTES = MIB
_SPARE_PIPES = 16
# Waking up is most of a relay's cost. So once this much has gone one way without an answer, small
# pieces are left to accumulate for a moment before the next read.
_BULK_BYTES = MIB
_SMALL_PIECES = range(8 * KIB, 256 * KIB)
_BATCH_SECONDS = 0.001


class _MemoryBuffer:
    def __init__(self, data: bytes = b"") -> None:
        self._data = memoryview(data)

    def read_from(self, source: socket.socket) -> int:
        self._data = memoryview(source.recv(_PIPE_BYTES // 4))
        return len(self._data)

    def write_to(self, sink: socket.socket, size: int) -> int:
        sent = sink.send(self._data)
        self._data = self._data[sent:]
        return sent

    def recycle(self) -> None:
        """It is not worth keeping."""


class _KernelPipe:
    """A pipe is recycled whenever it is empty, so an idle relay holds none."""

    spare: ClassVar[list["_KernelPipe"]] = []

    def __init__(self) -> None:
        self._out, self._in = os.pipe()
        for end in (self._out, self._in):
            weakref.finalize(self, os.close, end)
        require_spare(self._in)
        with suppress(OSError):  # Past the user's quota, the pipe keeps its default size.
            fcntl.fcntl(self._in, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    def read_from(self, source: socket.socket) -> int:
        return os.splice(source.fileno(), self._in, _PIPE_BYTES, flags=os.SPLICE_F_NONBLOCK)

    def write_to(self, sink: socket.socket, size: int) -> int:
        return os.splice(self._out, sink.fileno(), size, flags=os.SPLICE_F_NONBLOCK)

    def recycle(self) -> None:
        if len(self.spare) < _SPARE_PIPES:
            self.spare.append(self)


def _new_buffer() -> _MemoryBuffer | _KernelPipe:
    if _KernelPipe.spare:
        return _KernelPipe.spare.pop()
    if hasattr(os, "splice"):
        with suppress(OSError):  # Without descriptors to spare, the bytes go through memory.
            return _KernelPipe()
    return _MemoryBuffer()


class Burst:
    """Counts how much has gone one way since anything went the other."""

    source: socket.socket | None = None
    size = 0

    def add(self, source: socket.socket, size: int) -> int:
        self.source, self.size = source, size + (self.size if source is self.source else 0)
        return self.size


class CopyState(Enum):
    """What one direction is waiting for.

    WRITING <──> READING <──> BATCHING        Any of the three can follow any other.
                    v
                  ENDED                       The source's end has been passed on.
    """

    READING = auto()  # It waits for the source to be readable.
    WRITING = auto()  # It holds bytes, and waits for the sink to be writable.
    BATCHING = auto()  # It waits for a timer.
    QUEUED = auto()  # It waits for its account's turn, which can come between any two states.
    ENDED = auto()


class Copier:
    def __init__(
        self,
        source: socket.socket,
        sink: socket.socket,
        on_step: Callable[[Exception | None], None],
        meter: Meter | None,
        burst: Burst,
        account: Account,
    ) -> None:
        self.state = CopyState.BATCHING  # Until it starts, it watches neither socket.
        self.count = 0
        self._source, self._sink = source, sink
        self._on_step, self._meter, self._burst = on_step, meter, burst
        self._account = account
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._buffer: _MemoryBuffer | _KernelPipe = _MemoryBuffer()
        self.buffered = 0

    def start(self, first: bytes) -> None:
        self._buffer, self.buffered = _MemoryBuffer(first), len(first)
        self._step()

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._unwatch()
        self.state = CopyState.ENDED

    def _on_ready(self) -> None:
        if self._account.must_wait():
            self._enter(CopyState.QUEUED)
        self._account.run(self._step)

    def _step(self) -> None:
        if self.state is CopyState.ENDED:
            return  # It was stopped while it was queued.
        try:
            if self.buffered:
                self._write()
            # Reading straight after a write saves two changes of what the loop watches.
            self._enter(CopyState.WRITING if self.buffered else self._read())
        except Exception as error:
            self._on_step(error)
        else:
            self._on_step(None)

    def _read(self) -> CopyState:
        try:
            piece = self.buffered = self._fill()
        except BlockingIOError:
            return CopyState.READING
        if self._meter:
            self._meter.send(piece)
        if not piece:
            self._sink.shutdown(socket.SHUT_WR)
            return CopyState.ENDED
        self._write()
        bulk = self._burst.add(self._source, piece) >= _BULK_BYTES
        if self.buffered:
            return CopyState.WRITING
        return CopyState.BATCHING if bulk and piece in _SMALL_PIECES else CopyState.READING

    def _fill(self) -> int:
        buffer = self._buffer = _new_buffer()
        try:
            if size := buffer.read_from(self._source):
                return size
        except BlockingIOError:
            pass
        buffer.recycle()
        # A splice also stops at TCP's urgent mark, so only recv can say that there is no more.
        self._buffer = _MemoryBuffer()
        return self._buffer.read_from(self._source)

    def _write(self) -> None:
        try:
            sent = self._buffer.write_to(self._sink, self.buffered)
        except BlockingIOError:
            return
        self.buffered -= sent
        self.count += sent
        if not self.buffered:
            self._buffer.recycle()

    def _enter(self, state: CopyState) -> None:
        loop, batching = self._loop, state is CopyState.BATCHING
        self._timer = loop.call_later(_BATCH_SECONDS, self._on_ready) if batching else None
        if state is not self.state:
            self.state = state
            self._unwatch()
            if state is CopyState.READING:
                loop.add_reader(self._source, self._on_ready)
            elif state is CopyState.WRITING:
                loop.add_writer(self._sink, self._on_ready)

    def _unwatch(self) -> None:
        self._loop.remove_reader(self._source)
        self._loop.remove_writer(self._sink)
