"""An AWS login. As a secret's value it is one JSON object, so that its parts change together."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from gatekeeper.broker.fetched import json_object
from gatekeeper.broker.sources import Source, Unavailable

# Each part has our name, that of a `credential_process`, and that of Vault's AWS engine.
_NAMES = (
    ("key_id", "AccessKeyId", "access_key"),
    ("secret_key", "SecretAccessKey"),
    ("session_token", "SessionToken", "security_token"),
)
_FITS = re.compile(r"[\w.@+=-]+\n[^\n]+\n[!-~]*", re.ASCII).fullmatch


class AwsLogin(NamedTuple):
    key_id: bytes
    secret_key: bytes
    session_token: bytes  # This may be empty.


@lru_cache(1024)
def login_in(value: bytes) -> AwsLogin:
    document = json_object(value, "aws: has no key_id:, and the value")
    document = document.get("Credentials", document)  # STS nests the login under this key.
    found = document if isinstance(document, dict) else {}
    parts = [str(next(filter(None, map(found.get, names)), "")) for names in _NAMES]
    if not _FITS("\n".join(parts)):
        raise Unavailable("the AWS login lacks a well-formed AccessKeyId or SecretAccessKey")
    return AwsLogin(*(part.encode(errors="replace") for part in parts))


@lru_cache(1024)
def confidential(values: tuple[bytes, ...]) -> tuple[bytes, ...]:
    """Return what a response must not show. A key ID is no secret, and S3's logs hold it."""
    found: list[bytes] = []
    for value in values:
        with suppress(Unavailable):
            found += filter(None, login_in(value)[1:])
    return tuple(found)


def forget_logins() -> None:
    """Empties the two caches above, so that no key outlives its policy or its sandbox."""
    login_in.cache_clear()
    confidential.cache_clear()


class AssembledLogin(Source):
    """A login whose parts have a source each."""

    def __init__(self, inputs: Mapping[str, Source]) -> None:
        self._inputs = inputs
        self._parts: list[bytes] = []

    def current(self) -> bytes:
        self._assemble([source.current() for source in self._inputs.values()])
        return self.seen[0]

    def known(self, fetch: bool = False) -> tuple[bytes, ...]:
        known = [source.known(fetch) for source in self._inputs.values()]
        if all(known):
            self._assemble([values[0] for values in known])
        return self.seen

    def check(self) -> None:
        for source in self._inputs.values():
            source.check()

    def _assemble(self, parts: list[bytes]) -> None:
        if parts != self._parts:
            texts = (part.decode(errors="replace") for part in parts)
            self._remember(json.dumps(dict(zip(self._inputs, texts, strict=True))).encode())
            self._parts = parts
