"""Passes a stream's input on in the turns of its account.

Where sandboxes share a gate, all that the input causes is a step of that account, and may wait.
"""

import asyncio
from collections.abc import Callable
from time import perf_counter

from gatekeeper.net.shares import Account
from gatekeeper.net.tls_session import RECORD_BYTES

_NOTHING = memoryview(b"")
_SECONDS_PER_BYTE = 1e-9  # This is about what it costs to read a byte and keep it.


class InputInTurns(asyncio.Protocol):
    __slots__ = ("_deferred", "_due_end", "_transport", "_unread", "_waiting", "account")

    _transport: asyncio.Transport

    def __init__(self, account: Account) -> None:
        self.account = account
        # While `_waiting` for the account's turn, the other three are due in this order.
        self._waiting = False
        self._deferred: Callable[[], None] | None = None
        self._unread = _NOTHING
        self._due_end: bool | None = None

    def data_received(self, data: bytes) -> None:
        account = self.account
        if not (account.has_neighbours or self._waiting):
            self._receive(data)
        elif (
            self._waiting
            or (account.scheduler.busy and account.must_wait())
            or (len(data) > RECORD_BYTES and not self._may_take_whole(data))
        ):
            self._keep_for_later(data)
        else:
            began = perf_counter()
            self._receive(data)
            account.spend(perf_counter() - began)

    def _may_take_whole(self, data: bytes) -> bool:
        return self._has_receiver() and len(data) <= self.account.piece_size()

    def _keep_for_later(self, data: bytes) -> None:
        """Input that will be discarded waits too, since reading it takes time."""
        self._unread = memoryview(bytes(self._unread) + data)
        self.account.spend(len(data) * _SECONDS_PER_BYTE)
        self._wait_for_turn()

    def defer(self, step: Callable[[], None]) -> None:
        """Lets the receiver go on with `step` in a later turn. No input comes before that."""
        self._deferred = step
        self._wait_for_turn()

    def _wait_for_turn(self) -> None:
        # Pausing costs two system calls, so a little input is kept without it.
        if len(self._unread) >= RECORD_BYTES and not self._transport.is_closing():
            self._transport.pause_reading()
        if not self._waiting:
            self._waiting = True
            self.account.enqueue(self._take_turn)

    def _take_turn(self) -> None:
        step, self._deferred = self._deferred, None
        if not self._has_receiver():
            # This pays for the read that will follow, so that one turn resumes only a few streams.
            self.account.spend(len(self._take_unread()) * _SECONDS_PER_BYTE)
        elif step:
            self._call(step)
        else:
            self._receive(self._take_unread(self.account.piece_size()))
        if self._deferred or self._unread:
            self.account.enqueue(self._take_turn)
            return
        self._waiting = False
        if self._due_end is not None:
            self._end(self._due_end)
        else:
            self._resume_unless_paused()

    def _take_unread(self, size: int | None = None) -> memoryview:
        piece = self._unread[:size]
        self._unread = self._unread[len(piece) :] or _NOTHING
        return piece

    def _unread_memory(self) -> int:
        """A view keeps all of the bytes that it was cut from."""
        return memoryview(self._unread.obj).nbytes

    # `Stream` provides these.

    def _receive(self, data: bytes | memoryview) -> None:
        raise NotImplementedError

    def _end(self, clean: bool) -> None:
        raise NotImplementedError

    def _has_receiver(self) -> bool:
        raise NotImplementedError

    def _call(self, step: Callable[[], None]) -> None:
        raise NotImplementedError

    def _resume_unless_paused(self) -> None:
        raise NotImplementedError
