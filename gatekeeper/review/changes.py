"""Works out what a policy grants one request, and groups the differences by their rule."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, NamedTuple

from gatekeeper.policy.actions import Actions
from gatekeeper.policy.model import Request, Rule
from gatekeeper.policy.paths import PathIndex, readings
from gatekeeper.policy.policy import Policy
from gatekeeper.policy.positions import also_watched
from gatekeeper.policy.rules import RuleMatch
from gatekeeper.policy.secret import Secret
from gatekeeper.policy.site import Site
from gatekeeper.reasons import Reason

# For each kind of change, this says whether it widens, and gives its heading.
KINDS = {
    "allowed": (True, "Newly allowed"),
    "asked": (True, "Newly allowed if a person approves"),
    "secret_added": (True, "A secret can newly go"),
    "source_changed": (True, "A secret comes from a new source"),
    "position_added": (True, "A secret is sent in a new position"),
    "unwatched": (True, "Someone else's credential is no longer refused in"),
    "unsealed": (True, "A credential that the origin issues is no longer sealed"),
    "uninspected": (True, "No longer inspected"),
    "ech_added": (True, "An encrypted ClientHello, which can name another host, is newly relayed"),
    "destination_changed": (True, "Requests go to another place"),
    "dns_added": (True, "DNS queries newly sent upstream"),
    "run_widened": (True, "The sandbox is given more"),
    "refused": (False, "Newly refused"),
    "now_asked": (False, "Now allowed only if a person approves"),
    "no_longer_asked": (False, "Newly refused without asking"),
    "secret_removed": (False, "A secret can no longer go"),
    "position_removed": (False, "A secret is no longer sent in a position"),
    "sealed": (False, "A credential that the origin issues is now sealed"),
    "inspected": (False, "Now inspected"),
    "ech_removed": (False, "An encrypted ClientHello is no longer relayed"),
    "dns_removed": (False, "DNS queries no longer sent upstream"),
    "run_narrowed": (False, "The sandbox is given less"),
}
# For each kind of permission, this names the change of gaining it and that of losing it.
_CHANGES: dict[str, tuple[str | None, str | None]] = {
    "request": ("allowed", "refused"),
    "secret": ("secret_added", "secret_removed"),
    "source": ("source_changed", None),
    "position": ("position_added", "position_removed"),
    "sealing": ("sealed", "unsealed"),
    "passthrough": ("uninspected", "inspected"),
    "ech": ("ech_added", "ech_removed"),
    "watched": (None, "unwatched"),
    "destination": ("destination_changed", None),
}


@dataclass
class PolicyChange:
    kind: str  # This is a key of KINDS.
    # This allow permits the examples. It is the new policy's for a widening, or else the old one's.
    rule: Rule
    deny: Rule | None = None  # This deny refuses them under the other policy.
    secret: str = ""
    detail: str = ""  # This is the source, position, destination or DNS type.
    examples: list[Request] = field(default_factory=list)
    # These are the values, other than the given ones, with which the change shows.
    params: dict[str, str] = field(default_factory=dict)

    @property
    def widens(self) -> bool:
        return KINDS[self.kind][0]


class Permission(NamedTuple):
    """One thing that a policy grants a request."""

    kind: Literal[
        "request",
        "secret",
        "source",
        "position",
        "passthrough",
        "ech",
        "destination",
        "watched",
        "sealing",
    ]
    secret: str = ""
    detail: str = ""


class RequestGrants(NamedTuple):
    permissions: frozenset[Permission]  # This is empty if the request is refused.
    verdict: RuleMatch
    address_rule: Rule | None = None  # This rule grants or denies the resolved address.


_REQUEST = Permission("request")
_NOTHING: frozenset[Permission] = frozenset()


class UrlRules:
    """The rules and secrets of one policy that apply to one URL."""

    def __init__(self, site: Site, path: str) -> None:
        self.site, self.path = site, path
        self.on_path = self.allows, self.denies = site.rules.on_path(site.rules.hits(path))
        self.secrets = [secret for secret in site.secrets if secret.covers((), site.base + path)]
        self._literal = site.literal
        self._watched = {
            Permission("watched", "", f"{place} at {site.url}")
            for place in also_watched(site.secrets)
        }
        self._granted = frozenset(
            [_REQUEST, Permission("destination", "", str(site.forward or site.url))]
        )

    @property
    def method_limits(self) -> list[frozenset[str]]:
        limits: list[Rule | Secret] = [*self.allows, *self.denies, *self.secrets]
        return [limit.methods for limit in limits if limit.methods]

    def same_as(self, other: "UrlRules") -> bool:
        return self.on_path == other.on_path and self.site.secrets == other.site.secrets

    def judge(
        self,
        method: str | None,
        websocket: bool,
        foreign: bool,
        address: str | None,
        actions: Actions,
    ) -> RequestGrants:
        site = self.site
        methods = {method} if method else set()
        foreign = foreign and site.refuses_foreign
        bound = bool(site.secrets)
        verdict = site.rules.judge(self.on_path, methods, websocket, foreign, actions, bound)
        if not verdict.permits:
            return RequestGrants(_NOTHING, verdict)
        address_rule = None
        if resolved := self._literal or address:
            reached = site.judge_address(resolved, verdict.permits)
            address_rule = reached.rule if address else None
            if reached.reason != Reason.ALLOWED:
                return RequestGrants(_NOTHING, reached, address_rule)
        permissions = (
            self._granted | {Permission("passthrough")} if site.passthrough else self._granted
        )
        if site.passthrough and site.rules.ech:
            permissions |= {Permission("ech")}
        if self._watched and not any(map(site.admits_foreign, verdict.permits)):
            permissions |= self._watched
        for secret in self.secrets:
            if method and secret.takes((method,)):
                permissions = permissions.union(_secret_permissions(secret))
        return RequestGrants(permissions, verdict, address_rule)


def _secret_permissions(secret: Secret) -> Iterator[Permission]:
    yield Permission("secret", secret.name)
    yield Permission("source", secret.name, secret.source)
    in_http = secret.hosts[0].scheme == "https"
    for position in secret.positions or ("the default headers" if in_http else "the login",):
        yield Permission("position", secret.name, str(position))
    for place in secret.issues:
        yield Permission("sealing", secret.name, str(place))
    if secret.inject:
        yield Permission("position", secret.name, "injected as {}: {}".format(*secret.inject))


class ChangeCollector:
    def __init__(self, old: Policy, new: Policy) -> None:
        self._old, self._new = old, new
        self._found: dict[Hashable, tuple[PolicyChange, set[Hashable]]] = {}

    def add(
        self, permission: Permission, request: Request, was: RequestGrants, now: RequestGrants
    ) -> None:
        gained = permission in now.permissions
        granting, other = (now, was) if gained else (was, now)
        kind = _CHANGES[permission.kind][not gained]
        # A change in how a request or secret is sent counts only if both policies send it.
        whole = Permission("secret", permission.secret) if permission.secret else _REQUEST
        if kind is None or (permission != whole and whole not in other.permissions):
            return
        deny = other.verdict.rule if other.verdict.reason.startswith(Reason.DENIED) else None
        rules = granting.verdict.permits
        by_address = (
            request.address and not other.permissions and other.verdict.reason.endswith("address")
        )
        if by_address and not deny:
            granted_by = granting.address_rule
            rules = (granted_by,) if granted_by else tuple(rule for rule in rules if rule.private)
        secret = (self._new if gained else self._old).secrets.get(permission.secret)
        for rule in rules:
            # A denied range or a new source affects many rules, and is reported only once.
            alike = (by_address and deny) or permission != whole
            key = (kind, permission, id(deny), None if alike else id(rule))
            if key not in self._found:
                self._found[key] = (
                    PolicyChange(kind, rule, deny, permission.secret, permission.detail),
                    set(),
                )
            change, shown = self._found[key]
            features = {request.address} if alike else set(_features(request, rule, deny, secret))
            if not features <= shown:
                shown |= features
                change.examples.append(request)

    def compare_dns(self, name: str) -> None:
        old, new = self._old, self._new
        for kind, has, lacks in (("dns_added", new, old), ("dns_removed", old, new)):
            for record in sorted(has.forwarded_types(name) - lacks.forwarded_types(name)):
                rule = next(rule for rule in has.rules_for(name)[0] if record in rule.dns)
                example = Request(rule.target.scheme or "https", name, rule.target.ports[0][0])
                change = PolicyChange(kind, rule, detail=record, examples=[example])
                self._found[kind, name, record] = change, set()

    def listed(self) -> list[PolicyChange]:
        kinds = {kind: number for number, kind in enumerate(KINDS)}
        rules = {id(rule): n for n, rule in enumerate(self._new.allow + self._old.allow)}
        found = (change for change, _ in self._found.values())
        return sorted(found, key=lambda change: (kinds[change.kind], rules[id(change.rule)]))


def _features(
    request: Request, rule: Rule, deny: Rule | None, secret: Secret | None
) -> Iterator[Hashable]:
    """Yields a request's features. An example is shown if it is the first to have one of them."""
    yield request.websocket, request.foreign, request.address
    yield request.host
    yield request.actions
    yield next((ports for ports in rule.target.ports if request.port <= ports[1]), None)
    for limit in (rule, deny, secret):
        if limit and limit.methods:
            yield request.method
        if limit is rule and rule.protocol and rule.protocol.repos:
            yield request.path.replace(".git/", "/"), request.actions
        elif limit and limit.paths and len(limit.paths) > 1:
            index = _each_pattern(limit.paths, loose=limit is deny)
            yield id(limit), index.match_any(readings(request.path) or [])


@lru_cache(64)
def _each_pattern(patterns: tuple[str, ...], loose: bool) -> PathIndex:
    return PathIndex(enumerate([pattern] for pattern in patterns), loose)
