"""The roots that a sandbox trusts.

Most tools let a variable replace their roots, not add to them, so each file holds the public
roots too: a host that is passed through shows its own certificate.
"""

import warnings
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import certifi
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, pkcs12
from cryptography.utils import CryptographyDeprecationWarning

from gatekeeper.environment.errors import ExportError
from gatekeeper.environment.nss import DATABASE, nss_database
from gatekeeper.environment.ssh import ssh_files

CA = "ca.pem"
BUNDLE = "bundle.pem"
JAVA_STORE = "truststore.p12"


def trust_files(
    cas: Sequence[x509.Certificate], extra_roots: Path | None = None
) -> dict[str, bytes]:
    """Returns the files by name. It copies only certificates, as `extra_roots` may hold keys."""
    extra = _read_roots(extra_roots) if extra_roots else []
    roots = list(dict.fromkeys([*cas, *extra, *_public_roots()]))
    entries = [pkcs12.PKCS12Certificate(root, b"root-%d" % n) for n, root in enumerate(roots)]
    return {
        CA: b"".join(ca.public_bytes(Encoding.PEM) for ca in cas),
        BUNDLE: b"".join(root.public_bytes(Encoding.PEM) for root in roots),
        JAVA_STORE: pkcs12.serialize_java_truststore(entries, NoEncryption()),
        # Chromium adds these to its own public roots.
        DATABASE: nss_database(dict.fromkeys([*cas, *extra])),
        **ssh_files(cas),
    }


@cache
def _public_roots() -> list[x509.Certificate]:
    return _read_roots(Path(certifi.where()))


def _read_roots(file: Path) -> list[x509.Certificate]:
    try:
        with warnings.catch_warnings():
            # Some roots in wide use have the serial number zero.
            warnings.simplefilter("ignore", CryptographyDeprecationWarning)
            return x509.load_pem_x509_certificates(file.read_bytes())
    except OSError as error:
        raise ExportError(f"cannot read {file}: {error.strerror}") from None
    except ValueError:
        raise ExportError(
            f"{file} holds no readable PEM certificate (-----BEGIN CERTIFICATE-----)"
        ) from None
