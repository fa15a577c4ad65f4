"""A policy that differs from another in a few rules, and costs only as much as those."""

from collections.abc import Iterable, Mapping
from functools import cached_property

from gatekeeper.policy.digest import BLOCK, hash_of
from gatekeeper.policy.model import Expectation, Rule
from gatekeeper.policy.policy import FIRST_DENY, Policy
from gatekeeper.policy.secret import Secret
from gatekeeper.policy.targets import HostPattern


class Variant(Policy):
    """It means the same as a Policy of its rules, and has the same digest."""

    _base: Policy
    _changes: dict[int, Rule]

    def __init__(
        self,
        base: Policy,
        changes: Mapping[int, Rule],
        secrets: Iterable[Secret],
        tests: Iterable[Expectation] = (),
        ask: Iterable[Rule] | None = None,
    ) -> None:
        """The keys of `changes` number the rules that it replaces, or that follow the last."""
        self.ask = base.ask if ask is None else tuple(ask)
        if isinstance(base, Variant):
            changes = {**base._changes, **changes}
            base = base._base
        self._base, self._changes = base, dict(sorted(changes.items()))
        self.tests, self.files, self.run = tuple(tests), base.files, base.run
        self._adapt_index()
        self._finish(secrets)

    @cached_property
    def allow(self) -> tuple[Rule, ...]:  # type: ignore[override]
        return self._changed(self._base.allow, 0)

    @cached_property
    def deny(self) -> tuple[Rule, ...]:  # type: ignore[override]
        return self._changed(self._base.deny, FIRST_DENY)

    def _changed(
        self, rules: tuple[Rule, ...], first: int, limit: int = FIRST_DENY
    ) -> tuple[Rule, ...]:
        """Applies the changes to a stretch of rules, which has room for `limit` from `first` on."""
        changed = list(rules)
        for number, rule in self._changes.items():
            if 0 <= (at := number - first) < limit:
                changed[at : at + 1] = [rule]
        return tuple(changed)

    def _rule(self, number: int) -> Rule:
        return self._changes.get(number) or self._base._rule(number)

    def _adapt_index(self) -> None:
        """Shares the base's index, or a copy of it in which the changed hosts are moved."""
        base, gone, new = self._base, [], []
        for number, rule in self._changes.items():
            replaces = number < len(base.allow) or 0 <= number - FIRST_DENY < len(base.deny)
            if not replaces:
                new.append((number, rule))
            elif _hosts(before := base._rule(number)) != _hosts(rule):
                gone.append((number, before))
                new.append((number, rule))
        self._index = base._index
        if new:
            self._index = base._index.copy_for({h for _, rule in gone + new for h in _hosts(rule)})
            for number, rule in gone:
                self._index.at(rule.target.host).remove(number)
            self._file(new)

    def _rule_hashes(self) -> tuple[list[bytes], list[bytes]]:
        base = self._base
        allow, deny = (hashes.copy() for hashes in base._hashes)
        for first in sorted({number - number % BLOCK for number in self._changes}):
            rules, hashes = (base.allow, allow) if first < FIRST_DENY else (base.deny, deny)
            at = first % FIRST_DENY
            block = self._changed(rules[at : at + BLOCK], first, BLOCK)
            hashes[at // BLOCK : at // BLOCK + 1] = [hash_of(block)]
        return allow, deny


def extend(base: Policy, added: Policy) -> Policy:
    """Returns `base` with the other's rules after its own."""
    changes = dict(enumerate(added.allow, len(base.allow)))
    changes.update(enumerate(added.deny, FIRST_DENY + len(base.deny)))
    return Variant(base, changes, base.secrets.values())


def _hosts(rule: Rule) -> tuple[HostPattern, ...]:
    return rule.target.host, *rule.exceptions
