"""Denies that are written as another tool would take them, and cover less here."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

from gatekeeper.policy.model import Rule
from gatekeeper.policy.paths import PathIndex

# `/**/.*` is a fair glob for dot files, and so is `name.*` for extensions.
_REGEX = re.compile(r"(?<!\*\*)/\.\*|\.\+|[|^]|\$$|\([^/]*[*+]\)")
_VARIABLE = re.compile(r"(?<=/)(?::\w+|<[^/]*>|\$[A-Z_]+(?=/|$)|(?:\.{3}|\u2026)$)")
_KEYWORDS = frozenset(
    {"all", "any", "everything", "default", "true", "yes", "private", "internet"}
    | {"get", "head", "post", "put", "patch", "delete", "http", "https", "tcp", "udp", "ssh"}
)


def narrow_deny(rule: Rule) -> Iterator[tuple[str, str]]:
    """Causes and fixes."""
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


def _ends_like_a_prefix(path: str) -> bool:
    return path != "/" and path.endswith(("/", "*")) and not path.endswith(("**", ".*"))
