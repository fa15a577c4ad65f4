"""Describes connections and requests as audit events. It reads the clock only to stamp them."""

from datetime import UTC, datetime
from time import monotonic as monotonic

from gatekeeper.audit.event import Event
from gatekeeper.exchange.attempts import secrets_in_head
from gatekeeper.exchange.client_info import ClientInfo
from gatekeeper.exchange.refusal import Approval, Refusal
from gatekeeper.exchange.request import RequestVerdict
from gatekeeper.reasons import Reason


def connection_event(
    client_info: ClientInfo,
    refusal: Refusal | None,
    rule: str | None = None,
    waived: Refusal | None = None,
    head: bytes = b"",
) -> Event:
    """Returns the event for a connection: refused, or else allowed by `rule`.

    `head` is what has arrived of a request that was refused before it could be judged.
    """
    sandbox = client_info.sandbox
    event = Event(
        datetime.now(UTC),
        sandbox.name if sandbox else None,
        client_info.address,
        client_info.protocol,
        "allow",
        Reason.ALLOWED,
        rule,
        sandbox.policy.digest if sandbox else None,
        client_info.host,
        client_info.port,
    )
    event.labels = sandbox.labels if sandbox else None
    if sandbox and sandbox.policy_name:
        event.uid, event.policy_name = sandbox.uid, sandbox.policy_name
    if sandbox and head and (names := secrets_in_head(sandbox.keyring, head)):
        event.secrets, event.secrets_sent = names, ()
    return conclude(event, refusal, waived)


def request_event(
    client_info: ClientInfo,
    verdict: RequestVerdict,
    started: float,
    status: int | None,
    sent: int,
    received: int,
) -> Event:
    """Returns an `allow` with all that the judge found out. `started` is from `monotonic`."""
    sandbox = verdict.sandbox
    site = verdict.site if verdict.path else None
    place = site or client_info
    event = Event(
        datetime.now(UTC),
        sandbox.name,
        client_info.address,
        site.scheme if site else client_info.protocol,
        "allow",
        Reason.ALLOWED,
        verdict.decision.rule,
        sandbox.policy.digest,
        place.host,
        place.port,
        verdict.methods[0] if verdict.methods else None,
        verdict.path or None,
        status,
        (),
        sandbox.labels,
        sent,
        received,
        int((monotonic() - started) * 1e5) / 100,
        verdict.request.websocket,
    )
    if sandbox.policy_name:
        event.uid, event.policy_name = sandbox.uid, sandbox.policy_name
    if verdict.action_reader:
        event.actions = verdict.action_reader.logged_actions
    if verdict.approval:
        note_approval(event, verdict.approval)
    if site and site.forward:
        event.forwarded_to = str(site.forward)
    return event


def note_approval(event: Event, approval: Approval) -> None:
    event.approval, event.answered_by = approval.entry, approval.by
    if event.reason == Reason.ALLOWED:
        event.reason = Reason.APPROVED


def conclude(event: Event, refusal: Refusal | None, waived: Refusal | None) -> Event:
    """Turns an allow into what happened. `waived` is what `--observe` let through."""
    if refusal:
        event.verdict, event.reason = refusal.verdict, refusal.reason
        event.rule = refusal.rule or (event.rule if refusal.verdict == "error" else None)
        event.detail, event.flagged = refusal.detail, refusal.flagged
        if refusal.approval:
            event.approval, event.answered_by = refusal.approval, refusal.answered_by
    if waived and event.verdict != "deny":
        event.detail = event.reason if event.verdict == "error" else waived.detail
        event.verdict, event.reason, event.rule = "would_deny", waived.reason, waived.rule
        event.flagged = waived.flagged
    return event
