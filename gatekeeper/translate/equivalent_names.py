"""Groups the names that two policies treat alike, so that only one of each group is compared."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import fields, replace
from itertools import chain
from operator import attrgetter

from gatekeeper.policy.model import Rule
from gatekeeper.review.changes import PolicyChange

_RULE_WITHOUT_NAME = attrgetter(
    *("target.host.kind", "target.scheme", "target.ports"),
    *(field.name for field in fields(Rule) if field.compare and field.name != "target"),
)
_LONGEST_NAME = 200  # A longer name may have no room for a subdomain.


class EquivalentNames:
    """Two names are equivalent if they have the same allows as each other in both lists.

    They must also have the same parent domains with rules, no subdomain with rules, and no deny.
    """

    def __init__(self, less: Sequence[Rule], more: Sequence[Rule], denies: Sequence[Rule]) -> None:
        before, self._after = _by_name(less), _by_name(more)
        denied = {host.name for rule in denies for host in (rule.target.host, *rule.exceptions)}
        named = {*before, *self._after, *denied}
        unique = denied.union(*map(_parents, named))
        alike: dict[Hashable, list[str]] = defaultdict(list)
        for name, rules in self._after.items():
            above = tuple(parent for parent in _parents(name) if parent in named)
            # A wildcard is tested with a name that has no rules, so the names under it must stay.
            if (
                name not in unique
                and len(name) <= _LONGEST_NAME
                and self._after.keys().isdisjoint(above)
            ):
                signatures = (
                    tuple(map(_RULE_WITHOUT_NAME, each)) for each in (before.get(name, ()), rules)
                )
                alike[above, *signatures].append(name)
        self._equivalents = {first: rest for first, *rest in alike.values()}
        self._represented = set(chain.from_iterable(self._equivalents.values()))

    def without(self, rules: Sequence[Rule]) -> list[Rule]:
        """Returns the rules, leaving out those for names that another name represents."""
        return [rule for rule in rules if rule.target.host.name not in self._represented]

    def expand(self, change: PolicyChange) -> Iterator[PolicyChange]:
        """Yields the change, and a copy of it for each name that its own name represents."""
        yield change
        name = change.rule.target.host.name
        if equivalent := self._equivalents.get(name):
            at = next(n for n, rule in enumerate(self._after[name]) if rule is change.rule)
            for other_name in equivalent:
                examples = [
                    e._replace(host=e.host.removesuffix(name) + other_name) for e in change.examples
                ]
                yield replace(change, rule=self._after[other_name][at], examples=examples)


def _parents(name: str) -> Iterator[str]:
    """Yields each parent domain. The last is "", which is the name in the pattern "*"."""
    while name:
        yield (name := name.partition(".")[2])


def _by_name(rules: Sequence[Rule]) -> dict[str, list[Rule]]:
    found: dict[str, list[Rule]] = defaultdict(list)
    for rule in rules:
        found[rule.target.host.name].append(rule)
    return found
