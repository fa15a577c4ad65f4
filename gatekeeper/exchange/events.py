"""Describes connections and requests as audit events. It reads the clock only to stamp them."""

from datetime import UTC, datetime
from time import monotonic as monotonic

from gatekeeper.audit.event import Event
from gatekeeper.exchange.client_info import ClientInfo
from gatekeeper.exchange.client_info import conclude as conclude
from gatekeeper.exchange.request import RequestVerdict
from gatekeeper.reasons import Reason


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
    if verdict.action_reader:
        event.actions = verdict.action_reader.logged_actions
    if site and site.forward:
        event.forwarded_to = str(site.forward)
    return event
