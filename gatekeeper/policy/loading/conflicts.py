"""Finds entries that are each well formed, but cannot all be enforced together."""

from collections.abc import Iterator, Sequence

from gatekeeper.policy.errors import Problem, did_you_mean
from gatekeeper.policy.index import HostIndex
from gatekeeper.policy.model import Expectation, Rule
from gatekeeper.policy.policy import Policy
from gatekeeper.policy.secret import Secret
from gatekeeper.policy.targets import (
    ALL_PORTS,
    ANY_HOST,
    DEFAULT_PORT,
    LOGIN_SCHEMES,
    SSH_PORT,
    HostPattern,
    shared_ports,
)


def overlaps[A, B](
    ours: Sequence[tuple[HostPattern, A]], theirs: Sequence[tuple[HostPattern, B]]
) -> Iterator[tuple[HostPattern, A, B]]:
    """Yields the pairs whose hosts overlap, with the narrower pattern. "*" overlaps addresses."""
    if not ours or not theirs:
        return
    our_index, their_index = HostIndex[A](), HostIndex[B]()
    for pattern, a in ours:
        our_index.at(pattern).append(a)
    for pattern, b in theirs:
        their_index.at(pattern).append(b)
    for pattern, a in ours:
        for wider in their_index.containing(pattern):
            yield from ((pattern, a, b) for b in their_index.values[wider])
    for pattern, b in theirs:
        for wider in our_index.containing(pattern):
            if wider != pattern:
                yield from ((pattern, a, b) for a in our_index.values[wider])


def conflicts(
    allow: Sequence[Rule], deny: Sequence[Rule], secrets: Sequence[Secret]
) -> Iterator[Problem]:
    opaque = [(rule.target.host, rule) for rule in allow if rule.opaque]
    bound = [(target.host, (target, secret)) for secret in secrets for target in secret.hosts]
    for shared, rule, (target, secret) in overlaps(opaque, bound):
        if _reaches(rule, shared) and shared_ports(rule.target.ports, target.ports):
            yield Problem(
                rule.where,
                f"this opaque rule overlaps {target}, a host of {secret.name} ({secret.where})",
                "The gate has to see requests to broker a secret: narrow or remove one of them.",
            )

    # The user cannot change a preset's deny, and a later release may add one to a stored policy.
    # So such a policy loads, and the opaque rule gives way at that host.
    own = (rule for rule in deny if rule.limits_requests and not rule.where.startswith("preset:"))
    limited = [(rule.target.host, rule) for rule in own] if opaque else []
    for shared, rule, denial in overlaps(opaque, limited):
        if _reaches(rule, shared) and _hides(rule, denial, shared):
            yield Problem(
                rule.where,
                f"this opaque rule hides requests from the method or path deny at {denial.where}",
                "Give the deny a scheme, port or except: that leaves this host out, or remove one.",
            )

    yield from _forward_conflicts(allow, opaque)
    yield from _login_conflicts(allow, opaque)

    injected = [item for item in bound if item[1][1].inject]
    for _, (target, one), (other_target, other) in overlaps(injected, injected):
        same = one.inject and other.inject and one.inject.header == other.inject.header
        if same and one.name < other.name and shared_ports(target.ports, other_target.ports):
            yield Problem(
                other.where,
                f"{other.name} and {one.name} ({one.where}) inject the same header at {target}",
                "Give them different hosts, or use placeholders.",
            )

    certificates = [item for item in bound if item[1][1].is_certificate]
    for _, (target, one), (other_target, other) in overlaps(certificates, certificates):
        if one.name < other.name and shared_ports(target.ports, other_target.ports):
            yield Problem(
                other.where,
                f"{other.name} and {one.name} ({one.where}) are both client certificates "
                f"for {target}",
                "Give them different hosts.",
            )

    owners: dict[str, Secret] = {}
    for secret in secrets:
        for variable in (secret.name, *secret.aliases):
            if (owner := owners.setdefault(variable, secret)) is not secret:
                cause = f"the variable {variable} already belongs to the secret at {owner.where}"
                yield Problem(secret.where, cause, "Rename or merge them.")


def _forward_conflicts(
    allow: Sequence[Rule], opaque: Sequence[tuple[HostPattern, Rule]]
) -> Iterator[Problem]:
    forwards = [(rule.target.host, rule) for rule in allow if rule.forward]
    for _, rule, other in overlaps(forwards, [*opaque, *forwards]):
        ours, theirs = rule.target, other.target
        if shared_ports(ours.ports, theirs.ports) and theirs.scheme in ("tcp", ours.scheme):
            if other.opaque:
                cause = f"this opaque rule would lead round the forward: at {rule.where}"
                yield Problem(other.where, cause, "Narrow or remove one of them.")
            elif str(rule.forward) < str(other.forward):
                cause = f"{ours} is forwarded to another place at {rule.where}"
                yield Problem(other.where, cause, "A host has one mirror.")


def _login_conflicts(
    allow: Sequence[Rule], opaque: Sequence[tuple[HostPattern, Rule]]
) -> Iterator[Problem]:
    logins = [(rule.target.host, rule) for rule in allow if rule.target.scheme in LOGIN_SCHEMES]
    for _, rule, other in overlaps(logins, [*opaque, *logins]):
        ours, theirs = rule.target, other.target
        rivals = theirs.scheme == "tcp" or (ours.scheme, theirs.scheme) == LOGIN_SCHEMES
        if rivals and shared_ports(ours.ports, theirs.ports):
            cause = f"this rule takes the port of {ours} ({rule.where})"
            yield Problem(other.where, cause, "Narrow or remove one of them.")


def _reaches(allow: Rule, shared: HostPattern) -> bool:
    return allow.target.host != ANY_HOST or shared.kind != "network"


def _hides(opaque: Rule, denial: Rule, shared: HostPattern) -> bool:
    if any(exception.contains(shared) for exception in denial.exceptions):
        return False
    scheme, _, ports = denial.target
    if opaque.passthrough and scheme == "http":
        return False
    if not opaque.passthrough and scheme and ports == ALL_PORTS:
        # A deny for https://host says nothing about SSH on that host.
        ports = ((DEFAULT_PORT[scheme],) * 2,)
    return bool(shared_ports(opaque.target.ports, ports))


def overruled_relays(policy: Policy) -> Iterator[tuple[Rule, Problem]]:
    """Finds the opaque rules that give way to a preset's deny by method or path. These load."""
    opaque = [(rule.target.host, rule) for rule in (*policy.allow, *policy.ask) if rule.opaque]
    presets = (r for r in policy.deny if r.limits_requests and r.where.startswith("preset:"))
    for shared, rule, denial in overlaps(opaque, [(rule.target.host, rule) for rule in presets]):
        is_ssh = not rule.passthrough and rule.target.ports == (SSH_PORT,)
        if not is_ssh and _hides(rule, denial, shared):
            cause = f"{shared} is not relayed unread, since {denial.where} denies requests there"
            yield rule, Problem(rule.where, cause, "Narrow this rule, or leave the preset out.")


def overridden_inspection(inspected: Sequence[Rule], allow: Sequence[Rule]) -> Iterator[Problem]:
    """Finds the rules that say `tls: inspect` for a host that another rule passes through."""
    relayed = [(rule.target.host, rule) for rule in allow if rule.passthrough]
    for _, rule, other in overlaps([(rule.target.host, rule) for rule in inspected], relayed):
        _, host, ports = rule.target
        if other.target.host.contains(host) and shared_ports(ports, other.target.ports):
            cause = f"tls: inspect does nothing, since the passthrough at {other.where} wins"
            yield Problem(rule.where, cause, "Narrow that rule.")


def unknown_secrets(tests: Sequence[Expectation], names: set[str]) -> Iterator[Problem]:
    for test in tests:
        if test.secret is not None and test.secret not in names:
            cause = f"the policy has no secret {test.secret!r}"
            yield Problem(test.where, cause, did_you_mean(test.secret, names))
