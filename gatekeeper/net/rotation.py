"""Replacing the CA in three steps, between which sandboxes trust both the old and the new."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Literal, NamedTuple

from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509 import ExtensionNotFound

from gatekeeper.net.ca import (
    FILES,
    NEXT,
    OLD,
    SIGNING,
    Authority,
    fingerprint,
    new_authority,
    read_certificate,
)
from gatekeeper.state import StateError, read_or_create, replace_file, stamp

CaRole = Literal["old", "signing", "next"]
_ROLES: dict[CaRole, str] = {"old": OLD, "signing": SIGNING, "next": NEXT}


class Listed(NamedTuple):
    role: CaRole
    fingerprint: str
    expires: datetime


def listing(folder: Path) -> list[Listed]:
    _require(folder)
    found = {role: read_certificate(folder / name) for role, name in _ROLES.items()}
    return [
        Listed(role, fingerprint(ca), ca.not_valid_after_utc) for role, ca in found.items() if ca
    ]


def prepare(folder: Path) -> None:
    """Makes the next CA, which new sandboxes trust from now on. It signs nothing yet."""
    _require(folder)
    if (folder / OLD).exists() and not (folder / NEXT).exists():
        raise StateError("the last rotation is not over. End it with `gatekeeper ca retire`.")
    read_or_create(folder / NEXT, new_authority)


def switch(folder: Path) -> None:
    """Lets the next CA sign. The old one stays trusted, for replicas that have yet to switch."""
    _require(folder)
    if not (folder / NEXT).exists():
        raise StateError("there is no next CA. Make one with `gatekeeper ca prepare`.")
    old = read_certificate(folder / SIGNING)
    assert old is not None
    with _changing(folder):
        try:
            Authority((folder / NEXT).read_bytes())
        except (ValueError, TypeError, ExtensionNotFound) as error:
            raise StateError(f"{folder / NEXT} is not a usable CA: {error}") from None
        replace_file(folder / OLD, old.public_bytes(Encoding.PEM))
        os.replace(folder / NEXT, folder / SIGNING)


def retire(folder: Path) -> None:
    """Takes the old CA out of what new sandboxes trust."""
    _require(folder)
    with _changing(folder):
        (folder / OLD).unlink(missing_ok=True)


def _require(folder: Path) -> None:
    if stamp(folder / SIGNING) is None:
        raise StateError(f"{folder} holds no CA. Make one with `gatekeeper ca init`.")


@contextmanager
def _changing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StateError(f"cannot change {folder}: {error.strerror}") from None


class Follower:
    """The state folder's CA as it is now, or else the last one that was usable."""

    def __init__(self, folder: Path, authority: Authority, warn: Callable[[str], None]) -> None:
        self._folder, self._authority, self._warn = folder, authority, warn
        self._files = [folder / name for name in FILES]
        self._stamps: object = None

    def current(self) -> Authority:
        stamps = [stamp(file) for file in self._files]
        if stamps != self._stamps:
            self._stamps = stamps
            try:
                _require(self._folder)  # Otherwise `open` would make a CA that nobody trusts.
                found = Authority.open(self._folder)
            except StateError as error:
                self._warn(f"keeping the CA in use: {error}")
            else:
                if found.trusted != self._authority.trusted:
                    self._authority = found
        return self._authority
