"""Keeps one worker's metrics in plain numbers, because every request is counted."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec

from gatekeeper.audit.event import Event

BUCKETS_MS = (1.0, 5.0, 10.0, 25.0, 50.0, 1e2, 2.5e2, 5e2, 1e3, 2.5e3, 5e3, 1e4, 3e4, 6e4, 3e5, 9e5)
_BATCH = 128
SECRET_NAMES = 500  # Further names share one label.

# A series is a metric's short name, followed by the values of its labels.
Series = tuple[str, ...]


class MetricsSnapshot(msgspec.Struct):
    counters: dict[Series, float]
    connections: int
    audit_healthy: bool
    reload_ok: bool
    policy: str | None
    ca_expiry: float
    refusing: str | None = None  # If set, this says why the worker takes no new traffic.
    store_read_at: float | None = None  # This is by the monotonic clock.
    messages_dropped: int = 0  # The whole gate has dropped so many from standard error.
    silent: bool = False  # It has not ended, but has stopped reporting.
    running: bool = True  # For a worker that is not running, only the counters mean anything.
    gauges: dict[Series, float] = {}  # A gateway's control process, which is no worker, has these.


@dataclass(slots=True)
class _Tally:
    events: int = 0
    sent: int = 0
    received: int = 0
    duration_ms: float = 0
    buckets: list[int] = field(default_factory=lambda: [0] * (len(BUCKETS_MS) + 1))


class Metrics:
    def __init__(self) -> None:
        self.connections = 0
        self.ca_expiry = 0.0  # This is in seconds since the epoch.
        self.store_read_at: float | None = None
        self._policy: str | None = None
        self._reload_ok = True
        self._tallies: defaultdict[tuple[str, str, str], _Tally] = defaultdict(_Tally)
        self._uncounted: list[Event] = []
        self._secret_names: set[str] = set()
        # These start at zero, so that an alert on their increase sees the first one.
        self._counters: defaultdict[Series, float] = defaultdict(float)
        for series in (
            ("flagged",),
            ("scrubbed",),
            ("summed",),
            ("restarts",),
            ("reloads", "ok"),
            ("reloads", "failed"),
        ):
            self._counters[series] = 0

    def count(self, event: Event) -> None:
        """Events are added up in batches, which costs far fewer misses of the CPU's caches."""
        self._uncounted.append(event)
        if len(self._uncounted) >= _BATCH:
            self._catch_up()

    def _catch_up(self) -> None:
        events, self._uncounted = self._uncounted, []
        for event in events:
            self._add(event)

    def _add(self, event: Event) -> None:
        if not event.count:
            return  # An open exchange is counted when it ends.
        tally = self._tallies[event.protocol, event.verdict, event.reason]
        tally.events += event.count
        tally.sent += event.bytes_sent or 0
        tally.received += event.bytes_received or 0
        if (duration := event.duration_ms) is not None:
            tally.duration_ms += duration
            tally.buckets[bisect_left(BUCKETS_MS, duration)] += 1
        for name in event.secrets:
            label = name if name in self._secret_names else self._admit(name)
            sent = "true" if event.secrets_sent is None or name in event.secrets_sent else "false"
            self._counters["secrets", label, event.verdict, sent] += event.count
        if event.policy_name is not None:
            self._counters["by_policy", event.policy_name, event.verdict] += event.count
        if event.flagged:
            self._counters["flagged",] += event.count
        if event.scrubbed:
            self._counters["scrubbed",] += event.count

    def summed(self, event: Event) -> None:
        self._counters["summed",] += event.count

    def set_policy(self, digest: str) -> None:
        self._policy = digest

    def reloaded(self, ok: bool, digest: str) -> None:
        """`digest` names the policy in force afterwards."""
        self._counters["reloads", "ok" if ok else "failed"] += 1
        self._reload_ok = ok
        self._policy = digest

    def snapshot(self, audit_healthy: bool) -> MetricsSnapshot:
        self._catch_up()
        counters = self._counters.copy()
        for (protocol, verdict, reason), tally in self._tallies.items():
            counters["decisions", protocol, verdict, reason] += tally.events
            counters["bytes", protocol, "sent"] += tally.sent
            counters["bytes", protocol, "received"] += tally.received
            if any(tally.buckets):
                counters["seconds", protocol] += tally.duration_ms / 1000
                for index, events in enumerate(tally.buckets):
                    counters["bucket", protocol, str(index)] += events
        return MetricsSnapshot(
            dict(counters),
            self.connections,
            audit_healthy,
            self._reload_ok,
            self._policy,
            self.ca_expiry,
            store_read_at=self.store_read_at,
        )

    def _admit(self, name: str) -> str:
        if len(self._secret_names) >= SECRET_NAMES:
            return "(other)"
        self._secret_names.add(name)
        return name


def why_not_ready(workers: Sequence[MetricsSnapshot]) -> str | None:
    """Both /readyz and the gauge `ready` go by this."""
    running = [worker for worker in workers if worker.running]
    if any(worker.silent for worker in workers):
        return "a worker does not answer"
    if not all(worker.audit_healthy for worker in running):
        return "the audit log cannot be written"
    return next((worker.refusing for worker in running if worker.refusing), None)
