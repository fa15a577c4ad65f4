"""Gets the real values that a policy uses, so that copies of them can be found before the start."""

import asyncio
import os
from collections.abc import Mapping
from dataclasses import replace

from gatekeeper.broker.aws_keys import login_in
from gatekeeper.broker.placeholders import key_id
from gatekeeper.broker.sources import Pending, Unavailable, plain
from gatekeeper.broker.store import SecretStore
from gatekeeper.identity import SandboxIdentity
from gatekeeper.policy import Policy, Secret
from gatekeeper.policy.sources import AwsKeys, AwsSecret, Command, Origin, VaultPath, walk
from gatekeeper.sandbox.host import SetupError

# The other services make a new value on each call, so no file can hold a copy of it yet.
_STORED = (Command, VaultPath, AwsSecret)

type FetchedValues = Mapping[Origin, bytes]


def sources_to_fetch(policy: Policy) -> list[Secret]:
    """Returns a secret for each command or service that holds a value, however deep it lies."""
    return [
        replace(secret, source=str(origin), spec=origin, signs=False)
        for secret in policy.secrets.values()
        for origin in walk(secret.origin)
        if isinstance(origin, _STORED)
    ]


async def fetch_values(store: SecretStore, sandbox: SandboxIdentity) -> FetchedValues:
    """The store keeps what it fetches, so the gate does not ask for it again."""

    async def fetch(secret: Secret) -> tuple[Origin, bytes] | None:
        while True:
            try:
                return secret.origin, store.value(sandbox, secret)
            except Pending as pending:
                await asyncio.wait([pending.done])
            except Unavailable as error:
                if secret.optional:
                    return None
                raise SetupError(
                    f"{secret.where}: secret {secret.name} has no value: {error}"
                ) from None

    return dict(filter(None, await asyncio.gather(*map(fetch, sources_to_fetch(sandbox.policy)))))


def real_values(secret: Secret, fetched: FetchedValues) -> list[bytes]:
    """Returns the secret's value, and the values with which its source logs in."""
    origins: list[Origin] = [f"env:{v}" for v in secret.source_variables if not v.endswith("_FILE")]
    origins += [f"file:{path}" for path in secret.source_files]
    origins += [origin for origin in walk(secret.origin) if isinstance(origin, _STORED)]
    values = [value for origin in origins for value in _values_of(origin, fetched)]
    return values + [part for part in _aws_login(secret, fetched)[1:] if part]


def placeholders_by_value(
    secret: Secret, placeholder: str, fetched: FetchedValues
) -> dict[bytes, str]:
    """Maps each real value to the text that works in its place."""
    if login := _aws_login(secret, fetched):
        return {login[0]: key_id(placeholder), login[1]: placeholder}
    texts = {secret.origin: placeholder}
    if isinstance(spec := secret.spec, AwsKeys):
        texts = {spec.key_id: key_id(placeholder), spec.secret_key: placeholder}
    return {value: text for origin, text in texts.items() for value in _values_of(origin, fetched)}


def _aws_login(secret: Secret, fetched: FetchedValues) -> tuple[bytes, ...]:
    """Returns the key id, secret key and session token of a login that is one JSON document."""
    values = _values_of(secret.origin, fetched) if secret.signs else ()
    try:
        return login_in(values[0]) if values else ()
    except Unavailable:
        return ()


def _values_of(origin: Origin, fetched: FetchedValues) -> tuple[bytes, ...]:
    if not isinstance(origin, str):
        return (fetched[origin],) if origin in fetched else ()
    # Only a regular file is read, because reading a pipe would drain it.
    if origin.startswith("env:") or os.path.isfile(origin.removeprefix("file:")):
        return plain(origin).known()
    return ()
