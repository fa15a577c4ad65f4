"""What only a gateway's control process knows: sandboxes, policies, the store and the API."""

from collections import Counter

from gatekeeper.audit.metrics import MetricsSnapshot, Series
from gatekeeper.control.records import PolicySet, StateDelta


class ControlMetrics:
    def __init__(self) -> None:
        self._series_of: dict[str, Series] = {}  # The key is a sandbox's uid.
        self._sandboxes: Counter[Series] = Counter()
        # These start at zero, so that an alert on their increase sees the first one.
        self._counters: dict[Series, float] = dict.fromkeys(
            [("store_errors",), *(("calls", code) for code in ("200", "401", "403", "503"))], 0
        )
        self._store_up, self._replicas = False, 0

    def count_call(self, status: int) -> None:
        series = "calls", str(status)
        self._counters[series] = self._counters.get(series, 0) + 1

    def store_failed(self) -> None:
        self._store_up = False
        self._counters["store_errors",] += 1

    def store_read(self, delta: StateDelta, replicas: int) -> None:
        self._store_up, self._replicas = True, replicas
        if delta.is_snapshot:
            self._series_of.clear()
            self._sandboxes.clear()
        for uid in (*delta.ended, *(record.uid for record in delta.records)):
            if series := self._series_of.pop(uid, None):
                self._sandboxes[series] -= 1
        for record in delta.records:
            state = "suspended" if record.suspended_by else "live"
            series = self._series_of[record.uid] = "sandboxes", record.spec.terms.policy, state
            self._sandboxes[series] += 1

    def snapshot(self, policies: PolicySet) -> MetricsSnapshot:
        gauges: dict[Series, float] = {("store_up",): self._store_up, ("replicas",): self._replicas}
        for name in {*policies.templates, *policies.problems}:
            gauges["policy_loaded", name] = name not in policies.problems
        for name in policies.templates:
            gauges["sandboxes", name, "live"] = 0
        gauges.update(+self._sandboxes)
        return MetricsSnapshot(
            dict(self._counters), 0, True, True, None, 0, running=False, gauges=gauges
        )
