"""Adds up the workers' metrics, and prints them in Prometheus's text format."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate

from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from gatekeeper.audit.metrics import BUCKETS_MS, MetricsSnapshot, Series, why_not_ready

_COUNTERS: dict[str, tuple[str, str, list[str]]] = {
    "decisions": ("decisions", "Decisions made.", ["protocol", "verdict", "reason"]),
    "bytes": ("bytes", "Bytes that sandboxes sent and received.", ["protocol", "direction"]),
    "secrets": ("secret_uses", "Requests that involved a secret.", ["secret", "verdict", "sent"]),
    "flagged": ("flagged", "Apparent attempts to misuse a credential.", []),
    "scrubbed": ("scrubbed", "Responses that held a secret.", []),
    "summed": ("audit_summed", "Events logged in a summary, not on a line of their own.", []),
    "restarts": ("restarts", "Processes that died or hung, and were replaced.", []),
    "dropped": ("messages_dropped", "Messages that standard error did not take.", []),
    "otlp_dropped": ("otlp_dropped", "Events that the OTLP collector did not take.", []),
    "reloads": ("policy_reloads", "Policy reloads, counted by each worker.", ["result"]),
    "by_policy": ("policy_decisions", "A gateway's decisions.", ["policy", "verdict"]),
    "calls": ("control_calls", "Calls to the control API.", ["status"]),
    "store_errors": ("store_errors", "Reads of the store that failed.", []),
}
_GATEWAY_GAUGES: dict[str, tuple[str, list[str]]] = {
    "sandboxes": ("Sandboxes in the store, which all replicas share.", ["policy", "state"]),
    "policy_loaded": ("0 while this policy's files cannot be loaded.", ["policy"]),
    "store_up": ("1 if the latest read of the store worked.", []),
    "replicas": ("Replicas that report to the store.", []),
}
_BOUNDS = [*(str(bound / 1000) for bound in BUCKETS_MS), "+Inf"]


def render(workers: Sequence[MetricsSnapshot]) -> bytes:
    return generate_latest(_WorkersCollector(workers))


@cache
def _version() -> str:
    from importlib.metadata import version  # This is too slow for every start.

    return version("gatekeeper-proxy")


class _WorkersCollector(Collector):
    def __init__(self, workers: Sequence[MetricsSnapshot]) -> None:
        self._ready = why_not_ready(workers) is None
        self._running = [worker for worker in workers if worker.running]
        self._gateway = sorted(item for worker in workers for item in worker.gauges.items())
        self._totals: defaultdict[str, defaultdict[Series, float]] = defaultdict(
            lambda: defaultdict(float)
        )
        for worker in workers:
            for series, value in worker.counters.items():
                self._totals[series[0]][series[1:]] += value
        self._totals["dropped"][()] = max((w.messages_dropped for w in workers), default=0)

    def collect(self) -> Iterator[Metric]:
        for key, (name, text, labels) in _COUNTERS.items():
            family = CounterMetricFamily(f"gatekeeper_{name}", text, labels=labels)
            for values, total in sorted(self._totals[key].items()):
                family.add_metric(values, total)
            yield family
        yield self._durations()
        yield from self._gauges()
        yield from self._gateway_gauges()
        build = GaugeMetricFamily("gatekeeper_build_info", "Always 1.", labels=["version"])
        build.add_metric([_version()], 1)
        yield build

    def _gateway_gauges(self) -> Iterator[Metric]:
        for name, (text, labels) in _GATEWAY_GAUGES.items():
            family = GaugeMetricFamily(f"gatekeeper_{name}", text, labels=labels)
            for series, value in self._gateway:
                if series[0] == name:
                    family.add_metric(series[1:], value)
            yield family

    def _durations(self) -> Metric:
        family = HistogramMetricFamily(
            "gatekeeper_duration_seconds",
            "Length of requests, relayed connections and DNS queries.",
            labels=["protocol"],
        )
        for (protocol,), seconds in sorted(self._totals["seconds"].items()):
            counts = (self._totals["bucket"][protocol, str(i)] for i in range(len(_BOUNDS)))
            family.add_metric(
                [protocol], list(zip(_BOUNDS, accumulate(counts), strict=True)), seconds
            )
        return family

    def _gauges(self) -> Iterator[Metric]:
        def gauge(name: str, text: str, value: float) -> Metric:
            return GaugeMetricFamily(f"gatekeeper_{name}", text, value)

        running = self._running
        yield gauge("ready", "1 if /readyz passes.", self._ready)
        if reads := [w.store_read_at for w in running if w.store_read_at is not None]:
            age = time.monotonic() - min(reads)
            yield gauge("store_age_seconds", "Time since the store was last read.", age)
        yield gauge("workers", "Workers that are running.", len(running))
        yield gauge("connections", "Open client connections.", sum(w.connections for w in running))
        yield gauge(
            "audit_healthy",
            "1 if every worker can write the audit log.",
            all(w.audit_healthy for w in running),
        )
        yield gauge(
            "policy_last_reload_successful",
            "0 while an older policy stays in force because a reload failed.",
            all(w.reload_ok for w in running),
        )
        if expiries := [w.ca_expiry for w in running if w.ca_expiry]:
            yield gauge("ca_expiry_timestamp_seconds", "When the CA expires.", min(expiries))
        policies = GaugeMetricFamily(
            "gatekeeper_policy_workers", "Workers that enforce this policy.", labels=["digest"]
        )
        for digest, workers in Counter(w.policy for w in running if w.policy).items():
            policies.add_metric([digest], workers)
        yield policies
