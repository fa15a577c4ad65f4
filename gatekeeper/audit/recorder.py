"""Takes every event of one worker, and passes it to the log, the metrics and any subscribers."""

from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from gatekeeper.audit.chain import Chain
from gatekeeper.audit.event import Event, new_event_id
from gatekeeper.audit.log_writer import LogWriter
from gatekeeper.audit.metrics import Metrics, MetricsSnapshot
from gatekeeper.audit.privacy import PathFilter
from gatekeeper.audit.shares import LogShares
from gatekeeper.limits import Limits
from gatekeeper.operator_output import say

if TYPE_CHECKING:
    from gatekeeper.audit.otlp import OtlpSender

# A subscriber runs on the path of every request. It must not block, raise or change the event.
type Subscriber = Callable[[Event], None]


class Recorder:
    """Belongs to the running event loop. While `healthy` is false, no new traffic may pass."""

    def __init__(
        self,
        log_file: Path | None,
        limits: Limits,
        omit_paths: PathFilter | None = None,
        chain: Chain | None = None,
    ) -> None:
        self.healthy = True
        self.replica: str | None = None  # A gateway sets this to its own name.
        self.metrics = Metrics()
        self._omit_paths = omit_paths
        self._log = LogWriter(log_file, limits, self.metrics.summed, self._set_healthy, chain)
        self._subscribers: tuple[Subscriber, ...] = (self.metrics.count,)
        self._collector: OtlpSender | None = None

    def record(self, event: Event) -> None:
        """The caller must not change the event afterwards, since its line may be made later."""
        # An event that comes with an id has been named elsewhere, so it must keep its own line.
        if may_sum := event.id is None:
            event.id = new_event_id()
        if self.replica is not None:
            event.replica = self.replica
            if event.duration_ms is not None:
                event.started = event.time - timedelta(milliseconds=event.duration_ms)
        if self._omit_paths is not None:
            event = self._omit_paths.apply(event)
        self._log.write(event, may_sum)
        for subscriber in self._subscribers:
            subscriber(event)

    def record_control(self, event: Event) -> None:
        """Only the log and the collector get it, since it is no traffic."""
        event.id, event.replica = event.id or new_event_id(), self.replica
        if self._omit_paths is not None:
            event = self._omit_paths.apply(event)
        self._log.write(event, False)
        if self._collector:
            self._collector.add(event)

    def send_to_collector(self, url: str) -> None:
        from gatekeeper.audit.otlp import OtlpSender

        self._collector = OtlpSender(url, say)
        self.subscribe(self._collector.add)

    def share_between_sandboxes(self, shares: LogShares) -> None:
        """A gate with one sandbox does without, as there is nobody else to protect."""
        self._log.shares = shares

    def subscribe(self, subscriber: Subscriber) -> None:
        """From now on it gets each event, even in a flood, without the paths that are omitted."""
        if subscriber not in self._subscribers:
            self._subscribers += (subscriber,)

    def unsubscribe(self, subscriber: Subscriber) -> None:
        self._subscribers = tuple(each for each in self._subscribers if each != subscriber)

    def snapshot(self) -> MetricsSnapshot:
        snapshot = self.metrics.snapshot(self.healthy)
        if self._collector:
            snapshot.counters["otlp_dropped",] = self._collector.dropped
        return snapshot

    def reopen(self) -> None:
        self._log.reopen()

    def close(self) -> int:
        """Write out what is left, and return how many lines could not be written."""
        lost = self._log.close()
        if self._collector:
            self._collector.close()
        return lost

    def _set_healthy(self, healthy: bool) -> None:
        self.healthy = healthy
