"""Standard error for a server, which must carry on when nobody reads it."""

import atexit
import io
import mmap
import os
import sys
import threading
from collections import deque
from contextlib import suppress
from typing import Any

from gatekeeper.limits import KIB

_WAIT_SECONDS = 0.05
_LAST_WAIT_SECONDS = 2.0
_BACKLOG_BYTES = 256 * KIB

# All processes of a gate count in this, so that any worker can report the sum.
_dropped = memoryview(mmap.mmap(-1, 8)).cast("Q")


class _Writer(io.RawIOBase):
    """Writes in a thread. That ends once it is idle, so the supervisor can still fork."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._waiting: deque[bytes] = deque()
        self._backlog = self._unreported = 0
        self._thread: threading.Thread | None = None

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 2

    def write(self, data: Any) -> int:
        started = None
        with self._lock:
            if self._backlog > _BACKLOG_BYTES:
                self._unreported += 1
                _dropped[0] += 1
                return len(data)
            self._waiting.append(bytes(data))
            self._backlog += len(data)
            if self._thread is None:
                started = self._thread = threading.Thread(target=self._run, daemon=True)
                started.start()
        if started:  # Behind an earlier message that is stuck, nobody waits.
            started.join(_WAIT_SECONDS)
        return len(data)

    def finish(self) -> None:
        if thread := self._thread:
            thread.join(_LAST_WAIT_SECONDS)

    def _run(self) -> None:
        while (data := self._take()) is not None:
            with suppress(OSError):
                while data:
                    data = data[os.write(2, data) :]

    def _take(self) -> bytes | None:
        with self._lock:
            if self._waiting:
                self._backlog -= len(self._waiting[0])
                return self._waiting.popleft()
            if count := self._unreported:
                self._unreported = 0
                return b"gatekeeper: %d messages were dropped, as nobody read them\n" % count
            self._thread = None
            return None


_writer = _Writer()
os.register_at_fork(after_in_child=_writer.reset)


def never_block() -> None:
    """Replace `sys.stderr`, which also covers what addons and libraries print."""
    sys.stderr = io.TextIOWrapper(_writer, "utf-8", "backslashreplace", line_buffering=True)
    atexit.register(finish)


def finish() -> None:
    """Give the last messages a moment to leave."""
    _writer.finish()


def dropped_messages() -> int:
    return _dropped[0]
