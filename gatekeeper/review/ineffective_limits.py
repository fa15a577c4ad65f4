"""Finds the limits on requests that have no effect, because another allow rule is wider."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, filterfalse, product
from typing import NamedTuple

from gatekeeper.policy.actions import LFS_BATCH, OTHER, PUSHING, UPLOAD
from gatekeeper.policy.loading.conflicts import overlaps
from gatekeeper.policy.model import Request, Rule
from gatekeeper.policy.policy import Policy
from gatekeeper.policy.targets import HostPattern, Scheme, Target, shared_ports
from gatekeeper.review.diff import diff
from gatekeeper.review.samples import name_sample
from gatekeeper.review.unread_prompts import unread_prompts

_MOST_TOGETHER = 16  # At most this many rules are compared with a limit at once.


class IneffectiveLimit(NamedTuple):
    rule: Rule
    others: list[Rule]
    cause: str
    whole: bool = True  # If False, the limit still holds at some of its ports or hosts.


def ineffective_limits(policy: Policy) -> Iterator[IneffectiveLimit]:
    limited = [r for r in policy.allow if r.limits_requests or r.foreign_credentials is False]
    denies: dict[int, list[Rule]] = defaultdict(list)
    for _, rule, deny in overlaps(
        [(rule.target.host, rule) for rule in limited],
        [(deny.target.host, deny) for deny in policy.deny],
    ):
        denies[id(rule)].append(deny)
    forwards = [rule for rule in policy.allow if rule.forward]
    for rule in limited:
        unread = _unread_bypasses(policy, rule, forwards)
        found = chain(filter(None, [_covered(policy, rule, denies[id(rule)])]), unread)
        if limit := next(filterfalse(_is_extended_preset, found), None):
            yield limit


def _is_extended_preset(limit: IneffectiveLimit) -> bool:
    """A preset's GraphQL queries and `llm:` are meant to be added to, and cannot be edited."""
    protocol = limit.rule.protocol
    if protocol is None or not limit.rule.where.startswith("preset:"):
        return False
    still_read = all(other.protocol for other in limit.others)
    return protocol.name == "graphql" or (protocol.name == "llm" and still_read)


def _covered(policy: Policy, rule: Rule, denies: list[Rule]) -> IneffectiveLimit | None:
    scheme, host, ports = rule.target
    hosts = [host]
    if host.kind == "domain":
        hosts = [host._replace(kind="subdomains"), host._replace(kind="name")]
    parts = [Target(scheme, each, (span,)) for each, span in product(hosts, ports)]
    found = [(part, *hit) for part in parts if (hit := _covering_rules(policy, rule, part, denies))]
    whole = len(found) == len(parts)
    # It is ordinary to limit a domain's subdomains and to open its own name fully.
    if not whole:
        found = [each for each in found if host.kind != "domain" or each[0].host.kind != "name"]
    if not found:
        return None
    others = [*dict.fromkeys(other for _, candidates, _ in found for other in candidates)]
    where = " with ".join(other.where for other in others)
    part, _, example = found[0]
    cause = f"this limit is void{'' if whole else f' at {part}'}: {where} allows all of it"
    return IneffectiveLimit(rule, others, f"{cause}, and {example}", whole)


def _covering_rules(
    policy: Policy, rule: Rule, part: Target, denies: list[Rule]
) -> tuple[list[Rule], Request] | None:
    """Returns rules that permit more than `rule` does at `part`, and an example of the excess."""

    def at_part(rules: list[Rule]) -> Policy:
        bare = (replace(r, target=part, private=(), dns=frozenset(), forward=None) for r in rules)
        # At a secret's host, `foreign_credentials: deny` only repeats the default.
        if any(target.has_port(part.ports[0][0]) for target, _ in bound):
            bare = (replace(r, foreign_credentials=r.foreign_credentials or None) for r in bare)
        return Policy(bare, denies)

    bound = [each for host in _hosts(part.host)[:1] for each in policy.secrets_at(host)]
    candidates = [
        other for other in _overlapping_allows(policy, rule, part) if _has_options(other, rule)
    ]
    groups = [[other] for other in candidates] + [candidates] * (
        1 < len(candidates) <= _MOST_TOGETHER
    )
    for group in groups:
        if all(other.methods for other in group):
            methods = {method for other in group for method in other.methods or ()}
            if not (rule.methods and rule.methods <= methods):
                continue
        changes = {change.kind: change for change in diff(at_part([rule]), at_part(group))}
        if "allowed" in changes and "refused" not in changes:
            return group, min(changes["allowed"].examples, key=lambda example: example.websocket)
    return None


def _overlapping_allows(policy: Policy, rule: Rule, part: Target) -> Iterator[Rule]:
    """Yields the other allows that cover all of `part` and one of the rule's paths."""
    scheme, pattern, ports = part
    path = _example_path(rule.paths[0]) if rule.paths else "/"
    schemes: tuple[Scheme, ...] = ("tcp", scheme or "https")
    for host, each in product(_hosts(pattern)[:1], schemes):
        rules = policy.site(each, host, ports[0][0]).rules
        for other in rules.on_path(rules.hits(path))[0]:
            covers = other.target.host.contains(pattern)
            if other != rule and covers and shared_ports(ports, other.target.ports) == ports:
                yield other


def _has_options(other: Rule, rule: Rule) -> bool:
    """If `other` lacks one of the rule's options, the rule's limit still restricts that option."""
    granted = all(any(b.contains(a) for b in other.private) for a in rule.private)
    admits = bool(other.foreign_credentials) >= bool(rule.foreign_credentials)
    return other.opaque or (granted and admits)


def _unread_bypasses(
    policy: Policy, rule: Rule, forwards: list[Rule]
) -> Iterator[IneffectiveLimit]:
    """Finds rules that undo a limit on actions by allowing the same request without reading it."""
    for other, request in unread_prompts(policy, rule):
        cause = f"llm: is void: {other.where} allows any {request}, with any URL or hosted tool"
        yield IneffectiveLimit(rule, [other], cause)
    scheme, pattern, ports = rule.target
    for (method, path), host, (port, _) in product(
        _protocol_requests(rule), _hosts(pattern), ports
    ):
        direct = Request(scheme or "https", host, port, method, _example_path(path))
        if rule not in policy.site(*direct[:3]).rules.allow:
            continue
        for request in (direct, *_forwarded_as(direct, forwards)):
            site = policy.site(*request[:3])
            for other in site.decide_actions((method,), request.path, False, False, (OTHER,)).rules:
                # Not every server answers a query that comes as a GET.
                sure = method == "POST"
                cause = f"this limit {'is' if sure else 'may be'} void: {other.where} allows any"
                yield IneffectiveLimit(rule, [other], f"{cause} {request}", sure)


def _protocol_requests(rule: Rule) -> list[tuple[str, str]]:
    """Returns the methods and paths of requests that could do what the rule's protocol forbids."""
    protocol, paths = rule.protocol, rule.paths or ()
    if protocol is None or protocol.name == "llm":
        return []
    if protocol.name == "git":
        endpoints = (PUSHING,) if UPLOAD in protocol.grants else (PUSHING, LFS_BATCH)
        return [("POST", path) for path in paths if path.endswith(endpoints)]
    limits_queries = protocol.name == "graphql" and protocol.names("query") != ["**"]
    return [*product(("POST", "GET") if limits_queries else ("POST",), paths)]


def _forwarded_as(request: Request, forwards: list[Rule]) -> Iterator[Request]:
    """Yields the requests to other hosts that `forward:` turns into this one."""
    for rule in forwards:
        scheme, pattern, ports = rule.target
        mirror = rule.forward
        if mirror and mirror[:3] == request[:3] and request.path.startswith(f"{mirror.base}/"):
            path = request.path.removeprefix(mirror.base)
            yield Request(scheme or "https", pattern.name, ports[0][0], request.method, path)


def _hosts(pattern: HostPattern) -> list[str]:
    if pattern.kind == "network":
        return [pattern.name.partition("/")[0]]
    return name_sample(pattern, ())


def _example_path(pattern: str) -> str:
    return pattern.replace("**", "x").replace("*", "x")
