"""Derives targets from a policy: requests just outside each rule, which it must refuse.

Only safe methods are used, and only names that the policy writes out, or their subdomains.
Addresses are left alone, since a denied range may be one that nobody should touch.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

from gatekeeper.policy import Policy, Request, Rule, is_address
from gatekeeper.verify.options import MAX_URLS, SAFE_METHODS

_MARK = "gatekeeper-verify"


def derive(policy: Policy) -> tuple[list[str], list[str]]:
    """Returns requests that must be refused, and at most one that must answer, as "METHOD URL".

    It stops as soon as there are more than a run takes.
    """
    tested = (test.request for test in policy.tests)
    denied: dict[str, None] = {}
    controls: list[str] = []
    for request in filter(_is_safe, chain(tested, *map(_around, (*policy.allow, *policy.deny)))):
        text = f"{request.method} {request.url}"
        if not policy.decide(request).allowed:
            denied[text] = None
            if len(denied) > MAX_URLS:
                break
        elif not controls and _MARK not in text:  # A made-up name need not exist.
            controls.append(text)
    return list(denied), controls


def _is_safe(request: Request) -> bool:
    return (
        request.method in SAFE_METHODS
        and request.scheme != "tcp"
        and not (request.websocket or request.foreign or request.address)
        and not is_address(request.host)
    )


def _around(rule: Rule) -> Iterator[Request]:
    """Yields requests inside the rule, and one step beyond each of its limits."""
    target, pattern = rule.target, rule.target.host
    if pattern.kind in ("any", "network") or target.scheme not in (None, "http", "https"):
        return
    scheme, subdomain = target.scheme or "https", f"{_MARK}.{pattern.name}"
    port = 443 if target.has_port(443) else target.ports[0][0]
    method = next((m for m in SAFE_METHODS if m in (rule.methods or ())), "HEAD")
    paths = [path.replace("**", _MARK).replace("*", _MARK) for path in rule.paths or ("/",)]
    host = subdomain if pattern.kind == "subdomains" else pattern.name
    inside = Request(scheme, host, port, method, paths[0])

    yield from (inside._replace(path=path) for path in paths)
    yield inside._replace(host=pattern.name if host == subdomain else subdomain)
    yield inside._replace(port=8443 if port != 8443 else 443)
    if scheme == "https":
        yield inside._replace(scheme="http", port=80)
    if rule.methods is not None:
        yield from (inside._replace(method=other) for other in SAFE_METHODS)
    if rule.paths is not None:
        yield inside._replace(path=f"/{_MARK}")
        yield inside._replace(path=inside.path + "/.." * inside.path.count("/") + f"/{_MARK}")
