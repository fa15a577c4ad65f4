"""Finds the requests that one policy allows and another refuses, faster than a whole `diff`."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

from gatekeeper.policy.addresses import NON_PUBLIC
from gatekeeper.policy.loading.conflicts import overlaps
from gatekeeper.policy.model import Request, Rule
from gatekeeper.policy.policy import Policy
from gatekeeper.policy.targets import (
    ANY_HOST,
    DEFAULT_PORT,
    HostPattern,
    Scheme,
    merge_ports,
    shared_ports,
)
from gatekeeper.review.changes import PolicyChange
from gatekeeper.review.diff import diff
from gatekeeper.translate.equivalent_names import EquivalentNames

_MAX_LIMITED_RULES = 32  # Past this many for one host, `diff` is faster than trying each.


def newly_allowed(less: Policy, more: Policy) -> list[PolicyChange]:
    """Returns the requests that only `more` allows. Neither policy may have secrets.

    Most rules come through a translation whole, so `diff` gets only those that may not have.
    Names and ranges are compared apart where possible, because `diff` would otherwise try each
    name on the ports of each range.
    """
    names, ranges = _by_kind(_possibly_wider(less, more))
    inner = list(filter(_grants_private, ranges))
    if inner and any(rule.target.host == ANY_HOST for rule in more.deny):
        names = _by_kind(more.allow)[0]  # The deny's exceptions may resolve into such a range.
    own_names, own_ranges = _by_kind(less.allow)
    hosts = [(host, None) for host in {rule.target.host for rule in names}]
    others = [(host, host) for host in {rule.target.host for rule in own_names}]
    near = {host for _, _, host in overlaps(hosts, others)}
    kept = [rule for rule in own_names if rule.target.host in near]
    if inner or any(rule.private for rule in names):
        kept += filter(_grants_private, own_ranges)
    equivalent = EquivalentNames(kept, names, less.deny + more.deny)
    parts = [(equivalent.without(kept), equivalent.without(names) + inner)] if names else []
    parts += [(own_ranges, ranges)] if ranges else []
    found = [
        each
        for before, after in parts
        for change in diff(Policy(before, less.deny), Policy(after, more.deny))
        if change.kind == "allowed"
        for each in equivalent.expand(change)
    ]
    order = {id(rule): number for number, rule in enumerate(more.allow)}
    return sorted(found, key=lambda change: order[id(change.rule)])


def _by_kind(rules: Sequence[Rule]) -> tuple[list[Rule], list[Rule]]:
    names = [rule for rule in rules if rule.target.host.kind != "network"]
    return names, [rule for rule in rules if rule.target.host.kind == "network"]


def _grants_private(rule: Rule) -> bool:
    """Tells whether the range holds non-public addresses, which it opens to allowed names too."""
    return any(map(rule.target.host.network.overlaps, NON_PUBLIC))


def _possibly_wider(less: Policy, more: Policy) -> list[Rule]:
    """Returns the allows of `more`, leaving out those that `less` plainly allows in full."""
    denied = [(rule.target.host, None) for rule in set(less.deny) - set(more.deny)]
    if any(host.kind == "network" for host, _ in denied):
        return list(more.allow)
    hosts = {rule.target.host for rule in more.allow}
    touched = {host for _, host, _ in overlaps([(host, host) for host in hosts], denied)}
    same = set(less.allow)
    listed: dict[tuple[Scheme | None, HostPattern], list[tuple[int, int]]] = defaultdict(list)
    limited: dict[tuple[Scheme | None, HostPattern], list[Rule]] = defaultdict(list)
    for rule in less.allow:
        if rule.limits_requests:
            limited[rule.target[:2]].append(rule)
        else:
            listed[rule.target[:2]] += rule.target.ports
    whole = {place: merge_ports(ports) for place, ports in listed.items()}

    def covered(rule: Rule) -> bool:
        scheme, host, ports = rule.target
        if host in touched or rule in same or rule.private:
            return host not in touched and rule in same
        open_ports = whole.get((scheme, host), ())
        if wider := [
            each
            for each in limited[scheme, host][:_MAX_LIMITED_RULES]
            if _plainly_covers(each, rule)
        ]:
            open_ports = merge_ports(chain(open_ports, *(each.target.ports for each in wider)))
        return shared_ports(open_ports, ports) == ports

    return [rule for rule in more.allow if not covered(rule)]


def _plainly_covers(wide: Rule, narrow: Rule) -> bool:
    """Tells whether `wide` takes every method and path of `narrow`. In doubt, it says no."""
    if wide.protocol or wide.websocket < narrow.websocket:
        return False
    if wide.methods is not None and not (narrow.methods and narrow.methods <= wide.methods):
        return False
    if wide.paths is None or narrow.paths is None:
        return wide.paths is None
    folders = tuple(path.removesuffix("**") for path in wide.paths if path.endswith("/**"))
    return all(path in wide.paths or f"{path}/".startswith(folders) for path in narrow.paths)


def simplest_example(example: Request, less: Policy, more: Policy) -> Request:
    """Any example proves a difference, but an ordinary request is easier to read."""
    usual = example._replace(port=DEFAULT_PORT.get(example.scheme, 22))
    if usual == example and not example.websocket:
        return example
    rules = more.decide(example).rules
    posted = [usual._replace(method="POST", websocket=False)] if example.websocket else []
    for request in (*posted, usual):
        if more.decide(request).rules == rules and not less.decide(request).allowed:
            return request
    return example
