"""Loads one policy for many values of its params, at the cost of the entries that use them."""

import os
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from gatekeeper.policy.errors import Problem
from gatekeeper.policy.loading.document import Node
from gatekeeper.policy.loading.loader import Loader, Read, read_file
from gatekeeper.policy.loading.reader import Reader
from gatekeeper.policy.model import Rule
from gatekeeper.policy.policy import Policy
from gatekeeper.policy.presets import preset_path
from gatekeeper.policy.secret import Secret


class Instance(NamedTuple):
    """A policy, with those of its rules that use a param."""

    policy: Policy
    own_allow: list[Rule]
    own_deny: list[Rule]


class Template:
    """Its files must not change. Its params are untrusted, as a gateway's are."""

    def __init__(self, path: Path, read: Read) -> None:
        self._path, self._read = path, read
        self.real_path = cache(os.path.realpath)
        self.preset_path, self.read_preset = cache(preset_path), cache(read_file)
        self.documents: dict[tuple[str, bytes], Node] = {}
        # A section is kept as runs of finished entries, between the nodes that use a param.
        self.sections: dict[tuple[str, Node], list[list[Any] | Node]] = {}
        self.secrets: dict[tuple[str, Node], Secret] = {}
        self.first: Policy | None = None
        self.free_of_conflicts: Hashable = None

    def load(self, params: Mapping[str, str | None]) -> Instance:
        """Returns what `load` would, and raises what it would."""
        loader = _TemplateLoader(self._read, self)
        policy = loader.load(self._path, params, untrusted=True)
        if loader.like is None:
            self.first = policy
        return Instance(policy, loader.own["allow"], loader.own["deny"])


def _uses_param(node: Node) -> bool:
    value = node.value
    if isinstance(value, dict):
        return any("${" in key or _uses_param(item) for key, item in value.items())
    return any(map(_uses_param, value)) if isinstance(value, list) else "${" in (value or "")


class _TemplateLoader(Loader):
    def __init__(self, read: Read, template: Template) -> None:
        super().__init__(read)
        self._template, self.like = template, template.first
        self.real_path = template.real_path
        self.preset_path, self.read_preset = template.preset_path, template.read_preset
        self.own: dict[str, list[Any]] = {"allow": [], "deny": [], "tests": []}

    def parse(self, data: bytes, name: str) -> Node:
        if (root := self._template.documents.get((name, data))) is None:
            root = super().parse(data, name)
            if not self.problems:
                self._template.documents[name, data] = root
        return root

    def section[T](self, key: str, node: Node | None, read: Callable[[Node], T | None]) -> list[T]:
        if node is None:
            return []
        entries: list[T] = []
        parts: list[list[T] | Node] = []
        known = self._template.sections.get((key, node))
        for part in known or Reader.items(node):
            if isinstance(part, list):
                entries += part
                continue
            problems = len(self.problems)
            found = list(filter(None, [read(part)]))
            entries += found
            if known or len(self.problems) > problems or _uses_param(part):
                self.own[key] += found
                parts.append(part)
            elif parts and isinstance(parts[-1], list):
                parts[-1] += found
            else:
                parts.append(found)
        if not (known or self.problems):
            self._template.sections[key, node] = parts
        return entries

    def read_secret(self, reader: Reader, name: str, node: Node) -> Secret | None:
        if (secret := self._template.secrets.get((name, node))) is None:
            secret = super().read_secret(reader, name, node)
            if secret and not (self.problems or _uses_param(node)):
                self._template.secrets[name, node] = secret
        return secret

    def conflicts(self) -> Iterator[Problem]:
        """Skips the search when the params have changed nothing that it looks at."""
        allow, deny = self.own["allow"], self.own["deny"]
        inputs = (
            tuple(rule for rule in allow if rule.opaque or rule.forward),
            tuple((rule.target, rule.exceptions) for rule in deny if rule.limits_requests),
            tuple((s.name, s.aliases, s.hosts, s.inject and s.inject.header) for s in self.secrets),
        )
        if inputs == self._template.free_of_conflicts:
            return
        found = False
        for problem in super().conflicts():
            found = True
            yield problem
        if not (found or self.problems):
            self._template.free_of_conflicts = inputs
