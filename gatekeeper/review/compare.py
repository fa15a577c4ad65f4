"""The whole comparison of two loaded policies: what changes, and what cannot be told."""

from collections.abc import Iterable, Iterator
from ipaddress import IPv6Network
from typing import NamedTuple

from gatekeeper.policy.model import Rule
from gatekeeper.policy.policy import Policy
from gatekeeper.policy.targets import HostPattern, shared_ports
from gatekeeper.review.changes import KINDS, PolicyChange
from gatekeeper.review.diff import diff
from gatekeeper.review.merged_rules import merged_rules
from gatekeeper.review.run_changes import run_changes

# An address in these ranges carries an IPv4 address: NAT64, 6to4, Teredo, and two older forms.
_CARRYING_IPV4 = tuple(
    map(IPv6Network, ("64:ff9b::/32", "2002::/16", "2001::/32", "::/96", "::ffff:0:0:0/96"))
)


class ComparisonResult(NamedTuple):
    changes: list[PolicyChange]
    # Each of these says where a widening was neither found nor ruled out.
    undecided: list[str]


def compare(old: Policy, new: Policy) -> ComparisonResult:
    """Raises TooComplex where `diff` does."""
    changes = diff(old, new)
    changes += _new_sources(old, new, changes)
    changes += run_changes(old.run, new.run)
    allowed, refused = ({c.rule for c in changes if c.kind == k} for k in ("allowed", "refused"))
    undecided = list(_carried_addresses(old, new, changes))
    for rule, example in merged_rules(old, new, skip=allowed).items():
        if example:
            changes.append(PolicyChange("allowed", rule, examples=[example]))
        else:
            undecided.append(
                f"{rule.where} covers what several rules did, so a path with several readings may "
                "newly pass. Keep those rules apart."
            )
    for rule, example in merged_rules(new, old, skip=refused).items():
        if example:
            changes.append(PolicyChange("refused", rule, examples=[example]))
    return ComparisonResult(by_kind(changes), undecided)


def by_kind(changes: Iterable[PolicyChange]) -> list[PolicyChange]:
    return sorted(changes, key=lambda change: list(KINDS).index(change.kind))


def _new_sources(old: Policy, new: Policy, known: list[PolicyChange]) -> list[PolicyChange]:
    """The gate may run a source's command or call its service even if no request can use it."""
    reported = {change.secret for change in known if change.kind == "source_changed"}
    before = {name: secret.source for name, secret in old.secrets.items()}
    return [
        PolicyChange("source_changed", Rule(s.hosts[0], where=s.where), None, name, s.source)
        for name, s in new.secrets.items()
        if before.get(name) != s.source and name not in reported
    ]


def _carried_addresses(old: Policy, new: Policy, changes: list[PolicyChange]) -> Iterator[str]:
    """Names the changed rules that may open an IPv6 address through the IPv4 address within it.

    The samples of `diff` do not cover every such address.
    """
    reported = {rule for c in changes if c.widens for rule in (c.rule, c.deny)}
    allows_ipv6 = any(":" in r.target.host.name and not r.target.host.is_single for r in new.allow)
    doubtful = [
        rule
        for rule in new.allow
        if any(map(_carries_ipv4, (rule.target.host, *rule.private)))
        and not _is_covered(rule, old.allow)
    ]
    doubtful += (
        rule
        for rule in old.deny
        if (host := rule.target.host).kind == "network"
        and (_carries_ipv4(host) or (allows_ipv6 and ":" not in host.name))
        and not _is_covered(rule, new.deny)
    )
    for rule in doubtful:
        if rule not in reported:
            yield f"The change at {rule.where} may open IPv6 addresses that carry an IPv4 address."


def _carries_ipv4(host: HostPattern) -> bool:
    is_range = host.kind == "network" and ":" in host.name and not host.is_single
    return is_range and any(map(host.network.overlaps, _CARRYING_IPV4))


def _is_covered(rule: Rule, others: Iterable[Rule]) -> bool:
    """Tells whether another rule is the same, or plainly covers all of it."""
    scheme, host, ports = rule.target
    return any(
        other == rule
        or (
            not (other.limits_requests or other.exceptions or rule.private)
            and other.target.scheme in (scheme, None)
            and other.target.host.contains(host)
            and shared_ports(other.target.ports, ports) == ports
        )
        for other in others
    )
