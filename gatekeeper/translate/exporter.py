"""From a policy to a vendor's file that allows no more than the policy does.

What counts is the text that is written: it is read back as an import would, and compared.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from gatekeeper.policy.model import Request, Rule
from gatekeeper.policy.policy import Policy
from gatekeeper.policy.secret import Secret
from gatekeeper.policy.targets import HostPattern
from gatekeeper.translate.compare import excess, plainest
from gatekeeper.translate.lower import lower, reach_of
from gatekeeper.translate.model import Credential, Dialect, Draft, Entry, Loss, Translation
from gatekeeper.translate.propose import (
    Candidate,
    always_open,
    as_read,
    at_most,
    propose_allows,
    propose_denies,
)
from gatekeeper.translate.ranges import sample_host, sample_path
from gatekeeper.translate.source import Source
from gatekeeper.translate.syntax import fail


def export_policy(dialect: Dialect, policy: Policy, *, widen: bool = False) -> Translation:
    """With `widen`, a rule that the dialect cannot state is written as the nearest wider one."""
    policy, unstated = _statable(dialect, policy)
    access = Policy(map(_access_only, policy.allow), policy.deny)
    candidates = propose_allows(dialect, policy)
    denies = propose_denies(dialect, policy, widen)
    credentials = _credentials(dialect, policy)
    reasons: dict[str, str] = {}  # why a rule was left out, by its file and line
    while True:
        text = _write(dialect, candidates, denies, credentials)
        entries = Source(dialect, text, Path("the export")).entries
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
    least = lower(entries, partial(reach_of, names=dialect.reach)).policy
    notes = [f"Always open: {statement}" for statement in dialect.always_open]
    if any(each.entry.host.kind == "network" for each in candidates):
        notes.append("Always open: An allowed address can be reached under any name.")
    if any(entry.allow and entry.doubt for entry in entries):
        notes.append(f"How {dialect.title} matches these hosts is unconfirmed: it may allow less.")
    notes += [f"Store {each.name} as a secret in {dialect.title}." for each in credentials]
    lost = [*_refused(dialect, access, least, reasons), *_secrets(dialect, policy, credentials)]
    lost += _foreign(dialect, policy, least)
    return Translation(text, [*losses.values(), *unstated, *lost], notes)


def _statable(dialect: Dialect, policy: Policy) -> tuple[Policy, list[Loss]]:
    """The policy without what no dialect has. The nearest wider rule would be no limit at all."""
    allow, deny, losses = [], [*policy.deny], []
    for rule in policy.allow:
        if not (rule.protocol or rule.forward):
            allow.append(rule)
            continue
        key = rule.protocol.name if rule.protocol else "forward"
        message = f"left out: {dialect.title} has nothing like {key}:"
        losses.append(Loss("refused", rule.where, message, str(rule.target)))
        if rule.forward:  # or a wider rule would open the way round the mirror
            deny.append(Rule(rule.target, where=rule.where))
    return Policy(allow, dict.fromkeys(deny), policy.secrets.values()) if losses else policy, losses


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
    dialect: Dialect, allows: list[Candidate], denies: list[Entry], credentials: list[Credential]
) -> str:
    if dialect.write is None:
        fail("--to", f"{dialect.title} can only be imported")
    early, late = (
        [each.entry for each in allows if each.early == first] for first in (True, False)
    )
    return dialect.write(Draft(dialect, list(dict.fromkeys(early + denies + late)), credentials))


def _too_wide(
    dialect: Dialect, policy: Policy, candidates: list[Candidate], entries: list[Entry]
) -> dict[int, Request]:
    """The candidates that may let something through which the policy refuses, with an example."""
    certain = [entry for entry in entries if entry.allow or not entry.doubt]
    most = Policy(
        dict.fromkeys(rule for entry in certain if entry.allow for rule in at_most(dialect, entry)),
        lower(certain, lambda _: {}).policy.deny,
    )
    tolerated = (rule for each in candidates for rule in always_open(dialect, each))
    enough = Policy(dict.fromkeys((*policy.allow, *tolerated)), policy.deny)
    widenings = excess(enough, most)
    if not widenings:
        return {}
    owners = Policy(
        replace(rule, where=str(number))
        for number, each in enumerate(candidates)
        for rule in at_most(dialect, as_read(dialect, each.entry))
    )
    blamed: dict[int, Request] = {}
    for change in widenings:
        for example in change.examples:
            # A name gets into a private range through the rule for that range.
            by_range = change.rule.target.host.kind == "network"
            host = example.address if by_range and example.address else example.host
            direct = example._replace(host=host, address=None)
            rules = owners.decide(direct).rules
            if not rules:
                fail("the export", f"it would allow {example}, and no rule accounts for that")
            if unblamed := [n for rule in rules if (n := int(rule.where)) not in blamed]:
                shown = example if example != direct and enough.decide(direct).allowed else direct
                blamed |= dict.fromkeys(unblamed, plainest(shown, enough, most))
    return blamed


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
    for change in excess(least, policy):
        rule = change.rule
        if (rule.where, rule.target) not in seen:
            seen.add((rule.where, rule.target))
            lacking = (
                "deny narrow enough to spare" if change.deny else "rule that is known to allow"
            )
            reason = reasons.get(rule.where, f"{dialect.title} has no {lacking} this")
            yield Loss(
                "refused", rule.where, reason, str(plainest(change.examples[0], least, policy))
            )


def _credentials(dialect: Dialect, policy: Policy) -> list[Credential]:
    """The secrets that a platform's own header injection can carry without sending them further."""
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
            found.append(Credential(secret.name, own, secret.inject))
    return found


def _secrets(dialect: Dialect, policy: Policy, carried: list[Credential]) -> Iterator[Loss]:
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
    """At a secret's hosts, `_secrets` says the same."""
    for rule in (rule for rule in policy.allow if rule.foreign_credentials is False):
        scheme, host, ports = rule.target
        place = Request(scheme or "https", sample_host(host).strip("[]"), ports[0][0])
        if written.decide(place).allowed and not policy.site(*place[:3]).secrets:
            message = f"{dialect.title} does not refuse other credentials"
            yield Loss("widened", rule.where, message, str(place._replace(foreign=True)))


def _use(secret: Secret) -> Request:
    _, host, ports = secret.hosts[0]
    path = sample_path(secret.paths)
    method = min(secret.methods or {"GET"})
    return Request("https", sample_host(host).strip("[]"), ports[0][0], method, path)
