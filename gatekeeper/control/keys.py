"""Derives tokens and encrypts values, so that a copy of the database yields no credential."""

import hmac
import os

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_NONCE_BYTES = 12


class StoreKey:
    def __init__(self, key: bytes) -> None:
        self._key = key

    def _derive(self, purpose: str, data: bytes) -> bytes:
        return hmac.digest(self._key, purpose.encode() + b"\0" + data, "sha256")

    def token(self, uid: str) -> str:
        """It is derived, so that a repeated `create` can return what is stored only as a hash."""
        return "gks_" + self._derive("token", uid.encode()).hex()

    def digest(self, data: bytes) -> str:
        """The digest is keyed, because `data` may hold a secret that could be guessed."""
        return self._derive("digest", data).hex()

    def _cipher(self, uid: str) -> AESGCM:
        # Each sandbox has its own key, so values that are copied to another's row do not decrypt.
        return AESGCM(self._derive("values", uid.encode()))

    def seal(self, uid: str, values: dict[str, bytes]) -> bytes:
        if not values:
            return b""
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher(uid).encrypt(nonce, msgspec.msgpack.encode(values), None)

    def unseal(self, uid: str, sealed: bytes) -> dict[str, bytes]:
        """A damaged row costs its own sandbox its values, and the other sandboxes nothing."""
        if not sealed:
            return {}
        try:
            plain = self._cipher(uid).decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None)
        except (InvalidTag, ValueError):
            return {}
        return msgspec.msgpack.decode(plain, type=dict[str, bytes])
