"""Writes an imported policy as YAML, with those of its secrets that load."""

from collections.abc import Sequence

from gatekeeper.policy.errors import PolicyError
from gatekeeper.policy.loading.conflicts import overlaps
from gatekeeper.policy.loading.loader import loads
from gatekeeper.policy.policy import Policy
from gatekeeper.policy.render import entry as render
from gatekeeper.policy.render import flow
from gatekeeper.translate.model import (
    Dialect,
    Loss,
    VendorSecret,
)
from gatekeeper.translate.ranges import sample_host

_NAME = "the imported policy"


def write_policy(
    dialect: Dialect, policy: Policy, credentials: Sequence[VendorSecret]
) -> tuple[str, list[VendorSecret], list[Loss]]:
    """Returns the policy's text, the secrets that load, and a loss for each other secret."""
    lines = [f"# Imported from {dialect.title}. Review it, and add tests.", "version: 1"]
    for key, rules in (("allow", policy.allow), ("deny", policy.deny)):
        listed = [f"  - {flow(render(rule, deny=key == 'deny'))}" for rule in rules]
        lines += ["", f"{key}:", *listed] if listed else []

    def lost(credential: VendorSecret, cause: str) -> Loss:
        example = f"GET https://{sample_host(credential.hosts[0])}/"
        return Loss("secret", credential.where, f"left out: {cause}", example)

    kept, shadowed = _merge(credentials)
    losses = [lost(each, "a narrower host has headers of its own") for each in shadowed]
    while True:
        # Each secret has its own line, so that a problem's line tells which one was refused.
        by_line = {f"{_NAME}:{n}": each for n, each in enumerate(kept, len(lines) + 3)}
        secrets = ["", "secrets:", *map(_secret_line, kept)] if kept else []
        text = "\n".join([*lines, *secrets, ""])
        try:
            loads(text, _NAME)
        except PolicyError as error:
            bad = {by_line[p.where]: p.cause for p in error.problems if p.where in by_line}
            if not bad:
                raise
            losses += [lost(credential, cause) for credential, cause in bad.items()]
            kept = [each for each in kept if each not in bad]
        else:
            return text, kept, losses


def _merge(credentials: Sequence[VendorSecret]) -> tuple[list[VendorSecret], list[VendorSecret]]:
    """Merges secrets of the same name and use. Those that would reach more hosts come second."""
    injected = [(host, (host, each)) for each in credentials if each.inject for host in each.hosts]
    shadowed = {
        each: None for narrower, (host, each), _ in overlaps(injected, injected) if narrower != host
    }
    merged: dict[VendorSecret, VendorSecret] = {}
    uses: dict[str, int] = {}
    for each in credentials:
        use = each._replace(hosts=(), where="")
        if each in shadowed:
            continue
        if known := merged.get(use):
            merged[use] = known._replace(hosts=tuple(dict.fromkeys(known.hosts + each.hosts)))
        else:
            count = uses[each.name] = uses.get(each.name, 0) + 1
            merged[use] = each._replace(name=f"{each.name}_{count}") if count > 1 else each
    return list(merged.values()), list(shadowed)


def _secret_line(credential: VendorSecret) -> str:
    fields = {
        "from": f"env:{credential.name}",
        "hosts": list(map(str, credential.hosts)),
        "methods": sorted(credential.methods or ()),
        "paths": list(credential.paths or ()),
        "inject": credential.inject and credential.inject._asdict(),
    }
    return f"  {flow(credential.name)}: {flow({k: v for k, v in fields.items() if v})}"
