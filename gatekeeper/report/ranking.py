"""The most frequent of any number of keys, in bounded memory: the Space-Saving algorithm."""

from collections.abc import Hashable
from operator import attrgetter
from typing import Any

import msgspec

from gatekeeper.audit.event import Event

CAPACITY = 10_000
KEPT = 1_000  # when it is reached


class Row(msgspec.Struct, gc=False):
    key: Any
    last: Event
    missed: int  # at most this many earlier events of its key were forgotten
    most: int  # those, and the ones counted since
    allow: int = 0
    deny: int = 0
    would_deny: int = 0
    error: int = 0
    flagged: int = 0
    scrubbed: int = 0
    sent: int = 0  # The three figures from here on are only for the rows of secrets.
    not_sent: int = 0
    cut_off: int = 0
    bytes_sent: int = 0
    bytes_received: int = 0
    samples: dict[Hashable, list[Event]] | None = None

    @property
    def count(self) -> int:
        return self.most - self.missed


class Ranking:
    """Exact up to CAPACITY keys. Past that, a key with more than `floor` events is never lost."""

    def __init__(self, itemised: bool = False) -> None:
        """Only an itemised one sums verdicts, marks and bytes too, which doubles its cost."""
        self._itemised = itemised
        self.floor = 0
        self._rows: dict[Hashable, Row] = {}

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, key: Hashable, event: Event) -> Row:
        row, count = self._rows.get(key), event.count or 1  # An unfinished exchange counts too.
        if row is None:
            if len(self._rows) == CAPACITY:
                self._forget_the_rare()
            row = self._rows[key] = Row(key, event, self.floor, self.floor + count)
        else:
            row.most += count
            if event.time >= row.last.time:
                row.last = event
        if not (self._itemised and event.count):
            return row
        if event.verdict == "allow":
            row.allow += count
        elif event.verdict == "deny":
            row.deny += count
        elif event.verdict == "would_deny":
            row.would_deny += count
        else:
            row.error += count
        if event.flagged:
            row.flagged += count
        if event.scrubbed:
            row.scrubbed += count
        if event.bytes_sent:
            row.bytes_sent += event.bytes_sent
        if event.bytes_received:
            row.bytes_received += event.bytes_received
        return row

    def _forget_the_rare(self) -> None:
        rows = sorted(self._rows.values(), key=attrgetter("most"), reverse=True)
        self.floor = rows[KEPT].most
        self._rows = {row.key: row for row in rows[:KEPT]}

    def ranked(self) -> list[Row]:
        return sorted(self._rows.values(), key=lambda row: (-row.count, str(row.key)))
