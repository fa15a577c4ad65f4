"""Runs asyncssh over a stream, so that its work and memory count in the sandbox's account."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any, cast

from gatekeeper.exchange.refusal import Refusal
from gatekeeper.net.buffered_reader import BufferedReader
from gatekeeper.reasons import Reason

WINDOW = 2**20
# A window bounds a channel's data, but nothing bounds the variables and requests that are kept.
_MAX_UNCONSUMED = 8 * WINDOW


class StreamTransport:
    """It is a tunnel and a transport to asyncssh, and a receiver to the stream."""

    _protocol: asyncio.Protocol

    def __init__(self, reader: BufferedReader, on_crash: Callable[[Exception], None]) -> None:
        self._reader, self._stream, self._on_crash = reader, reader.stream, on_crash
        self._unconsumed = 0
        self._held = False
        self.writable = asyncio.Event()  # A peer may grant a vast window, and then not read.
        self.writable.set()

    def consumed(self, size: int) -> None:
        """Is told of data that has been read from a channel. Its framing is gone with it."""
        self._unconsumed = max(0, self._unconsumed - size - size // 16 - 64)

    def acknowledged(self, size: int) -> None:
        """Is told of data that has been sent, which the peer answers with a larger window."""
        self._unconsumed = max(0, self._unconsumed - size // 256)

    # asyncssh calls these.

    async def create_connection(
        self, factory: Callable[[], asyncio.Protocol], host: str, port: int
    ) -> tuple[None, asyncio.Protocol]:
        self._protocol = factory()
        # asyncssh parses 50 packets at a time, and leaves the rest to a callback of its own. That
        # has no public hook, and would let many small packets take the loop outside the account.
        if resume := getattr(self._protocol, "_resume_recv", None):
            cast(Any, self._protocol)._resume_recv = partial(self._stream.account.run, resume)
        self._protocol.connection_made(cast(asyncio.Transport, self))
        self._reader.hand_over(self)
        return None, self._protocol

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        return default

    def write(self, data: bytes) -> None:
        self._stream.write(data)

    def pause_reading(self) -> None:
        self._held = True
        self._stream.pause(True)

    def resume_reading(self) -> None:
        self._held = False
        self._stream.pause(self._stream.full)

    def close(self) -> None:
        """It lingers, so that the last packets still reach the peer."""
        self._stream.close(linger=True)
        self.writable.set()

    abort = close

    # The stream calls these.

    def received(self, data: bytes) -> None:
        self._unconsumed += len(data)
        if self._unconsumed > _MAX_UNCONSUMED:
            raise Refusal(Reason.BAD_REQUEST, "the SSH peer sends too much beside git's data")
        self._protocol.data_received(data)

    def ended(self, clean: bool) -> None:
        self.lost()

    def lost(self) -> None:
        self._protocol.connection_lost(None)

    def congested(self, full: bool) -> None:
        (self.writable.clear if full else self.writable.set)()
        self._stream.pause(full or self._held)

    def crashed(self, error: Exception) -> None:
        self._on_crash(error)
        self._stream.abort()
        self.lost()

    def buffered(self) -> int:
        return self._unconsumed
