"""Passes events to readers. Each has a buffer of fixed size, and past it events are only counted.

So neither a flood nor a reader that has stopped costs more memory, or holds up the gate.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from gatekeeper.approvals.queue import Labels, has_labels
from gatekeeper.audit.event import Event
from gatekeeper.live.workers import Workers

MAX_EVENTS = 100
MAX_SUMS = 100
_SUM_FIELDS = ("sandbox", "verdict", "reason", "host")


class FeedReader:
    def __init__(self, labels: Labels) -> None:
        self._labels = labels
        self._events: list[Event] = []
        self._sums = Counter[tuple[str | None, ...]]()
        self._dropped = 0

    def add(self, events: list[Event], dropped: int) -> None:
        if self._labels:  # Whose the dropped events were is not known.
            events, dropped = [e for e in events if has_labels(e.labels, self._labels)], 0
        room = MAX_EVENTS - len(self._events)
        self._events += events[:room]
        self._dropped += dropped
        for event in events[room:]:
            key = event.sandbox, event.verdict, event.reason, event.host
            if key not in self._sums and len(self._sums) >= MAX_SUMS:
                key = None, event.verdict, event.reason, None
            if event.count:
                self._sums[key] += event.count

    def take(self) -> dict[str, Any]:
        """Returns what has come since the last call, as the keys of a stream's message."""
        sums = [
            dict(zip(_SUM_FIELDS, key, strict=True), count=count)
            for key, count in self._sums.items()
        ]
        message = {"events": self._events, "sums": sums, "dropped": self._dropped}
        self._events, self._sums, self._dropped = [], Counter(), 0
        return {name: value for name, value in message.items() if value}


class Feed:
    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._readers: list[FeedReader] = []
        self._stopping: asyncio.Future[object] | None = None

    @asynccontextmanager
    async def reading(self, labels: Labels) -> AsyncIterator[FeedReader]:
        self._readers.append(reader := FeedReader(labels))
        try:
            await self._workers.send_events_to(self.add)
            yield reader
        finally:
            self._readers.remove(reader)
            if not self._readers:  # The reader's task may be cancelled, so it cannot wait.
                self._stopping = asyncio.ensure_future(self._workers.send_events_to(None))

    def add(self, events: list[Event], dropped: int) -> None:
        for reader in self._readers:
            reader.add(events, dropped)
