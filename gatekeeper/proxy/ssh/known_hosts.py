"""The operator's list of SSH host keys. The gate never adds to it."""

import os
from contextlib import suppress
from pathlib import Path

from asyncssh import SSHKnownHosts

from gatekeeper.exchange.refusal import Refusal
from gatekeeper.reasons import Reason

_FILES = ("~/.ssh/known_hosts", "/etc/ssh/ssh_known_hosts")


def read_known_hosts() -> SSHKnownHosts:
    """It is read for each login, so a key that is added or removed counts at once."""
    known = SSHKnownHosts()
    for name in _FILES:
        with suppress(OSError):
            for line in (
                Path(os.path.expanduser(name)).read_text("utf-8-sig", "replace").split("\n")
            ):
                with suppress(ValueError):  # OpenSSH skips a damaged line too.
                    known.load(line)
    return known


def untrusted_key(known: SSHKnownHosts, host: str, port: int, shown: str | None) -> Refusal:
    """`shown` is the fingerprint of the key that the origin has presented, if it got so far."""
    name = host if port == 22 else f"[{host}]:{port}"
    check = f"check {shown or 'its key'} against what its owner publishes"
    connect = f"`ssh {host}`" if port == 22 else f"`ssh -p {port} {host}`"
    where = "outside the sandbox, as the gate's user"
    if any(known.match(host, "", None if port == 22 else port)):
        remedy = f"{check}; if it is right, run `ssh-keygen -R '{name}'` and {connect} {where}"
        return Refusal(Reason.HOST_KEY_CHANGED, remedy)
    return Refusal(Reason.HOST_KEY_UNKNOWN, f"{check}, then run {connect} once {where}")
