"""Logs in at the origin with the operator's keys."""

import getpass
import hashlib
import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, cast

import asyncssh

from gatekeeper.exchange.refusal import Refusal
from gatekeeper.identity import SandboxIdentity
from gatekeeper.policy import Secret, Site
from gatekeeper.policy.sources import SSH_AGENT
from gatekeeper.proxy.login import unavailable
from gatekeeper.proxy.offload import run_in_thread
from gatekeeper.proxy.ssh.known_hosts import read_known_hosts, untrusted_key
from gatekeeper.proxy.ssh.transport import StreamTransport
from gatekeeper.reasons import Reason

# The gate uses no setting, key or agent of the operator's but those that the policy names.
_OPTIONS: dict[str, Any] = {
    "config": None,
    "agent_path": None,
    "gss_host": None,
    "x509_trusted_certs": None,
    "x509_trusted_cert_paths": None,
    "preferred_auth": "publickey",
    "compression_algs": None,
    "encryption_algs": "^aes128-gcm@openssh.com",  # This cipher costs the least CPU.
    "login_timeout": 0,  # The gate's connect_timeout applies.
}
_REMEMBERED_KEYS = 4096
_valid_keys: set[bytes] = set()  # These are digests, so that no key outlives its policy.

try:
    getpass.getuser()
except (KeyError, OSError):  # asyncssh insists on a name, which a container's user may not have.
    os.environ["LOGNAME"] = "gatekeeper"


def import_key(value: bytes) -> asyncssh.SSHKey:
    """A key is validated only once, because that takes a tenth of a second for RSA."""
    digest = hashlib.sha256(value).digest()
    key = asyncssh.import_private_key(
        value + b"\n", unsafe_skip_rsa_key_validation=digest in _valid_keys
    )
    if len(_valid_keys) >= _REMEMBERED_KEYS:
        _valid_keys.clear()
    _valid_keys.add(digest)
    return key


async def keys_in(
    sandbox: SandboxIdentity, secret: Secret, value: bytes, cleanup: ExitStack
) -> list[asyncssh.SSHKeyPair]:
    if secret.source != SSH_AGENT:
        try:
            key = await run_in_thread(sandbox, partial(import_key, value), small=True)
        except (ValueError, asyncssh.KeyEncryptionError):
            cause = "it is no private key, or has a passphrase; for that, use `from: ssh-agent`"
            raise unavailable(secret, cause) from None
        return list(asyncssh.load_keypairs([key]))
    agent = asyncssh.SSHAgentClient(value.decode(errors="surrogateescape"))
    cleanup.callback(agent.close)
    try:
        keys = await agent.get_keys()
    except (OSError, ValueError):
        raise unavailable(secret, "the agent at SSH_AUTH_SOCK does not answer") from None
    if not keys:
        raise unavailable(secret, "the agent holds no key; run `ssh-add`")
    return list(keys)


class _SshClient(asyncssh.SSHClient):
    def __init__(self, on_verified: Callable[[], None]) -> None:
        self._on_verified = on_verified
        self.untrusted: str | None = None

    def validate_host_public_key(
        self, host: str, addr: str, port: int, key: asyncssh.SSHKey
    ) -> bool:
        """asyncssh asks only about a key that known_hosts does not list."""
        self.untrusted = key.get_fingerprint()
        return False

    def begin_auth(self, username: str) -> None:
        self._on_verified()


async def log_in(
    sandbox: SandboxIdentity,
    transport: StreamTransport,
    site: Site,
    user: str,
    keys: list[asyncssh.SSHKeyPair],
    on_verified: Callable[[], None],
) -> asyncssh.SSHClientConnection:
    known = await run_in_thread(sandbox, read_known_hosts, small=True)
    client = _SshClient(on_verified)
    try:
        return await asyncssh.connect(
            site.host,
            site.port,
            tunnel=cast(Any, transport),
            client_factory=lambda: client,
            username=user,
            client_keys=keys,
            known_hosts=known,
            **_OPTIONS,
        )
    except asyncssh.HostKeyNotVerifiable:
        raise untrusted_key(known, site.host, site.port, client.untrusted) from None
    except asyncssh.KeyExchangeFailed as error:
        if "host key" in error.reason:  # It has no key of any kind that is listed for it.
            raise untrusted_key(known, site.host, site.port, None) from None
        raise Refusal(Reason.LOGIN_FAILED, "the key exchange failed") from None
    except asyncssh.PermissionDenied:
        raise Refusal(Reason.LOGIN_FAILED, f"it takes none of the gate's keys for {user}") from None
