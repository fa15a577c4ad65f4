"""Compares how two policies treat requests that have one method and one reading of their path.

Both policies judge the same sample requests, with the code that the gate uses. `compare` adds
what these samples cannot show.
"""

from collections.abc import Hashable, Iterator
from itertools import product

from gatekeeper.policy.actions import Actions
from gatekeeper.policy.model import Request
from gatekeeper.policy.policy import Policy
from gatekeeper.review.changes import ChangeCollector, PolicyChange, UrlRules
from gatekeeper.review.request_samples import RequestSamples, RequestVariant


def diff(old: Policy, new: Policy) -> list[PolicyChange]:
    """Returns the changes, with the widenings first. Raises TooComplex rather than guess."""
    samples, changes = RequestSamples(old, new), ChangeCollector(old, new)
    for host in samples.hosts():
        changes.compare_dns(host)
        for sites in samples.sites(host):
            for before, after, method, variants in samples.requests(*sites):
                _compare_variants(samples, changes, before, after, method, variants)
    return changes.listed()


def _compare_variants(
    samples: RequestSamples,
    changes: ChangeCollector,
    before: UrlRules,
    after: UrlRules,
    method: str | None,
    variants: list[RequestVariant],
) -> None:
    site = before.site
    reported: set[Hashable] = set()
    pending, unread = variants[::-1], variants[0].actions
    while pending:
        variant = pending.pop()
        was, now = before.judge(method, *variant), after.judge(method, *variant)
        for permission in sorted(was.permissions ^ now.permissions):
            # If a plain request is newly allowed, its WebSocket needs no example of its own.
            change = (permission, permission in now.permissions)
            if any((change, simpler) in reported for simpler in _simpler(variant, unread)):
                continue
            reported.add((change, variant))
            request = Request(site.scheme, site.host, site.port, method, before.path, *variant)
            changes.add(permission, request, was, now)
            if variant.address and permission.kind == "request":
                alike = samples.resolved.take_alike(site, after.site, variant.address)
                pending += (variant._replace(address=address) for address in alike)


def _simpler(variant: RequestVariant, unread: Actions) -> Iterator[tuple[object, ...]]:
    """Yields the variant, and each variant that has only some of its properties."""
    websocket, foreign, address, actions = variant
    fewer = {actions, unread, *((action,) for action in actions)}
    return product({websocket, False}, {foreign, False}, {address, None}, fewer)
