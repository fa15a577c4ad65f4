"""Turns a policy into a vendor's file that allows no more than the policy does.

To make sure of that, the written text is read back as an import would read it, and compared.
"""

from collections.abc import Iterator
from dataclasses import fields, replace
from functools import partial
from pathlib import Path

from gatekeeper.policy.model import Request, Rule
from gatekeeper.policy.policy import Policy
from gatekeeper.policy.secret import Secret
from gatekeeper.policy.targets import LOGIN_SCHEMES, HostPattern
from gatekeeper.translate.candidates import (
    Candidate,
    always_open,
    candidate_allows,
    candidate_denies,
    widest_reading,
    widest_rules,
)
from gatekeeper.translate.compare import newly_allowed, simplest_example
from gatekeeper.translate.convert import acl_to_policy, opened_ports
from gatekeeper.translate.model import (
    AclEntry,
    Dialect,
    ExportedAcl,
    Loss,
    Translation,
    VendorSecret,
)
from gatekeeper.translate.ranges import sample_host, sample_path
from gatekeeper.translate.settings import fail
from gatekeeper.translate.vendor_policy import VendorPolicy

# An export accounts for these fields of a rule. A rule that sets any other field is left out.
_SUPPORTED = "target methods paths websocket passthrough http2 foreign_credentials private dns"
_UNSUPPORTED = [f.name for f in fields(Rule) if f.compare and f.name not in _SUPPORTED.split()]


def export_policy(dialect: Dialect, policy: Policy, *, widen: bool = False) -> Translation:
    """With `widen`, a rule that the dialect cannot state is written as the nearest wider one."""
    policy, unsupported = _without_unsupported(dialect, policy, widen)
    access = Policy(map(_access_only, policy.allow), policy.deny)
    candidates = candidate_allows(dialect, policy)
    denies = candidate_denies(dialect, policy, widen)
    credentials = _credentials(dialect, policy)
    reasons: dict[str, str] = {}  # This maps a rule's file and line to why it was left out.
    while True:
        text = _write(dialect, candidates, denies, credentials)
        entries = VendorPolicy(dialect, text, Path("the export")).entries
        too_wide = _too_wide(dialect, access, candidates, entries)
        dropped = {
            number: f"left out (--widen takes it): {dialect.title} would also allow {example}"
            for number, example in too_wide.items()
            if not widen
        } or _over_limit(dialect, candidates)
        if not dropped:
            break
        for number, reason in dropped.items():
            reasons.setdefault(candidates[number].rule.where, reason)
        candidates = [each for number, each in enumerate(candidates) if number not in dropped]

    losses = {
        where: Loss("widened", where, f"{dialect.title} has no rule this narrow", str(example))
        for number, example in too_wide.items()
        for where in [candidates[number].rule.where]
    }
    least = acl_to_policy(entries, partial(opened_ports, names=dialect.opens)).policy
    notes = [f"Always open: {statement}" for statement in dialect.always_open]
    if any(each.entry.host.kind == "network" for each in candidates):
        notes.append("Always open: An allowed address can be reached under any name.")
    if any(entry.allow and entry.uncertainty for entry in entries):
        notes.append(f"How {dialect.title} matches these hosts is unconfirmed: it may allow less.")
    notes += [f"Store {each.name} as a secret in {dialect.title}." for each in credentials]
    lost = [*_refused(dialect, access, least, reasons), *_secrets(dialect, policy, credentials)]
    lost += _foreign(dialect, policy, least)
    return Translation(text, [*losses.values(), *unsupported, *lost], notes)


def _without_unsupported(
    dialect: Dialect, policy: Policy, widen: bool
) -> tuple[Policy, list[Loss]]:
    """Removes the rules that no dialect can state. With `widen`, a rule only loses its `llm:`."""
    allow, no_asking = [], f"left out: {dialect.title} has nothing like ask:"
    losses = [Loss("refused", rule.where, no_asking, str(rule.target)) for rule in policy.ask]
    deny = [rule for rule in policy.deny if rule.target.scheme not in LOGIN_SCHEMES]
    for rule in policy.allow:
        if (scheme := rule.target.scheme) in LOGIN_SCHEMES:
            message = f"left out: {dialect.title} has nothing like {scheme}://"
            losses.append(Loss("refused", rule.where, message, str(rule.target)))
            continue
        reads_prompts = rule.protocol is not None and rule.protocol.name == "llm"
        if reads_prompts and widen:
            message = f"{dialect.title} has nothing like llm:, so the provider may fetch any URL"
            losses.append(Loss("widened", rule.where, message, str(rule.target)))
            rule = replace(rule, protocol=None)
        key = next((name for name in _UNSUPPORTED if getattr(rule, name)), None)
        if key is None:
            allow.append(rule)
            continue
        key = rule.protocol.name if rule.protocol else key
        remedy = " (--widen takes it)" if key == "llm" else ""
        message = f"left out{remedy}: {dialect.title} has nothing like {key}:"
        losses.append(Loss("refused", rule.where, message, str(rule.target)))
        if rule.forward:  # Without this deny, a wider rule would bypass the mirror.
            deny.append(Rule(rule.target, where=rule.where))
    if losses or len(deny) != len(policy.deny):
        policy = Policy(allow, dict.fromkeys(deny), policy.secrets.values())
    return policy, losses


def _access_only(rule: Rule) -> Rule:
    return Rule(
        rule.target,
        rule.methods,
        rule.paths,
        rule.websocket,
        private=rule.private,
        where=rule.where,
    )


def _write(
    dialect: Dialect,
    allows: list[Candidate],
    denies: list[AclEntry],
    credentials: list[VendorSecret],
) -> str:
    if dialect.write is None:
        fail("--to", f"{dialect.title} can only be imported")
    early, late = (
        [each.entry for each in allows if each.early == first] for first in (True, False)
    )
    return dialect.write(
        ExportedAcl(dialect, list(dict.fromkeys(early + denies + late)), credentials)
    )


def _too_wide(
    dialect: Dialect, policy: Policy, candidates: list[Candidate], entries: list[AclEntry]
) -> dict[int, Request]:
    """Finds the candidates that may allow what the policy refuses, each with an example."""
    certain = [entry for entry in entries if entry.allow or not entry.uncertainty]
    most = Policy(
        dict.fromkeys(
            rule for entry in certain if entry.allow for rule in widest_rules(dialect, entry)
        ),
        acl_to_policy(certain, lambda _: {}).policy.deny,
    )
    tolerated = (rule for each in candidates for rule in always_open(dialect, each))
    enough = Policy(dict.fromkeys((*policy.allow, *tolerated)), policy.deny)
    widenings = newly_allowed(enough, most)
    if not widenings:
        return {}
    owners = Policy(
        replace(rule, where=str(number))
        for number, each in enumerate(candidates)
        for rule in widest_rules(dialect, widest_reading(dialect, each.entry))
    )
    causes: dict[int, Request] = {}
    for change in widenings:
        for example in change.examples:
            # A name gets into a private range through the rule for that range.
            by_range = change.rule.target.host.kind == "network"
            host = example.address if by_range and example.address else example.host
            direct = example._replace(host=host, address=None)
            rules = owners.decide(direct).rules
            if not rules:
                fail("the export", f"it would allow {example}, and no rule accounts for that")
            if new_causes := [n for rule in rules if (n := int(rule.where)) not in causes]:
                shown = example if example != direct and enough.decide(direct).allowed else direct
                causes |= dict.fromkeys(new_causes, simplest_example(shown, enough, most))
    return causes


def _over_limit(dialect: Dialect, candidates: list[Candidate]) -> dict[int, str]:
    if dialect.max_entries is None:
        return {}
    listed = set()
    for number, (entry, *_) in enumerate(candidates):
        listed |= {(entry.host, False), (entry.host, entry.passthrough)}
        if len(listed) > dialect.max_entries:
            reason = f"left out: {dialect.title} takes {dialect.max_entries} entries"
            return dict.fromkeys(range(number, len(candidates)), reason)
    return {}


def _refused(
    dialect: Dialect, policy: Policy, least: Policy, reasons: dict[str, str]
) -> Iterator[Loss]:
    seen = set()
    for change in newly_allowed(least, policy):
        rule = change.rule
        if (rule.where, rule.target) not in seen:
            seen.add((rule.where, rule.target))
            lacking = (
                "deny narrow enough to spare" if change.deny else "rule that is known to allow"
            )
            reason = reasons.get(rule.where, f"{dialect.title} has no {lacking} this")
            yield Loss(
                "refused",
                rule.where,
                reason,
                str(simplest_example(change.examples[0], least, policy)),
            )


def _credentials(dialect: Dialect, policy: Policy) -> list[VendorSecret]:
    """Returns the secrets that the platform can inject without sending them any further."""
    found = []
    hosts: set[HostPattern] = set()
    for secret in policy.secrets.values():
        plain = all(
            host.kind == "name" and ports == ((443, 443),) for _, host, ports in secret.hosts
        )
        own = tuple(target.host for target in secret.hosts)
        whole = secret.methods is None and secret.paths is None
        if secret.inject and plain and whole and len(hosts | {*own}) <= dialect.max_credentials:
            hosts |= {*own}
            found.append(VendorSecret(secret.name, own, secret.inject))
    return found


def _secrets(dialect: Dialect, policy: Policy, carried: list[VendorSecret]) -> Iterator[Loss]:
    names = {each.name for each in carried}
    for secret in policy.secrets.values():
        if secret.name in names:
            message = (
                f"{dialect.title} does not refuse other credentials at the hosts of {secret.name}"
            )
            yield Loss("widened", secret.where, message, str(_use(secret)._replace(foreign=True)))
        else:
            message = (
                f"{secret.name} is not brokered, nor are other credentials refused at its hosts"
            )
            yield Loss("secret", secret.where, message, str(_use(secret)))


def _foreign(dialect: Dialect, policy: Policy, written: Policy) -> Iterator[Loss]:
    """Reports each lost `foreign_credentials: deny`. `_secrets` covers the hosts of secrets."""
    for rule in (rule for rule in policy.allow if rule.foreign_credentials is False):
        scheme, host, ports = rule.target
        place = Request(scheme or "https", sample_host(host).strip("[]"), ports[0][0])
        if written.decide(place).allowed and not policy.site(*place[:3]).secrets:
            message = f"{dialect.title} does not refuse other credentials"
            yield Loss("widened", rule.where, message, str(place._replace(foreign=True)))


def _use(secret: Secret) -> Request:
    scheme, host, ports = secret.hosts[0]
    if scheme and scheme in LOGIN_SCHEMES:
        return Request(scheme, sample_host(host).strip("[]"), ports[0][0])
    path = sample_path(secret.paths)
    method = min(secret.methods or {"GET"})
    return Request("https", sample_host(host).strip("[]"), ports[0][0], method, path)
