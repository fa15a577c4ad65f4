"""Waits until one of some paths may have changed.

Its users also poll, because inotify misses changes on a network file system or past a quota.
"""

import os
import select
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack
from enum import Enum, auto
from pathlib import Path

from gatekeeper.sandbox.view import FilesystemView
from gatekeeper.server import inotify

_CREATE, _MASK_ADD = 0x100, 0x20000000
_OF_ENTRIES = _CREATE | inotify.MOVED_FROM | inotify.MOVED_TO | inotify.DELETE | inotify.CLOSE_WRITE


class Wakening(Enum):
    CHANGED = auto()
    TIMED_OUT = auto()
    CLOSED = auto()


class PathEvents(ExitStack):
    def __init__(self, view: FilesystemView, closed: int) -> None:
        """A wait ends for good once the descriptor `closed` is readable."""
        super().__init__()
        self._view, self._closed = view, closed
        self._names: dict[int, set[bytes]] = {}  # These entries matter in each watched folder.
        self._whole: set[int] = set()  # Every event of these watches matters.
        self._poller = select.poll()
        self._poller.register(closed, select.POLLIN)
        self._queue = inotify.open_queue()
        if self._queue is not None:
            self.callback(os.close, self._queue)
            self._poller.register(self._queue, select.POLLIN)

    def watch(self, entries: Iterable[Path], contents: Iterable[Path] = ()) -> bool:
        """Returns whether a watch is new. The caller must then look for what it has missed.

        `entries` may be made, removed or replaced, also with a shared folder above them.
        `contents` are files and folders that may be written, under any of their names.
        """
        if self._queue is None:
            return False
        by_folder = defaultdict[Path, set[bytes]](set)
        for path in entries:
            while path.name and (name := os.fsencode(path.name)) not in by_folder[path.parent]:
                by_folder[path.parent].add(name)
                if not self._view.shows(path := path.parent):
                    break
        names = defaultdict[int, set[bytes]](set)
        for folder, wanted in sorted(by_folder.items()):
            names[inotify.watch(self._queue, folder, _OF_ENTRIES | _MASK_ADD)] |= wanted
        names.pop(-1, None)
        kinds = _OF_ENTRIES | inotify.MODIFY | _MASK_ADD
        whole = {inotify.watch(self._queue, path, kinds) for path in contents} - {-1}
        is_new = not (names.keys() <= self._names.keys() and whole <= self._whole)
        self._names, self._whole = names, whole
        return is_new

    def wait(self, seconds: float) -> Wakening:
        deadline = time.monotonic() + seconds
        while True:
            ready = [fd for fd, _ in self._poller.poll(max(deadline - time.monotonic(), 0) * 1000)]
            if self._closed in ready:
                return Wakening.CLOSED
            if ready and any(self._matters(*change) for change in inotify.changes(ready[0])):
                return Wakening.CHANGED
            if time.monotonic() >= deadline:
                return Wakening.TIMED_OUT

    def _matters(self, watch: int, kind: int, name: bytes) -> bool:
        lost = bool(kind & inotify.OVERFLOW)
        return lost or watch in self._whole or name in self._names.get(watch, ())
