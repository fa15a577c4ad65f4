"""Finds the mistakes and risks that `policy check` reports in a policy that loads."""

import re
from collections.abc import Iterable, Iterator
from http import HTTPMethod
from typing import Literal, NamedTuple

from gatekeeper.policy.addresses import NON_PUBLIC
from gatekeeper.policy.asking import if_approved
from gatekeeper.policy.errors import Problem, did_you_mean
from gatekeeper.policy.loading.conflicts import overlaps, overruled_relays
from gatekeeper.policy.model import Rule
from gatekeeper.policy.policy import Policy
from gatekeeper.policy.secret import Secret
from gatekeeper.policy.suffixes import public_suffix_under
from gatekeeper.policy.targets import ANY_HOST, Target, shared_ports
from gatekeeper.review.ineffective_limits import ineffective_limits
from gatekeeper.review.narrow_denies import half_denied_repositories, narrow_deny
from gatekeeper.review.no_effect import settings_without_effect
from gatekeeper.review.push_bypasses import push_bypasses
from gatekeeper.review.samples import name_sample

CODES = {
    "invalid": "The policy does not load",
    "too-complex": "Path patterns combine in too many ways to check",
    "void-limit": "A broader allow makes a rule's limit void",
    "no-effect": "A setting does nothing",
    "public-suffix": "A wildcard covers names that strangers can register",
    "shared-storage": "Anyone can keep data at this host",
    "passthrough": "Requests are not inspected",
    "cleartext": "Traffic is not encrypted",
    "address-bypass": "An address rule gets round denies by name",
    "broad-range": "An address range includes non-public addresses",
    "narrow-deny": "A deny covers less than it seems to",
    "unknown-method": "A method that looks misspelt",
    "secret-unreachable": "A secret's host is not allowed",
    "no-secret": "A model API or an SSH host has no secret",
    "push-bypass": "API writes undo a limit on git push",
}

# Each of these hosts serves many accounts, and tells them apart by path or by signature.
_SHARED_STORAGE = re.compile(
    r"s3(?:[.-][a-z0-9-]+){0,2}\.amazonaws\.com|(?:firebase)?storage\.googleapis\.com"
    r"|(?:r2\.)?cloudflarestorage\.com|(?:[a-z]{3}\d\.)?digitaloceanspaces\.com"
    r"|(?:s3\.(?:[a-z0-9-]+\.)?|f\d+\.)?(?:backblazeb2|wasabisys)\.com"
    r"|(?:content\.)?dropboxapi\.com|gist\.github\.com|drive\.google\.com|pastebin\.com"
)
# These APIs store what is sent to them, and the key's owner can read it later.
_MODEL_APIS = ("api.anthropic.com", "api.openai.com", "generativelanguage.googleapis.com")
_METHODS = frozenset(
    {*HTTPMethod.__members__, "QUERY", "PURGE", "LINK", "UNLINK", "SEARCH", "REPORT"}
    | {"PROPFIND", "PROPPATCH", "MKCOL", "COPY", "MOVE", "LOCK", "UNLOCK"}
)


class Finding(NamedTuple):
    level: Literal["error", "warning"]
    code: str  # This is a key of CODES.
    problem: Problem


def lint(policy: Policy, ignored: Iterable[Problem] = ()) -> list[Finding]:
    """Returns the findings, with the errors first. Raises TooComplex where `diff` would.

    `ignored` are the settings without effect that the loader found.
    """
    without_effect = (*ignored, *settings_without_effect(policy))
    found = [
        *_ineffective_limits(policy),
        *(Finding("error", "no-effect", problem) for problem in without_effect),
        *_wide_hosts(policy),
        *_unprotected_traffic(if_approved(policy)),
        *_addresses(policy),
        *_likely_mistakes(if_approved(policy)),
        *_secrets(if_approved(policy)),
        *_model_apis(policy),
        *(Finding("warning", "push-bypass", problem) for problem in push_bypasses(policy)),
    ]
    return sorted(dict.fromkeys(found), key=lambda finding: finding.level)


def _warning(code: str, where: str, cause: str, fix: str) -> Finding:
    return Finding("warning", code, Problem(where, cause, fix))


def _in_preset(rule: Rule) -> bool:
    return rule.where.startswith("preset:")


def _ineffective_limits(policy: Policy) -> Iterator[Finding]:
    for limit in ineffective_limits(policy):
        # If two presets overlap at one mirror, the user cannot change either, so it only warns.
        presets = all(map(_in_preset, (limit.rule, *limit.others)))
        other_way = "leave the preset out" if _in_preset(limit.rule) else "remove this one"
        problem = Problem(limit.rule.where, limit.cause, f"Narrow that rule, or {other_way}.")
        yield Finding("error" if limit.whole and not presets else "warning", "void-limit", problem)
    for rule, problem in overruled_relays(policy):
        # A wildcard still relays to its other hosts.
        yield Finding("error" if rule.target.host.is_single else "warning", "no-effect", problem)


def _wide_hosts(policy: Policy) -> Iterator[Finding]:
    for rule in policy.allow:
        host = rule.target.host
        if host.kind == "network":
            continue
        if host.kind == "any":
            cause = '"*" allows every name, so data can go to anyone'
            yield _warning("public-suffix", rule.where, cause, "List the hosts that are needed.")
        elif host.kind != "name" and (suffix := public_suffix_under(host.name)):
            cause = f"{host} covers the public suffix {suffix}, where strangers register names"
            yield _warning("public-suffix", rule.where, cause, "List the exact hosts.")
        elif rule.paths is None and _SHARED_STORAGE.fullmatch(host.name):
            cause = f"anyone can keep data at {host}"
            fix = "Name your own bucket or account, in the host or in paths:."
            yield _warning("shared-storage", rule.where, cause, fix)


def _unprotected_traffic(policy: Policy) -> Iterator[Finding]:
    for rule in policy.allow:
        if rule.passthrough:
            cause = f"unseen requests to {rule.target} may name any other site at its address"
            yield _warning("passthrough", rule.where, cause, "Keep it for clients that pin.")
        dialled = rule.forward or rule.target
        if dialled.scheme == "http":
            cause = f"{dialled} is cleartext, which anyone on the way can read and change"
            yield _warning("cleartext", rule.where, cause, "Use https:// if the host offers it.")


def _addresses(policy: Policy) -> Iterator[Finding]:
    by_name = next((r for r in policy.deny if r.target.host.kind not in ("network", "any")), None)
    for rule in policy.allow:
        if rule.target.host.kind != "network":
            continue
        network = rule.target.host.network
        touched = [each for each in NON_PUBLIC if each.overlaps(network)]
        if by_name:
            cause = f"a denied name (see {by_name.where}) can be reached by an address in {network}"
            yield _warning("address-bypass", rule.where, cause, "Allow names, or deny addresses.")
        if any(each.prefixlen > network.prefixlen for each in touched):
            cause = f"{network} includes non-public addresses, such as {touched[-1]}"
            yield _warning("broad-range", rule.where, cause, "Narrow it, or deny those ranges.")


def _likely_mistakes(policy: Policy) -> Iterator[Finding]:
    limits: list[Rule | Secret] = [*policy.allow, *policy.deny, *policy.secrets.values()]
    for limit in limits:
        for method in sorted(limit.methods - _METHODS) if limit.methods else ():
            cause = f"{method} is not a standard method"
            yield _warning("unknown-method", limit.where, cause, did_you_mean(method, _METHODS))
    for rule in policy.deny:
        for cause, fix in (*narrow_deny(rule), *half_denied_repositories(policy, rule)):
            yield _warning("narrow-deny", rule.where, cause, fix)
    for _, deny, allow in overlaps(
        [
            (rule.target.host, rule)
            for rule in policy.deny
            if rule.target.scheme == "https" and not rule.limits_requests
        ],
        [(rule.target.host, rule) for rule in policy.allow if rule.target.scheme != "https"],
    ):
        cause = f"this deny is for https:// alone, and {allow.where} allows {allow.target}"
        yield _warning("narrow-deny", deny.where, cause, "Without a scheme, it covers them all.")


def _secrets(policy: Policy) -> Iterator[Finding]:
    bound = [(target.host, target) for secret in policy.secrets.values() for target in secret.hosts]
    allows = [(r.target.host, r) for r in policy.allow if bound]
    reachable: set[Target] = set()
    for shared, target, rule in overlaps(bound, allows):
        hosts = [shared.name] if shared.is_single else name_sample(shared, ())
        ports = shared_ports(target.ports, rule.target.ports)
        scheme = target.scheme or "https"
        sites = (policy.site(scheme, host, port) for host in hosts for port, _ in ports)
        if any(site.decision.allowed and not site.mirror for site in sites):
            reachable.add(target)
    for mirror in {rule.forward for rule in policy.allow if rule.forward}:
        found = policy.secrets_at(mirror.host) if mirror.scheme == "https" else ()
        reachable.update(target for target, _ in found if target.has_port(mirror.port))
    for rule in (rule for rule in policy.allow if rule.target.scheme == "ssh"):
        _, host, ports = rule.target
        if host.is_single and not policy.site("ssh", host.name, ports[0][0]).secrets:
            cause = f"{rule.target} has no key, and the sandbox's own keys cannot pass the gate"
            yield _warning("no-secret", rule.where, cause, "Bind a secret to this host.")
    for secret in policy.secrets.values():
        for target in secret.hosts:
            if target not in reachable:
                cause = f"{secret.name} may go to {target}, but the policy lets no request reach it"
                fix = "A secret's hosts grant no access: add it under allow:."
                yield _warning("secret-unreachable", secret.where, cause, fix)


def _model_apis(policy: Policy) -> Iterator[Finding]:
    for host in _MODEL_APIS:
        site = policy.site("https", host, 443)
        rules = [rule for rule in site.decision.rules if rule.target.host != ANY_HOST]
        if site.secrets or site.mirror or site.passthrough or not rules:
            continue
        fix = "Bind a secret to this host."
        if unstated := [rule for rule in rules if rule.foreign_credentials is None]:
            cause = f"{host} has no secret, so anyone's key can upload to their account there"
            yield _warning("no-secret", unstated[0].where, cause, fix)
        elif all(map(_in_preset, rules)):
            cause = f"{host} has no secret, so every key is refused there"
            yield _warning("no-secret", rules[0].where, cause, fix)
