"""Lists one worker's open exchanges and relays."""

from heapq import nsmallest

from gatekeeper.approvals.queue import Labels, has_labels
from gatekeeper.audit.event import Event
from gatekeeper.audit.privacy import PathFilter
from gatekeeper.live.workers import MAX_CONNECTIONS
from gatekeeper.proxy.activities import Activities, AuditedActivity


def open_connections(
    activities: Activities, labels: Labels, omit_paths: PathFilter | None
) -> list[Event]:
    """Those that have lasted long enough for a line in the log come first."""
    visible = (
        each
        for each in activities
        if isinstance(each, AuditedActivity)
        and each.sandbox
        and has_labels(each.sandbox.labels, labels)
    )
    chosen = nsmallest(MAX_CONNECTIONS, visible, key=lambda each: each.event_id is None)
    events = [each.event_so_far() for each in chosen]
    for event in events:
        event.count = 0
    return [*map(omit_paths.apply, events)] if omit_paths else events
