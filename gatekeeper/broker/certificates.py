"""A client certificate. As a secret's value it is one PEM text, so its parts change together."""

import re
from base64 import b64encode
from contextlib import suppress
from functools import lru_cache
from hashlib import sha256
from itertools import groupby
from time import time

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat

from gatekeeper.broker.sources import Unavailable

_KEY_BODY = re.compile(rb"PRIVATE KEY-----\s+([^-]+)").search
_SHORTEST_LINE = 16


class ClientCertificate:
    def __init__(self, value: bytes) -> None:
        """The key and the certificates may come in any order."""
        try:
            # OpenSSL checks the key when it loads it, and the check here would take 50 ms.
            key = serialization.load_pem_private_key(
                value, None, unsafe_skip_rsa_key_validation=True
            )
            chain = x509.load_pem_x509_certificates(value)
            public = key.public_key()
            leaf = next((each for each in chain if each.public_key() == public), None)
        except TypeError:
            raise Unavailable("its key has a passphrase; remove it with `openssl pkey`") from None
        except (ValueError, UnsupportedAlgorithm):
            raise Unavailable("in: tls needs a certificate and its key in one PEM text") from None
        if leaf is None:
            raise Unavailable("its key belongs to none of its certificates")
        self._leaf = leaf
        self._valid = leaf.not_valid_before_utc.timestamp(), leaf.not_valid_after_utc.timestamp()
        ordered = (leaf, *(each for each in chain if each is not leaf))
        self.chain_pem = b"".join(each.public_bytes(Encoding.PEM) for each in ordered)
        self.key_pem = key.private_bytes(
            Encoding.PEM, PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        self.fingerprint = sha256(self.chain_pem).digest()
        self.private_text = _private_text(
            value, public.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
        )

    def check_dates(self) -> None:
        start, end = self._valid
        if not start <= time() <= end:
            leaf = self._leaf
            span = f"{leaf.not_valid_before_utc:%F %R} to {leaf.not_valid_after_utc:%F %R} UTC"
            raise Unavailable(f"its certificate is valid only from {span}")


def _private_text(value: bytes, public_key: bytes) -> bytes:
    """Returns the longest run of the key's lines that the certificate does not have too."""
    public = b" ".join(b64encode(bytes(shift) + public_key) for shift in range(3))
    lines = body[1].split() if (body := _KEY_BODY(value)) else []
    runs = groupby(lines, lambda line: len(line) >= _SHORTEST_LINE and line[:-4] not in public)
    return max((b"\n".join(run) for private, run in runs if private), key=len, default=b"")


certificate_in = lru_cache(1024)(ClientCertificate)


def private_parts(values: tuple[bytes, ...]) -> tuple[bytes, ...]:
    """Returns what a response must not show. A certificate is no secret, and origins echo it."""
    found = []
    for value in values:
        with suppress(Unavailable):
            found.append(certificate_in(value).private_text)
    return tuple(filter(None, found))
