"""The few lines that say, before the command starts, what it is given."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from gatekeeper.policy import Policy
from gatekeeper.policy.sources import SubscriptionLogin
from gatekeeper.sandbox.profiles.finding import ProfileFinding

_MOST_HOSTS = 6


def overview(
    base: Policy,
    whole: Policy,
    findings: Iterable[ProfileFinding],
    absent: Collection[str],
    home: Path | None,
) -> Iterator[str]:
    """`base` is the policy without what was discovered. `absent` names secrets without a value."""
    findings = list(findings)
    hosts = list(dict.fromkeys(str(rule.target.host) for rule in base.allow))
    if len(hosts) > _MOST_HOSTS:
        hosts[_MOST_HOSTS:] = [f"and {len(hosts) - _MOST_HOSTS} more"]
    allowed = [", ".join(hosts), *(finding.description for finding in findings)]
    yield f"allowed: {'; '.join(filter(None, allowed)) or 'nothing'}"
    if brokered := [name for name in whole.secrets if name not in absent]:
        yield f"brokered, so the sandbox has only a placeholder: {', '.join(brokered)}"
    if base.secrets and base.secrets.keys() <= {*absent}:
        keys = [
            name
            for name, secret in base.secrets.items()
            if not isinstance(secret.spec, SubscriptionLogin)
        ]
        ways = [f"export {' or '.join(keys)}"] if keys else []
        if len(keys) < len(base.secrets):
            ways.append(f"use `gatekeeper login {base.run.agent or 'PROFILE'}`")
        yield f"no key was found: {', or '.join(ways)}, and start again"
    if home:
        yield f"the home, with its history, is kept in {home}"
    yield from (note for finding in findings for note in finding.notes)
