"""Runs asyncssh over a stream, so that its work and memory count in the sandbox's account."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, cast

from gatekeeper.exchange.refusal import Refusal
from gatekeeper.net.buffered_reader import BufferedReader
from gatekeeper.net.shares import Account, create_task
from gatekeeper.reasons import Reason

WINDOW = 2**20
# A window bounds a channel's data, but nothing bounds the variables and requests that are kept.
_MAX_UNCONSUMED = 8 * WINDOW


def _charge_own_work(connection: Any, account: Account) -> None:
    """Makes asyncssh's own callbacks and tasks steps of the account. It has no public hook."""
    # It handles 50 packets at a time, and leaves the rest to these.
    for name in ("_resume_recv", "_resume_send"):
        setattr(connection, name, partial(account.run, getattr(connection, name)))
    if not account.has_neighbours:
        return
    start_task, finish_packet = connection.create_task, connection._finish_recv_packet

    async def in_account(work: Coroutine[Any, Any, None]) -> None:
        await create_task(work, account)

    def finish(*arguments: Any, is_async: bool = False) -> None:
        if is_async:  # It goes on to the packets that have waited, such as a key exchange.
            account.run(partial(finish_packet, *arguments, is_async=True))
        else:
            finish_packet(*arguments)

    connection.create_task = lambda work, *logger: start_task(in_account(work), *logger)
    connection._finish_recv_packet = finish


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
        _charge_own_work(self._protocol, self._stream.account)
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
