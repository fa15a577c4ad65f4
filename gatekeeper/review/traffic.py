"""Turns logged events into requests, and counts those that two policies judge differently."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from gatekeeper.audit.event import Event
from gatekeeper.exchange.described import OfflineJudge
from gatekeeper.policy.actions import FETCH, FETCHING, PUSHING
from gatekeeper.policy.asking import ASK_OPTION, if_approved
from gatekeeper.policy.logins import LOGIN, METHOD_OF, login_path
from gatekeeper.policy.model import Request
from gatekeeper.policy.names import BadName, normalise_host
from gatekeeper.policy.policy import Policy
from gatekeeper.policy.targets import Scheme
from gatekeeper.reasons import APPROVAL_REASONS, Reason

# A refused CONNECT or SOCKS request does not say what it would have carried. Most carry TLS.
_SCHEMES: dict[str, Scheme] = {"http": "http", "tcp": "tcp", "ssh": "ssh", "postgres": "postgres"}


class LoggedEvent(NamedTuple):
    """The fields of an audit event that a policy judges. The sandbox chose all text in them."""

    protocol: str
    verdict: str
    reason: str
    host: str | None
    port: int | None
    method: str | None = None
    path: str | None = None
    websocket: bool = False
    secrets: tuple[str, ...] = ()
    flagged: bool = False
    actions: tuple[str, ...] = ()
    user: str | None = None
    database: str | None = None
    under_ask_rule: bool = False

    @property
    def name(self) -> str | None:
        return _normalised(self.host) if self.host else None

    @property
    def is_service_binding_query(self) -> bool:
        """Browsers send these beside each address query, as `_PORT._https.NAME` (RFC 9460).

        They do without an answer, so no rule is needed.
        """
        return self.protocol == "dns" and self.method in ("HTTPS", "SVCB")

    @property
    def request(self) -> Request | None:
        """This is None for a DNS query, and for an event with no usable destination."""
        host, port = self.name, self.port
        if self.protocol == "dns" or host is None or port is None or not 0 < port < 65536:
            return None
        scheme = _SCHEMES.get(self.protocol, "https")
        if scheme == "postgres" and self.database and self.user:
            path = login_path(self.database, self.user)
            foreign = self.reason == Reason.FOREIGN_CREDENTIAL
            return Request(scheme, host, port, LOGIN, path, foreign=foreign)
        if scheme == "ssh" and self.path and self.actions:
            path = self.path + (FETCHING if self.actions == (FETCH,) else PUSHING)
            return Request(scheme, host, port, METHOD_OF[scheme], path, actions=self.actions)
        if self.protocol not in ("http", "https") or not (self.method and self.path):
            return Request(scheme, host, port)
        foreign = self.reason == Reason.FOREIGN_CREDENTIAL
        asked = (self.method.upper(), self.path, self.websocket, foreign)
        return Request(scheme, host, port, *asked, None, self.actions)


_fields = attrgetter(*LoggedEvent._fields[:-1])


def logged_event(event: Event) -> LoggedEvent:
    under_ask_rule = event.reason in APPROVAL_REASONS and event.rule != ASK_OPTION
    found = LoggedEvent._make((*_fields(event), under_ask_rule))
    # A placeholder in a request that was refused for another reason may have been mere text.
    if event.secrets and event.reason != Reason.SECRET_OUT_OF_SCOPE:
        return found._replace(secrets=event.secrets_that_left)
    return found


@lru_cache(4096)
def _normalised(host: str) -> str | None:
    try:
        return normalise_host(host)
    except BadName:
        return None


@dataclass
class Replay:
    events: int = 0
    unjudged: int = 0  # These events name no destination.
    # These count how often each request would be newly allowed, asked about or refused.
    allowed: Counter[str] = field(default_factory=Counter)
    asked: Counter[str] = field(default_factory=Counter)
    refused: Counter[str] = field(default_factory=Counter)


def replay(old: Policy, new: Policy, traffic: Iterable[tuple[LoggedEvent, int]]) -> Replay:
    """`traffic` holds events, each with the number of times that it happened."""

    judges = OfflineJudge(old), OfflineJudge(new)

    @lru_cache(65536)
    def judge(event: LoggedEvent) -> tuple[str, str, str] | None:
        if event.protocol == "dns" and (name := event.name):
            return _resolves(old, name), _resolves(new, name), f"DNS {name}"
        if (request := event.request) is None:
            return None
        was, now = (_outcome(each, request, event.secrets) for each in judges)
        carrying = f" with {', '.join(event.secrets)}" if event.secrets else ""
        return was, now, f"{request}{carrying}" if was != now else ""

    result = Replay()
    newly = {"allow": result.allowed, "ask": result.asked, "deny": result.refused}
    for event, times in traffic:
        result.events += times
        if (judged := judge(event)) is None:
            result.unjudged += times
        elif judged[0] != judged[1]:
            newly[judged[1]][judged[2]] += times
    return result


def _resolves(policy: Policy, name: str) -> str:
    return if_approved(policy).lookup(name).outcome


def _outcome(judge: OfflineJudge, request: Request, secrets: tuple[str, ...]) -> str:
    found = judge.judge(request)
    return found.decision.outcome if {*secrets}.issubset(found.secrets) else "deny"
