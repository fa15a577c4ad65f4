"""Lines about the log itself. They count as no event."""

from datetime import UTC, datetime

from gatekeeper.audit.event import Event, Verdict, new_event_id

LOG_CLOSED = "log_closed"


def log_event(verdict: Verdict, reason: str, detail: str | None = None) -> Event:
    return Event(
        time=datetime.now(UTC),
        sandbox=None,
        client="",
        protocol="log",
        verdict=verdict,
        reason=reason,
        rule=None,
        policy=None,
        host=None,
        port=None,
        detail=detail,
        count=0,
        id=new_event_id(),
    )
