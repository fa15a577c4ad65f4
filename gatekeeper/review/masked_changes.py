"""Finds changes that are harmless for generic values of the params, but may not be for all.

A generic value makes an entry overlap as few others as it can. So if a deny of
`/repos/acme/payroll/**` is removed beside an allow of `/repos/${repo}/**`, nothing seems to change.
Here each section of the policy is compared by itself, under allow rules that are wide enough for
every value. If no section widens, then no value widens the policy.
"""

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import replace

from gatekeeper.policy.model import Rule
from gatekeeper.policy.policy import Policy
from gatekeeper.policy.secret import Secret
from gatekeeper.policy.targets import (
    ALL_PORTS,
    ANY_HOST,
    LOGIN_SCHEMES,
    SCHEMES,
    HostPattern,
    Target,
)
from gatekeeper.review.changes import PolicyChange
from gatekeeper.review.diff import diff

_ALL_ADDRESSES = (HostPattern("network", "0.0.0.0/0"), HostPattern("network", "::/0"))
_EVERYWHERE = [
    Target(scheme, host, ALL_PORTS)
    for scheme in SCHEMES + LOGIN_SCHEMES
    for host in (ANY_HOST, *_ALL_ADDRESSES)
]
_ALLOW_ALL = [Rule(target, private=_ALL_ADDRESSES) for target in _EVERYWHERE]


def widest_allows(
    policy: Policy, fixed: Collection[Rule | Secret], words: Collection[str | None]
) -> list[Rule]:
    """Returns rules that allow at least what `policy` does with any values of its params.

    `fixed` are the entries that use no param. `words` are the values that it was loaded with, and
    None stands for a value that is no word, and so cannot be recognised in a rule.
    """

    def has_param(value: object) -> bool:
        return any(word is None or word in str(value).lower() for word in words)

    widest: list[Rule] = []
    for rule in policy.allow:
        if rule in fixed:
            widest.append(rule)
            continue
        if has_param(rule.methods):
            rule = replace(rule, methods=None, websocket=True)
        rule = replace(rule, protocol=None)
        labels = rule.target.host.name.split(".")
        if has_param(labels[-1]) or (rule.forward and has_param((rule.forward, rule.target))):
            anywhere = replace(rule, paths=None, forward=None, private=_ALL_ADDRESSES)
            widest += (replace(anywhere, target=target) for target in _EVERYWHERE)
            continue
        if has_param(labels):
            last = max(at for at, label in enumerate(labels) if has_param(label))
            host = HostPattern("subdomains", ".".join(labels[last + 1 :]))
            rule = replace(rule, target=rule.target._replace(host=host))
        paths = rule.paths and tuple(
            "/".join("**" if segment and has_param(segment) else segment for segment in segments)
            for segments in (path.split("/") for path in rule.paths)
        )
        widest.append(replace(rule, paths=paths))
    return widest


def masked_widenings(
    old: Policy, new: Policy, fixed: Collection[Rule | Secret], widest: Sequence[Rule]
) -> Iterator[tuple[str, PolicyChange]]:
    """Yields the place of each entry whose change widens its own section, and that widening."""
    unexcepted = [rule for rule in new.deny if not rule.exceptions]
    # An exception may come to match a param's value, and then its deny no longer helps.
    certain = [rule for rule in new.deny if rule in fixed or not rule.exceptions]

    def widenings(before: Policy, after: Policy) -> list[PolicyChange]:
        return [change for change in diff(before, after) if change.widens]

    def surroundings(entry: Rule | Secret) -> tuple[Sequence[Rule], list[Rule]]:
        return (widest, certain) if entry in fixed else (_ALLOW_ALL, unexcepted)

    removed = _lacking(old.deny, new.deny)
    for rules in _grouped(removed, lambda rule: (rule in fixed, rule.exceptions)):
        allow, deny = surroundings(rules[0])
        deny = deny + [other for other in new.deny if other.exceptions <= rules[0].exceptions]
        for change in widenings(Policy(allow, deny + rules), Policy(allow, deny)):
            yield (change.deny or rules[0]).where, change

    for name in dict.fromkeys((*new.secrets, *old.secrets)):
        before, after = ([p.secrets[name]] if name in p.secrets else [] for p in (old, new))
        if before != after:
            allow, deny = surroundings(min(after + before, key=lambda secret: secret in fixed))
            for change in widenings(Policy(allow, deny, before), Policy(allow, deny, after)):
                yield (after + before)[0].where, change

    # A passthrough or forward rule overrides the others at its host, so removing it frees them.
    for rule in _lacking(old.allow, new.allow):
        if rule.passthrough or rule.forward:
            allow, deny = surroundings(rule)
            for change in widenings(Policy([*allow, rule], deny), Policy(allow, deny)):
                yield rule.where, change

    hosts = {target for secret in new.secrets.values() for target in secret.hosts}
    fixed_hosts = {entry.target for entry in fixed if isinstance(entry, Rule)}

    def may_meet_secret(rule: Rule) -> bool:
        """The rule's host may turn out to be a secret's, where foreign credentials are refused."""
        if not (rule.foreign_credentials and hosts):
            return False
        return not fixed_hosts.issuperset({rule.target, *hosts})

    added = _lacking(new.allow, old.allow)
    for rules in _grouped(added, lambda rule: (rule in fixed, may_meet_secret(rule))):
        deny = certain if rules[0] in fixed else unexcepted
        allow = list(old.allow)
        if may_meet_secret(rules[0]):
            allow = [replace(r, foreign_credentials=bool(r.foreign_credentials)) for r in allow]
        for change in widenings(Policy(allow, deny), Policy(allow + rules, deny)):
            yield change.rule.where, change


def _grouped(rules: list[Rule], key: Callable[[Rule], Hashable]) -> list[list[Rule]]:
    """Rules are compared in groups, since a comparison for each would take quadratic time."""
    groups: dict[Hashable, list[Rule]] = {}
    for rule in rules:
        groups.setdefault(key(rule), []).append(rule)
    return list(groups.values())


def _lacking(rules: Sequence[Rule], others: Sequence[Rule]) -> list[Rule]:
    known = set(others)
    return [rule for rule in rules if rule not in known]
