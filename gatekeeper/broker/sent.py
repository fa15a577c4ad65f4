"""Shares the values that any worker has sent, so that every worker can scrub them.

An origin can keep what one request gave it and show it to another, which any worker may carry. So a
value is added here before it is sent, and this is read before a response is passed on.
"""

import fcntl
import mmap
import os
import struct
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import msgspec
from cryptography.fernet import Fernet

from gatekeeper.broker.sources import REMEMBERED_VALUES, Unavailable
from gatekeeper.state import nameless_file

# The shared file is a log of updates, and its header says where that log lies. The header is
# written last and in one call, so a worker that is killed leaves the log as it was.
_HEADER = struct.Struct("QQQ")  # It holds the log's generation, start and end.
_SLACK = 256  # The log is rewritten when its outdated updates outnumber the live ones by this many.
# One key keeps at most this many values, including those of workers that have been replaced.
_MOST_VALUES = 64 * REMEMBERED_VALUES

type _Entry = tuple[int, bytes]  # An entry is a process ID and a value that it sent.
type _Update = tuple[str, list[_Entry]]  # An update has all of a key's entries, newest first.


class SentSecrets:
    """Make it before the workers fork. Only one thread in each may use it."""

    def __init__(self) -> None:
        self._file = nameless_file("sent-secrets")
        weakref.finalize(self, os.close, self._file)
        self._cipher = Fernet(Fernet.generate_key())  # Off Linux, the file is on a disk.
        self._read_to = _HEADER.pack(0, _HEADER.size, _HEADER.size)
        os.write(self._file, self._read_to)
        self._header = mmap.mmap(self._file, _HEADER.size, access=mmap.ACCESS_READ)
        self._entries: dict[str, list[_Entry]] = {}
        self._values: dict[str, tuple[bytes, ...]] = {}
        self._updates = 0

    def by_key(self) -> dict[str, tuple[bytes, ...]]:
        """Return each worker's last few values by key. This is quick unless some were added."""
        if self._header[:] != self._read_to:
            with self._locked():
                pass
        return self._values

    def add(self, key: str, value: bytes) -> None:
        if value in self.by_key().get(key, ()):
            return
        pid = os.getpid()
        try:
            with self._locked():
                entries = [(pid, value), *self._entries.get(key, ())]
                surplus = [entry for entry in entries if entry[0] == pid][REMEMBERED_VALUES:]
                self._write(
                    [(key, [entry for entry in entries if entry not in surplus][:_MOST_VALUES])]
                )
        except OSError as error:
            raise Unavailable(f"cannot tell the other workers of it: {error.strerror}") from None

    def drop(self, keys: Iterable[str]) -> None:
        if updates := [(key, list[_Entry]()) for key in keys if key in self.by_key()]:
            with self._locked():
                self._write(updates)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Lock the file and read what is new. The kernel frees the lock of a process that dies."""
        fcntl.lockf(self._file, fcntl.LOCK_EX)
        try:
            self._catch_up()
            yield
        finally:
            fcntl.lockf(self._file, fcntl.LOCK_UN)

    def _catch_up(self) -> None:
        header = self._header[:]
        generation, start, end = _HEADER.unpack(header)
        known_generation, _, known_end = _HEADER.unpack(self._read_to)
        if generation == known_generation:
            start = known_end
        else:
            self._entries, self._values, self._updates = {}, {}, 0
        for line in os.pread(self._file, end - start, start).splitlines():
            updates = msgspec.msgpack.decode(self._cipher.decrypt(line), type=list[_Update])
            self._updates += len(updates)
            for key, entries in updates:
                self._entries[key] = entries
                self._values[key] = tuple(dict.fromkeys(value for _, value in entries))
                if not entries:
                    del self._entries[key], self._values[key]
        self._read_to = header

    def _write(self, updates: list[_Update]) -> None:
        generation, start, end = _HEADER.unpack(self._read_to)
        rewrite = self._updates > 2 * len(self._entries) + _SLACK
        updates = [*self._entries.items(), *updates] if rewrite else updates
        line = self._cipher.encrypt(msgspec.msgpack.encode(updates)) + b"\n"
        at = _HEADER.size if rewrite and _HEADER.size + len(line) <= start else end
        with open(self._file, "wb", closefd=False) as file:
            file.seek(at)
            file.write(line)
        header = _HEADER.pack(generation + rewrite, at if rewrite else start, at + len(line))
        os.pwrite(self._file, header, 0)
        os.ftruncate(self._file, at + len(line))
        self._catch_up()
