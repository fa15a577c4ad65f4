"""The decisions for one scheme://host:port: about the connection, a request and an address."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace

from gatekeeper.policy.actions import OTHER, PUSHING, REFS, Actions
from gatekeeper.policy.addresses import classify
from gatekeeper.policy.cache_budget import CacheShare
from gatekeeper.policy.denials import (
    denied_by,
    describe_lacking,
    describe_refused,
    forbidden_address,
)
from gatekeeper.policy.forward import Forward
from gatekeeper.policy.llm import api_of, is_contact
from gatekeeper.policy.model import Decision, Request, Rule
from gatekeeper.policy.names import is_address
from gatekeeper.policy.paths import readings
from gatekeeper.policy.render import entry, exact_host, exact_target, flow, smallest_rule
from gatekeeper.policy.rules import NO_HITS, Hits, RuleMatch, Rules
from gatekeeper.policy.secret import REFLECTED, Secret
from gatekeeper.policy.targets import Scheme
from gatekeeper.reasons import Reason

_CACHED = 64  # A site's caches are bounded, since the client chooses methods and DNS addresses.
_DECISION_BYTES, _ADDRESS_BYTES = 1536, 256
_LONGEST_ACTIONS = 2048  # A fix spells out no more characters of actions than this.
_ADDRESS_ALLOWED = RuleMatch(Reason.ALLOWED, None)


class Site:
    """Everything that the policy says about one scheme://host:port."""

    __slots__ = (
        *("_decisions", "_open_addresses", "_rules_at", "_unlimited_secrets", "base", "decision"),
        *("forward", "guarded", "host", "http2", "mirror", "passthrough", "port", "rules"),
        *("scheme", "secrets", "secrets_rotate", "issues", "share", "url", "withheld"),
    )

    def __init__(
        self,
        scheme: Scheme,
        host: str,
        port: int,
        secrets: tuple[Secret, ...],
        rules_at: Callable[[Scheme, str, int], Rules],
    ) -> None:
        self.scheme: Scheme = scheme
        self.host = host
        self.port = port
        self.url = Request(scheme, host, port).url
        self.rules = rules_at(scheme, host, port)
        self._bind(secrets)
        self._rules_at = rules_at
        self.share: CacheShare | None = None  # A policy that keeps the site pays for its caches.
        self._decisions: dict[Hashable, Decision] = {}
        self._open_addresses: dict[Hashable, None] = {}
        self.decision = self._connect()  # It says whether anything could be allowed here.
        self.passthrough = self.decision.allowed and self.rules.allow[0].passthrough
        self.http2 = self.rules.http2
        self.forward: Forward | None = None
        self.mirror: Site | None = None  # If it is set, requests go there instead.
        self.base = ""  # This goes before the paths of requests to the mirror.
        # With a mirror, this host's own secrets are withheld.
        self.withheld: tuple[Secret, ...] = ()

    def _bind(self, secrets: tuple[Secret, ...]) -> None:
        self.secrets = secrets
        # At a guarded site, the gate looks for other people's credentials and cookies.
        self.guarded = bool(secrets) or self.rules.denies_foreign
        self.secrets_rotate = self.issues = is_limited = False
        for secret in secrets:
            self.secrets_rotate |= not secret.fixed
            self.issues |= bool(secret.issues)
            is_limited |= secret.methods is not None or secret.paths is not None
        self._unlimited_secrets = None if is_limited else tuple([each.name for each in secrets])

    def secrets_for(self, methods: tuple[str, ...], path: str) -> tuple[str, ...]:
        """Names the secrets that may go with a request. `methods` are in upper case."""
        if self._unlimited_secrets is not None and REFLECTED.isdisjoint(methods):
            return self._unlimited_secrets
        return tuple([each.name for each in self.secrets if each.covers(methods, self.base + path)])

    def lead_to(self, forward: Forward, mirror: "Site") -> None:
        """Gives the site a mirror, whose secrets replace this host's and whose denies apply too."""
        self.forward, self.mirror, self.base = forward, mirror, forward.base
        self.withheld = self.secrets
        self._bind(mirror.secrets)
        denies = [*self.rules.deny]
        for rule in mirror.rules.deny:
            paths = rule.paths and forward.below(rule.paths, loose=True)
            if paths != ():
                denies.append(replace(rule, paths=paths))
        self.rules = Rules(self.rules.allow, denies, self.rules.nearest)
        self.decision = self._connect()

    @property
    def literal(self) -> str | None:
        """Returns the address that is dialled, if no name is looked up for it."""
        host = (self.mirror or self).host
        return host if is_address(host) else None

    @property
    def refuses_foreign(self) -> bool:
        """Says whether the gate asks whose a credential is.

        On the way to a mirror it drops them.
        """
        return self.guarded and not self.mirror

    def admits_foreign(self, rule: Rule) -> bool:
        return rule.admits_foreign(bool(self.secrets))

    def expects_foreign(self, methods: tuple[str, ...], path: str) -> bool:
        """Tells whether a rule for such a request says `foreign_credentials: allow`."""
        named = {*map(str.upper, methods)}
        rules = self.rules.on_path(self.rules.hits(path))[0]
        return any(r.foreign_credentials and (not r.methods or named <= r.methods) for r in rules)

    def _connect(self) -> Decision:
        rules, url = self.rules, self.url
        if is_address(self.host) and classify(self.host).forbidden:
            return forbidden_address(self.host)
        if rules.closed_by:
            return denied_by(Reason.DENIED, rules.closed_by, url)
        if rules.allow:
            where, message = rules.allow[0].where, f"{url} is allowed."
            return Decision(True, Reason.ALLOWED, where, rules.allow, message)
        fix = self._fix(Request(self.scheme, self.host, self.port), (), rules.nearest)
        if rules.nearest is None:
            return Decision(False, Reason.HOST_NOT_ALLOWED, None, (), f"No rule allows {url}.", fix)
        other = rules.nearest.target
        reason = (
            Reason.PORT_NOT_ALLOWED if other.scheme == self.scheme else Reason.SCHEME_NOT_ALLOWED
        )
        message = f"No rule allows {url}; the nearest allows {other}."
        return Decision(False, reason, rules.nearest.where, (), message, fix)

    def decide(
        self, methods: tuple[str, ...], path: str, websocket: bool = False, foreign: bool = False
    ) -> Decision:
        """Judges a request. `methods` are the one on the wire and then any overrides of it."""
        if self.forward and not self.forward.keeps(path):
            message = f"This path could lead out of {self.forward}."
            return Decision(False, Reason.PATH_NOT_ALLOWED, self.decision.rule, message=message)
        hits = self.rules.hits(path) if self.rules.by_path else NO_HITS
        # The key is complete because an allow depends on the path only through the rules it hits.
        key = (methods, websocket, foreign, hits)
        decision = self._decisions.get(key)
        if decision is None:
            method, *overrides = map(str.upper, methods)
            request = Request(self.scheme, self.host, self.port, method, path, websocket, foreign)
            decision = self._decide(request, (method, *overrides), hits)
            # A refusal names its path, and an override can be as long as a body.
            if decision.allowed and not overrides and len(method) <= 32:
                if len(self._decisions) >= _CACHED:
                    self._decisions.clear()
                self._decisions[key] = decision
                if self.share:
                    self.share.charge(_DECISION_BYTES)
        return decision

    def decide_actions(
        self, methods: tuple[str, ...], path: str, websocket: bool, foreign: bool, actions: Actions
    ) -> Decision:
        """Judges a request together with its actions. `decide` is for one with no known actions."""
        if not (self.rules.protocols or actions) or (self.forward and not self.forward.keeps(path)):
            return self.decide(methods, path, websocket, foreign)
        methods = tuple(map(str.upper, methods))
        place = (self.scheme, self.host, self.port)
        request = Request(*place, methods[0], path, websocket, foreign, None, actions)
        return self._decide(request, methods, self.rules.hits(path))

    def api_at(self, path: str) -> str | None:
        """Returns the model API as which `llm:` rules read the requests to a path."""
        allows = self.rules.on_path(self.rules.hits(path))[0]
        return api_of(grant for rule in allows if rule.protocol for grant in rule.protocol.grants)

    def protocols_for(
        self, methods: tuple[str, ...], path: str, foreign: bool, websocket: bool = False
    ) -> list[str]:
        """Returns the protocols in which it is worth reading a request."""
        limited = [rule for rule in self.rules.on_path(self.rules.hits(path))[0] if rule.protocol]
        names = {rule.protocol.name for rule in limited if rule.protocol}
        plain = self.decide(methods, path, websocket and "llm" in names, foreign)
        if not plain.allowed:
            # A push to another repository is read too, so that git can be told ref by ref.
            pushes = self.rules.protocols & {"git"} if path.endswith((PUSHING, REFS)) else set()
            return sorted(names | pushes)
        granted = {grant for rule in plain.rules for grant in rule.private}
        adds = (
            self.admits_foreign(rule) > plain.foreign_ok or not granted.issuperset(rule.private)
            for rule in limited
        )
        return sorted(names) if any(adds) else []

    def _decide(self, request: Request, methods: tuple[str, ...], hits: Hits) -> Decision:
        site = self.decision
        if self.scheme == "tcp" or not (site.allowed or site.write_fix):
            return site
        on_path = self.rules.on_path(hits)
        asked = (set(methods), request.websocket, request.foreign, request.actions)
        reason, rule, permits = self.rules.judge(on_path, *asked, bool(self.secrets))
        if rule and reason == Reason.DENIED:
            unjudged = rule.paths and readings(request.path) is None
            what = "A path with too many readings at" if unjudged else "This request to"
            if not rule.denies(set(methods), websocket=False):
                what = "A WebSocket counts as a POST, so this one to"
            return denied_by(reason, rule, f"{what} {self.url}")
        if rule is None or not site.allowed:
            write = self._fix(request, methods, rule)
            return Decision(False, site.reason, site.rule, (), site.message, write)
        if not permits:
            what = describe_refused(reason, request, methods)
            lacking: Actions = ()
            if rule.protocol and reason == Reason.ACTION_NOT_ALLOWED:
                lacking = rule.protocol.lacks(request.actions)
                what = describe_lacking(lacking, rule.protocol.name)
            message = f"No rule allows {what} at {self.url}."
            if reason == Reason.FOREIGN_CREDENTIAL and not self.secrets:
                message += " To use a key of your own, bind a secret to this host."
            # If the actions are unknown, the only rule that would allow them lifts the limit.
            unknown = reason == Reason.ACTION_NOT_ALLOWED and request.actions in ((), (OTHER,))
            fix = None if unknown else self._fix(request, methods, rule)
            return Decision(False, reason, rule.where, (), message, fix, lacking=lacking)
        admitting = [each for each in permits if self.admits_foreign(each)]
        for_any_method = [each for each in permits if not each.methods]
        granted = {grant for each in for_any_method for grant in each.private}
        method_bound = (
            bool(on_path[1])
            or not for_any_method
            or not {grant for each in permits for grant in each.private} <= granted
            or (self.guarded and any(each.methods for each in admitting))
            or any(secret.methods for secret in self.secrets)
        )
        foreign_ok = bool(admitting)
        message = f"This request to {self.url} is allowed."
        return Decision(True, reason, rule.where, permits, message, None, foreign_ok, method_bound)

    def _fix(
        self, request: Request, methods: tuple[str, ...], nearest: Rule | None
    ) -> Callable[[], str | None]:
        """Returns the writer of a fix.

        Options never combine across rules, so it repeats how the nearest rule reaches the host.
        """
        forward = self.rules.forward
        private = nearest.private if nearest and nearest.forward == forward else ()

        def write() -> str | None:
            if sum(len(a) for a in request.actions if not is_contact(a)) > _LONGEST_ACTIONS:
                return None
            if not (rule := smallest_rule(request._replace(overrides=methods[1:]))):
                return None
            line = flow(entry(replace(rule, forward=forward, private=private)))
            unread = rule.protocol and rule.protocol.name != "llm" and not request.actions
            return f"{line}  # and then the action that the next refusal names" if unread else line

        return write

    def address_denial(self, address: str, decision: Decision) -> Decision | None:
        """Returns why what `decision` permits may not go to this address, or None if it may."""
        if self.mirror:
            return self.mirror.address_denial(address, decision)
        # The key is complete because `judge_address` reads only `private` from the rules.
        key = (address, decision.private_grants)
        if key in self._open_addresses:
            return None
        reason, rule, _ = self.judge_address(address, decision.rules)
        if reason == Reason.ALLOWED:
            if len(self._open_addresses) >= _CACHED:
                self._open_addresses.clear()
            self._open_addresses[key] = None
            if self.share:
                self.share.charge(_ADDRESS_BYTES)
            return None
        if reason == Reason.FORBIDDEN_ADDRESS:
            return forbidden_address(address)
        if rule and reason == Reason.DENIED_ADDRESS:
            return denied_by(reason, rule, f"The address {address} of {self.url}")
        bare = Rule(exact_target(Request(self.scheme, self.host, self.port)))
        nearest = decision.rules[0] if decision.rules else bare
        private = tuple(map(exact_host, classify(address).non_public))
        target = nearest.target if nearest.forward else bare.target
        granting = replace(nearest, target=target, private=private, reason="")
        message = f"{self.url} leads to {address}, which is not a public address."
        return Decision(False, reason, decision.rule, (), message, lambda: flow(entry(granting)))

    def judge_address(self, address: str, permits: Iterable[Rule]) -> RuleMatch:
        """Judges an address. The result names a rule only if one for that address decides."""
        if self.mirror:
            return self.mirror.judge_address(address, permits)
        kind = classify(address)
        if kind.forbidden:
            return RuleMatch(Reason.FORBIDDEN_ADDRESS, None)
        granted: dict[str, Rule] = {}
        for spelling in kind.spellings:
            rules = self._rules_at(self.scheme, spelling, self.port)
            # A connection outlives its request, so a rule's limits on requests can be kept only
            # at the host that it names. At any other, such a deny covers all and an allow nothing.
            named = spelling == self.host
            for rule in rules.deny:
                if rule.target.host.kind == "network" and not (named and rule.limits_requests):
                    return RuleMatch(Reason.DENIED_ADDRESS, rule)
            for rule in rules.allow:
                if named or not rule.limits_requests:
                    granted.setdefault(spelling, rule)
        missing = [each for each in kind.non_public if each not in granted]
        if not missing:
            return (
                RuleMatch(Reason.ALLOWED, granted[kind.non_public[0]])
                if kind.non_public
                else _ADDRESS_ALLOWED
            )
        for rule in permits:
            if all(any(grant.matches(each) for grant in rule.private) for each in missing):
                return _ADDRESS_ALLOWED
        return RuleMatch(Reason.PRIVATE_ADDRESS, None)
