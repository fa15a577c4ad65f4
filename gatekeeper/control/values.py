"""A handed-over value is bound to the places to which its secret could go when it was given."""

from collections.abc import Iterable

from gatekeeper.control.records import SandboxRecord
from gatekeeper.policy import Policy, Secret
from gatekeeper.policy.sources import OAuth2, takes_handed_over


def _destinations(secret: Secret) -> set[str]:
    found = set(map(str, secret.hosts))
    # A refresh token itself goes to the token endpoint, and never to the hosts.
    if isinstance(secret.spec, OAuth2):
        return {f"{host} through {secret.spec.url}" for host in found}
    return found


def bindings(policy: Policy, names: Iterable[str]) -> dict[str, tuple[str, ...]]:
    secrets = ((name, policy.secrets.get(name)) for name in names)
    return {
        name: tuple(sorted(_destinations(secret))) if secret and _takes_value(secret) else ()
        for name, secret in secrets
    }


def _takes_value(secret: Secret) -> bool:
    return takes_handed_over(secret.origin)


def usable_values(record: SandboxRecord, policy: Policy) -> dict[str, bytes]:
    """Leave out each value that this policy would send to a place for which it was not given.

    A value that was stored under schema 1 has no binding until the sandbox's next update.
    """
    bound, now = record.spec.value_hosts, bindings(policy, record.values)
    return {
        name: value
        for name, value in record.values.items()
        if name not in bound or set(now[name]) <= set(bound[name])
    }
