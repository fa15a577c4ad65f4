"""Finds a dialect's nearest entries for a policy's rules. The entries may allow too much."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from gatekeeper.policy.addresses import FORBIDDEN
from gatekeeper.policy.loading.conflicts import overlaps
from gatekeeper.policy.model import Rule
from gatekeeper.policy.policy import Policy
from gatekeeper.policy.targets import (
    ALL_PORTS,
    ANY_HOST,
    SCHEMES,
    HostPattern,
    Ports,
    Target,
    parse_network,
    shared_ports,
)
from gatekeeper.translate.convert import allow_rules, opened_ports
from gatekeeper.translate.model import AclEntry, Dialect, SchemePorts, prefix_for
from gatekeeper.translate.ranges import without_networks, without_ports
from gatekeeper.translate.vendor_policy import READ_ONLY, takes_address

MAX_LISTED_PORTS = 32  # This applies where a range has to be written port by port.

_ADDRESSES = (parse_network("0.0.0.0/0"), parse_network("::/0"))


class Candidate(NamedTuple):
    entry: AclEntry
    rule: Rule
    early: bool = False  # An early entry goes before the denies, as their exception.


def _group(host: HostPattern) -> str:
    return "addresses" if host.kind == "network" else "names"


def _writable_hosts(dialect: Dialect, host: HostPattern) -> list[HostPattern]:
    if host.kind == "any":
        return [host] if dialect.star != "none" else []
    if host.kind == "network":
        return [host] if takes_address(dialect, host) and dialect.accepts(host) else []
    if not dialect.prefixes or not dialect.accepts(host):
        return []
    if host.kind == "domain" and all(s.at_least != "domain" for s in dialect.prefixes.values()):
        return [host._replace(kind="name"), host._replace(kind="subdomains")]
    return [host]


def _ports(dialect: Dialect, target: Target) -> Ports | None:
    few = sum(high - low + 1 for low, high in target.ports) <= MAX_LISTED_PORTS
    listable = _group(target.host) in dialect.ports and (dialect.port_ranges or few)
    return target.ports if listable and target.ports != ALL_PORTS else None


def candidate_allows(dialect: Dialect, policy: Policy) -> list[Candidate]:
    read_only = dialect.limits == "read-only" and all(
        rule.methods and rule.methods <= READ_ONLY for rule in policy.allow
    )
    rules = [(rule, False) for rule in policy.allow]
    if "exceptions" in dialect.denies:
        exceptions = [(host, host) for deny in policy.deny for host in sorted(deny.exceptions)]
        for host, _, rule in overlaps(exceptions, [(r.target.host, r) for r in policy.allow]):
            if rule.target.host.contains(host):
                rules.append((replace(rule, target=rule.target._replace(host=host)), True))
    return [
        Candidate(entry._replace(methods=READ_ONLY) if read_only else entry, rule, early)
        for rule, early in rules
        for written in _writable_hosts(dialect, rule.target.host)
        # A policy keeps cloud metadata closed inside an allowed range, but a vendor does not.
        for host in (
            without_networks(written, FORBIDDEN) if written.kind == "network" else [written]
        )
        for entry in _allow_entries(dialect, rule, host)
        if _opens_target(dialect, entry, rule.target)
    ]


def _allow_entries(dialect: Dialect, rule: Rule, host: HostPattern) -> Iterator[AclEntry]:
    entry = AclEntry(True, host, _ports(dialect, rule.target), passthrough=rule.passthrough)
    # Each path gets its own entry, so that a path which does not fit is dropped alone.
    if dialect.limits == "requests" and host.kind != "network":
        for path in rule.paths or (None,):
            yield entry._replace(methods=rule.methods, paths=(_prefix(path),) if path else None)
    elif dialect.limits == "subtrees" and host.kind == "name":
        ports = _ports(replace(dialect, ports=frozenset({"names"}), port_ranges=False), rule.target)
        for path in (rule.paths or ("/",)) if ports and rule.target.scheme != "tcp" else ():
            # In a list of URLs, a comma separates two URLs, and an @ may end a user name.
            folder = re.split(r"[*%,]|(?<!/)@", path)[0].rpartition("/")[0]
            paths = (f"{folder}/**",) if folder else None
            yield entry._replace(scheme=rule.target.scheme, ports=ports, paths=paths)
    else:
        yield entry


def _prefix(path: str) -> str:
    """Returns a literal path or a subtree as it is, and any other pattern as its fixed prefix."""
    start, *rest = re.split(r"[*%]", path.removesuffix("/**"))
    return f"{start}*/**" if rest else path


def _opens_target(dialect: Dialect, entry: AclEntry, target: Target) -> bool:
    opens = opened_ports(entry, dialect.opens_at_most)
    return bool(shared_ports(opens.get(target.scheme or "https", ()), target.ports))


def candidate_denies(dialect: Dialect, policy: Policy, widen: bool) -> list[AclEntry]:
    """Returns the denies that the dialect can state. Without `widen`, others are broadened."""
    hosts = [(rule.target.host, rule.target.host) for rule in policy.allow]
    denied = [(rule.target.host, rule) for rule in policy.deny]
    inside = {rule for host, rule, wider in overlaps(denied, hosts) if host != wider}
    entries = []
    for rule in policy.deny:
        scheme, host, ports = rule.target
        listed = _ports(dialect, rule.target)
        exact = not (scheme or rule.limits_requests) and (ports == ALL_PORTS or listed)
        exact = exact and (not rule.exceptions or "exceptions" in dialect.denies)
        if _group(host) not in dialect.denies:
            continue
        if host == ANY_HOST:
            written = [host] if exact and listed else []
        elif host.kind == "network":
            written = [host] if exact or not widen else []
        else:
            # A broader deny is worth it where it saves a wider allow from being left out.
            written = (
                _writable_hosts(dialect, host) if exact or (rule in inside and not widen) else []
            )
        entries += [AclEntry(False, each, listed) for each in written]
    return entries


def widest_rules(dialect: Dialect, entry: AclEntry) -> list[Rule]:
    """Returns rules for everything that an allow entry may open at the vendor."""
    opens = opened_ports(entry, dialect.opens_at_most)
    everything = entry.host == ANY_HOST and dialect.star == "everything"
    hosts = (entry.host, *(_ADDRESSES if everything else ()))
    return [rule for host in hosts for rule in allow_rules(entry._replace(host=host), opens)]


def widest_reading(dialect: Dialect, entry: AclEntry) -> AclEntry:
    """Returns the entry with the widest host that its written pattern may mean."""
    kind = entry.host.kind
    if kind == "any" or kind == "network" or entry.scheme:
        return entry
    meant = dialect.prefixes[prefix_for(dialect, kind)].at_most
    return entry._replace(host=entry.host._replace(kind=meant))


def always_open(dialect: Dialect, candidate: Candidate) -> Iterator[Rule]:
    """Yields what the platform always opens along with a rule, as the export's notes state.

    That is other protocols on the rule's ports and, where names have no ports, the other ports of
    a name that is allowed for plain HTTPS. The rule's limits on requests hold for these too.
    """
    entry, rule, _ = candidate
    scheme, _, ports = rule.target
    by_name = entry.host.kind != "network" or dialect.addresses == "single"
    beside: SchemePorts = {}
    if entry.scheme:
        return
    if by_name and _group(entry.host) not in dialect.ports:
        if scheme == "https" and rule.target.has_port(443):
            beside = dialect.opens_at_most
    else:
        beside = dict.fromkeys(SCHEMES, ports)
    websocket = rule.websocket or entry.methods is not None
    for other, open_ports in beside.items():
        if other == scheme and websocket == rule.websocket:
            open_ports = without_ports(open_ports, ports)
        if open_ports and not (other == "tcp" and rule.limits_requests):
            target = Target(other, entry.host, open_ports)
            yield Rule(target, rule.methods, rule.paths, websocket=websocket)
