"""Placeholders are derived, not stored, so they survive restarts and rotation."""

import hashlib
import hmac
import re
import string
from base64 import b32encode, urlsafe_b64encode
from collections.abc import Iterable
from urllib.parse import unquote_to_bytes

from gatekeeper.broker.sealing import Sealer, checksum
from gatekeeper.policy import Secret
from gatekeeper.policy.positions import CREDENTIAL_HEADERS, cgi_name
from gatekeeper.policy.shapes import HEX, alphabets

# Letters and digits need no escaping in any position, and pass most clients' shape checks.
_ALPHABET = string.ascii_letters + string.digits
_DEFAULT_CHARACTERS = 36
_AWS_CHARACTERS = 40
# This makes whole groups of base64, so that strict decoders take it for a signature.
_JWT_CHARACTERS = 44
_JWT_HEADER = '{"alg":"RS256","typ":"JWT"}'
_NEVER_ESCAPED = (_ALPHABET + "_.-").encode()


def placeholder(key: bytes, sandbox: str, secret: Secret) -> str:
    seed = hmac.digest(key, f"{sandbox}\0{secret.name}".encode(), "sha256")
    if secret.shape:
        return _fill(alphabets(secret.shape), seed)
    prefix, count = _shape(secret)
    noise = hashlib.shake_256(seed).digest(count - 4)
    text = "".join(_ALPHABET[byte % len(_ALPHABET)] for byte in noise)
    return prefix + text + checksum(text)


def _fill(places: list[str], seed: bytes) -> str:
    """The checksum ends the placeholder, if the shape has room for it there."""
    noise = hashlib.shake_256(seed).digest(len(places))
    text = "".join(each[byte % len(each)] for each, byte in zip(places, noise, strict=True))
    has_room = all(set(HEX) <= set(each) for each in places[-4:])
    return text[:-4] + checksum(text[:-4]) if has_room else text


def _in_any_spelling(placeholder: bytes) -> bytes:
    """Clients differ in which marks they percent-encode, and a query reads a bare + as a space."""
    pattern = b""
    for byte in placeholder:
        plain = b"[+ ]" if byte == ord("+") else re.escape(bytes([byte]))
        pattern += plain if byte in _NEVER_ESCAPED else b"(?:%b|(?i:%%%02x))" % (plain, byte)
    return pattern


def is_placeholder(text: str) -> bool:
    return text[-4:] == checksum(text[:-4])


def _shape(secret: Secret) -> tuple[str, int]:
    """Return the placeholder's fixed start, and how many characters follow."""
    if secret.signs:
        return "", _AWS_CHARACTERS
    if secret.claims:
        parts = (urlsafe_b64encode(text.encode()) for text in (_JWT_HEADER, secret.claims, ""))
        return secret.prefix + b".".join(parts).decode().replace("=", ""), _JWT_CHARACTERS
    if secret.length:
        return secret.prefix, secret.length - len(secret.prefix)
    return secret.prefix or "gk_", _DEFAULT_CHARACTERS


def key_id(placeholder: str) -> str:
    """The access key ID that goes with an AWS secret's placeholder.

    It has the shape of one, but a prefix that AWS does not issue, so no scanner takes it for real.
    """
    return "AKGK" + b32encode(hashlib.sha256(placeholder.encode()).digest()[:10]).decode()


class Keyring:
    """One sandbox's placeholders, and the positions that its secrets declare."""

    def __init__(
        self, key: bytes, sandbox: str, secrets: Iterable[Secret], project: str = ""
    ) -> None:
        self.secrets = {placeholder(key, sandbox, secret).encode(): secret for secret in secrets}
        self.sealer = Sealer(key, f"{sandbox}\0{project}", self.secrets.values())
        self.pattern = re.compile(b"|".join(map(_in_any_spelling, self.secrets)) or b"(?!)")
        positions = [place for secret in self.secrets.values() for place in secret.positions]
        headers = [p.name for p in positions if p.kind == "header"]
        headers += [secret.inject.header for secret in self.secrets.values() if secret.inject]
        self.credential_headers = CREDENTIAL_HEADERS.union(map(cgi_name, headers))
        self.query_keys = frozenset(p.name.encode() for p in positions if p.kind == "query")
        self.in_path = any(p.kind == "path" for p in positions)
        self.in_body = any(p.kind in ("form", "json") for p in positions)
        self.signers = {
            key_id(text.decode()).encode(): secret
            for text, secret in self.secrets.items()
            if secret.signs
        }

    def secret_of(self, found: bytes) -> Secret:
        """Takes a match of `pattern`."""
        return self.secrets.get(found) or self.secrets[unquote_to_bytes(found).replace(b" ", b"+")]
