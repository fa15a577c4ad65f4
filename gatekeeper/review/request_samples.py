"""One request from each class of requests that two policies may treat differently."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import cache
from itertools import chain, count, product
from typing import NamedTuple

from gatekeeper.policy.actions import Actions
from gatekeeper.policy.index import HostIndex
from gatekeeper.policy.logins import METHOD_OF, POSSIBLE_PATHS, is_possible
from gatekeeper.policy.policy import Policy
from gatekeeper.policy.site import Site
from gatekeeper.policy.targets import HostPattern
from gatekeeper.review.action_samples import action_samples, ssh_samples
from gatekeeper.review.changes import UrlRules
from gatekeeper.review.resolved_addresses import ResolvedAddresses
from gatekeeper.review.samples import TooComplex, name_sample, path_samples, port_samples

_USUAL_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS")


class RequestVariant(NamedTuple):
    """The properties of a request other than its method and URL."""

    websocket: bool
    foreign: bool
    address: str | None
    actions: Actions = ()


class RequestSamples:
    """Yields hosts, then the sites at a host, and then the requests to a site."""

    def __init__(self, old: Policy, new: Policy) -> None:
        self._policies = (old, new)
        self._patterns = HostIndex[None]()
        before, after = _entries_by_host(old), _entries_by_host(new)
        for pattern in chain(after, before):
            self._patterns.at(pattern)
        self._changed = {key for key in self._patterns.values if before.get(key) != after.get(key)}
        # A change to a mirror's rules also affects the host that is forwarded to it.
        self._changed |= {rule.target.host for rule in old.allow + new.allow if rule.forward}
        self.resolved = ResolvedAddresses(old, new, self._patterns.values, self._changed)
        self._path_samples = cache(path_samples)

    def hosts(self) -> Iterator[str]:
        for host in self._all_hosts():
            # A rule for an address affects every name, since any name may resolve to it.
            if self.resolved.differ or not self._changed.isdisjoint(self._patterns.matching(host)):
                yield host

    def _all_hosts(self) -> Iterator[str]:
        named = [pattern for pattern in self._patterns.values if pattern.kind != "network"]
        taken = {pattern.name for pattern in named}
        # Wildcards come first, since their examples are clearer with a host that no rule names.
        named.sort(key=lambda pattern: (pattern.kind == "name", len(pattern.name)))
        for pattern in named:
            if pattern.kind == "any":
                tops = (f"example{number or ''}" for number in count())
                pattern = HostPattern("subdomains", next(top for top in tops if top not in taken))
            yield from name_sample(pattern, taken)
        if len(named) < len(self._patterns.values):
            yield from self.resolved.addresses

    def sites(self, host: str) -> Iterator[tuple[Site, Site]]:
        """Yields the old and the new site for each scheme and port that either policy opens."""
        (old_allow, old_deny), (new_allow, new_deny) = (p.rules_for(host) for p in self._policies)
        allow = new_allow + old_allow
        targets = [rule.target for rule in (*allow, *old_deny, *new_deny)]
        targets += (target for policy in self._policies for target, _ in policy.secrets_at(host))
        own_edges = port_samples(target.ports for target in targets)
        places = {
            (scheme or "https", port): None
            for scheme, ranges in dict.fromkeys((r.target.scheme, r.target.ports) for r in allow)
            for (low, high), edges in product(ranges, (own_edges, self.resolved.port_edges))
            for port in edges[bisect_left(edges, low) : bisect_right(edges, high)]
        }
        for scheme, port in places:
            old, new = (policy.site(scheme, host, port) for policy in self._policies)
            if old.decision.allowed or new.decision.allowed:
                yield old, new

    def requests(
        self, old: Site, new: Site
    ) -> Iterator[tuple[UrlRules, UrlRules, str | None, list[RequestVariant]]]:
        """Yields the old and the new rules for a path, a method, and the variants to try."""
        foreign = (False, True) if old.guarded or new.guarded else (False,)
        if old.scheme == "ssh":  # No key of the client's can reach the origin.
            foreign = (False,)
        addresses = (None, *self.resolved.worth_trying(old, new))
        variants = [RequestVariant(*each) for each in product((False, True), foreign, addresses)]
        without_websocket = [variant for variant in variants if not variant.websocket]
        for path in self._paths(old, new):
            if old.scheme in POSSIBLE_PATHS and not is_possible(old.scheme, path):
                continue
            before, after = UrlRules(old, path), UrlRules(new, path)
            if not (before.allows or after.allows):
                continue
            if before.same_as(after) and not self.resolved.differ:
                continue
            limits = [rule.protocol for rule in after.allows + before.allows if rule.protocol]
            for method in _methods(before, after):
                tried = variants if method == "GET" else without_websocket
                if old.scheme == "ssh":
                    samples = ssh_samples(limits, path)
                    tried = [
                        variant._replace(actions=each) for each in samples for variant in tried
                    ]
                elif method and limits:
                    tried = [
                        variant._replace(actions=actions)
                        for actions in action_samples(limits, method, path)
                        for variant in tried
                    ]
                yield before, after, method, tried

    def _paths(self, old: Site, new: Site) -> list[str]:
        patterns = [path for rule in new.rules.allow + old.rules.allow for path in rule.paths or ()]
        for site in (new, old):
            bound = [path for secret in site.secrets for path in secret.paths or ()]
            patterns += site.forward.below(bound) if site.forward else bound
        exact = tuple(dict.fromkeys([*patterns, *POSSIBLE_PATHS.get(old.scheme, ())]))
        loose = tuple(
            (path, (site is old, rule.methods, rule.websocket))
            for site in (old, new)
            for rule in site.rules.deny
            for path in rule.paths or ()
        )
        if not (exact or loose):
            return ["/"]
        # The verdict can change only where a changed entry matches.
        focus = frozenset(["/**"])
        if not self.resolved.differ and (old.secrets, old.forward) == (new.secrets, new.forward):
            changed = set(old.rules.allow).symmetric_difference(new.rules.allow)
            changed |= set(old.rules.deny).symmetric_difference(new.rules.deny)
            if all(rule.paths for rule in changed):
                focus = frozenset(path for rule in changed for path in rule.paths or ())
        try:
            return self._path_samples(exact, loose, focus, old.scheme not in POSSIBLE_PATHS)
        except TooComplex as error:
            raise TooComplex(f"cannot compare {new.host}: {error}") from None


def _methods(before: UrlRules, after: UrlRules) -> list[str | None]:
    """Returns GET, which opens WebSockets, each method that a rule names, and one other."""
    if before.site.scheme == "tcp":
        return [None]
    if before.site.scheme in METHOD_OF:
        return [METHOD_OF[before.site.scheme]]
    named = {"GET"}.union(*before.method_limits, *after.method_limits)
    other = next(m for m in chain(_USUAL_METHODS, map("M{}".format, count())) if m not in named)
    return ["GET", *sorted(named - {"GET"}), other]


def _entries_by_host(policy: Policy) -> dict[HostPattern, set[Hashable]]:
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
