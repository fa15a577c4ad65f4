"""An exact comparison of what two policies let a sandbox do.

Both judge the same requests, one from every class that their patterns can tell apart (see
`samples`), with the code that the gate uses.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import cache
from itertools import chain, count, product
from typing import NamedTuple

from gatekeeper.policy.actions import Actions
from gatekeeper.policy.index import HostIndex
from gatekeeper.policy.model import Request
from gatekeeper.policy.policy import Policy
from gatekeeper.policy.site import Site
from gatekeeper.policy.targets import HostPattern
from gatekeeper.review.action_samples import action_samples
from gatekeeper.review.changes import ChangeCollector, PolicyChange, UrlRules
from gatekeeper.review.resolved_addresses import ResolvedAddresses
from gatekeeper.review.samples import TooComplex, name_sample, path_samples, port_samples

_USUAL_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS")


def diff(old: Policy, new: Policy) -> list[PolicyChange]:
    """What changes, the widenings first. Raises TooComplex rather than guess."""
    return _PolicyComparison(old, new).run()


class _Variant(NamedTuple):
    """What a request may have beside its method and URL."""

    websocket: bool
    foreign: bool
    address: str | None
    actions: Actions = ()

    def plainer(self, unread: Actions) -> Iterator[tuple[object, ...]]:
        """Itself, and itself without some of what it has."""
        fewer = {self.actions, unread, *((action,) for action in self.actions)}
        return product({self.websocket, False}, {self.foreign, False}, {self.address, None}, fewer)


class _PolicyComparison:
    def __init__(self, old: Policy, new: Policy) -> None:
        self.policies = (old, new)
        self.changes = ChangeCollector(old, new)
        self.patterns = HostIndex[None]()
        before, after = _entries(old), _entries(new)
        for pattern in chain(after, before):
            self.patterns.at(pattern)
        self.changed = {key for key in self.patterns.values if before.get(key) != after.get(key)}
        # What holds for a mirror bears on the host that leads to it.
        self.changed |= {rule.target.host for rule in old.allow + new.allow if rule.forward}
        self.resolved_addresses = ResolvedAddresses(old, new, self.patterns.values, self.changed)
        self.path_samples = cache(path_samples)

    def run(self) -> list[PolicyChange]:
        for host in self.hosts():
            # A rule for an address bears on every name, since any name may resolve to it.
            if self.resolved_addresses.differ or not self.changed.isdisjoint(
                self.patterns.matching(host)
            ):
                try:
                    self.compare_host(host)
                except TooComplex as error:
                    raise TooComplex(f"cannot compare {host}: {error}") from None
        return self.changes.listed()

    def hosts(self) -> Iterator[str]:
        named = [pattern for pattern in self.patterns.values if pattern.kind != "network"]
        taken = {pattern.name for pattern in named}
        # Wide ones first: a wildcard's example is clearer when it is no other rule's host.
        named.sort(key=lambda pattern: (pattern.kind == "name", len(pattern.name)))
        for pattern in named:
            if pattern.kind == "any":
                tops = (f"example{number or ''}" for number in count())
                pattern = HostPattern("subdomains", next(top for top in tops if top not in taken))
            yield from name_sample(pattern, taken)
        if len(named) < len(self.patterns.values):
            yield from self.resolved_addresses.addresses

    def compare_host(self, host: str) -> None:
        (old_allow, old_deny), (new_allow, new_deny) = (p.rules_for(host) for p in self.policies)
        allow = new_allow + old_allow
        if any(rule.dns for rule in allow):
            self.changes.compare_dns(host)
        targets = [rule.target for rule in (*allow, *old_deny, *new_deny)]
        targets += (target for policy in self.policies for target, _ in policy.secrets_at(host))
        own_edges = port_samples(target.ports for target in targets)
        places = {
            (scheme or "https", port): None
            for scheme, ranges in dict.fromkeys((r.target.scheme, r.target.ports) for r in allow)
            for (low, high), edges in product(
                ranges, (own_edges, self.resolved_addresses.port_edges)
            )
            for port in edges[bisect_left(edges, low) : bisect_right(edges, high)]
        }
        for scheme, port in places:
            old, new = (policy.site(scheme, host, port) for policy in self.policies)
            if old.decision.allowed or new.decision.allowed:
                self.compare_site(old, new)

    def compare_site(self, old: Site, new: Site) -> None:
        foreign = (False, True) if old.guarded or new.guarded else (False,)
        addresses = (None, *self.resolved_addresses.worth_trying(old, new))
        variants = [_Variant(*each) for each in product((False, True), foreign, addresses)]
        plain = variants[: len(variants) // 2]
        for path in self.paths(old, new):
            before, after = UrlRules(old, path), UrlRules(new, path)
            if not (before.allows or after.allows):
                continue
            if before.same_as(after) and not self.resolved_addresses.differ:
                continue
            limits = [rule.protocol for rule in after.allows + before.allows if rule.protocol]
            for method in _methods(before, after):
                tried = variants if method == "GET" else plain
                if method and limits:
                    tried = [
                        variant._replace(actions=actions)
                        for actions in action_samples(limits, method, path)
                        for variant in tried
                    ]
                self.compare_request(before, after, method, tried)

    def paths(self, old: Site, new: Site) -> list[str]:
        patterns = [path for rule in new.rules.allow + old.rules.allow for path in rule.paths or ()]
        for site in (new, old):
            bound = [path for secret in site.secrets for path in secret.paths or ()]
            patterns += site.forward.below(bound) if site.forward else bound
        exact = tuple(dict.fromkeys(patterns))
        loose = tuple(
            (path, (site is old, rule.methods, rule.websocket))
            for site in (old, new)
            for rule in site.rules.deny
            for path in rule.paths or ()
        )
        if not (exact or loose):
            return ["/"]
        # Only where a changed entry matches can the verdict change.
        focus = frozenset(["/**"])
        if not self.resolved_addresses.differ and (old.secrets, old.forward) == (
            new.secrets,
            new.forward,
        ):
            changed = set(old.rules.allow).symmetric_difference(new.rules.allow)
            changed |= set(old.rules.deny).symmetric_difference(new.rules.deny)
            if all(rule.paths for rule in changed):
                focus = frozenset(path for rule in changed for path in rule.paths or ())
        return self.path_samples(exact, loose, focus)

    def compare_request(
        self, before: UrlRules, after: UrlRules, method: str | None, variants: list[_Variant]
    ) -> None:
        site = before.site
        reported: set[Hashable] = set()
        pending, unread = variants[::-1], variants[0].actions
        while pending:
            variant = pending.pop()
            was, now = before.judge(method, *variant), after.judge(method, *variant)
            if was.permissions == now.permissions:
                continue
            for permission in sorted(was.permissions ^ now.permissions):
                # Of a host that is newly allowed, it goes without saying that WebSockets are too.
                change = (permission, permission in now.permissions)
                if any((change, plainer) in reported for plainer in variant.plainer(unread)):
                    continue
                reported.add((change, variant))
                request = Request(site.scheme, site.host, site.port, method, before.path, *variant)
                self.changes.add(permission, request, was, now)
                if variant.address and permission.kind == "request":
                    alike = self.resolved_addresses.take_alike(site, after.site, variant.address)
                    pending += (variant._replace(address=address) for address in alike)


def _methods(before: UrlRules, after: UrlRules) -> list[str | None]:
    """Every method that a rule names, and one that none does. GET also opens WebSockets."""
    if before.site.scheme == "tcp":
        return [None]
    named = {"GET"}.union(*before.method_limits, *after.method_limits)
    other = next(m for m in chain(_USUAL_METHODS, map("M{}".format, count())) if m not in named)
    return ["GET", *sorted(named - {"GET"}), other]


def _entries(policy: Policy) -> dict[HostPattern, set[Hashable]]:
    """All that a policy says under each host pattern."""
    entries: dict[HostPattern, set[Hashable]] = defaultdict(set)
    for side, rules in (("allow", policy.allow), ("deny", policy.deny)):
        for rule in rules:
            entries[rule.target.host].add((side, rule))
            for exception in rule.exceptions:
                entries[exception].add(("except", rule.target))
    for secret in policy.secrets.values():
        for target in secret.hosts:
            entries[target.host].add(secret)
    return entries
