"""Finds denies that cover less than they seem to, often because of another tool's notation."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

from gatekeeper.policy.actions import GIT_HANDSHAKE, PUSHING, REFS
from gatekeeper.policy.model import Request, Rule
from gatekeeper.policy.paths import PathIndex
from gatekeeper.policy.policy import Policy

# This leaves out `/**/.*` and `name.*`, which are valid globs for dot files and extensions.
_REGEX = re.compile(r"(?<!\*\*)/\.\*|\.\+|[|^]|\$$|\([^/]*[*+]\)")
_VARIABLE = re.compile(r"(?<=/)(?::\w+|<[^/]*>|\$[A-Z_]+(?=/|$)|(?:\.{3}|\u2026)$)")
_KEYWORDS = frozenset(
    {"all", "any", "everything", "default", "true", "yes", "private", "internet"}
    | {"get", "head", "post", "put", "patch", "delete", "http", "https", "tcp", "udp", "ssh"}
)


def narrow_deny(rule: Rule) -> Iterator[tuple[str, str]]:
    """Yields each cause with its fix."""
    host = rule.target.host
    if host.kind == "name" and host.name in _KEYWORDS:
        yield f"this denies only a host named {host.name}", 'Write its full name, or "*" for all.'
    index = PathIndex([(0, rule.paths or ())], loose=True)
    for path in rule.paths or ():
        text = unquote(path)
        if _REGEX.search(text):
            fix = "Write * within a segment, /** for all below, and a list for alternatives."
            yield f"{text} is not read as a regular expression", fix
        elif variable := _VARIABLE.search(text):
            fix = "Write * for any segment, or /** for all below."
            yield f"{variable[0]} in {text} matches only itself", fix
        elif _ends_like_a_prefix(path):
            # No pattern names a NUL, so only wildcards can match these segments.
            sample = text.rstrip("/").replace("*", "\0").split("/")[1:]
            if not index.match([*sample, "\0", "\0"]):
                wider = path.removesuffix("/*").rstrip("/") + "/**"
                yield f"this denies {path} itself, and nothing below it", f"Did you mean {wider}?"


def half_denied_repositories(policy: Policy, rule: Rule) -> Iterator[tuple[str, str]]:
    """Git servers take a repository's name with or without `.git`, so a deny needs both."""
    scheme, host, ports = rule.target
    if host.kind != "name":
        return
    port = 443 if rule.target.has_port(443) else ports[0][0]
    is_git = host.name in ("github.com", "gitlab.com")
    if not (is_git or "git" in policy.site(scheme or "https", host.name, port).rules.protocols):
        return
    for path in rule.paths or ():
        name = path.removesuffix("/**")
        if name == path or name.count("/") < 2 or "*" in name:
            continue
        other = name.removesuffix(".git") if name.endswith(".git") else f"{name}.git"
        fetch = Request(scheme or "https", host.name, port, "GET", other + REFS)
        push = fetch._replace(method="POST", path=other + PUSHING, actions=(GIT_HANDSHAKE,))
        meant = (each for each in (fetch, push) if rule.denies(set(each.methods), websocket=False))
        if any(policy.decide(each).allowed for each in meant):
            yield f"git reaches the same repository at {other}", f"Also deny {other}/**."


def _ends_like_a_prefix(path: str) -> bool:
    return path != "/" and path.endswith(("/", "*")) and not path.endswith(("**", ".*"))
