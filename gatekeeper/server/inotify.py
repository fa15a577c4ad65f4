"""Reads changes to files through inotify(7), which is missing off Linux and past its quota."""

import ctypes
import os
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

MODIFY, ATTRIB, CLOSE_WRITE, MOVED_FROM, MOVED_TO = 0x2, 0x4, 0x8, 0x40, 0x80
DELETE, DELETE_SELF, MOVE_SELF, OVERFLOW = 0x200, 0x400, 0x800, 0x4000
EXCL_UNLINK = 0x04000000

_HEADER = struct.Struct("iIII")
_libc = ctypes.CDLL(None)


def open_queue() -> int | None:
    """Return a descriptor for the caller to close, or None if inotify is not available."""
    queue = _libc.inotify_init1(os.O_CLOEXEC | os.O_NONBLOCK) if sys.platform == "linux" else -1
    return queue if queue >= 0 else None


def watch(queue: int, path: Path, kinds: int) -> int:
    """Return the number under which the path's changes come, or -1 if it cannot be watched."""
    return int(_libc.inotify_add_watch(queue, bytes(path), kinds))


def changes(queue: int) -> Iterator[tuple[int, int, bytes]]:
    """Yield each waiting change as its watch, its kind and, in a watched folder, its name."""
    with suppress(BlockingIOError):
        while True:
            events, end = os.read(queue, 65536), 0
            while end < len(events):
                number, kind, _, size = _HEADER.unpack_from(events, end)
                end += _HEADER.size + size
                yield number, kind, events[end - size : end].rstrip(b"\0")
