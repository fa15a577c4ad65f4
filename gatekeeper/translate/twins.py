"""Names that two policies treat alike, so that comparing one of them does for all."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import fields, replace
from itertools import chain
from operator import attrgetter

from gatekeeper.policy.model import Rule
from gatekeeper.review.changes import Change

_MANNER = attrgetter(
    *("target.host.kind", "target.scheme", "target.ports"),
    *(field.name for field in fields(Rule) if field.compare and field.name != "target"),
)
_LONGEST = 200  # a longer name may have no room for a subdomain


class Twins:
    """A name's twin has the same allows, for itself and its subdomains, in both lists.

    Both have the same rules above them and none below, and no deny names either.
    """

    def __init__(self, less: Sequence[Rule], more: Sequence[Rule], denies: Sequence[Rule]) -> None:
        before, self._after = _by_name(less), _by_name(more)
        denied = {host.name for rule in denies for host in (rule.target.host, *rule.exceptions)}
        named = {*before, *self._after, *denied}
        unique = denied.union(*map(_parents, named))
        alike: dict[Hashable, list[str]] = defaultdict(list)
        for name, rules in self._after.items():
            above = tuple(parent for parent in _parents(name) if parent in named)
            # The sample for a wildcard is a name with no rules of its own, so those under it stay.
            if (
                name not in unique
                and len(name) <= _LONGEST
                and self._after.keys().isdisjoint(above)
            ):
                manners = (tuple(map(_MANNER, each)) for each in (before.get(name, ()), rules))
                alike[above, *manners].append(name)
        self._twins = {first: rest for first, *rest in alike.values()}
        self._spared = set(chain.from_iterable(self._twins.values()))

    def without(self, rules: Sequence[Rule]) -> list[Rule]:
        """The rules, but for those of names that another stands for."""
        return [rule for rule in rules if rule.target.host.name not in self._spared]

    def spread(self, change: Change) -> Iterator[Change]:
        """A widening, and the same at each name that its own stood for."""
        yield change
        name = change.rule.target.host.name
        if twins := self._twins.get(name):
            at = next(n for n, rule in enumerate(self._after[name]) if rule is change.rule)
            for twin in twins:
                examples = [
                    e._replace(host=e.host.removesuffix(name) + twin) for e in change.examples
                ]
                yield replace(change, rule=self._after[twin][at], examples=examples)


def _parents(name: str) -> Iterator[str]:
    """Up to "", which is the name of "*"."""
    while name:
        yield (name := name.partition(".")[2])


def _by_name(rules: Sequence[Rule]) -> dict[str, list[Rule]]:
    found: dict[str, list[Rule]] = defaultdict(list)
    for rule in rules:
        found[rule.target.host.name].append(rule)
    return found
