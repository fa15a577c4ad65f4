"""The interface of a source, and the sources that need no waiting."""

import os
from abc import ABC, abstractmethod
from codecs import BOM_UTF8
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gatekeeper.broker.own_keys import holds_own_key, own_key_problem
from gatekeeper.policy.sources import SSH_AGENT

if TYPE_CHECKING:
    from asyncio import Future

MAX_SECRET_BYTES = 64 * 1024
REMEMBERED_VALUES = 4  # Each worker remembers this many values of a source.


class Unavailable(Exception):
    """A source gave no value. The text is safe to log: it never holds one."""


class Pending(Exception):
    """The value is being fetched. Once `done` completes, asking again gives it or Unavailable."""

    def __init__(self, done: "Future[Any]") -> None:
        self.done = done


class Source(ABC):
    # The newest value is first. An origin may still echo one that has been rotated out.
    seen: tuple[bytes, ...] = ()
    _own_paths: Sequence[Path] = ()  # These hold the gate's own keys.

    @abstractmethod
    def current(self) -> bytes:
        """Return the value in force. Every request asks, so it must be quick."""

    def known(self, fetch: bool = False) -> tuple[bytes, ...]:
        """Return the values that a response must not show. With `fetch` it may raise Pending."""
        try:  # noqa: SIM105 - suppress() costs a microsecond a request
            self.current()
        except Unavailable:
            pass
        return self.seen

    def check(self) -> None:
        """Raises Unavailable for what is wrong with the set-up. It calls no service."""
        self.current()

    def _accept(self, raw: bytes, origin: str) -> bytes:
        if len(raw) > MAX_SECRET_BYTES:
            raise Unavailable(f"{origin} holds more than {MAX_SECRET_BYTES} bytes")
        value = raw.removeprefix(BOM_UTF8).strip()
        if not value:
            raise Unavailable(f"{origin} is empty")
        if b"\0" in value:
            raise Unavailable(f"{origin} holds NUL bytes; save it as UTF-8")
        if holds_own_key(value, self._own_paths):
            raise Unavailable(f"{origin} holds one of the gate's own keys or tokens")
        self._remember(value)
        return value

    def _remember(self, value: bytes) -> None:
        self.seen = (value, *(old for old in self.seen if old != value))[:REMEMBERED_VALUES]


class VariableSource(Source):
    def __init__(self, name: str, own_paths: Sequence[Path] = ()) -> None:
        self._name, self._own_paths = name, own_paths

    def current(self) -> bytes:
        if self.seen:
            return self.seen[0]
        raw = os.environb.get(self._name.encode())
        if raw is None:
            raise Unavailable(f"the variable {self._name} is not set")
        return self._accept(raw, f"the variable {self._name}")


class FileSource(Source):
    def __init__(self, path: str, own_paths: Sequence[Path] = ()) -> None:
        self._path, self._own_paths = path, own_paths
        self._stamp: tuple[int, ...] = ()

    def current(self) -> bytes:
        try:
            status = os.stat(self._path)
            stamp = (status.st_ino, status.st_ctime_ns, status.st_size)
            if stamp != self._stamp:
                # A link may have been pointed elsewhere since the policy was checked.
                if problem := own_key_problem(f"file:{self._path}", self._own_paths):
                    raise Unavailable(problem)
                # The file is opened without blocking, so that a FIFO cannot stall the gate.
                with open(os.open(self._path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                    self._accept(file.read(MAX_SECRET_BYTES + 1) or b"", f"the file {self._path}")
                self._stamp = stamp
        except OSError as error:
            raise Unavailable(f"cannot read {self._path}: {error.strerror}") from None
        return self.seen[0]


def plain(origin: str, own_paths: Sequence[Path] = ()) -> Source:
    """Return the source for "env:NAME", "file:PATH" or "ssh-agent"."""
    if origin == SSH_AGENT:
        return VariableSource("SSH_AUTH_SOCK")
    kind, _, where = origin.partition(":")
    return (VariableSource if kind == "env" else FileSource)(where, own_paths)


class HandedOver(Source):
    """A value that the control API has given to one sandbox."""

    def __init__(self) -> None:
        self.offered: bytes | None = None

    def current(self) -> bytes:
        value = self.offered
        if not value:
            raise Unavailable("none was handed over for this sandbox")
        if not self.seen or self.seen[0] != value:
            self._remember(value)
        return value
