"""Loads one policy for many values of its params, at the cost of the entries that use them."""

import os
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from gatekeeper.policy.errors import Problem
from gatekeeper.policy.loading.document import Node
from gatekeeper.policy.loading.loader import Loader, Read, read_file
from gatekeeper.policy.loading.reader import Reader
from gatekeeper.policy.model import Rule
from gatekeeper.policy.policy import FIRST_DENY, Policy
from gatekeeper.policy.presets import preset_path
from gatekeeper.policy.secret import Secret
from gatekeeper.policy.variant import Variant

# Layouts differ only where a param is unset, or makes two includes the same.
_MOST_BASES = 8


class Instance(NamedTuple):
    """A policy, with those of its rules that use a param."""

    policy: Policy
    own_allow: list[Rule]  # This has the `ask:` rules too.
    own_deny: list[Rule]


class Template:
    """Its files must not change. Its params are untrusted, as a gateway's are."""

    def __init__(self, path: Path, read: Read) -> None:
        self._path, self._read = path, read
        self._lock = threading.Lock()
        self.real_path = cache(os.path.realpath)
        self.preset_path, self.read_preset = cache(preset_path), cache(read_file)
        self.documents: dict[tuple[str, bytes], Node] = {}
        # A section is kept as runs of finished entries, between the nodes that use a param.
        self.sections: dict[tuple[str, Node], list[list[Any] | Node]] = {}
        self.secrets: dict[tuple[str, Node], Secret] = {}
        self.bases: dict[Hashable, Policy] = {}  # The key is a layout of runs and own rules.
        self.free_of_conflicts: Hashable = None

    def load(self, params: Mapping[str, str | None]) -> Instance:
        """Returns what `load` would, and raises what it would."""
        loader = _TemplateLoader(self._read, self)
        with self._lock:
            policy = loader.load(self._path, params, untrusted=True)
        return Instance(policy, loader.own("allow") + loader.own("ask"), loader.own("deny"))


def _uses_param(node: Node) -> bool:
    value = node.value
    if isinstance(value, dict):
        return any("${" in key or _uses_param(item) for key, item in value.items())
    return any(map(_uses_param, value)) if isinstance(value, list) else "${" in (value or "")


def _flat[T](parts: list[list[T] | T]) -> list[T]:
    return [entry for part in parts for entry in (part if isinstance(part, list) else [part])]


class _TemplateLoader(Loader):
    def __init__(self, read: Read, template: Template) -> None:
        super().__init__(read)
        self._template = template
        self.real_path = template.real_path
        self.preset_path, self.read_preset = template.preset_path, template.read_preset
        # The rules are gathered here, as shared runs and own rules, and not copied one by one.
        self._parts: dict[str, list[Any]] = {"allow": [], "ask": [], "deny": []}

    def own(self, key: str) -> list[Rule]:
        return [part for part in self._parts[key] if isinstance(part, Rule)]

    def _flatten(self) -> None:
        self.allow, self.deny = _flat(self._parts["allow"]), _flat(self._parts["deny"])

    def build(self) -> Policy:
        layout: list[int | None] = []
        changes = {}
        for number, parts in (0, self._parts["allow"]), (FIRST_DENY, self._parts["deny"]):
            layout.append(number)
            for part in parts:
                if isinstance(part, Rule):
                    changes[number], number = part, number + 1
                    layout.append(None)
                else:
                    number += len(part)
                    layout.append(id(part))  # The template keeps each run alive.
        bases, self.ask = self._template.bases, _flat(self._parts["ask"])
        if base := bases.get(key := (*layout, *self.files)):
            return Variant(base, changes, self.secrets, self.tests, self.ask)
        self._flatten()
        policy = super().build()
        if len(bases) < _MOST_BASES:
            bases[key] = policy
        return policy

    def parse(self, data: bytes, name: str) -> Node:
        if (root := self._template.documents.get((name, data))) is None:
            root = super().parse(data, name)
            if not self.problems:
                self._template.documents[name, data] = root
        return root

    def section[T](self, key: str, node: Node | None, read: Callable[[Node], T | None]) -> list[T]:
        if node is None:
            return []
        gathered: list[list[T] | T] = []
        plan: list[list[T] | Node] = []
        known = self._template.sections.get((key, node))
        for part in known or Reader.items(node):
            if isinstance(part, list):
                gathered.append(part)
                continue
            found = list(filter(None, [read(part)]))
            if known or self.problems or _uses_param(part):
                gathered += found
                plan.append(part)
            elif plan and isinstance(plan[-1], list):
                plan[-1] += found
            else:
                plan.append(found)
                gathered.append(found)
        if not (known or self.problems):
            self._template.sections[key, node] = plan
        if key not in self._parts:
            return _flat(gathered)
        self._parts[key] += gathered
        return []

    def read_secret(self, reader: Reader, name: str, node: Node) -> Secret | None:
        if (secret := self._template.secrets.get((name, node))) is None:
            secret = super().read_secret(reader, name, node)
            if secret and not (self.problems or _uses_param(node)):
                self._template.secrets[name, node] = secret
        return secret

    def conflicts(self) -> Iterator[Problem]:
        """Skips the search when the params have changed nothing that it looks at."""
        allow, deny = self.own("allow"), self.own("deny")
        inputs = (
            tuple(rule for rule in allow if rule.opaque or rule.forward),
            tuple((rule.target, rule.exceptions) for rule in deny if rule.limits_requests),
            tuple(
                (s.name, s.aliases, s.hosts, s.inject and s.inject.header, s.is_certificate)
                for s in self.secrets
            ),
        )
        if inputs == self._template.free_of_conflicts:
            return
        self._flatten()
        found = False
        for problem in super().conflicts():
            found = True
            yield problem
        if not (found or self.problems):
            self._template.free_of_conflicts = inputs
