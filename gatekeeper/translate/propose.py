"""The nearest entries that a dialect has for a policy's rules. They may allow too much."""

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
from gatekeeper.translate.lower import allow_rules, reach_of
from gatekeeper.translate.model import Dialect, Entry, Reach, prefix_for
from gatekeeper.translate.ranges import without_networks, without_ports
from gatekeeper.translate.source import READ_ONLY, takes_address

MAX_LISTED_PORTS = 32  # where a range has to be written port by port

_ADDRESSES = (parse_network("0.0.0.0/0"), parse_network("::/0"))


class Candidate(NamedTuple):
    entry: Entry
    rule: Rule
    early: bool = False  # it goes before the denies, as their exception


def _group(host: HostPattern) -> str:
    return "addresses" if host.kind == "network" else "names"


def _spellable(dialect: Dialect, host: HostPattern) -> list[HostPattern]:
    if host.kind == "any":
        return [host] if dialect.star != "none" else []
    if host.kind == "network":
        return [host] if takes_address(dialect, host) and dialect.accepts(host) else []
    if not dialect.spellings or not dialect.accepts(host):
        return []
    if host.kind == "domain" and all(s.surely != "domain" for s in dialect.spellings.values()):
        return [host._replace(kind="name"), host._replace(kind="subdomains")]
    return [host]


def _ports(dialect: Dialect, target: Target) -> Ports | None:
    few = sum(high - low + 1 for low, high in target.ports) <= MAX_LISTED_PORTS
    listable = _group(target.host) in dialect.ports and (dialect.port_ranges or few)
    return target.ports if listable and target.ports != ALL_PORTS else None


def propose_allows(dialect: Dialect, policy: Policy) -> list[Candidate]:
    read_only = dialect.limits == "read-only" and all(
        rule.methods and rule.methods <= READ_ONLY for rule in policy.allow
    )
    rules = [(rule, False) for rule in policy.allow]
    if "exceptions" in dialect.denies:
        spared = [(host, host) for deny in policy.deny for host in sorted(deny.exceptions)]
        for host, _, rule in overlaps(spared, [(r.target.host, r) for r in policy.allow]):
            if rule.target.host.contains(host):
                rules.append((replace(rule, target=rule.target._replace(host=host)), True))
    return [
        Candidate(entry._replace(methods=READ_ONLY) if read_only else entry, rule, early)
        for rule, early in rules
        for spelt in _spellable(dialect, rule.target.host)
        # No rule opens cloud metadata here, where at a vendor a range opens all that is in it.
        for host in (without_networks(spelt, FORBIDDEN) if spelt.kind == "network" else [spelt])
        for entry in _allow_entries(dialect, rule, host)
        if _serves(dialect, entry, rule.target)
    ]


def _allow_entries(dialect: Dialect, rule: Rule, host: HostPattern) -> Iterator[Entry]:
    entry = Entry(True, host, _ports(dialect, rule.target), passthrough=rule.passthrough)
    # One entry a path, so that one which cannot be stated does not take the others with it.
    if dialect.limits == "requests" and host.kind != "network":
        for path in rule.paths or (None,):
            yield entry._replace(methods=rule.methods, paths=(_prefix(path),) if path else None)
    elif dialect.limits == "subtrees" and host.kind == "name":
        ports = _ports(replace(dialect, ports=frozenset({"names"}), port_ranges=False), rule.target)
        for path in (rule.paths or ("/",)) if ports and rule.target.scheme != "tcp" else ():
            # In a list of URLs, a comma parts two, and an @ may end a login.
            folder = re.split(r"[*%,]|(?<!/)@", path)[0].rpartition("/")[0]
            paths = (f"{folder}/**",) if folder else None
            yield entry._replace(scheme=rule.target.scheme, ports=ports, paths=paths)
    else:
        yield entry


def _prefix(path: str) -> str:
    """The pattern itself if it is a literal or a subtree, or else what it starts with."""
    start, *rest = re.split(r"[*%]", path.removesuffix("/**"))
    return f"{start}*/**" if rest else path


def _serves(dialect: Dialect, entry: Entry, target: Target) -> bool:
    reach = reach_of(entry, dialect.reach_at_most)
    return bool(shared_ports(reach.get(target.scheme or "https", ()), target.ports))


def propose_denies(dialect: Dialect, policy: Policy, widen: bool) -> list[Entry]:
    """Denies that the dialect can state, and unless `widen`, broader ones in place of the rest."""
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
            spelt = [host] if exact and listed else []
        elif host.kind == "network":
            spelt = [host] if exact or not widen else []
        else:
            # A broader deny is worth it where it saves a wider allow from being left out.
            spelt = _spellable(dialect, host) if exact or (rule in inside and not widen) else []
        entries += [Entry(False, each, listed) for each in spelt]
    return entries


def at_most(dialect: Dialect, entry: Entry) -> list[Rule]:
    """All that an allow entry, as read back, can open."""
    reach = reach_of(entry, dialect.reach_at_most)
    everything = entry.host == ANY_HOST and dialect.star == "everything"
    hosts = (entry.host, *(_ADDRESSES if everything else ()))
    return [rule for host in hosts for rule in allow_rules(entry._replace(host=host), reach)]


def as_read(dialect: Dialect, entry: Entry) -> Entry:
    """A proposed entry with the widest host that its spelling can mean."""
    kind = entry.host.kind
    if kind == "any" or kind == "network" or entry.scheme:
        return entry
    meant = dialect.spellings[prefix_for(dialect, kind)].at_most
    return entry._replace(host=entry.host._replace(kind=meant))


def always_open(dialect: Dialect, candidate: Candidate) -> Iterator[Rule]:
    """What the platform cannot help opening along with a rule, as the dialect states.

    That is other protocols on the rule's ports and, where names have no ports, the other ports of
    a name that is allowed for plain HTTPS. The rule's limits on requests hold for these too.
    """
    entry, rule, _ = candidate
    scheme, _, ports = rule.target
    by_name = entry.host.kind != "network" or dialect.addresses == "single"
    beside: Reach = {}
    if entry.scheme:
        return
    if by_name and _group(entry.host) not in dialect.ports:
        if scheme == "https" and rule.target.has_port(443):
            beside = dialect.reach_at_most
    else:
        beside = dict.fromkeys(SCHEMES, ports)
    websocket = rule.websocket or entry.methods is not None
    for other, open_ports in beside.items():
        if other == scheme and websocket == rule.websocket:
            open_ports = without_ports(open_ports, ports)
        if open_ports and not (other == "tcp" and rule.limits_requests):
            target = Target(other, entry.host, open_ports)
            yield Rule(target, rule.methods, rule.paths, websocket=websocket)
