"""Sends a large held body in pieces. All at once, it would be copied and hold up the loop."""

from collections.abc import Callable

from gatekeeper.limits import KIB, MIB
from gatekeeper.net.shares import Account

LARGE_BODY_BYTES = 8 * MIB
_PIECE_BYTES = 512 * KIB


class LargeBodySender:
    """Each piece after the first waits for the account's turn, and for the origin to have room."""

    __slots__ = ("_account", "_paused", "_rest", "_write")

    def __init__(self, body: bytes, account: Account, write: Callable[[bytes, bool], None]) -> None:
        """`write` takes a piece, and whether that is the last."""
        self._rest: memoryview | None = memoryview(body)
        self._account, self._write = account, write
        self._paused = False

    def send_next(self) -> None:
        if self._rest is None or self._paused:
            return
        piece, self._rest = self._rest[:_PIECE_BYTES], self._rest[_PIECE_BYTES:] or None
        self._write(bytes(piece), self._rest is None)
        if self._rest is not None:
            self._account.run_soon(self.send_next)

    def pause(self, paused: bool) -> None:
        self._paused = paused
        if not paused:
            self._account.run_soon(self.send_next)

    def cancel(self) -> None:
        self._rest = None
