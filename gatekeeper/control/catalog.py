"""From a named policy, params and added rules to a Policy that keeps the operator's secrets narrow.

Params and added rules come from the API, which is trusted with where a sandbox may go, but not
with the operator's files and variables, nor with where their secrets may be sent.
"""

import json
import secrets
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path
from weakref import WeakValueDictionary

from gatekeeper.control.records import (
    PolicyInputs,
    PolicySet,
    PolicyTemplate,
    Rejected,
    SandboxSpec,
)
from gatekeeper.policy import Policy, PolicyError, Problem, Rule, Secret, load, loads
from gatekeeper.policy.actions import Protocol
from gatekeeper.policy.ceiling import CappedPolicy
from gatekeeper.policy.errors import Invalid, did_you_mean
from gatekeeper.policy.labels import labels_in, with_labels
from gatekeeper.policy.loading.conflicts import conflicts, overlaps
from gatekeeper.policy.loading.loader import declared_params, read_file
from gatekeeper.policy.loading.reader import MAX_PROBLEMS
from gatekeeper.policy.loading.template import Instance, Template
from gatekeeper.policy.sources import HANDED_OVER, GitHubApp, takes_handed_over
from gatekeeper.policy.targets import HostPattern, Target, shared_ports
from gatekeeper.policy.variant import extend

_RECENT = 64  # This many policies are kept although no sandbox is using them.


def read_template(path: Path) -> PolicyTemplate:
    """Raises PolicyError for every problem that does not depend on a param's value."""
    texts: dict[str, bytes] = {}

    def read(file: Path) -> bytes:
        if str(file) not in texts:
            texts[str(file)] = read_file(file)
        return texts[str(file)]

    names = declared_params(path, read)
    load(path, _unset(names), read, untrusted=True)
    return PolicyTemplate(str(path), texts, names)


def _unset(names: Iterable[str]) -> dict[str, str | None]:
    """With these values, the loader leaves out each entry that uses a param."""
    return dict.fromkeys(names)


class CatalogEntry:
    """One named policy, and the policies that have been made of it."""

    def __init__(self, template: PolicyTemplate) -> None:
        self.template = template
        self._loader = Template(Path(template.path), template.read)
        self._in_use = WeakValueDictionary[PolicyInputs, Policy]()
        self._recent = lru_cache(_RECENT)(self._build)

    def load(self, params: Mapping[str, str | None]) -> Policy:
        return self._loader.load(params).policy

    @cached_property
    def _sample(self) -> Instance:
        """Load it with params that no caller would pass, to show what the operator alone chose."""
        with suppress(PolicyError):  # Most params take a host name, which saves the search.
            return self._loader.load(dict.fromkeys(self.template.params, self._shapes[0]))
        return self._loader.load(self.sample_params)

    @property
    def sample(self) -> Policy:
        return self._sample.policy

    @cached_property
    def _shapes(self) -> tuple[str, ...]:
        word = f"x{secrets.token_hex(8)}"
        return f"{word}.invalid", f"{word}/{word}", word, f"refs/heads/{word}"

    @cached_property
    def sample_params(self) -> Mapping[str, str | None]:
        """A param that takes none of the shapes stays unset, and what uses it is left out."""
        params = _unset(self.template.params)
        for name in self.template.params:
            for shape in self._shapes:
                with suppress(PolicyError):
                    self.load(tried := {**params, name: shape})
                    params = tried
                    break
        return params

    @cached_property
    def _written(self) -> set[tuple[str, Rule]]:
        return set(map(_rule_without_params, self._sample.own_allow))

    @cached_property
    def _excepted(self) -> set[tuple[str, HostPattern]]:
        return {(rule.where, host) for rule in self._sample.own_deny for host in rule.exceptions}

    @property
    def handed_over(self) -> list[str]:
        return [
            name for name, each in self.sample.secrets.items() if takes_handed_over(each.origin)
        ]

    @cached_property
    def labels(self) -> list[str]:
        """Name the labels that choose a secret's source."""
        return sorted({name for each in self.sample.secrets.values() for name in labels_in(each)})

    def policy(self, terms: PolicyInputs) -> Policy:
        policy = self._in_use.get(terms)
        if policy is None:
            policy = self._in_use[terms] = self._recent(terms)
        return policy

    def _build(self, terms: PolicyInputs) -> Policy:
        if not (terms.allow or terms.deny):
            if not (terms.params or self.template.params):
                return self.sample
            instance = self._loader.load(dict(terms.params))
            _require_none(self._chosen_by_params(instance))
            return instance.policy
        base = self.policy(PolicyInputs(terms.policy, terms.params))
        added = loads(_section("allow", terms.allow) + _section("deny", terms.deny), "api")
        allow, deny = base.allow + added.allow, base.deny + added.deny
        _require_none(conflicts(allow + base.ask, deny, list(base.secrets.values())))
        _require_none(_widening(list(added.allow), base, "an added rule"))
        return extend(base, added)

    def _chosen_by_params(self, instance: Instance) -> Iterator[Problem]:
        """Find where a param decides how an operator's secret is used. It may choose only paths."""
        policy = instance.policy
        for secret in _operator_secrets(policy):
            if (fixed := self.sample.secrets.get(secret.name)) is secret:
                continue
            if fixed is None or _secret_without_params(secret) != _secret_without_params(fixed):
                cause = f"a param cannot decide how the operator's secret {secret.name} is used"
                yield Problem(secret.where, cause, "Keep params to its paths: and repos:.")
        yield from _widening(self._chosen_rules(instance), policy, "a param")

    def _chosen_rules(self, instance: Instance) -> list[Rule]:
        _, own_allow, own_deny = instance
        chosen = [rule for rule in own_allow if _rule_without_params(rule) not in self._written]
        chosen += (
            replace(rule, target=rule.target._replace(host=host))
            for rule in own_deny
            for host in rule.exceptions
            if (rule.where, host) not in self._excepted
        )
        return chosen


def _rule_without_params(rule: Rule) -> tuple[str, Rule]:
    """Return the rule without the parts that a param may fill in."""
    protocol = rule.protocol and Protocol(rule.protocol.name, ())
    return rule.where, replace(rule, paths=rule.paths and (), protocol=protocol)


def _secret_without_params(secret: Secret) -> Secret:
    """Return the secret without what a param may fill in, or what only shapes its placeholder."""
    spec = secret.spec
    source = str(replace(spec, repos=())) if isinstance(spec, GitHubApp) else secret.source
    return replace(secret, source=source, paths=None, claims=None, files=())


def _operator_secrets(policy: Policy) -> list[Secret]:
    return [secret for secret in policy.secrets.values() if secret.source != HANDED_OVER]


def _secret_targets(policy: Policy) -> Iterator[tuple[Target, Secret]]:
    """Yield the hosts of the operator's secrets, and the hosts that are forwarded to one."""
    for secret in _operator_secrets(policy):
        yield from ((at, secret) for at in secret.hosts)
    for rule in policy.allow:
        if (mirror := rule.forward) and mirror.scheme == "https":
            for at, secret in policy.secrets_at(mirror.host):
                if secret.source != HANDED_OVER and at.has_port(mirror.port):
                    yield rule.target, secret


def _widening(rules: list[Rule], policy: Policy, culprit: str) -> Iterator[Problem]:
    """Find rules that allow more at a secret's hosts, since the secret would go there too."""
    if not rules:
        return
    allowed = [(rule.target.host, rule) for rule in rules]
    bound = [(at.host, (at, secret)) for at, secret in _secret_targets(policy)]
    for _, rule, (target, secret) in overlaps(allowed, bound):
        scheme, _, ports = rule.target
        alike = scheme is None or (scheme == "http") == (target.scheme == "http")
        if alike and shared_ports(ports, target.ports):
            cause = f"{culprit} cannot open {target}, a host of the operator's secret {secret.name}"
            yield Problem(rule.where, cause, "Allow it in a named policy.")


def _require_none(problems: Iterator[Problem]) -> None:
    if found := list(islice(problems, MAX_PROBLEMS)):
        raise PolicyError(found)


def _section(key: str, rules: tuple[str, ...]) -> str:
    """Each rule is one printable line, so it cannot begin another section."""
    quoted = (r if r.startswith("{") else json.dumps(r, ensure_ascii=False) for r in rules)
    return f"{key}:\n" + "".join(f"  - {line}\n" for line in quoted)


class Catalog:
    def __init__(self) -> None:
        self.entries: dict[str, CatalogEntry] = {}
        self._prepared: dict[str, CatalogEntry] = {}
        self._ceiling: CatalogEntry | None = None
        self._finished = WeakValueDictionary[Hashable, Policy]()

    def prepare(self, policies: PolicySet) -> None:
        """Do the slow part of `replace_all` beforehand. It may run in a thread."""
        self._prepared = self._entries_for(policies)
        for entry in self._prepared.values():
            _ = entry.sample  # The first load does the work that all later ones share.

    def _entries_for(self, policies: PolicySet) -> dict[str, CatalogEntry]:
        entries = {}
        for name, template in policies.templates.items():
            known = filter(None, (self.entries.get(name), self._prepared.get(name)))
            same = next((entry for entry in known if entry.template == template), None)
            entries[name] = same or CatalogEntry(template)
        return entries

    def replace_all(self, policies: PolicySet) -> set[str]:
        """Returns the names whose policies have changed, come or gone."""
        before, now = self.entries, self._entries_for(policies)
        self.entries, self._prepared = now, {}
        if policies.ceiling != (self._ceiling and self._ceiling.template):
            self._ceiling = CatalogEntry(policies.ceiling) if policies.ceiling else None
            return {*before, *now}
        return {name for name in (*before, *now) if before.get(name) is not now.get(name)}

    def find(self, name: str) -> CatalogEntry:
        entries = self.entries
        if name not in entries:
            raise Rejected(f"there is no policy {name!r}. {did_you_mean(name, entries)}".strip())
        return entries[name]

    def policy(self, terms: PolicyInputs, labels: Mapping[str, str] = {}) -> Policy:
        """Return a sandbox's policy, with its labels filled in and under the ceiling, if any.

        Raises Rejected.
        """
        entry, ceiling = self.find(terms.policy), self._ceiling
        try:
            base = entry.policy(terms)
            if not (entry.labels or ceiling):
                return base
            key = base, ceiling, *map(labels.get, entry.labels)
            if (policy := self._finished.get(key)) is None:
                policy = _for_tenant(base, labels) if entry.labels else base
                policy = CappedPolicy(policy, ceiling.sample) if ceiling else policy
                self._finished[key] = policy
        except PolicyError as error:
            raise Rejected(str(error)) from None
        except Invalid as error:
            raise Rejected(f"{error.cause}. {error.fix}") from None
        return policy

    def samples(self, specs: Iterable[SandboxSpec]) -> list[Policy]:
        """Return policies that name, between them, each source that these sandboxes can use."""
        tenants: dict[Hashable, Policy] = {}
        for spec in specs:
            if (entry := self.entries.get(spec.terms.policy)) and entry.labels:
                labels = spec.trusted_labels
                if (key := (entry, *map(labels.get, entry.labels))) not in tenants:
                    with suppress(Invalid):
                        tenants[key] = _for_tenant(entry.sample, labels)
        return [*(entry.sample for entry in self.entries.values()), *tenants.values()]


def _for_tenant(policy: Policy, labels: Mapping[str, str]) -> Policy:
    filled = [with_labels(secret, labels) for secret in policy.secrets.values()]
    return Policy(policy.allow, policy.deny, filled, like=policy, ask=policy.ask)
