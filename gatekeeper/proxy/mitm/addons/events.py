"""The one audit event of an exchange that went through addons."""

from gatekeeper.audit.event import Event
from gatekeeper.reasons import Reason


def add_inner(event: Event, inner: Event, dismissed: bool, changed: bool) -> None:
    """To what the sandbox was told, adds where the request really went.

    `dismissed`: we ended the inner trip, so its error is none.
    """
    note = f"an addon changed a request to {event.host}" if changed else None
    if event.verdict == "allow" and not (dismissed and inner.verdict == "error"):
        event.verdict, event.reason = inner.verdict, inner.reason
        event.detail, event.flagged = inner.detail, inner.flagged
    if event.reason == inner.reason or event.verdict == "allow":
        event.rule = inner.rule
    event.protocol, event.host, event.port = inner.protocol, inner.host, inner.port
    event.method, event.path = inner.method, inner.path
    event.actions, event.forwarded_to = inner.actions, inner.forwarded_to
    event.secrets, event.scrubbed = inner.secrets, inner.scrubbed
    event.secrets_sent = inner.secrets_sent
    event.detail = event.detail or note


def add_author(event: Event, author: str) -> None:
    """The response was this addon's own."""
    if (event.status or 0) >= 400:
        event.verdict, event.reason, event.rule = "deny", Reason.ADDON_REFUSED, None
        event.detail = author
    else:
        event.detail = event.detail or f"answered by {author}"
