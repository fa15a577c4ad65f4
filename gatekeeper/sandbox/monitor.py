"""Ends a sandbox when the host replaces a guarded path, as the kernel then drops its mount."""

import os
import select
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from gatekeeper.server import inotify

# A change in the number of links sends ATTRIB.
_KINDS = inotify.ATTRIB | inotify.DELETE_SELF | inotify.MOVE_SELF
# Polling catches what inotify misses, as on a network file system or past the user's quota.
_POLL_MILLISECONDS = 50


class MountMonitor(ExitStack):
    """It has a thread of its own, because the command could keep the gate's loop busy."""

    replaced: Sequence[Path] = ()

    def start(self, guarded: Mapping[Path, os.stat_result], stop: Callable[[], None]) -> None:
        """Checks once before it returns. After that, it calls `stop` when a path is replaced."""
        self._guarded, self._poller = guarded, select.poll()
        self._closed = os.eventfd(0, os.EFD_CLOEXEC)
        self.callback(os.close, self._closed)
        self._poller.register(self._closed, select.POLLIN)
        if (events := inotify.open_queue()) is not None:
            self.callback(os.close, events)
            self._poller.register(events, select.POLLIN)
            for path in guarded:
                inotify.watch(events, path, _KINDS)
        self.replaced = self._find_replaced()
        thread = threading.Thread(target=self._monitor, args=(stop,), daemon=True)
        thread.start()
        self.callback(thread.join)
        self.callback(os.eventfd_write, self._closed, 1)

    def _monitor(self, stop: Callable[[], None]) -> None:
        while not self.replaced:
            for fd, _ in self._poller.poll(_POLL_MILLISECONDS):
                if fd == self._closed:
                    self.replaced = self._find_replaced()
                    return
                os.read(fd, 65536)
            self.replaced = self._find_replaced()
        stop()

    def _find_replaced(self) -> list[Path]:
        return [path for path, status in self._guarded.items() if not _is_same(path, status)]


def _is_same(path: Path, status: os.stat_result) -> bool:
    try:
        return os.path.samestat(status, os.lstat(path))
    except OSError:
        return False
