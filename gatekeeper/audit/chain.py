"""Links each line of the log to the one before by a hash, and signs a line now and then.

All processes of a gate extend one chain, whose head is in shared memory. It is never read back from
the log, or the gate would sign whatever an intruder had put there.
docs/reference/events.md has the format.
"""

import fcntl
import hmac
import mmap
import os
import re
import struct
import time
from base64 import b64encode
from binascii import hexlify
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from hashlib import blake2b, sha256
from pathlib import Path
from typing import NamedTuple

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from gatekeeper.audit.lines import json_line
from gatekeeper.audit.notices import LOG_CLOSED, log_event
from gatekeeper.state import nameless_file

SIGN_SECONDS = 5.0
# A link is the chain's id, the line's number in it, and a hash.
LINK = rb"[0-9a-f]{12}\.[0-9]{1,15}\.[0-9a-f]{32}"
LINK_FIELD = re.compile(rb',"chain":"(' + LINK + rb')"\}\Z')
LINK_BYTES = 72  # The field takes at most this much of every line.

# This is the latest link, the inode that it went to, when a line was last signed, and whether a
# write is under way.
_HEAD = struct.Struct("64pQd?")
# Each lock is on one byte of the shared file, and ends with its process.
_WRITE_LOCK, _PRESENCE_LOCK = 0, 1


class Place(NamedTuple):
    """Where the next line goes. A pipe has no inode."""

    inode: int = 0
    at_start: bool = False
    last_link: Callable[[], bytes] = bytes  # It reads the link that the log ends with, if any.
    path: str = ""


def signing_key(placeholder_key: bytes) -> Ed25519PrivateKey:
    """The key is derived, so that an existing state folder has it even if it is read-only."""
    seed = hmac.digest(placeholder_key, b"\0audit log signing key", "sha256")
    return Ed25519PrivateKey.from_private_bytes(seed)


def key_id(key: Ed25519PublicKey) -> bytes:
    return hexlify(sha256(key.public_bytes_raw()).digest()[:4])


def link_hash(previous: bytes, body: bytes) -> bytes:
    # SHA-256 goes through OpenSSL, which costs far more on a quiet gate, whose caches are cold.
    return hexlify(blake2b(previous + body, digest_size=16).digest())


def origin(chain_id: bytes) -> bytes:
    """Return what stands in for the link before a chain's first line."""
    return chain_id + b".0."


def continuation_mark(state: Path, link: bytes) -> Path:
    """This file lists the chains that went on from that link's, in case they are removed."""
    return state / "audit-continued" / link.partition(b".")[0].decode()


def last_link(fd: int) -> bytes:
    tail = os.pread(fd, LINK_BYTES + 2, max(os.fstat(fd).st_size - LINK_BYTES - 2, 0))
    found = LINK_FIELD.search(tail.rstrip(b"\n"))
    return found[1] if found else b""


class Chain:
    """Make it before any fork. One thread in each process may use it."""

    def __init__(self, key: Ed25519PrivateKey, state: Path) -> None:
        self._key, self._key_id, self._state = key, key_id(key.public_key()), state
        self._fd = nameless_file("audit-chain")
        os.ftruncate(self._fd, _HEAD.size)
        self._head = mmap.mmap(self._fd, _HEAD.size)
        self._closing_line = b""
        self._shared = False  # A gate in one process saves the lock's system calls.
        os.register_at_fork(before=partial(setattr, self, "_shared", True))

    def __enter__(self) -> None:
        if self._shared:
            fcntl.lockf(self._fd, fcntl.LOCK_EX, 1, _WRITE_LOCK)

    def __exit__(self, *exception: object) -> None:
        if self._shared:
            fcntl.lockf(self._fd, fcntl.LOCK_UN, 1, _WRITE_LOCK)

    def join(self) -> None:
        fcntl.lockf(self._fd, fcntl.LOCK_SH, 1, _PRESENCE_LOCK)

    def leave(self) -> bytes:
        """Return the line that closes the chain, if this process is the last to write to it."""
        with self:
            try:
                fcntl.lockf(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, _PRESENCE_LOCK)
            except (BlockingIOError, PermissionError):
                return b""
            finally:
                fcntl.lockf(self._fd, fcntl.LOCK_UN, 1, _PRESENCE_LOCK)
            if _HEAD.unpack(self._head)[0]:
                self._closing_line = json_line(log_event("allow", LOG_CLOSED))
        return self._closing_line

    def write(self, lines: bytes, place: Place, send: Callable[[bytes], int]) -> int:
        """Link the lines and send them. Return how many bytes of `lines` that has taken.

        The caller holds the lock. `send` takes whole lines, or raises OSError and takes none.
        """
        link, inode, signed_at, interrupted = _HEAD.unpack(self._head)
        if interrupted:
            # A process died in mid-write, so nobody knows which line came last.
            link = b""
        before = link, inode, signed_at
        bodies = lines.split(b"}\n")[:-1]
        earlier = b"" if link else place.last_link()
        if not link or place.at_start or place.inode != inode:
            # What came before in a pipe is not known, so each run opens one afresh.
            opens = place.at_start or not (link or earlier or place.inode)
            if not link and place.path and not self._note_first_use(place.path):
                opens = opens and bool(earlier)  # The lines of an earlier run may have been lost.
            bodies[0] += b',"follows":"%b"' % (link or earlier) + b',"opens_file":true' * opens
        link = link or origin(hexlify(os.urandom(6)))
        closing, now = lines == self._closing_line, time.monotonic()
        if sign := closing or not before[0] or now - signed_at >= SIGN_SECONDS:
            signed_at = now
        linked, link = self._linked(bodies, link, sign)

        _HEAD.pack_into(self._head, 0, *before, True)
        try:
            sent = send(linked)
        except OSError:
            _HEAD.pack_into(self._head, 0, *before, False)
            raise
        if earlier:
            self._note_continuation(earlier, link)
        taken = len(lines)
        if sent < len(linked):
            link = linked[: sent - len(b'"}\n')].rpartition(b'"')[2]
            taken -= len(lines.split(b"\n", linked.count(b"\n", 0, sent))[-1])
        _HEAD.pack_into(self._head, 0, b"" if closing else link, place.inode, signed_at, False)
        return taken

    def _linked(self, bodies: list[bytes], link: bytes, sign_last: bool) -> tuple[bytes, bytes]:
        chain_id, count, _ = link.split(b".")
        first = int(count) + 1
        pieces: list[bytes] = []
        signed_number = first + len(bodies) - 1 if sign_last else 0
        for number, body in enumerate(bodies, first):
            if number == signed_number:
                signature = b64encode(self._key.sign(link + body))
                body += b',"signature":"%b.%b"' % (self._key_id, signature)
            link = b"%b.%d.%b" % (chain_id, number, link_hash(link, body))
            pieces += body, b',"chain":"', link, b'"}\n'
        return b"".join(pieces), link

    def _note_first_use(self, log: str) -> bool:
        """Return True only if it is certain that no run has written to this path before."""
        mark = self._state / "audit-started" / sha256(os.fsencode(log)).hexdigest()[:32]
        try:
            mark.parent.mkdir(mode=0o700, exist_ok=True)
            mark.touch(exist_ok=False)
        except OSError:  # The mark exists, or the state folder is read-only.
            return False
        return True

    def _note_continuation(self, earlier: bytes, link: bytes) -> None:
        mark = continuation_mark(self._state, earlier)
        with suppress(OSError):  # The state folder may be read-only.
            mark.parent.mkdir(mode=0o700, exist_ok=True)
            with mark.open("ab") as file:
                file.write(link.partition(b".")[0] + b"\n")
