"""The report as plain data. `--format json` prints it, and the page draws it."""

from collections.abc import Callable, Iterable
from typing import Any

from gatekeeper.audit.event import Event
from gatekeeper.audit.lines import destination
from gatekeeper.audit.selection import REFUSED
from gatekeeper.reasons import APPROVAL_REASONS
from gatekeeper.report.advice import advise, sample
from gatekeeper.report.ranking import Ranking, Row
from gatekeeper.report.timeline import VERDICTS, Timeline

Fields = dict[str, Any]


def tally(events: Iterable[Event], top: int) -> Fields:
    timeline = Timeline()
    refused, reasons, attempts, unfinished, approvals = (Ranking() for _ in range(5))
    allowed, sandboxes, secrets = (Ranking(itemised=True) for _ in range(3))
    flagged = scrubbed = sent = received = 0
    for event in events:
        for name in event.secrets:
            _count_secret(secrets.add((name, event.host), event), name, event)
        if not event.count:
            unfinished.add((event.sandbox, destination(event), event.secrets_that_left), event)
            continue
        timeline.add(event)
        sandboxes.add(event.sandbox, event)
        sent += event.bytes_sent or 0
        received += event.bytes_received or 0
        if event.verdict != "allow":
            reasons.add((event.verdict, event.reason), event)
            if event.verdict in REFUSED:
                sample(refused.add(event.host, event), event)
        elif event.protocol != "dns":
            allowed.add(event.host, event)
        if event.reason in APPROVAL_REASONS:
            approvals.add((event.sandbox, event.host, event.reason, event.answered_by), event)
        if event.scrubbed:
            scrubbed += event.count
        if event.flagged:
            flagged += event.count
            attempts.add((event.sandbox, event.host, event.reason, event.verdict), event)

    def table(ranking: Ranking, columns: Callable[[Row], Fields]) -> Fields:
        rows = [
            columns(row) | {"count": row.count, "exact": not row.missed, "last": row.last.time}
            for row in ranking.ranked()[:top]
        ]
        distinct = None if ranking.floor else len(ranking)
        return {"rows": rows, "distinct": distinct, "undercount": ranking.floor}

    return timeline.result() | {
        "flagged": flagged,
        "scrubbed": scrubbed,
        "bytes_sent": sent,
        "bytes_received": received,
        "flagged_attempts": table(attempts, _attempt),
        "refused_hosts": table(refused, lambda row: {"host": row.key} | advise(row)),
        "unfinished": table(unfinished, _unfinished),
        "approvals": table(approvals, _approval),
        "secrets": table(secrets, _secret),
        "allowed_hosts": table(allowed, lambda row: {"host": row.key} | _bytes(row)),
        "sandboxes": table(sandboxes, _sandbox),
        "reasons": table(reasons, lambda row: {"verdict": row.key[0], "reason": row.key[1]}),
    }


def _count_secret(row: Row, name: str, event: Event) -> None:
    count = event.count or 1
    if name not in event.secrets_that_left:
        row.not_sent += count
        return
    row.sent += count
    if event.verdict in ("deny", "error"):
        row.cut_off += count


def _unfinished(row: Row) -> Fields:
    sandbox, request, secrets_sent = row.key
    return {"sandbox": sandbox, "request": request, "secrets_sent": secrets_sent}


def _approval(row: Row) -> Fields:
    return dict(zip(("sandbox", "host", "reason", "answered_by"), row.key, strict=True))


def _attempt(row: Row) -> Fields:
    last = row.last
    return {
        "sandbox": last.sandbox,
        "host": last.host,
        "reason": last.reason,
        "verdict": last.verdict,
        "request": destination(last),
        "detail": last.detail,
    }


def _secret(row: Row) -> Fields:
    name, host = row.key
    uses = {"sent": row.sent, "cut_off": row.cut_off, "not_sent": row.not_sent}
    return {"secret": name, "host": host, "scrubbed": row.scrubbed} | uses | _verdicts(row)


def _sandbox(row: Row) -> Fields:
    return {"sandbox": row.key, "flagged": row.flagged} | _verdicts(row) | _bytes(row)


def _verdicts(row: Row) -> Fields:
    return {verdict: getattr(row, verdict) for verdict in VERDICTS}


def _bytes(row: Row) -> Fields:
    return {"bytes_sent": row.bytes_sent, "bytes_received": row.bytes_received}
