"""Passes a body from a transaction's callbacks to a task, with back-pressure on both sides."""

import asyncio
from collections.abc import Callable

from gatekeeper.exchange.refusal import Refusal
from gatekeeper.limits import KIB

_HIGH_WATER = 256 * KIB

Write = Callable[[bytes, bool], None]


class BodyQueue:
    def __init__(self, pause_source: Callable[[bool], None]) -> None:
        self.ended = False
        self._pause_source = pause_source
        self._pieces: list[bytes] = []
        self._size = 0
        self._refusal: Refusal | None = None
        self._readable, self._writable = asyncio.Event(), asyncio.Event()
        self._writable.set()

    def put(self, data: bytes, last: bool) -> None:
        if self.ended or self._refusal:
            return
        if data:
            self._pieces.append(data)
            self._size += len(data)
        self.ended = last
        self._readable.set()
        if self._size >= _HIGH_WATER and not last:
            self._pause_source(True)

    def fail(self, refusal: Refusal) -> None:
        """Makes `get` raise this after the data so far, unless the body has already ended."""
        self._refusal = refusal
        self._readable.set()

    async def get(self) -> tuple[bytes, bool]:
        """Returns all the data that is here, and whether that is the end."""
        while not (self._pieces or self.ended):
            if self._refusal:
                raise self._refusal
            self._readable.clear()
            await self._readable.wait()
        data, last, self._pieces, self._size = b"".join(self._pieces), self.ended, [], 0
        if len(data) >= _HIGH_WATER:
            self._pause_source(False)
        return data, last

    def pause(self, paused: bool) -> None:
        """Holds up `send`, for a destination that is congested."""
        if paused:
            self._writable.clear()
        else:
            self._writable.set()

    async def wait_for_room(self) -> None:
        await self._writable.wait()

    async def send(self, data: bytes, last: bool, write: Write) -> None:
        """Writes to the destination no faster than it takes the bytes."""
        for start in range(0, len(data) or last, _HIGH_WATER):
            await self.wait_for_room()
            write(data[start : start + _HIGH_WATER], last and start + _HIGH_WATER >= len(data))
