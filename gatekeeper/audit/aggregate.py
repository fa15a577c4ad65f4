"""Keeps the latest metrics of every worker, and the counters of those that have ended."""

import time
from collections import Counter

from msgspec.structs import replace

from gatekeeper.audit.metrics import MetricsSnapshot

SILENT_SECONDS = 5.0  # A worker that has not reported for this long no longer counts as running.


class MetricsAggregator[Worker]:
    def __init__(self) -> None:
        self._latest: dict[Worker, tuple[MetricsSnapshot, float]] = {}
        self._retired: list[MetricsSnapshot] = []  # This holds at most one, which is their sum.

    def update(self, worker: Worker, snapshot: MetricsSnapshot) -> None:
        self._latest[worker] = snapshot, time.monotonic()

    def retire(self, worker: Worker) -> None:
        if worker in self._latest:
            last, _ = self._latest.pop(worker)
            counters = Counter(last.counters)
            for earlier in self._retired:
                counters.update(earlier.counters)
            self._retired = [replace(last, counters=dict(counters), running=False, gauges={})]

    def snapshots(self, restarts: int = 0) -> list[MetricsSnapshot]:
        recently = time.monotonic() - SILENT_SECONDS
        latest = [
            replace(each, running=at > recently, silent=at <= recently) if each.running else each
            for each, at in self._latest.values()
        ]
        own = MetricsSnapshot({("restarts",): restarts}, 0, True, True, None, 0, running=False)
        return [*self._retired, *latest, own]
