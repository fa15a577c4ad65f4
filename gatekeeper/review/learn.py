"""Proposes a policy from logged traffic. The sandbox chose that traffic, so a person decides."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gatekeeper.policy.actions import OTHER
from gatekeeper.policy.addresses import classify
from gatekeeper.policy.asking import if_approved
from gatekeeper.policy.contacts import contacted
from gatekeeper.policy.errors import Invalid
from gatekeeper.policy.llm import READ_AS, api_of, is_contact
from gatekeeper.policy.model import Decision, Request, Rule
from gatekeeper.policy.names import is_address
from gatekeeper.policy.paths import MAX_PATTERN_SEGMENTS
from gatekeeper.policy.policy import Policy
from gatekeeper.policy.render import exact_target, smallest_rule
from gatekeeper.policy.targets import LOGIN_SCHEMES, Target
from gatekeeper.reasons import Reason
from gatekeeper.review.traffic import LoggedEvent

# These refusals mean only that a rule was missing. No other is a reason to propose one.
_UNLISTED = frozenset(
    f"{what}_not_allowed" for what in "host port scheme method path websocket action".split()
) | {Reason.APPROVAL_NEEDED, Reason.APPROVAL_TIMEOUT}
_ASKED = "an ask: rule leaves it to a person"
_PRIVATE = "not a public address; if you mean it, allow it with private: or a rule for the address"


class Proposed(NamedTuple):
    rule: Rule
    comment: str


class Proposal(NamedTuple):
    rules: list[Proposed]
    left_out: Counter[tuple[str, str]]  # The key is a destination and a cause.
    events: int


class _PathSet:
    """Holds at most `limit` patterns, by replacing the deepest paths with their folders."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._depth = MAX_PATTERN_SEGMENTS
        self.patterns: set[str] = set()

    def add(self, patterns: Iterable[str]) -> None:
        self.patterns.update(map(self._shortened, patterns))
        while len(self.patterns) > self._limit and self._depth:
            self._depth -= 1
            self.patterns = set(map(self._shortened, self.patterns))

    def _shortened(self, pattern: str) -> str:
        segments = pattern.split("/")
        if len(segments) <= self._depth + 1:
            return pattern
        return "/".join([*segments[: self._depth + 1], "**"])


@dataclass
class _OriginTraffic:
    """The traffic to one scheme, host and port."""

    times: int = 0
    refused: int = 0
    unread: bool = False  # The gate did not see the requests of some connection.
    guessed: bool = False  # It did not even see the first bytes, so the scheme is a guess.
    only_looked_up: bool = False  # The name was refused, so no connection followed.
    passthrough: bool = False  # The policy told the gate not to look.
    secrets: set[str] = field(default_factory=set)
    # The key is the method, and whether the request opens a WebSocket.
    paths: dict[tuple[str, bool], _PathSet] = field(default_factory=dict)
    # This maps an empty rule for each repository or endpoint to the actions that it needs.
    grants: dict[Rule, set[str]] = field(default_factory=dict)
    logins: dict[Rule, None] = field(default_factory=dict)  # Each is for one user and database.


def learn(
    traffic: Iterable[tuple[LoggedEvent, int]], base: Policy | None, max_paths: int
) -> Proposal:
    """Proposes rules for the traffic, or for the part of it that `base` does not allow."""
    uses: dict[Request, _OriginTraffic] = defaultdict(_OriginTraffic)
    left_out: Counter[tuple[str, str]] = Counter()
    looked_up: Counter[LoggedEvent] = Counter()
    events = 0
    for event, times, request, is_own in _with_contacts(traffic):
        events += times * is_own
        if request is None:
            if event.protocol != "dns" or not event.name:
                left_out["events", "they name no valid destination"] += times
            elif event.verdict != "allow" and not event.is_service_binding_query:
                looked_up[event] += times
            continue
        bare = Request(request.scheme, request.host, request.port)
        decision = base.decide(request) if base else None
        if cause := _why_not_proposed(event, request):
            left_out[bare.url, cause] += times
        elif decision and not decision.allowed and decision.reason not in _UNLISTED:
            left_out[bare.url, f"the policy refuses it as {decision.reason}"] += times
        elif _is_asked(request, base) if base else event.under_ask_rule:
            left_out[bare.url, _ASKED] += times
        elif not (decision and decision.allowed):
            rule = smallest_rule(request)
            if _has_actions(request, decision) and not (rule and rule.protocol):
                left_out[bare.url, "an action that is unknown, or that no rule can name"] += times
            elif rule is None or "*" in "".join(rule.paths or ()):
                left_out[bare.url, "a path or method that no exact rule can name"] += times
            else:
                _record(uses[bare], event, times, request, rule, max_paths)
    hosts = {place.host for place in uses}
    for event, times in looked_up.items():
        name = event.name or ""
        if name in hosts or (base and if_approved(base).lookup(name).allowed):
            continue
        if cause := _why_lookup_not_proposed(event, name, base):
            left_out[name, cause] += times
        else:
            use = uses[Request("https", name, 443)]
            use.times, use.refused = use.times + times, use.refused + times
            use.unread = use.only_looked_up = True
    ordered = sorted(
        uses, key=lambda place: (place.host.split(".")[::-1], place.scheme, place.port)
    )
    rules = [rule for at in ordered for rule in _propose(exact_target(at), uses[at])]
    if base:
        rules = [each._replace(rule=_forwarded(each.rule, base)) for each in rules]
    return Proposal(rules, left_out, events)


def _with_contacts(
    traffic: Iterable[tuple[LoggedEvent, int]],
) -> Iterator[tuple[LoggedEvent, int, Request | None, bool]]:
    """Yields each event's own request, and then those that it asked a model's provider to send.

    The last item tells them apart. A hosted tool's domains are not proposed, as no request says
    what it needs of them.
    """
    for event, times in traffic:
        request = event.request
        actions = request.actions if request else ()
        own = tuple(action for action in actions if not is_contact(action))
        if request and api_of(own) and request.method != "POST" and not request.websocket:
            own = ()  # It has no prompt, so its path can be merged with others.
        yield event, times, request and request._replace(actions=own), True
        for action in actions:
            with suppress(Invalid):
                if contact := contacted(action):
                    yield event, times, contact._replace(foreign=False), False


def _has_actions(request: Request, decision: Decision | None) -> bool:
    """Tells whether a rule without a protocol would allow far more than was asked."""
    by_policy = decision is not None and decision.reason == Reason.ACTION_NOT_ALLOWED
    return by_policy or request.actions not in ((), (OTHER,))


def _forwarded(rule: Rule, base: Policy) -> Rule:
    """At a host with a mirror, only rules that name the mirror count."""
    scheme, host, ports = rule.target
    return replace(rule, forward=base.site(scheme or "https", host.name, ports[0][0]).forward)


def _is_asked(request: Request, base: Policy) -> bool:
    return if_approved(base).decide(request).allowed and not base.decide(request).allowed


def _why_not_proposed(event: LoggedEvent, request: Request) -> str | None:
    kind = classify(request.host) if is_address(request.host) else None
    if event.reason == Reason.FORBIDDEN_ADDRESS or (kind and kind.forbidden):
        return "an address that no rule can allow"
    if event.reason == Reason.PRIVATE_ADDRESS or (kind and kind.non_public):
        return _PRIVATE
    if event.flagged:
        return f"flagged as {event.reason}"
    if event.verdict in ("deny", "would_deny") and event.reason not in _UNLISTED:
        return f"refused as {event.reason}"
    if request.scheme in LOGIN_SCHEMES and request.method is None:
        return "it names no repository or database"
    if event.reason == Reason.RESOLVE_FAILED:
        return "the name did not resolve"
    return None


def _why_lookup_not_proposed(event: LoggedEvent, name: str, base: Policy | None) -> str | None:
    if base and (reason := base.lookup(name).reason) not in _UNLISTED:
        return f"the policy refuses it as {reason}"
    if event.reason not in _UNLISTED or is_address(name):
        return f"refused as {event.reason}"
    if event.verdict != "deny":
        return "looked up, but nothing connected to it"
    if event.method not in ("A", "AAAA") or name.startswith("_"):
        return "looked up, but not for a host's address"
    return None


def _record(
    use: _OriginTraffic,
    event: LoggedEvent,
    times: int,
    request: Request,
    rule: Rule,
    max_paths: int,
) -> None:
    use.times += times
    use.refused += times * (event.verdict == "deny")
    use.secrets.update(event.secrets)
    if request.method is None:
        use.unread = True
        use.passthrough |= event.protocol == "tls" and event.verdict == "allow"
        use.guessed |= event.protocol in ("connect", "socks5")
    elif request.scheme == "postgres":
        use.logins[rule] = None
    elif protocol := rule.protocol:
        read_as = tuple(grant for grant in protocol.grants if grant in READ_AS)
        bare = replace(rule, protocol=protocol._replace(grants=read_as))
        use.grants.setdefault(bare, set()).update(protocol.grants)
    else:
        paths = use.paths.setdefault((request.method, request.websocket), _PathSet(max_paths))
        paths.add(rule.paths or ())


def _propose(target: Target, use: _OriginTraffic) -> Iterator[Proposed]:
    comment = f"Seen {times_in_words(use.times)}" + (
        f", refused {times_in_words(use.refused)}." if use.refused else "."
    )
    if use.secrets:
        comment += f" Used {', '.join(sorted(use.secrets))[:200]}: declare that under secrets:."
    for rule in use.logins:
        yield Proposed(rule, comment)
        comment = ""
    for rule, grants in use.grants.items():
        protocol = rule.protocol and rule.protocol._replace(grants=tuple(sorted(grants)))
        if not grants:
            comment += " No action was logged, so none is allowed. Run under this and learn again."
        yield Proposed(replace(rule, protocol=protocol), comment.strip())
        comment = ""
    # Once a later run shows the requests, an earlier unread connection no longer widens the rule.
    if use.unread and not (use.paths or use.grants):
        if use.only_looked_up:
            comment += " Only its name was looked up, so it is taken for HTTPS on port 443."
        if use.guessed and target.ports != ((443, 443),):
            comment += " Taken for HTTPS: for another protocol, write tcp://."
        if target.scheme != "tcp":
            comment += " Its requests were not seen, so any method is allowed, uploads too."
            comment += "" if use.passthrough else " To narrow it, run under this and learn again."
        yield Proposed(Rule(target, passthrough=use.passthrough), comment)
        return
    groups: dict[tuple[tuple[str, ...], bool], set[str]] = defaultdict(set)
    websockets = use.paths.get(("GET", True))
    for (method, websocket), paths in sorted(use.paths.items()):
        covered = method == "GET" and not websocket and websockets and "/**" in websockets.patterns
        if not covered:
            groups[tuple(sorted(paths.patterns)), websocket].add(method)
    for (patterns, websocket), methods in groups.items():
        named = frozenset(methods | {"GET"} if websocket else methods)
        if any(pattern.endswith("/**") for pattern in patterns):
            what = "all" if "/**" in patterns else "their folders"
            comment += f" Too many paths to list, so {what} are allowed."
        rule = Rule(target, named, None if "/**" in patterns else patterns, websocket)
        yield Proposed(rule, comment.strip())
        comment = ""


def times_in_words(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"
