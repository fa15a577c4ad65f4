"""The rules that would allow a host's refusals: what `policy learn` proposes for a sample."""

from typing import Any

from gatekeeper.audit.event import Event
from gatekeeper.policy.render import entry, flow
from gatekeeper.reasons import Reason
from gatekeeper.report.ranking import Row
from gatekeeper.review.learn import learn
from gatekeeper.review.traffic import LoggedEvent, logged_event

PATHS = 3  # A sample with more requests of one kind than this may be incomplete.
KINDS = 8  # of refusal at one host
LONGEST_PATH = 250  # the log may have cut a longer one


def sample(row: Row, event: Event) -> None:
    """Keeps the event if it could change the advice. One kind too many marks the sample partial."""
    kind = event.protocol, event.reason, event.port, event.method, event.websocket
    if row.samples is None:
        row.samples = {kind: [event]}
    elif (events := row.samples.get(kind)) is None:
        if len(row.samples) <= KINDS:
            row.samples[kind] = [event]
    elif len(events) <= PATHS:
        for other in events:
            if (other.path, other.actions) == (event.path, event.actions):
                return
        events.append(event)


def advise(row: Row) -> dict[str, Any]:
    kinds = list((row.samples or {}).values())
    events = [event for events in kinds for event in events]
    traffic = [logged_event(event) for event in events if len(event.path or "") <= LONGEST_PATH]
    notes = ["A path is too long to show in a rule."] if len(traffic) < len(events) else []
    if len(kinds) > KINDS or any(len(events) > PATHS for events in kinds):
        notes.append("This is a sample of the refusals; `gatekeeper policy learn` covers them all.")
    lookups = [each for each in traffic if _is_lookup(each)]
    traffic = [each for each in traffic if not _is_lookup(each)]
    if lookups and not traffic:
        # Behind transparent capture, a name that does not resolve is never connected to.
        traffic = [lookups[0]._replace(protocol="connect", port=443)]
        notes.append("Only looked up, so HTTPS on port 443 is a guess.")
    proposal = learn(((each, 1) for each in traffic), None, max_paths=len(traffic))
    if proposal.rules and any(
        e.protocol in ("connect", "socks5") and e.port != 443 for e in events
    ):
        notes.append("Taken for HTTPS: for another protocol, write tcp://.")
    if any(rule.protocol and not rule.protocol.grants for rule, _ in proposal.rules):
        notes.append("With this rule, the next refusal names the action to add.")
    denies = sorted(
        {e.rule for e in events if e.rule and e.reason in (Reason.DENIED, Reason.DENIED_ADDRESS)}
    )
    if denies:
        notes.append(f"Denied by {', '.join(denies)}, which no allow rule overrides.")
    for _, cause in proposal.left_out:
        if not (denies and cause.startswith("refused as denied")):
            notes.append(f"No rule is proposed: {cause}.")
    return {
        "reasons": sorted({event.reason for event in events}),
        "rules": [flow(entry(rule)) for rule, _ in proposal.rules],
        "notes": list(dict.fromkeys(notes)),
    }


def _is_lookup(event: LoggedEvent) -> bool:
    return event.protocol == "dns" and event.reason == Reason.HOST_NOT_ALLOWED
