"""The one channel between the supervisor and a child: ordered messages, in both directions.

Either end can `send` a message, or `call` with one and get the answer of the other end's handler.
An answer is also the acknowledgement: it leaves only once the handler has finished.

The channel is a socket pair that the child inherits. Nobody else can connect to it, which is why
it is safe to carry pickles.
"""

import asyncio
import pickle
import socket
import struct
from collections.abc import Callable
from enum import IntEnum
from functools import partial
from inspect import isawaitable
from itertools import count
from typing import Any

from gatekeeper.limits import KIB

_HEADER = struct.Struct("BQQ")  # It holds the kind, the call's number and the payload's size.
_READ_BYTES = 256 * KIB

# It returns the answer, or an awaitable of it. Later messages do not wait for an awaitable.
type Handler = Callable[[Any], Any]


class _Kind(IntEnum):
    MESSAGE = 0
    CALL = 1
    ANSWER = 2


class Encoded(bytes):
    """A message that is encoded once, to go to several channels."""

    @classmethod
    def of(cls, message: object) -> "Encoded":
        return message if isinstance(message, cls) else cls(pickle.dumps(message))


def _frame(kind: _Kind, number: int, message: object) -> bytes:
    payload = Encoded.of(message)
    return _HEADER.pack(kind, number, len(payload)) + payload


def send_last(sock: socket.socket, message: object) -> None:
    """Send a message from a child whose event loop has ended."""
    sock.setblocking(True)
    sock.sendall(_frame(_Kind.MESSAGE, 0, message))


class Channel:
    """It never blocks. Once it has closed, it drops messages, and calls stay unanswered."""

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        sock: socket.socket,
        handle: Handler,
        on_close: Callable[[BaseException | None], None],
    ) -> None:
        """`on_close` is called when the other end has gone, or with what the handler raised."""
        self._loop, self._sock, self._handle, self._on_close = loop, sock, handle, on_close
        self._incoming, self._outgoing = bytearray(), bytearray()
        self._numbers = count(1)
        self._calls: dict[int, asyncio.Future[Any]] = {}
        self._answering: set[asyncio.Future[Any]] = set()
        self._open = True
        sock.setblocking(False)
        loop.add_reader(sock.fileno(), self._receive)

    @property
    def backlog(self) -> int:
        """This many bytes wait for the other end to read."""
        return len(self._outgoing)

    def send(self, message: object) -> None:
        self._write(_frame(_Kind.MESSAGE, 0, message))

    def call(self, message: object) -> asyncio.Future[Any]:
        number = next(self._numbers)
        answer = self._loop.create_future()
        if self._open:
            self._calls[number] = answer
            self._write(_frame(_Kind.CALL, number, message))
        return answer

    def close(self, error: BaseException | None = None) -> None:
        """The socket stays open for its owner to close."""
        if self._open:
            self._open = False
            self._loop.remove_reader(self._sock.fileno())
            self._loop.remove_writer(self._sock.fileno())
            self._on_close(error)

    def drain(self) -> None:
        """Handle all that the other end has sent so far."""
        while self._open and self._receive():
            pass

    def _write(self, frame: bytes) -> None:
        if self._open:
            idle = not self._outgoing
            self._outgoing += frame
            if idle and self._flush():
                self._loop.add_writer(self._sock.fileno(), self._on_writable)

    def _on_writable(self) -> None:
        if not self._flush():
            self._loop.remove_writer(self._sock.fileno())

    def _flush(self) -> bool:
        """Send what fits, and return whether anything is left."""
        try:
            del self._outgoing[: self._sock.send(self._outgoing)]
        except BlockingIOError:
            pass
        except OSError:  # The other end has gone. Reading finds that out after its last messages.
            self._outgoing.clear()
        return bool(self._outgoing)

    def _receive(self) -> bool:
        try:
            data = self._sock.recv(_READ_BYTES)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        self._incoming += data
        try:
            self._dispatch_frames()
        except Exception as error:
            self.close(error)
        if not data:
            self.close()
        return bool(data)

    def _dispatch_frames(self) -> None:
        incoming = self._incoming
        while len(incoming) >= _HEADER.size:
            kind, number, size = _HEADER.unpack_from(incoming)
            if len(incoming) < (end := _HEADER.size + size):
                return
            message = pickle.loads(incoming[_HEADER.size : end])
            del incoming[:end]
            if kind == _Kind.ANSWER:
                if not (call := self._calls.pop(number)).cancelled():
                    call.set_result(message)
            elif isawaitable(answer := self._handle(message)):
                self._answering.add(pending := asyncio.ensure_future(answer))
                pending.add_done_callback(partial(self._answer_later, kind, number))
            else:
                self._answer(kind, number, answer)

    def _answer_later(self, kind: int, number: int, pending: asyncio.Future[Any]) -> None:
        self._answering.discard(pending)
        if pending.cancelled():
            return
        if error := pending.exception():
            self.close(error)
        else:
            self._answer(kind, number, pending.result())

    def _answer(self, kind: int, number: int, answer: object) -> None:
        if kind == _Kind.CALL:
            self._write(_frame(_Kind.ANSWER, number, answer))
