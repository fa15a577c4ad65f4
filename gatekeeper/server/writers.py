"""Tells how a policy's files were written, and so whether one may be cut short.

Half a policy can be valid, and wider than the whole. That a writer has closed the file proves
nothing, because the kernel also closes the files of a writer that is killed, and a script may
append in several steps. Only a rename, the swap of a link, or YAML's end marker proves that a
changed file is complete.
"""

import os
import weakref
from collections.abc import Iterable
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from gatekeeper.policy.loading.loader import read_file
from gatekeeper.server import inotify

_KINDS = inotify.MODIFY | inotify.CLOSE_WRITE | inotify.MOVED_TO | inotify.DELETE
_KINDS |= inotify.MOVED_FROM
_KINDS |= inotify.EXCL_UNLINK  # Writes to a file that was replaced no longer concern its name.


class _Write(Enum):
    """The last thing that happened to a file."""

    OPEN = auto()  # It was written to, and has not been closed since.
    CLOSED = auto()
    RENAMED = auto()  # Another file was renamed over it.


class _FileVersion(NamedTuple):
    real_path: str
    inode: int
    size: int
    modified: int


def _version(file: Path) -> _FileVersion | None:
    try:
        status = file.stat()
    except OSError:
        return None
    return _FileVersion(os.path.realpath(file), status.st_ino, status.st_size, status.st_mtime_ns)


class Writers:
    def __init__(self) -> None:
        self._last: dict[tuple[int, bytes], _Write] = {}  # The key is an inotify watch and a name.
        # This has each file's last version that was known to be complete, or None if it had none.
        self._complete: dict[Path, _FileVersion | None] = {}
        self._queue = inotify.open_queue()
        if self._queue is not None:
            weakref.finalize(self, os.close, self._queue)

    def watch(self, files: Iterable[Path]) -> None:
        """Follow these files from now on, and remember which of them are complete."""
        for file in files:
            self.may_be_cut_short(file)

    def vouch_for(self, files: Iterable[Path]) -> None:
        """Take these files for complete as they stand, because the operator says so."""
        self._complete.update((file, _version(file)) for file in files)

    def still_open(self, files: Iterable[Path]) -> Path | None:
        """Return a file that is being written. Without inotify, none seems to be."""
        self._read_events()
        return next((file for file in files if _Write.OPEN in self._writes(file)), None)

    def may_be_cut_short(self, file: Path) -> bool:
        version = _version(file)
        self._read_events()
        writes = self._writes(file)
        if version is None:
            self._complete[file] = None
        elif self._is_complete(file, version, writes):
            self._complete[file] = version
        return self._complete.get(file) != version

    def _is_complete(self, file: Path, version: _FileVersion, writes: set[_Write]) -> bool:
        if file not in self._complete and file.parent not in self._complete:
            return True  # It is a new include, for which the file that names it answers.
        before = self._complete.get(file)
        if version == before or _has_end_marker(file):
            return True
        earlier_path = before.real_path if before else os.path.abspath(file)
        if version.real_path != earlier_path and (file.is_symlink() or not writes):
            return True  # A link was swapped, which is how Kubernetes updates a ConfigMap.
        if writes:
            return writes == {_Write.RENAMED}
        # Without events, a rename shows as a new inode that changed after its last write.
        with suppress(OSError):
            is_new = before is None or before.inode != version.inode
            return is_new and file.stat().st_ctime_ns > version.modified
        return False

    def _read_events(self) -> None:
        for watch, kind, name in inotify.changes(self._queue) if self._queue is not None else ():
            if kind & inotify.OVERFLOW:  # A close may have been lost, and so may a write.
                self._last = dict.fromkeys(self._last, _Write.CLOSED)
            elif kind & inotify.MODIFY:
                self._last[watch, name] = _Write.OPEN
            elif kind & inotify.CLOSE_WRITE:
                self._last[watch, name] = _Write.CLOSED
            elif kind & inotify.MOVED_TO:
                self._last[watch, name] = _Write.RENAMED
            else:
                self._last.pop((watch, name), None)

    def _writes(self, file: Path) -> set[_Write]:
        if (queue := self._queue) is None:
            return set()
        # The folder reports a file that is made anew. The file reports writes through a mount.
        real = Path(os.path.realpath(file))
        keys = (
            (inotify.watch(queue, real, _KINDS), b""),
            (inotify.watch(queue, real.parent, _KINDS), os.fsencode(real.name)),
            (inotify.watch(queue, file.parent, _KINDS), os.fsencode(file.name)),
        )
        return {self._last[key] for key in keys if key in self._last}


def _has_end_marker(file: Path) -> bool:
    with suppress(OSError):
        return file.is_file() and read_file(file).rstrip().endswith(b"\n...")
    return False
