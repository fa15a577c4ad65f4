"""TLS contexts: one for each intercepted name, and those that verify origins.

They are built directly, because ssl.create_default_context would obey SSLKEYLOGFILE.
"""

import os
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from pathlib import Path

import certifi

from gatekeeper.net.ca import LEAF_LIFE, Authority
from gatekeeper.state import stamp

_CACHED_LEAVES = 1024
_RENEWAL_SECONDS = LEAF_LIFE.total_seconds() / 3
# AES-128 first: every client has it, and it is the cheapest.
_CIPHERS = "ECDHE+AES128+AESGCM:ECDHE+AESGCM:ECDHE+CHACHA20"
POSTGRES = "postgresql"
type Offer = bool | str | None  # It says whether to prefer HTTP/2, or names another protocol.
_PROTOCOLS: dict[Offer, list[str]] = {
    True: ["h2", "http/1.1"],
    False: ["http/1.1", "h2"],
    None: ["http/1.1"],
    POSTGRES: [POSTGRES],
}


@contextmanager
def _as_path(pem: bytes) -> Iterator[str]:
    """The ssl module reads only paths, and a key should not touch a disk."""
    reader, writer = os.pipe()
    with open(writer, "wb") as pipe:
        pipe.write(pem)
    try:
        yield f"/dev/fd/{reader}"
    finally:
        os.close(reader)


def _server_context(protocols: list[str]) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.options |= ssl.OP_NO_RENEGOTIATION | ssl.OP_NO_TICKET
    context.num_tickets = 0
    context.set_ciphers(_CIPHERS)
    context.set_alpn_protocols(protocols)
    return context


class Leaves:
    """Contexts that present a leaf to the sandbox."""

    def __init__(self, authority: Authority) -> None:
        self._cached = lru_cache(_CACHED_LEAVES)(self._build)
        self.adopt(authority)

    @property
    def expired(self) -> bool:
        return self._expiry < time.time()

    def adopt(self, authority: Authority) -> None:
        self.authority = authority
        self._expiry = authority.certificate.not_valid_after_utc.timestamp()
        self._cached.cache_clear()

    def context(self, host: str, offer: Offer) -> ssl.SSLContext:
        # The period is part of the key, so a leaf is never used near its end or across a
        # jump of the clock.
        return self._cached(host, offer, int(time.time() / _RENEWAL_SECONDS))

    def _build(self, host: str, offer: Offer, period: int) -> ssl.SSLContext:
        context = _server_context(_PROTOCOLS[offer])
        leaf = self.authority.issue(host, datetime.fromtimestamp(time.time(), UTC))
        with _as_path(leaf.chain_pem) as chain, _as_path(leaf.key_pem) as key:
            context.load_cert_chain(chain, key)
        return context


class OwnCertificate:
    """The operator's certificate for the gate's own port. Raises OSError if it is unusable."""

    def __init__(self, chain: Path, key: Path) -> None:
        self.files = (chain, key)
        self._load()

    def _load(self) -> None:
        self._stamps = list(map(stamp, self.files))
        context = _server_context(["http/1.1"])
        context.load_cert_chain(*self.files, password="")  # Without one, OpenSSL would prompt.
        self._context = context

    def context(self) -> ssl.SSLContext:
        if list(map(stamp, self.files)) != self._stamps:
            with suppress(OSError):  # A renewal may have replaced only one of the files so far.
                self._load()
        return self._context


def origin_context(extra_roots: Path | None, http2: bool = False) -> ssl.SSLContext:
    """Trusts the public roots and `extra_roots`; nothing in the environment changes that."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.options |= ssl.OP_NO_RENEGOTIATION
    context.set_alpn_protocols(_PROTOCOLS[http2 or None])
    context.hostname_checks_common_name = False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.load_verify_locations(certifi.where())
    if extra_roots is not None:
        context.load_verify_locations(extra_roots)
    return context


class OriginTls:
    """There are two contexts, because the broker's threads use the first while the loop dials."""

    def __init__(self, extra_roots: Path | None) -> None:
        self.http1 = origin_context(extra_roots)
        self.http2 = origin_context(extra_roots, http2=True)
        self._extra_roots = extra_roots

    def presenting(self, chain_pem: bytes, key_pem: bytes, http2: bool) -> ssl.SSLContext:
        """Makes a context with a client certificate. Like the others, it resumes no session."""
        context = origin_context(self._extra_roots, http2)
        context.post_handshake_auth = not http2  # RFC 9113 section 9.2.3 forbids it there.
        with _as_path(chain_pem) as chain, _as_path(key_pem) as key:
            context.load_cert_chain(chain, key)
        return context

    @cached_property
    def postgres(self) -> ssl.SSLContext:
        context = origin_context(self._extra_roots)
        context.set_alpn_protocols([POSTGRES])  # A server refuses a client that offers only HTTP.
        return context
