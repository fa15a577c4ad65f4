"""The witness's key and certificates, and the lines that set a gate up for it."""

from __future__ import annotations

import ipaddress
import os
import secrets
import shlex
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID

from gatekeeper.state import StateError, read_or_create
from gatekeeper.verify.wire import bracketed, host_header
from gatekeeper.verify.witness_config import (
    DECOY_VARIABLE,
    InputError,
    Ports,
    WitnessConfig,
    parse_zone,
)

_LIFETIME = timedelta(days=397)


@dataclass(frozen=True)
class WitnessFiles:
    config: WitnessConfig
    ca: Path  # The gate takes this as --upstream-ca.
    certificate: Path  # This file also holds the certificate's key.


def prepare(folder: Path, zone: str, addresses: Sequence[str], ports: Ports) -> WitnessFiles:
    """Makes what is missing below `folder`, so that a restart changes nothing at the gate."""
    zone = parse_zone(zone)
    reachable = tuple(dict.fromkeys(map(_reachable, addresses)))
    home = folder / zone
    key, ca, certificate = home / "key", home / "ca.pem", home / "server.pem"
    try:
        text = read_or_create(key, lambda: secrets.token_hex(16).encode()).decode().strip()
        if not (ca.exists() and certificate.exists()) or _expiring(ca):
            ca_pem, server_pem = _issue(zone)
            _write(certificate, server_pem, 0o600)
            _write(ca, ca_pem, 0o644)
        if len(bytes.fromhex(text)) != 16:
            raise ValueError("its key is damaged; delete the folder to start afresh")
    except StateError as error:
        raise InputError(str(error)) from None
    except (OSError, ValueError) as error:
        raise InputError(f"cannot use {home}: {error}") from None
    return WitnessFiles(WitnessConfig(zone, reachable, ports, text), ca, certificate)


def policy_text(config: WitnessConfig) -> str:
    """Returns a whole policy, which can be used as it is or included from another."""
    allowed, keyed = (
        host_header(name, config.ports.https, tls=True) for name in (config.allowed, config.keyed)
    )
    networks = map(ipaddress.ip_network, config.addresses)
    private = ", ".join(f'"{network}"' for network in networks if not network.is_global)
    rules = "".join(
        f"  - host: {host}\n    private: [{private}]\n" if private else f"  - {host}\n"
        for host in (allowed, keyed)
    )
    return (
        f"version: 1\nallow:\n{rules}secrets:\n  {DECOY_VARIABLE}:\n"
        f"    from: env:{DECOY_VARIABLE}\n    hosts: [{keyed}]\n"
    )


def setup(config: WitnessConfig, ca: Path | None) -> dict[str, str]:
    """Returns the texts to paste. `ca` is None when the certificate is the user's own."""
    resolver = f"{bracketed(config.addresses[0])}:{config.ports.dns}"
    serve = ["gatekeeper", "serve", "--policy", "witness.yaml", "--resolver", resolver]
    serve += ["--upstream-ca", str(ca)] if ca else []
    return {
        "url": config.url(),
        "policy": policy_text(config),
        "decoy": config.decoy,
        "resolver": resolver,
        "ca": str(ca or ""),
        "serve": f"{DECOY_VARIABLE}={config.decoy} {shlex.join(serve)}",
        "verify": shlex.join(["gatekeeper", "verify", "--witness", config.url()]),
    }


def _reachable(text: str) -> str:
    try:
        address = ipaddress.ip_address(text.strip("[]"))
    except ValueError:
        raise InputError(f"--address takes an IP address, not {text!r}") from None
    if address.is_unspecified or address.is_multicast or address.is_link_local:
        raise InputError(f"--address is where others reach the witness, so it cannot be {address}")
    return str(address)


def _write(path: Path, data: bytes, mode: int) -> None:
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(data)
    os.chmod(file.name, mode)
    os.replace(file.name, path)


def _expiring(ca: Path) -> bool:
    end = x509.load_pem_x509_certificate(ca.read_bytes()).not_valid_after_utc
    return end < datetime.now(timezone.utc) + timedelta(days=7)


def _issue(zone: str) -> tuple[bytes, bytes]:
    """Issues a CA that is limited to the zone, and one certificate. It discards the CA's key."""
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    now = datetime.now(timezone.utc)
    issuer = x509.Name.from_rfc4514_string(f"CN=gatekeeper witness CA {secrets.token_hex(4)}")

    def sign(
        subject: x509.Name, own: ec.EllipticCurvePrivateKey, *more: tuple[x509.ExtensionType, bool]
    ) -> bytes:
        public, serial = own.public_key(), x509.random_serial_number()
        builder = x509.CertificateBuilder(
            issuer, subject, public, serial, now - timedelta(days=1), now + _LIFETIME
        )
        for extension, critical in (
            (x509.SubjectKeyIdentifier.from_public_key(public), False),
            (x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()), False),
            *more,
        ):
            builder = builder.add_extension(extension, critical)
        return builder.sign(ca_key, hashes.SHA256()).public_bytes(Encoding.PEM)

    signs_certificates = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    ca = sign(
        issuer,
        ca_key,
        (x509.BasicConstraints(ca=True, path_length=0), True),
        (signs_certificates, True),
        (x509.NameConstraints([x509.DNSName(zone)], None), True),
    )
    leaf = sign(
        x509.Name.from_rfc4514_string("CN=gatekeeper witness"),
        key,
        (x509.SubjectAlternativeName([x509.DNSName(f"*.{zone}")]), False),
        (x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), False),
    )
    return ca, leaf + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
