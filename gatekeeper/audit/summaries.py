"""Sums up events that cannot each have a line, in bounded memory."""

from collections import Counter, defaultdict
from copy import copy
from operator import attrgetter

from msgspec.structs import replace

from gatekeeper.audit.event import Event
from gatekeeper.audit.lines import LINE_BYTES
from gatekeeper.reasons import Reason

# How many summaries of one allowance keep their request, in all and at one destination.
REQUESTS = 200
REQUESTS_PER_DESTINATION = 50
# How many more keep at least their destination. The rest are summed up by reason alone.
DESTINATIONS = 100

# These fail before anything is sent. Other errors tell of traffic that left, so they keep a line.
_EARLY_ERRORS = frozenset(
    {
        Reason.CLIENT_TLS_FAILED,
        Reason.CONNECT_FAILED,
        Reason.CONNECT_TIMEOUT,
        Reason.RESOLVE_FAILED,
        Reason.SECRET_UNAVAILABLE,
        Reason.UPSTREAM_PROXY_FAILED,
        Reason.UPSTREAM_TLS_FAILED,
    }
)
_KEPT_IF_EQUAL = (
    "rule",
    "policy",
    "host",
    "port",
    "method",
    "path",
    "status",
    "labels",
    "detail",
    "forwarded_to",
    "uid",
    "policy_name",
)
_kept_fields = attrgetter(*_KEPT_IF_EQUAL)

type _Key = tuple[object, ...]


# Events of one allowance share a budget of lines. A flood in one hides nothing in another.
type Allowance = tuple[str | None, bool, bool]


def allowance_of(event: Event) -> Allowance:
    return event.uid or event.sandbox, event.flagged, bool(event.secrets)


def is_refusal(event: Event) -> bool:
    """Return whether the gate stopped it before anything left."""
    if event.secrets_sent:
        return False
    if event.reason == Reason.BAD_REQUEST:
        # A request that has a path may have become malformed halfway through its body.
        return event.path is None
    if event.verdict == "deny":
        return event.reason not in (Reason.REVOKED, Reason.EXPIRED)
    return event.verdict == "error" and event.reason in _EARLY_ERRORS


class Summaries:
    def __init__(self) -> None:
        self._groups: defaultdict[Allowance, _Group] = defaultdict(_Group)

    def add(self, event: Event, *, exact: bool = False) -> bool:
        """Sum the event up. With `exact`, return False instead if its request would be lost."""
        return self._groups[allowance_of(event)].add(event, exact)

    def take(self) -> list[Event]:
        events = [event for group in self._groups.values() for event in group.summaries.values()]
        self._groups.clear()
        return events


class _Group:
    """The summaries of one allowance. Each event goes into the most exact one that has room."""

    def __init__(self) -> None:
        self.summaries: dict[_Key, Event] = {}
        self._requests = 0
        self._requests_at: Counter[_Key] = Counter()
        self._destinations = 0

    def add(self, event: Event, exact: bool) -> bool:
        if event.path and len(event.path) > LINE_BYTES:  # A line cannot show more.
            event = replace(event, path=event.path[:LINE_BYTES])
        secrets = (event.secrets, event.secrets_sent, event.scrubbed)
        kind = (event.protocol, event.verdict, event.reason, secrets)
        destination = (kind, event.host, event.port)
        key: _Key = (destination, event.method, event.path, event.actions)
        summary = self.summaries.get(key)
        if summary is None and not self._admit_request(destination):
            if exact:
                return False
            known = destination in self.summaries
            key = destination if known or self._admit_destination() else kind
            summary = self.summaries.get(key)
        if summary is None:
            self.summaries[key] = copy(event)
        else:
            _merge(summary, event)
        return True

    def _admit_request(self, destination: _Key) -> bool:
        if self._requests >= REQUESTS or self._requests_at[destination] >= REQUESTS_PER_DESTINATION:
            return False
        self._requests += 1
        self._requests_at[destination] += 1
        return True

    def _admit_destination(self) -> bool:
        self._destinations += 1
        return self._destinations <= DESTINATIONS


def _merge(summary: Event, event: Event) -> None:
    """A summary has the time and id of its first event, and says only what is true of them all."""
    summary.count += event.count
    summary.duration_ms = summary.started = None
    summary.websocket &= event.websocket
    if summary.actions != event.actions:
        summary.actions = ("...",)
    if summary.client != event.client:
        summary.client = "*"
    if _kept_fields(summary) != _kept_fields(event):
        for name in _KEPT_IF_EQUAL:
            if getattr(summary, name) != getattr(event, name):
                setattr(summary, name, None)
    if event.bytes_sent:
        summary.bytes_sent = (summary.bytes_sent or 0) + event.bytes_sent
    if event.bytes_received:
        summary.bytes_received = (summary.bytes_received or 0) + event.bytes_received
