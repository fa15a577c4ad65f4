"""Compares two versions of a policy for every value of their params that both accept.

1. Compare them with the values that were given.
2. Compare them with a generic value of each form (`param_values`).
3. Look for changes that only a particular value would show (`masked_changes`). Search for such
   a value, and if none is found, say that the comparison is undecided.
"""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain, combinations, islice, product
from math import prod

from gatekeeper.policy.errors import PolicyError
from gatekeeper.policy.model import Request, Rule
from gatekeeper.policy.policy import Policy
from gatekeeper.policy.secret import Secret
from gatekeeper.review.changes import PolicyChange
from gatekeeper.review.compare import ComparisonResult, by_kind, compare
from gatekeeper.review.masked_changes import masked_widenings, widest_allows
from gatekeeper.review.param_values import ParamValues, generic_values, values_within
from gatekeeper.review.versions import PolicyVersion

MAX_COMBINATIONS = 256  # This bounds the forms of values that are tried together.
MAX_GUESSES = 200  # This bounds the search for a value that shows a masked change.

_ADVICE = "--given-params-only compares the given values alone."


class EveryValueComparison:
    def __init__(self, old: PolicyVersion, new: PolicyVersion, given: Mapping[str, str]) -> None:
        """Raises PolicyError if either version does not load."""
        self._versions = (old, new)
        self.names = list(dict.fromkeys((*new.params, *old.params)))
        self._given: ParamValues = {name: given[name] for name in self.names if name in given}
        unset: ParamValues = dict.fromkeys(self.names)
        self._fixed = {entry for policy in self._load(unset) for _, entry in _entries(policy)}
        self._load(unset | self._given)
        self._words, self._generic, self._forms = generic_values(
            unset | self._given, old.text + new.text, lambda values: bool(self._try(values))
        )
        first = {name: value for name, value in (self._generic | self._given).items() if value}
        self.policies = self._load(first)
        self._first: ParamValues = {**first}
        self._changes: dict[Hashable, PolicyChange] = {}
        self._undecided: list[str] = []

    def _load(self, values: Mapping[str, str | None]) -> tuple[Policy, Policy]:
        old, new = self._versions
        after = new.load(values)
        return old.load(values), after

    def _try(self, values: ParamValues) -> tuple[Policy, Policy] | None:
        with suppress(PolicyError):
            return self._load(values)
        return None

    def run(self) -> ComparisonResult:
        """Raises TooComplex where `diff` does."""
        self._compare(self._first, self.policies)
        for name in self.names:
            if name not in self._forms:
                self._undecided.append(f"Not every value of {name} can be tried. {_ADVICE}")
        widest = self._widest_allows()
        masked: dict[str, list[Request]] = {}
        for values in self._combinations():
            # Once the answer is known, params vary one at a time, since their forms multiply.
            if self._widens() and len(values.items() - self._generic.items()) > 1:
                continue
            if (policies := self._try(values)) and _changed(policies):
                self._compare(values, policies)
                # Once something widens, the answer is known, and the rest is not worth its cost.
                if not self._widens():
                    for where, change in masked_widenings(*policies, self._fixed, widest):
                        masked.setdefault(where, []).extend(change.examples)
        for values in islice(self._guesses(masked), MAX_GUESSES):
            if self._widens():
                break
            if policies := self._try(values):
                self._compare(values, policies, widenings_only=True)
        if not self._widens():
            self._undecided += (
                f"The change at {where} may widen for some values of the params. {_ADVICE}"
                for where in masked
            )
        undecided = list(dict.fromkeys(self._undecided))
        return ComparisonResult(by_kind(self._changes.values()), undecided)

    def _widest_allows(self) -> list[Rule]:
        words = [word if self._generic[n] == word else None for n, word in self._words.items()]
        # Only a value that is a URL shows where `${name.path}` is filled in.
        urls = [{name: f"https://{word}/{word}"} for name, word in self._words.items()]
        loaded = filter(None, (self._try(self._generic | each) for each in ({}, *urls)))
        rules = (rule for _, new in loaded for rule in widest_allows(new, self._fixed, words))
        return list(dict.fromkeys(rules))

    def _widens(self) -> bool:
        return any(change.widens for change in self._changes.values())

    def _compare(
        self, values: ParamValues, policies: tuple[Policy, Policy], widenings_only: bool = False
    ) -> None:
        changes, undecided = compare(*policies)
        self._undecided += undecided
        chosen = {n: value for n, value in values.items() if value and value != self._given.get(n)}
        found: dict[Hashable, PolicyChange] = {}
        for change in changes:
            place = (change.kind, change.rule.where, change.deny and change.deny.where)
            key = (*place, change.secret, change.rule in self._fixed and change.rule)
            if key not in self._changes and (change.widens or not widenings_only):
                # A change to rules without params is the same for nearly every value.
                plain = values is self._first and {change.rule, change.deny} - {None} <= self._fixed
                shown = replace(change, params={} if plain else chosen)
                # One rule can have several changes of a kind, such as two new positions.
                found[(key, len(found)) if key in found else key] = shown
        self._changes |= found

    def _combinations(self) -> Iterator[ParamValues]:
        """Yields each combination of forms, for the params that the changed entries use."""
        generic, varied = self._generic, {}
        usual = _changed(self._load(generic))
        for name, forms in self._forms.items():
            loaded = {form: both for form in forms if (both := self._try(generic | {name: form}))}
            if any(_changed(both) != usual for both in loaded.values()):
                varied[name] = list(loaded)
        if prod(map(len, varied.values())) > MAX_COMBINATIONS:
            self._undecided.append(f"The params' values combine in too many ways. {_ADVICE}")
        for chosen in islice(product(*varied.values()), MAX_COMBINATIONS):
            yield generic | dict(zip(varied, chosen, strict=True))

    def _guesses(self, masked: dict[str, list[Request]]) -> Iterator[ParamValues]:
        """Yields values that make the params match the masked changes, or the other rules."""
        if not masked:
            return
        new = self.policies[1]
        scopes = [(target, each.paths) for each in new.secrets.values() for target in each.hosts]
        scopes += ((rule.target, rule.paths) for rule in new.allow)
        named = (
            Request(scheme or "https", host.name, ports[0][0], "GET", path.replace("*", "x"))
            for (scheme, host, ports), paths in scopes
            for path in paths or ("/",)
        )
        candidates = values_within(islice(chain(*masked.values(), named), MAX_GUESSES))
        for names in chain(combinations(self._forms, 1), combinations(self._forms, 2)):
            for chosen in product(candidates, repeat=len(names)):
                yield self._generic | dict(zip(names, chosen, strict=True))


def _entries(policy: Policy) -> set[tuple[str, Rule | Secret]]:
    entries: set[tuple[str, Rule | Secret]] = {("allow", rule) for rule in policy.allow}
    entries.update(("deny", rule) for rule in policy.deny)
    entries.update(("secrets", secret) for secret in policy.secrets.values())
    return entries


def _changed(policies: tuple[Policy, Policy]) -> set[tuple[str, Rule | Secret]]:
    """This leaves out `run:`, which takes no params."""
    return _entries(policies[0]) ^ _entries(policies[1])
