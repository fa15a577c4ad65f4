"""The commands that git runs over SSH (gitprotocol-pack), and a refusal before any key exchange."""

import re
import struct
from typing import NamedTuple

from gatekeeper.exchange.refusal import Refusal
from gatekeeper.reasons import Reason

_SEGMENT = r"[\w~+@][\w~+@.-]*|\.\w[\w.-]*"  # No shell expands these, and none is `..` or a flag.
_COMMAND = re.compile(
    rf"git[ -](upload-pack|receive-pack) '(/?(?:{_SEGMENT})(?:/(?:{_SEGMENT}))*)/?'", re.ASCII
).fullmatch
_USER = re.compile(r"\w[\w@.+-]{0,127}", re.ASCII).fullmatch
_MAX_COMMAND = 1024
_DISCONNECT, _HOST_NOT_ALLOWED = 1, 1


class GitCommand(NamedTuple):
    service: str  # It is "upload-pack" or "receive-pack".
    repository: str

    @property
    def path(self) -> str:
        """Returns the path of the same request in git's smart HTTP."""
        return f"/{self.repository.removeprefix('/')}/git-{self.service}"

    def __str__(self) -> str:
        """The origin gets this, and never the client's own text."""
        return f"git-{self.service} '{self.repository}'"


def parse_command(command: str | None, user: str) -> GitCommand:
    """`command` is None if the client has asked for a shell."""
    found = _COMMAND(command) if command and len(command) <= _MAX_COMMAND else None
    if found is None:
        raise not_git("a shell" if command is None else "this command")
    if not _USER(user):
        raise Refusal(Reason.BAD_REQUEST, "the user's name has unusual characters")
    return GitCommand(found[1], found[2])


def not_git(what: str) -> Refusal:
    return Refusal(Reason.NOT_GIT, f"{what} is refused")


def disconnect(refusal: Refusal) -> bytes:
    """Returns a version line and a packet that the client shows (RFC 4253 sections 6 and 11.1)."""
    text = " ".join(refusal.text.split()).encode()
    payload = struct.pack("!BII", _DISCONNECT, _HOST_NOT_ALLOWED, len(text)) + text + bytes(4)
    padding = 4 + -(len(payload) + 9) % 8
    head = struct.pack("!IB", 1 + len(payload) + padding, padding)
    return b"SSH-2.0-gatekeeper\r\n" + head + payload + bytes(padding)
