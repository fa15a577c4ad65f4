"""Converts an ACL, in which the first match wins, to a policy, in which any deny wins."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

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
    merge_ports,
    shared_ports,
)
from gatekeeper.review.samples import TooComplex
from gatekeeper.translate.model import AclEntry, SchemePorts

MAX_OVERLAPS = 100_000  # This bounds the pairs of an allow and a deny for the same host.


class Conversion(NamedTuple):
    policy: Policy
    # Each pair is an allow that came first in the ACL, and the deny that now wins over it.
    overruled: list[tuple[AclEntry, AclEntry]]


def acl_to_policy(
    entries: Sequence[AclEntry], opens: Callable[[AclEntry], SchemePorts]
) -> Conversion:
    """Where a policy cannot say the same as the entries, the result allows less."""
    allow = [rule for entry in entries if entry.allow for rule in allow_rules(entry, opens(entry))]
    deny, overruled = [], []
    for entry, earlier, name in _denies(entries):
        exempting = [other for other in earlier if _can_be_exception(other, entry)]
        by_exceptions = _ports_by_exceptions(entry, exempting)
        for exceptions, ports in by_exceptions.items():
            target = Target(entry.scheme, entry.host, merge_ports(ports))
            deny.append(
                Rule(target, entry.methods, entry.paths, exceptions=exceptions, where=entry.where)
            )
        if by_exceptions:
            overruled += [
                (other, entry) for other in earlier if not _can_be_exception(other, entry)
            ]
            overruled += [(name, entry)] if name else []
    return Conversion(Policy(dict.fromkeys(allow), dict.fromkeys(deny)), overruled)


def opened_ports(entry: AclEntry, names: SchemePorts) -> SchemePorts:
    """Returns an entry's ports by scheme. A listed port is open for every protocol."""
    if entry.ports is None and entry.host.kind != "network":
        return names
    return dict.fromkeys(SCHEMES, entry.ports or ALL_PORTS)


def allow_rules(entry: AclEntry, opens: SchemePorts) -> Iterator[Rule]:
    for scheme, ports in opens.items():
        usable = scheme != "tcp" or not (entry.limited or entry.web_only)
        if ports and usable and entry.scheme in (None, scheme):
            yield Rule(
                Target(scheme, entry.host, ports),
                entry.methods,
                entry.paths,
                websocket="GET" in (entry.methods or {"GET"}),
                passthrough=entry.passthrough and scheme == "https",
                where=entry.where,
            )


def _denies(
    entries: Sequence[AclEntry],
) -> Iterator[tuple[AclEntry, list[AclEntry], AclEntry | None]]:
    """Yields each deny that needs a rule, with the earlier allows that overlap it.

    For a denied range, the third value is an earlier allow of a name, which may resolve into it.
    """
    allows = [(entry.host, at) for at, entry in enumerate(entries) if entry.allow]
    denies = [(entry.host, at) for at, entry in enumerate(entries) if not entry.allow]
    names = [at for host, at in allows if host.kind != "network"]
    overlapping = defaultdict(list)
    for count, (_, at, other) in enumerate(overlaps(denies, allows)):
        if count == MAX_OVERLAPS:
            raise TooComplex(f"allows and denies overlap in more than {MAX_OVERLAPS:,} pairs")
        same_kind = entries[at].host.kind != "network" or entries[other].host != ANY_HOST
        ports = (entries[each].ports or ALL_PORTS for each in (at, other))
        if same_kind and shared_ports(*ports):
            overlapping[at].append(other)

    for host, at in denies:
        deny = entries[at]
        others = overlapping[at]
        if host.kind == "network" and not deny.built_in:
            others = [*others, *names[:1], *names[-1:]]  # Any name may resolve into the range.
        needed = any(other > at for other in others)
        # A deny that overlaps no allow still records what its author wants closed.
        documents_intent = not (
            others or deny.built_in or host == ANY_HOST or host.name.endswith("/0")
        )
        if needed or documents_intent:
            earlier = [entries[other] for other in overlapping[at] if other < at]
            first = [entries[other] for other in others[len(overlapping[at]) :] if other < at]
            yield deny, earlier, next(iter(first), None)


def _can_be_exception(allow: AclEntry, deny: AclEntry) -> bool:
    """An exception lifts a deny for a whole host, so only an allow for a whole host can be one."""
    return not allow.limited and allow.scheme in (None, deny.scheme)


def _ports_by_exceptions(
    deny: AclEntry, earlier: list[AclEntry]
) -> dict[frozenset[HostPattern], list[tuple[int, int]]]:
    """Groups the deny's ports by the hosts that earlier allows exempt on them."""
    by_ports: dict[Ports, set[HostPattern]] = defaultdict(set)
    for entry in earlier:
        by_ports[entry.ports or ALL_PORTS].add(entry.host)
    own = deny.ports or ALL_PORTS
    edges = sorted({edge for ports in (own, *by_ports) for a, b in ports for edge in (a, b + 1)})
    # Each set holds the hosts that are exempt from one edge up to the next.
    exempt: list[set[HostPattern]] = [set() for _ in edges]
    for ports, hosts in by_ports.items():
        for low, high in ports:
            for at in range(bisect_left(edges, low), bisect_left(edges, high + 1)):
                exempt[at] |= hosts
    by_exceptions: dict[frozenset[HostPattern], list[tuple[int, int]]] = defaultdict(list)
    for at, (low, after) in enumerate(pairwise(edges)):
        span = ((low, after - 1),)
        exceptions = deny.exceptions | exempt[at]
        if shared_ports(own, span) and not any(host.contains(deny.host) for host in exceptions):
            by_exceptions[exceptions] += span
    return by_exceptions
