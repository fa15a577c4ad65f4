"""A policy whose allow rules are narrower on some paths of a host than they are elsewhere.

A deny could not do this, since it would override the narrow rules and a person's approval too.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from gatekeeper.policy.model import Rule
from gatekeeper.policy.paths import PathIndex, readings
from gatekeeper.policy.policy import Policy
from gatekeeper.policy.rules import Hits, Rules
from gatekeeper.policy.targets import Scheme

_PROTECTED = frozenset({-1})  # Among the positions of allows, this marks a protected path.


class ProtectedPaths(NamedTuple):
    paths: tuple[str, ...]
    narrow: Callable[[Rule], Iterable[Rule]]  # It returns what is left of an allow on those paths.


class PolicyWithProtectedPaths(Policy):
    def __init__(
        self,
        own: Policy,
        by_host: Mapping[str, ProtectedPaths],
        narrowed: Iterable[Rule] | None = None,
    ) -> None:
        """`narrowed` are those of the allow rules to which this applies, by default all."""
        secrets = own.secrets.values()
        super().__init__(own.allow, own.deny, secrets, own.tests, own.files, own.run, own, own.ask)
        self.own, self.by_host = own, by_host
        # Rules are told apart by identity, because an ask rule may equal an allow rule.
        self._narrowed = set(map(id, own.allow if narrowed is None else narrowed))

    def rules_at(self, scheme: Scheme, host: str, port: int) -> Rules:
        rules, protected = self.own.rules_at(scheme, host, port), self.by_host.get(host)
        if not protected or scheme != "https":
            return rules
        left: list[Rule] = []
        for rule in rules.allow:
            left += protected.narrow(rule) if id(rule) in self._narrowed else [rule]
        return _SplitRules(rules, protected.paths, left)


class _SplitRules(Rules):
    def __init__(self, rules: Rules, paths: tuple[str, ...], narrowed: list[Rule]) -> None:
        super().__init__(rules.allow, rules.deny, rules.nearest)
        self._narrowed = Rules(narrowed, rules.deny, rules.nearest)
        self._elsewhere = rules
        self._protected = PathIndex([(0, paths)], loose=True)
        self.by_path = True

    def hits(self, path: str) -> Hits:
        found = readings(path)
        if found is not None and not self._protected.match_any(found):
            return self._elsewhere.hits(path)
        allows, denies = self._narrowed.hits(path)
        return allows | _PROTECTED, denies

    def on_path(self, hits: Hits) -> tuple[list[Rule], list[Rule]]:
        allows, denies = hits
        rules = self._narrowed if allows >= _PROTECTED else self._elsewhere
        return rules.on_path((allows - _PROTECTED, denies))
