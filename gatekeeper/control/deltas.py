"""How a change to the store reaches the workers: as a StateDelta, by way of the supervisor."""

import asyncio
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from gatekeeper.control.meters import RowAllocator
from gatekeeper.control.records import SandboxRecord, StateDelta


class DeltaPublisher:
    """The control process's side. It gives each sandbox a row of the quota table."""

    def __init__(
        self, send: Callable[[StateDelta], asyncio.Future[Any]], rows: RowAllocator
    ) -> None:
        self._send, self._rows = send, rows
        self._last: list[asyncio.Future[Any]] = []

    def publish(self, delta: StateDelta) -> None:
        if delta.is_snapshot:
            self._rows.keep({record.uid for record in delta.records})
        for uid in delta.ended:
            self._rows.release(uid)
        delta.records = [replace(each, row=self._rows.of(each.uid)) for each in delta.records]
        self._last = [self._send(delta)]

    async def confirmed(self) -> None:
        """Return once all that has been published so far is in force on every worker."""
        if self._last:  # Workers apply deltas in order, so the last one answers for the others.
            await asyncio.wait(self._last)


class ReplicaState:
    """The supervisor's side: the sum of all deltas, from which a new child starts."""

    def __init__(self) -> None:
        self._records: dict[str, SandboxRecord] = {}
        self._latest = StateDelta(is_snapshot=True)

    def apply(self, delta: StateDelta) -> None:
        if delta.is_snapshot:
            self._records.clear()
        for uid in delta.ended:
            self._records.pop(uid, None)
        self._records.update((record.uid, record) for record in delta.records)
        for name in ("read_at", "clock_offset", "policies", "protected"):
            if (value := getattr(delta, name)) is not None:
                setattr(self._latest, name, value)

    def snapshot(self) -> StateDelta:
        return replace(self._latest, records=list(self._records.values()))
