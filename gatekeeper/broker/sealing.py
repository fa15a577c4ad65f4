"""Seals a credential that an origin has issued, so that a sandbox can hold it but not read it.

    VISIBLE "gksealed" base64url(AES-SIV(standing, label, hidden part)) CHECK

VISIBLE is what clients look at: a prefix, or a JWT's header and claims. It is authenticated, as are
the sandbox and the secret. Nothing is stored, so any gate with the same key can open the value.
"""

import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterable, Iterator
from enum import IntEnum
from functools import cached_property
from hashlib import sha256
from typing import TYPE_CHECKING, NamedTuple

from gatekeeper.policy import Secret

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV

MARK = b"gksealed"

_WORDS = re.compile(rb"[\w.-]+").finditer
_JWT = re.compile(rb"(?:\w{1,48}_)??eyJ[\w-]++\.[\w-]++\.(?=[\w-]{22,}\Z)").match
# A prefix is lower-case words, such as sk-ant-oat01- or ya29., before enough that stays hidden.
_PREFIX = re.compile(rb"(?:[a-z]{2,8}\d{0,2}[-_.]){1,3}(?=.{22})").match
_CHECK_CHARACTERS = 4


class Standing(IntEnum):
    """Whose login the value stands for, as far as the request that got it shows."""

    OWN = 1  # The request presented one of the sandbox's secrets, and no other login.
    ANONYMOUS = 2
    FOREIGN = 3  # The request may have logged in to someone else's account.


class Seal(NamedTuple):
    """All that a sealed value says, apart from the real value."""

    secret: Secret
    standing: Standing
    label: bytes  # This is a cookie's name, or the client ID for which a token was issued.


def checksum(text: str) -> str:
    """Lets `verify`, which must stand alone, tell the gate's stand-ins from real keys."""
    return sha256(text[-18:].encode()).hexdigest()[:_CHECK_CHARACTERS]


def sealed_values(text: bytes) -> Iterator[bytes]:
    """Yields what claims to be a sealed value."""
    if MARK in text:
        yield from (word[0] for word in _WORDS(text) if MARK in word[0])


def binding(secret: Secret) -> bytes:
    """A sealed value stops working when any of these changes in the policy."""
    return "\0".join((secret.name, secret.source, *map(str, secret.hosts))).encode()


def derive_key(key: bytes, purpose: bytes, size: int) -> bytes:
    from cryptography.hazmat.primitives.hashes import SHA256
    from cryptography.hazmat.primitives.kdf.hkdf import HKDF

    return HKDF(SHA256(), size, None, purpose).derive(key)


class Sealer:
    """Seals and opens the values of one sandbox."""

    def __init__(self, key: bytes, owner: str, secrets: Iterable[Secret]) -> None:
        self._key, self._owner, self._secrets = key, owner, tuple(secrets)

    @cached_property
    def _cipher(self) -> "AESSIV":
        """AES-SIV needs no nonce, and gives a cookie that is set again the same sealed value."""
        from cryptography.hazmat.primitives.ciphers.aead import AESSIV

        purpose = b"sealed values\0" + self._owner.encode(errors="surrogateescape")
        return AESSIV(derive_key(self._key, purpose, 64))

    def seal(self, seal: Seal, value: bytes) -> bytes:
        """Neither the value nor the label may hold a NUL."""
        shape = _JWT(value) or _PREFIX(value)
        visible = shape[0] if shape and MARK not in shape[0] else b""
        plain = b"%c%b\0%b" % (seal.standing, seal.label, value[len(visible) :])
        # With the tag's 16 bytes this makes whole groups of base64, as a JWT's signature needs.
        plain += bytes(-(len(plain) + 16) % 3)
        return _text(visible, self._cipher.encrypt(plain, [binding(seal.secret), visible + MARK]))

    def open(self, text: bytes) -> tuple[Seal, bytes] | None:
        """Returns None for a value that was altered, or sealed for another sandbox or secret."""
        from cryptography.exceptions import InvalidTag

        visible, _, rest = text.partition(MARK)
        try:
            encrypted = urlsafe_b64decode(rest[:-_CHECK_CHARACTERS])
        except ValueError:
            return None
        for secret in self._secrets if _text(visible, encrypted) == text else ():
            try:
                plain = self._cipher.decrypt(encrypted, [binding(secret), visible + MARK])
            except InvalidTag:
                continue
            label, _, hidden = plain[1:].partition(b"\0")
            return Seal(secret, Standing(plain[0]), label), visible + hidden.rstrip(b"\0")
        return None


def _text(visible: bytes, encrypted: bytes) -> bytes:
    encoded = urlsafe_b64encode(encrypted)
    return visible + MARK + encoded + checksum(encoded.decode()).encode()
