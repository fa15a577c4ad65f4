"""The gate's certificate authority, and the short-lived leaves that it signs."""

import secrets
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple, Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from gatekeeper.policy import is_address
from gatekeeper.state import StateError, read_or_create

CA_LIFE = timedelta(days=3650)
LEAF_LIFE = timedelta(days=3)
# A sandbox resumed from a snapshot may have a clock that is behind.
_BACKDATE = timedelta(days=2)

SIGNING, NEXT, OLD = "ca-key.pem", "ca-next-key.pem", "ca-old.pem"
# A rotation moves a CA along these files, so reading them in this order misses none.
FILES = (NEXT, SIGNING, OLD)

_Key = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey


class Leaf(NamedTuple):
    chain_pem: bytes
    key_pem: bytes


def _key_pem(key: _Key) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def _draft(
    subject: x509.Name, key: _Key, now: datetime, life: timedelta, *, ca: bool
) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(
        digital_signature=True,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=ca,
        crl_sign=ca,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _BACKDATE)
        .not_valid_after(now + life)
        .add_extension(x509.BasicConstraints(ca=ca, path_length=0 if ca else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def fingerprint(certificate: x509.Certificate) -> str:
    return certificate.fingerprint(hashes.SHA256()).hex(":").upper()


def read_certificate(path: Path) -> x509.Certificate | None:
    try:
        return x509.load_pem_x509_certificate(path.read_bytes())
    except FileNotFoundError:
        return None
    except OSError as error:
        raise StateError(f"cannot use {path}: {error.strerror}") from None
    except ValueError:
        raise StateError(f"{path} holds no PEM certificate. Restore it, or delete it.") from None


def new_authority() -> bytes:
    key = ec.generate_private_key(ec.SECP256R1())
    # Each CA has a name of its own, so that a client can trust several gates at once.
    name = x509.Name(
        [x509.NameAttribute(NameOID.COMMON_NAME, f"Gatekeeper CA {secrets.token_hex(4)}")]
    )
    draft = _draft(name, key, datetime.now(UTC), CA_LIFE, ca=True).issuer_name(name)
    return _key_pem(key) + draft.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


class Authority:
    def __init__(self, pem: bytes, others: Sequence[x509.Certificate] = ()) -> None:
        """Raises ValueError unless `pem` holds a key and a CA that strict clients accept."""
        self.certificate = x509.load_pem_x509_certificate(pem)
        self.certificate_pem = self.certificate.public_bytes(serialization.Encoding.PEM)
        # A client that trusts only a company's root needs the intermediates that lead to it.
        self._intermediates = b"".join(
            each.public_bytes(serialization.Encoding.PEM)
            for each in x509.load_pem_x509_certificates(pem)
            if each.issuer != each.subject
        )
        # Sandboxes are told to trust these. During a rotation there are two.
        self.trusted = tuple(dict.fromkeys((self.certificate, *others)))
        key = serialization.load_pem_private_key(pem, None)
        if not isinstance(key, _Key) or key.public_key() != self.certificate.public_key():
            raise ValueError("the key is not the certificate's EC or RSA key")
        self._key = key
        extension = self.certificate.extensions.get_extension_for_class
        constraints = extension(x509.BasicConstraints)
        if not (constraints.critical and constraints.value.ca):
            raise ValueError("the certificate lacks critical CA basic constraints")
        if not extension(x509.KeyUsage).value.key_cert_sign:
            raise ValueError("the certificate may not sign certificates")
        self._identifier = x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(
            extension(x509.SubjectKeyIdentifier).value
        )
        if self.certificate.not_valid_after_utc < datetime.now(UTC):
            raise ValueError(f"it expired on {self.certificate.not_valid_after_utc:%Y-%m-%d}")

    @classmethod
    def open(cls, folder: Path) -> Self:
        coming = read_certificate(folder / NEXT) if folder.is_dir() else None
        path = folder / SIGNING
        pem = read_or_create(path, new_authority)
        try:
            return cls(pem, [other for other in (coming, read_certificate(folder / OLD)) if other])
        except (ValueError, TypeError, x509.ExtensionNotFound) as error:
            raise StateError(
                f"{path} is not a usable CA: {error}. Restore it, or delete it to get a new one, "
                "which every sandbox must then trust."
            ) from None

    @property
    def key_pem(self) -> bytes:
        """It certifies SSH host keys too. No SSH certificate can be read as an X.509 one."""
        return _key_pem(self._key)

    def issue(self, host: str, now: datetime) -> Leaf:
        key = ec.generate_private_key(ec.SECP256R1())
        name = x509.IPAddress(ip_address(host)) if is_address(host) else x509.DNSName(host)
        subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, host[-64:])])
        certificate = (
            _draft(subject, key, now, LEAF_LIFE, ca=False)
            .issuer_name(self.certificate.subject)
            .add_extension(x509.SubjectAlternativeName([name]), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .add_extension(self._identifier, critical=False)
            .sign(self._key, hashes.SHA256())
        )
        chain = certificate.public_bytes(serialization.Encoding.PEM) + self._intermediates
        return Leaf(chain, _key_pem(key))
