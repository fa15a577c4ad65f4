"""Sets git's proxy through variables, and offers each placeholder at its secret's hosts alone.

This is a convenience: the gate enforces a secret's scope whatever git sends.
"""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping

from gatekeeper.policy import Position, Secret, Target, format_authority

# GitHub asks for this name with an app's token. With other tokens, forges take any name.
USER = "x-access-token"
# Git's `*` stands for one label and it has no port ranges, so both are listed up to these bounds.
WILDCARD_DEPTH = 3
RANGE_PORTS = 16

# This matches what follows a repository's path in a pattern: a wildcard, or a git endpoint.
_TAIL = re.compile(r"/([^/]*\*|info/(refs|lfs)\b|git-(upload|receive)-pack$|$).*")


def git_variables(
    secrets: Iterable[Secret], placeholders: Mapping[str, str], proxy_url: str | None
) -> dict[str, str]:
    """`proxy_url` replaces the user's http.proxy, which would override HTTPS_PROXY."""
    settings = [("http.proxy", proxy_url)] if proxy_url else []
    settings += _settings(secrets, placeholders)
    found = {"GIT_CONFIG_COUNT": str(len(settings))} if settings else {}
    for index, (key, value) in enumerate(settings):
        found[f"GIT_CONFIG_KEY_{index}"] = key
        found[f"GIT_CONFIG_VALUE_{index}"] = value
    return found


def _settings(
    secrets: Iterable[Secret], placeholders: Mapping[str, str]
) -> Iterator[tuple[str, str]]:
    offers: dict[tuple[str, str], Secret] = {}
    # Where two secrets fit, the first is offered, unless its methods are too few for git.
    for secret in sorted(filter(_goes_in_basic, secrets), key=_lacks_methods):
        for target in secret.hosts:
            for origin in _origins(target):
                for pattern in secret.paths or ("",):
                    offers.setdefault((origin, _TAIL.sub("", pattern, count=1)), secret)
    # The last setting that matches wins, so the narrowest come last.
    for origin, path in sorted(offers, key=lambda offer: (len(offer[1]), "*" not in offer[0])):
        section = f"credential.{origin}{path}"
        yield f"{section}.username", USER
        # An empty helper drops the user's own, which would offer a real key or store this one.
        yield f"{section}.helper", ""
        # Git appends the action as an argument, which `true` ignores.
        answer = shlex.quote(f"password={placeholders[offers[origin, path].name]}")
        yield f"{section}.helper", f"!echo {answer}; true"
        if path:
            yield f"credential.{origin}.useHttpPath", "true"  # LFS would otherwise omit the path.


def _goes_in_basic(secret: Secret) -> bool:
    if secret.hosts[0].scheme != "https":
        return False
    return not secret.positions or Position("header", "authorization") in secret.positions


def _lacks_methods(secret: Secret) -> bool:
    return secret.methods is not None and not secret.methods >= {"GET", "POST"}


def _origins(target: Target) -> Iterator[str]:
    first = 1 if target.host.kind == "subdomains" else 0
    last = 0 if target.host.is_single else WILDCARD_DEPTH
    for depth in range(first, last + 1):
        for low, high in target.ports:
            for port in range(low, high + 1)[:RANGE_PORTS]:
                authority = format_authority("*." * depth + target.host.name, port)
                yield "https://" + authority.removesuffix(":443")
