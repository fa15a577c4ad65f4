"""Seals a credential that an origin has issued, so that a sandbox can hold it but not read it.

    VISIBLE "gksealed" base64url(AES-SIV(standing, secret, label, hidden part)) CHECK

VISIBLE is what clients look at: a prefix, or a JWT's header and claims. It is authenticated. Each
sandbox has a key of its own, and nothing is stored, so any gate with the state folder opens it.
"""

import re
import zlib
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
_BINDING_BYTES = 12
_LABEL_AT = 1 + _BINDING_BYTES
_IS_COOKIE, _IS_PACKED = 0x80, 0x40  # These share a byte with the standing.
_PACK_ABOVE = 2800  # Clients drop a cookie of over 4,096 bytes, which base64 would make of more.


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
    is_cookie: bool = False


def checksum(text: str) -> str:
    """Lets `verify`, which must stand alone, tell the gate's sealed values from real keys."""
    return sha256(text[-18:].encode()).hexdigest()[:_CHECK_CHARACTERS]


def sealed_values(text: bytes) -> Iterator[bytes]:
    """Yields what claims to be a sealed value."""
    if MARK in text:
        yield from (word[0] for word in _WORDS(text) if MARK in word[0])


def binding(secret: Secret) -> bytes:
    """A sealed value stops working when any of these changes in the policy."""
    text = "\0".join((secret.name, secret.source, *map(str, secret.hosts)))
    return sha256(text.encode(errors="surrogateescape")).digest()[:_BINDING_BYTES]


class Sealer:
    """Seals and opens the values of one sandbox."""

    def __init__(self, key: bytes, owner: str, secrets: Iterable[Secret]) -> None:
        self._key, self._owner, self._secrets = key, owner, tuple(secrets)

    @cached_property
    def _cipher(self) -> "AESSIV":
        """AES-SIV needs no nonce, and gives a cookie that is set again the same sealed value."""
        from cryptography.hazmat.primitives.ciphers.aead import AESSIV
        from cryptography.hazmat.primitives.hashes import SHA256
        from cryptography.hazmat.primitives.kdf.hkdf import HKDF

        purpose = b"sealed values\0" + self._owner.encode(errors="surrogateescape")
        return AESSIV(HKDF(SHA256(), 64, None, purpose).derive(self._key))

    @cached_property
    def _by_binding(self) -> dict[bytes, Secret]:
        return {binding(secret): secret for secret in self._secrets}

    def seal(self, seal: Seal, value: bytes) -> bytes:
        """Neither the value nor the label may hold a NUL."""
        shape = _JWT(value) or _PREFIX(value)
        visible = shape[0] if shape and MARK not in shape[0] else b""
        hidden, flags = value[len(visible) :], _IS_COOKIE if seal.is_cookie else 0
        if seal.is_cookie and len(hidden) > _PACK_ABOVE:
            # Without matching of repeats, the length cannot confirm a guess at a part of it.
            packer = zlib.compressobj(wbits=-15, strategy=zlib.Z_HUFFMAN_ONLY)
            hidden, flags = packer.compress(hidden) + packer.flush(), flags | _IS_PACKED
        plain = b"%c%b%b\0%b" % (flags | seal.standing, binding(seal.secret), seal.label, hidden)
        # With the tag's 16 bytes this makes whole groups of base64, as a JWT's signature needs.
        plain += bytes(-(len(plain) + 16) % 3)
        return _text(visible, self._cipher.encrypt(plain, [visible + MARK]))

    def open(self, text: bytes) -> tuple[Seal, bytes] | None:
        """Returns None unless the value is authentic, and its secret is still as it was."""
        plain = self._decrypt(text)
        if plain is None or (secret := self._by_binding.get(plain[1:_LABEL_AT])) is None:
            return None
        label, _, hidden = plain[_LABEL_AT:].partition(b"\0")
        hidden = zlib.decompress(hidden, -15) if plain[0] & _IS_PACKED else hidden.rstrip(b"\0")
        standing = Standing(plain[0] & ~(_IS_COOKIE | _IS_PACKED))
        seal = Seal(secret, standing, label, bool(plain[0] & _IS_COOKIE))
        return seal, text.partition(MARK)[0] + hidden

    def is_authentic(self, text: bytes) -> bool:
        """Says whether it was sealed for this sandbox, and has not been altered."""
        return self._decrypt(text) is not None

    def _decrypt(self, text: bytes) -> bytes | None:
        from cryptography.exceptions import InvalidTag

        visible, _, rest = text.partition(MARK)
        try:
            encrypted = urlsafe_b64decode(rest[:-_CHECK_CHARACTERS])
            is_canonical = _text(visible, encrypted) == text
            return self._cipher.decrypt(encrypted, [visible + MARK]) if is_canonical else None
        except (ValueError, InvalidTag):
            return None


def _text(visible: bytes, encrypted: bytes) -> bytes:
    encoded = urlsafe_b64encode(encrypted)
    return visible + MARK + encoded + checksum(encoded.decode()).encode()
