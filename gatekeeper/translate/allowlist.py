"""Rewrites `allow "*"` with `deny "*" except ...` as a plain allowlist of the same meaning.

A deny of "*" wins over every allow, so while it stands nobody can add a host to the policy.
"""

from collections.abc import Iterator
from dataclasses import replace

from gatekeeper.policy.loading.conflicts import overlaps
from gatekeeper.policy.model import Rule
from gatekeeper.policy.policy import Policy
from gatekeeper.policy.targets import ANY_HOST, HostPattern, Ports, merge_ports, shared_ports
from gatekeeper.translate.ranges import without_ports


def as_allowlist(policy: Policy) -> Policy:
    allow, deny = list(policy.allow), []
    for rule in policy.deny:
        if rule.target.host != ANY_HOST or rule.limits_requests:
            deny.append(rule)
            continue
        affected = [each for each in allow if _denied_ports(each, rule)]
        # An allowed range opens its private addresses to the exceptions, so that deny must stay.
        has_range = any(each.target.host.kind == "network" for each in affected)
        if affected and (has_range or not rule.exceptions):
            deny.append(rule)
        elif affected:
            allow = _merge_ports(_subtract(allow, rule))
    return Policy(allow, deny)


def _denied_ports(allow: Rule, deny: Rule) -> Ports:
    same_scheme = deny.target.scheme in (None, allow.target.scheme)
    return shared_ports(allow.target.ports, deny.target.ports) if same_scheme else ()


def _subtract(allow: list[Rule], deny: Rule) -> Iterator[Rule]:
    """Yields what remains of the allows: other ports, and the deny's exceptions."""
    exceptions = [(host, None) for host in sorted(deny.exceptions) if host.kind != "network"]
    hosts = [(rule.target.host, number) for number, rule in enumerate(allow)]
    exempt: list[list[HostPattern]] = [[] for _ in allow]
    for narrower, number, _ in overlaps(hosts, exceptions):
        exempt[number].append(narrower)
    for rule, remaining in zip(allow, exempt, strict=True):
        denied = _denied_ports(rule, deny)
        if others := without_ports(rule.target.ports, denied):
            yield replace(rule, target=rule.target._replace(ports=others))
        for host in remaining if denied else ():
            yield replace(rule, target=rule.target._replace(host=host, ports=denied))


def _merge_ports(rules: Iterator[Rule]) -> list[Rule]:
    ports: dict[Rule, list[tuple[int, int]]] = {}
    for rule in rules:
        key = replace(rule, target=rule.target._replace(ports=()))
        ports.setdefault(key, []).extend(rule.target.ports)
    return [
        replace(rule, target=rule.target._replace(ports=merge_ports(listed)))
        for rule, listed in ports.items()
    ]
