"""Finds settings that load, but do nothing in the combination in which they are written.

The loader reports the ones that leave no trace in a Policy, such as a param that is never used.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePosixPath

from gatekeeper.policy.addresses import NON_PUBLIC
from gatekeeper.policy.asking import if_approved
from gatekeeper.policy.errors import Problem
from gatekeeper.policy.loading.conflicts import overlaps
from gatekeeper.policy.model import Expectation, Rule
from gatekeeper.policy.names import is_address
from gatekeeper.policy.policy import Policy
from gatekeeper.policy.secret import REFLECTED, Secret
from gatekeeper.policy.sources import HANDED_OVER, Command, OAuth2, VaultPath, walk
from gatekeeper.policy.targets import shared_ports
from gatekeeper.review.diff import diff

type _Causes = Iterator[tuple[str, str]]  # Each item is a cause and its fix.


def settings_without_effect(policy: Policy) -> Iterator[Problem]:
    for rule in (*policy.allow, *policy.ask):
        yield from (Problem(rule.where, *each) for each in _in_allow(rule))
    yield from _never_asked(policy)
    yield from _overridden_allows(policy)
    for secret in policy.secrets.values():
        for each in (*_in_secret(if_approved(policy), secret), *_in_source(secret)):
            yield Problem(secret.where, *each)
    yield from _colliding_login_files(policy)
    for test in policy.tests:
        yield from (Problem(test.where, *each) for each in _in_test(test))


def _never_asked(policy: Policy) -> Iterator[Problem]:
    """Whoever writes such a rule believes that a person sees requests which in fact just pass."""
    if policy.ask:
        asked = {c.rule for c in diff(policy, if_approved(policy)) if c.kind == "allowed"}
        for rule in policy.ask:
            if rule not in asked:
                cause = "nobody is ever asked, since allow or deny rules settle all of this"
                yield Problem(rule.where, cause, "Allow beats ask: narrow that rule.")


def _in_allow(rule: Rule) -> _Causes:
    for grant in rule.private:
        if not any(map(grant.network.overlaps, NON_PUBLIC)):
            yield f"private: has the public range {grant}", "It limits nothing. Use deny: for that."
    if rule.http2 and rule.target.scheme == "http":
        yield "http2: is agreed in the TLS handshake, and http:// has none", "Remove it."
    if rule.methods == frozenset({"CONNECT"}):
        yield "methods: is about requests, and CONNECT is none", "List those within the tunnel."
    protocol = rule.protocol
    if protocol is None:
        return
    if protocol.names("option") and not (protocol.names("push") or protocol.names("delete")):
        yield "options: go with a push, and this rule allows none", "Add push:, or remove them."
    if "method:tools/call" in protocol.grants:
        yield "tools/call in methods: allows no tool", "List the tools in tools:."
    if protocol.name == "mcp" and protocol.grants and "POST" not in (rule.methods or ()):
        yield "MCP calls are POSTs, which this rule does not allow", "Remove the rule's methods:."


def _overridden_allows(policy: Policy) -> Iterator[Problem]:
    """To override a rule of an included file is ordinary, so only one file's rules are compared."""
    allows = [(rule.target.host, rule) for rule in policy.allow]
    denies = [(r.target.host, r) for r in policy.deny if not (r.limits_requests or r.exceptions)]
    for _, rule, deny in overlaps(allows, denies):
        if _overrides(deny, rule):
            cause = f"the deny at {deny.where} refuses all that this rule allows"
            yield Problem(rule.where, cause, "A deny always wins. Give it except:, or remove one.")
    for _, rule, other in overlaps(allows, [each for each in allows if each[1].forward]):
        if not rule.forward and _overrides(other, rule):
            cause = f"this rule is ignored, since {other.where} forwards its host"
            yield Problem(rule.where, cause, "Give it the same forward:.")


def _overrides(wide: Rule, narrow: Rule) -> bool:
    scheme, host, ports = narrow.target
    return (
        wide.where.rpartition(":")[0] == narrow.where.rpartition(":")[0]
        and wide.target.scheme in (scheme, None)
        and wide.target.host.contains(host)
        and shared_ports(wide.target.ports, ports) == ports
    )


def _in_secret(policy: Policy, secret: Secret) -> _Causes:
    kinds = {position.kind for position in secret.positions}
    scopes = [position.name for position in secret.positions if position.kind == "sigv4"]
    if secret.methods and secret.methods <= REFLECTED:
        yield "no secret goes with TRACE or TRACK", "List other methods."
    elif (secret.methods or secret.paths) and _scope_misses_the_rules(policy, secret):
        yield f"no allowed request has the methods and paths of {secret.name}", "Correct them."
    if "websocket" in kinds and not secret.takes(("GET",)):
        yield "a WebSocket opens with GET, which methods: leaves out", "Add GET."
    if "copy" in scopes and not any("/s3" in scope for scope in scopes):
        yield "copy: is for S3, which services: does not list", "Remove it."


def _scope_misses_the_rules(policy: Policy, secret: Secret) -> bool:
    hosts = [(target.host, None) for target in secret.hosts]
    allow = [rule for _, rule, _ in overlaps([(r.target.host, r) for r in policy.allow], hosts)]
    allow += (rule for rule in policy.allow if rule.forward)

    def is_sent(secret: Secret) -> bool:
        changes = diff(Policy(allow, policy.deny), Policy(allow, policy.deny, [secret]))
        return any(change.kind == "secret_added" for change in changes)

    # A secret whose hosts are not allowed at all has a warning of its own.
    return not is_sent(secret) and is_sent(replace(secret, methods=None, paths=None))


def _in_source(secret: Secret) -> _Causes:
    for source in walk(secret.origin):
        match source:
            case VaultPath() if source.token and (source.role or source.auth_mount):
                yield "role: and auth_mount: are not used with token:", "Remove them, or the token."
            case OAuth2() if source.client_auth != "basic" and not source.client_secret:
                yield "client_auth: is not used without client_secret:", "Add it, or remove this."
            case Command() if HANDED_OVER in source.uses:
                yield "uses: cannot hide api", "List file:PATH and env:NAME."


def _colliding_login_files(policy: Policy) -> Iterator[Problem]:
    variables = {name for each in policy.secrets.values() for name in (each.name, *each.aliases)}
    values: dict[str, PurePosixPath] = {}
    paths: list[PurePosixPath] = []
    for secret in policy.secrets.values():
        for file in secret.files:
            path = PurePosixPath(file.path)
            if any(path.is_relative_to(other) or other.is_relative_to(path) for other in paths):
                yield Problem(secret.where, f"~/{path} collides with another login file")
            paths.append(path)
            for name, value in ((file.variable, path), (file.folder_variable, path.parent)):
                if name and (name in variables or values.setdefault(name, value) != value):
                    yield Problem(secret.where, f"the variable {name} is set twice", "Rename one.")


def _in_test(test: Expectation) -> _Causes:
    request = test.request
    if request.address and is_address(request.host):
        yield "address: is what a name resolves to, and this URL has no name", "Remove it."
    if request.scheme == "ssh" and request.foreign:
        yield "no key of the sandbox's passes the gate on ssh://", "Remove foreign_credential:."
    if request.scheme == "tcp" and (test.secret or request.foreign):
        yield "a tcp:// connection carries no credential that the gate sees", "Remove that key."
