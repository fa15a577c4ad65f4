"""A refresh token's successors, kept in the state folder for all processes that share it.

The file is named after the first token and encrypted with it. So it is of no use by itself, and
giving the gate a new token starts a new chain.
"""

import fcntl
import hmac
import json
import os
import time
from base64 import urlsafe_b64encode
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Self

from cryptography.fernet import Fernet, InvalidToken

from gatekeeper.broker.fetched import Lease
from gatekeeper.broker.sources import Unavailable

_RETRY_SECONDS = 1
_DAY = 86400
# A chain outlives its sandbox, since the next one may be handed the same first token.
_IDLE_SECONDS = 180 * _DAY
_HANDED_OVER = "handed-over-"


@lru_cache(1)
def _delete_idle(folder: Path, day: int) -> None:
    """Deletes the chains of handed-over tokens that nobody uses. The cache makes it daily."""
    for lock in folder.glob(f"{_HANDED_OVER}*.lock"):
        with suppress(OSError):
            if lock.stat().st_mtime < day * _DAY - _IDLE_SECONDS:
                lock.with_suffix("").unlink(missing_ok=True)
                lock.unlink()


class RefreshTokenChain:
    """It is locked while it is entered, as a token that is spent twice can cost the whole grant."""

    def __init__(self, state: Path, first: str, handed_over: bool = False) -> None:
        name, key = (hmac.digest(first.encode(), use, "sha256") for use in (b"name", b"key"))
        self.path = (
            state / "refresh-tokens" / f"{_HANDED_OVER if handed_over else ''}{name[:16].hex()}"
        )
        self._cipher = Fernet(urlsafe_b64encode(key))
        self.token = first
        self.leases: dict[str, Lease] = {}  # These are access tokens, by their source's text.

    def __enter__(self) -> Self:
        try:
            self.path.parent.mkdir(mode=0o700, exist_ok=True)
            self._lock = os.open(self.path.with_suffix(".lock"), os.O_RDWR | os.O_CREAT, 0o600)
            try:
                fcntl.flock(self._lock, fcntl.LOCK_EX)
                os.utime(self._lock)
                _delete_idle(self.path.parent, int(time.time() // _DAY))
                self._load()
            except BaseException:
                os.close(self._lock)
                raise
        except OSError as error:
            raise self._unusable(error) from None
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._lock)

    def _load(self) -> None:
        try:
            self.token, leases = json.loads(self._cipher.decrypt(self.path.read_bytes()))
        except FileNotFoundError:
            return
        except InvalidToken:
            raise Unavailable(f"{self.path} is damaged; give a new refresh token") from None
        for source, (value, start, seconds) in leases.items():
            if time.time() < start + seconds:
                self.leases[source] = Lease(value.encode(), start, seconds)

    def advance(self, token: str) -> None:
        """Returns once the token is on disk. Until then it is the only copy, and the lock holds."""
        self.token = token or self.token
        while True:
            try:
                return self.save()
            except Unavailable:
                time.sleep(_RETRY_SECONDS)

    def save(self) -> None:
        leases = {key: (each.value.decode(), *each[1:]) for key, each in self.leases.items()}
        draft = self.path.with_suffix(".new")
        try:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
                file.write(self._cipher.encrypt(json.dumps([self.token, leases]).encode()))
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self.path)
            for folder in self.path.parents[:2]:
                descriptor = os.open(folder, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)
        except OSError as error:
            raise self._unusable(error) from None

    def _unusable(self, error: OSError) -> Unavailable:
        return Unavailable(f"cannot keep refresh tokens in {self.path.parent}: {error.strerror}")
