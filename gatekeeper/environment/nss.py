"""Writes an NSS certificate database, which is where Chromium looks for roots of the user's.

NSS keeps each PKCS #11 object as a row, with a column for each attribute. Writing the rows here
spares users `certutil`, which few have installed. NSS makes the database's other files itself.
"""

import sqlite3
from collections.abc import Iterable
from contextlib import closing
from enum import IntEnum

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding

DATABASE = "cert9.db"


class _Attribute(IntEnum):
    """These are the CKA_ constants of PKCS #11, and of NSS's pkcs11n.h."""

    CLASS = 0x0
    TOKEN = 0x1
    PRIVATE = 0x2
    LABEL = 0x3
    VALUE = 0x11
    CERTIFICATE_TYPE = 0x80
    ISSUER = 0x81
    SERIAL_NUMBER = 0x82
    SUBJECT = 0x101
    ID = 0x102
    TRUST_SERVER_AUTH = 0xCE536358
    TRUST_CLIENT_AUTH = 0xCE536359
    TRUST_CODE_SIGNING = 0xCE53635A
    TRUST_EMAIL_PROTECTION = 0xCE53635B
    TRUST_STEP_UP_APPROVED = 0xCE536360
    CERT_SHA1_HASH = 0xCE5363B4


_X509, _CERTIFICATE, _TRUST = (n.to_bytes(4) for n in (0, 1, 0xCE534353))
_TRUSTED_DELEGATOR, _MUST_VERIFY = (n.to_bytes(4) for n in (0xCE534352, 0xCE534353))
_TRUE, _FALSE = b"\1", b"\0"


def nss_database(roots: Iterable[x509.Certificate]) -> bytes:
    """Returns a database that trusts the roots to identify servers."""
    objects = [each for root in roots for each in _objects(root)]
    columns = ", ".join(f"a{attribute:x}" for attribute in _Attribute)
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(f"CREATE TABLE nssPublic (id PRIMARY KEY UNIQUE, {columns})")
        database.executemany(
            f"INSERT INTO nssPublic VALUES (?{', ?' * len(_Attribute)})",
            [(n, *map(each.get, _Attribute)) for n, each in enumerate(objects, 1)],
        )
        database.commit()
        return database.serialize()


def _objects(root: x509.Certificate) -> list[dict[_Attribute, bytes]]:
    serial = root.serial_number.to_bytes(root.serial_number.bit_length() // 8 + 1, signed=True)
    digest = root.fingerprint(hashes.SHA1())
    shared = {
        _Attribute.TOKEN: _TRUE,
        _Attribute.PRIVATE: _FALSE,
        _Attribute.LABEL: f"gatekeeper {digest.hex()[:8]}".encode(),
        _Attribute.ISSUER: root.issuer.public_bytes(),
        _Attribute.SERIAL_NUMBER: bytes([2, len(serial)]) + serial,  # It is a DER integer.
    }
    certificate = {
        _Attribute.CLASS: _CERTIFICATE,
        _Attribute.CERTIFICATE_TYPE: _X509,
        _Attribute.VALUE: root.public_bytes(Encoding.DER),
        _Attribute.SUBJECT: root.subject.public_bytes(),
        _Attribute.ID: digest,
    }
    trust = {
        _Attribute.CLASS: _TRUST,
        _Attribute.CERT_SHA1_HASH: digest,
        _Attribute.TRUST_SERVER_AUTH: _TRUSTED_DELEGATOR,
        _Attribute.TRUST_CLIENT_AUTH: _MUST_VERIFY,
        _Attribute.TRUST_CODE_SIGNING: _MUST_VERIFY,
        _Attribute.TRUST_EMAIL_PROTECTION: _MUST_VERIFY,
        _Attribute.TRUST_STEP_UP_APPROVED: _FALSE,
    }
    return [shared | certificate, shared | trust]
