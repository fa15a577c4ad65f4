"""Plays the SSH server. The client needs no key, since the gate already knows its sandbox."""

from functools import lru_cache
from typing import Any, cast

import asyncssh
from asyncssh.stream import SSHServerStreamSession

from gatekeeper.exchange.events import connection_event
from gatekeeper.exchange.login import judge_login
from gatekeeper.exchange.protocols.ssh import not_git
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.net.ca import Authority
from gatekeeper.policy import Request, Site
from gatekeeper.proxy.activities import RESTART, Activity
from gatekeeper.proxy.connection import ClientConnection, write_nothing
from gatekeeper.proxy.ssh.command import SshChannel, SshCommand
from gatekeeper.proxy.ssh.transport import WINDOW, StreamTransport
from gatekeeper.reasons import Reason

_FAULTS = (Reason.BAD_REQUEST, Reason.INTERNAL_ERROR)
_OPTIONS: dict[str, Any] = {
    "config": None,
    "gss_host": None,
    "x509_trusted_certs": None,
    "server_version": "gatekeeper",
    # The client chooses among these, so none may be costly.
    "kex_algs": ["curve25519-sha256", "curve25519-sha256@libssh.org", "ecdh-sha2-nistp256"],
    "encryption_algs": ["aes128-gcm@openssh.com", "aes256-gcm@openssh.com"],
    "compression_algs": None,
    "allow_pty": False,
    "line_editor": False,
    "agent_forwarding": False,
    "x11_forwarding": False,
    "login_timeout": 0,  # The gate's handshake_timeout applies.
}


@lru_cache(256)
def _host_key(authority: Authority, host: str) -> asyncssh.SSHKeyPair:
    """The gate's CA certifies it, so one line of known_hosts serves every host and replica."""
    key = asyncssh.generate_private_key("ssh-ed25519")
    signer = asyncssh.import_private_key(authority.key_pem, unsafe_skip_rsa_key_validation=True)
    certificate = signer.generate_host_certificate(key, "gatekeeper", principals=[host])
    return asyncssh.load_keypairs([(key, certificate)])[0]


async def serve(connection: ClientConnection, site: Site) -> None:
    server = _SshServer(connection, site)
    connection.write_refusal = write_nothing
    try:
        await asyncssh.connect_reverse(
            site.host,
            site.port,
            tunnel=cast(Any, server.transport),
            server_factory=lambda: server,
            server_host_keys=[_host_key(connection.gate.leaves.authority, site.host)],
            **_OPTIONS,
        )
    except asyncssh.ConnectionLost:
        hint = "it may not know the gate's host key; use the GIT_SSH_COMMAND of `gatekeeper env`"
        raise Refusal(Reason.CLIENT_CLOSED, hint) from None
    except (asyncssh.Error, ValueError):
        raise Refusal(Reason.BAD_REQUEST, "the SSH handshake failed") from None


class _SshServer(asyncssh.SSHServer, Activity):
    """A client's connection, which runs one command at a time."""

    _ssh: asyncssh.SSHServerConnection

    def __init__(self, connection: ClientConnection, site: Site) -> None:
        self.sandbox, self.deadline = connection.sandbox, RESTART
        self._gate, self._client_info = connection.gate, connection.client_info
        self._place = Request(site.scheme, site.host, site.port)
        self.transport = StreamTransport(connection.reader, self.crashed)
        self._has_session = self._was_used = False
        self._command: SshCommand | None = None

    def refuse(self, what: str) -> bool:
        self._gate.recorder.record(connection_event(self._client_info, not_git(what)))
        return False

    def session_closed(self) -> None:
        if self._command:
            self._command.stop(Refusal(Reason.CLIENT_CLOSED))
        self._has_session, self._command, self.deadline = False, None, RESTART

    def _run(self, stdin: Any, stdout: Any, stderr: Any) -> None:
        client = SshChannel(stdin, stdout, self.transport)
        self._command = SshCommand(self._gate, self._client_info, self._place, client, stderr)
        self._command.start()
        self._was_used = True

    # asyncssh calls these.

    def connection_made(self, conn: asyncssh.SSHServerConnection) -> None:
        self._ssh = conn

    def connection_lost(self, exc: Exception | None) -> None:
        if exc and not isinstance(exc, asyncssh.Error):
            self.crashed(exc)  # asyncssh tells nobody else of a fault.
        self._gate.activities.discard(self)

    def begin_auth(self, username: str) -> bool:
        return False

    def auth_completed(self) -> None:
        self._gate.activities.add(self)

    def session_requested(self) -> Any:
        if self._has_session:
            return self.refuse("a second command at once")
        self._has_session = True
        return self._ssh.create_server_channel(encoding=None, window=WINDOW), _Session(
            self._run, self
        )

    def connection_requested(self, *where: Any, **named: Any) -> bool:
        return self.refuse("forwarding")

    server_requested = unix_connection_requested = unix_server_requested = connection_requested
    tun_requested = tap_requested = connection_requested

    # As an activity. A command has a deadline and a verdict of its own.

    def _is_busy(self) -> bool:
        return self._command in self._gate.activities

    def timeout(self) -> float:
        return self._gate.limits.idle_timeout

    def expire(self) -> None:
        # A command that ended in this period may still have output on its way to the client.
        was_used, self._was_used, self.deadline = self._was_used, self._is_busy(), RESTART
        if not was_used:
            self.drain()

    def drain(self) -> None:
        if not self._is_busy():
            self._close("gatekeeper: the connection is idle")

    def review(self) -> None:
        assert self.sandbox is not None
        judge_login(self.sandbox, self._place).require((), None)

    def stop(self, refusal: Refusal) -> None:
        if self._command and self._is_busy():
            self._command.stop(refusal)
        elif self in self._gate.activities and refusal.reason in _FAULTS:
            self._gate.recorder.record(connection_event(self._client_info, refusal))
        # ssh exits at once on a disconnect, and shows its text but not the command's last output.
        self._close(f"gatekeeper: {refusal.reason}: {refusal.message}")

    def _close(self, why: str) -> None:
        self._gate.activities.discard(self)
        self._ssh.disconnect(asyncssh.DISC_BY_APPLICATION, why)


class _Session(SSHServerStreamSession[bytes]):
    def __init__(self, run: Any, server: _SshServer) -> None:
        super().__init__(run)
        self._server = server

    def subsystem_requested(self, subsystem: str) -> bool:
        return self._server.refuse("a subsystem such as SFTP")

    def connection_lost(self, exc: Exception | None) -> None:
        self._server.session_closed()
        super().connection_lost(exc)
