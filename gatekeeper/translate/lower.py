"""From entries of which the first match wins, to rules of which any deny wins."""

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
from gatekeeper.translate.model import Entry, Reach

MAX_OVERLAPS = 100_000  # pairs of an allow and a deny for the same host


class Lowered(NamedTuple):
    policy: Policy
    overruled: list[tuple[Entry, Entry]]  # an allow that came first, and the deny that now wins


def lower(entries: Sequence[Entry], reach: Callable[[Entry], Reach]) -> Lowered:
    """Where rules cannot say the same as the entries, they allow less."""
    allow = [rule for entry in entries if entry.allow for rule in allow_rules(entry, reach(entry))]
    deny, overruled = [], []
    for entry, earlier, name in _denies(entries):
        lifting = [other for other in earlier if _lifts(other, entry)]
        carved = _carve(entry, lifting)
        for exceptions, ports in carved.items():
            target = Target(entry.scheme, entry.host, merge_ports(ports))
            deny.append(
                Rule(target, entry.methods, entry.paths, exceptions=exceptions, where=entry.where)
            )
        if carved:
            overruled += [(other, entry) for other in earlier if not _lifts(other, entry)]
            overruled += [(name, entry)] if name else []
    return Lowered(Policy(dict.fromkeys(allow), dict.fromkeys(deny)), overruled)


def reach_of(entry: Entry, names: Reach) -> Reach:
    """The ports that an entry opens, by scheme. Platforms do not tell protocols on a port apart."""
    if entry.ports is None and entry.host.kind != "network":
        return names
    return dict.fromkeys(SCHEMES, entry.ports or ALL_PORTS)


def allow_rules(entry: Entry, reach: Reach) -> Iterator[Rule]:
    for scheme, ports in reach.items():
        if ports and entry.scheme in (None, scheme) and not (scheme == "tcp" and entry.limited):
            yield Rule(
                Target(scheme, entry.host, ports),
                entry.methods,
                entry.paths,
                websocket="GET" in (entry.methods or {"GET"}),
                passthrough=entry.passthrough and scheme == "https",
                where=entry.where,
            )


def _denies(entries: Sequence[Entry]) -> Iterator[tuple[Entry, list[Entry], Entry | None]]:
    """Those worth a rule, with the overlapping allows before them, and for a range, a name's."""
    allows = [(entry.host, at) for at, entry in enumerate(entries) if entry.allow]
    denies = [(entry.host, at) for at, entry in enumerate(entries) if not entry.allow]
    names = [at for host, at in allows if host.kind != "network"]
    rivals = defaultdict(list)
    for count, (_, at, other) in enumerate(overlaps(denies, allows)):
        if count == MAX_OVERLAPS:
            raise TooComplex(f"allows and denies overlap in more than {MAX_OVERLAPS:,} pairs")
        same_kind = entries[at].host.kind != "network" or entries[other].host != ANY_HOST
        ports = (entries[each].ports or ALL_PORTS for each in (at, other))
        if same_kind and shared_ports(*ports):
            rivals[at].append(other)

    for host, at in denies:
        deny = entries[at]
        others = rivals[at]
        if host.kind == "network" and not deny.built_in:
            others = [*others, *names[:1], *names[-1:]]  # any name may resolve into it
        needed = any(other > at for other in others)
        # One that changes nothing today still records what its author wants closed.
        telling = not (others or deny.built_in or host == ANY_HOST or host.name.endswith("/0"))
        if needed or telling:
            earlier = [entries[other] for other in rivals[at] if other < at]
            first = [entries[other] for other in others[len(rivals[at]) :] if other < at]
            yield deny, earlier, next(iter(first), None)


def _lifts(allow: Entry, deny: Entry) -> bool:
    """An exception lifts a deny for a whole host, so only an allow for a whole host can be one."""
    return not allow.limited and allow.scheme in (None, deny.scheme)


def _carve(
    deny: Entry, earlier: list[Entry]
) -> dict[frozenset[HostPattern], list[tuple[int, int]]]:
    """The deny's ports, by the hosts that earlier allows take out of it there."""
    by_ports: dict[Ports, set[HostPattern]] = defaultdict(set)
    for entry in earlier:
        by_ports[entry.ports or ALL_PORTS].add(entry.host)
    own = deny.ports or ALL_PORTS
    edges = sorted({edge for ports in (own, *by_ports) for a, b in ports for edge in (a, b + 1)})
    lifted: list[set[HostPattern]] = [set() for _ in edges]  # from each edge to the next
    for ports, hosts in by_ports.items():
        for low, high in ports:
            for at in range(bisect_left(edges, low), bisect_left(edges, high + 1)):
                lifted[at] |= hosts
    carved: dict[frozenset[HostPattern], list[tuple[int, int]]] = defaultdict(list)
    for at, (low, after) in enumerate(pairwise(edges)):
        span = ((low, after - 1),)
        spared = deny.exceptions | lifted[at]
        if shared_ports(own, span) and not any(host.contains(deny.host) for host in spared):
            carved[spared] += span
    return carved
