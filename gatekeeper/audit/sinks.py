"""Writes lines to a file or a stream. These calls may block, and workers share the target."""

import fcntl
import os
import select
import stat
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Protocol

from gatekeeper.audit.event import Event, new_event_id
from gatekeeper.audit.lines import LINE_BYTES, json_line
from gatekeeper.limits import Limits
from gatekeeper.reasons import Reason

STDOUT = 1


class Sink(Protocol):
    def write(self, lines: bytes) -> int:
        """Write some of the lines and return how many bytes that was, or raise OSError."""

    def close(self) -> None: ...


def open_sink(path: Path | None, limits: Limits) -> Sink:
    if path is None:
        return StreamSink(os.dup(STDOUT))
    with suppress(FileNotFoundError):
        found = path.stat()
        if path.is_relative_to("/dev") or path.is_relative_to("/proc"):
            # /dev/stdout and the like name something that is not ours to rotate.
            for fd in (1, 2):
                if os.path.samestat(found, os.fstat(fd)):
                    return StreamSink(os.dup(fd))
        if not stat.S_ISREG(found.st_mode):
            # With O_NONBLOCK, a named pipe without a reader gives an error instead of a wait.
            return StreamSink(os.open(path, os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY))
    return RotatingFile(path, limits)


def _fitting(lines: bytes, room: int) -> bytes:
    """Return as many whole lines as fit, and at least one."""
    return lines[: lines.rfind(b"\n", 0, max(room, 0)) + 1 or lines.index(b"\n") + 1]


def _is_torn(fd: int) -> bool:
    size = os.fstat(fd).st_size
    return size > 0 and os.pread(fd, 1, size - 1) != b"\n"


def _append(fd: int, lines: bytes) -> int:
    """Write to a locked file. A line that a full disk cuts short is taken back."""
    done = 0
    try:
        while done < len(lines):
            done += os.write(fd, lines[done:])
    except OSError:
        whole = lines.rfind(b"\n", 0, done) + 1
        if whole < done:
            with suppress(OSError):
                os.ftruncate(fd, os.lseek(fd, whole - done, os.SEEK_CUR))
        if not whole:
            raise
        return whole
    return done


class StreamSink:
    """Writes to standard output, a pipe or a device."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._is_file = stat.S_ISREG(os.fstat(fd).st_mode)
        self._readable = None
        if self._is_file:
            # A shell opens the file for writing only. If we may not read it, we cannot see a torn
            # last line, and the log's readers have to split that line.
            with suppress(OSError):
                self._readable = os.open(f"/dev/fd/{fd}", os.O_RDONLY)

    def write(self, lines: bytes) -> int:
        if self._is_file:
            # This uses lockf, because flock would count all the workers that inherited this file as
            # one holder.
            fcntl.lockf(self._fd, fcntl.LOCK_EX)
            try:
                if self._readable is not None and _is_torn(self._readable):
                    os.write(self._fd, b"\n")
                return _append(self._fd, lines)
            finally:
                fcntl.lockf(self._fd, fcntl.LOCK_UN)
        while True:
            try:
                return os.write(self._fd, _fitting(lines, LINE_BYTES))
            except BlockingIOError:
                writable = select.poll()
                writable.register(self._fd, select.POLLOUT)
                writable.poll()

    def close(self) -> None:
        os.close(self._fd)
        if self._readable is not None:
            os.close(self._readable)


class RotatingFile:
    """Writes to FILE, and rotates it to FILE.1 (the newest) up to FILE.n, under FILE's lock."""

    def __init__(self, path: Path, limits: Limits) -> None:
        self._path = path
        self._limits = limits
        self._notices = b""  # These lines tell of deleted files, and go before the next event.
        self._fd = self._open()

    def write(self, lines: bytes) -> int:
        while True:
            fcntl.flock(self._fd, fcntl.LOCK_EX)
            try:
                held = os.fstat(self._fd)
                if self._is_current(held):
                    room = self._limits.audit_file_bytes - held.st_size - len(self._notices)
                    part = _fitting(lines, room)
                    # A line torn by a crash stays the last of its file.
                    if not held.st_size or (len(part) <= room and not _is_torn(self._fd)):
                        while self._notices:
                            self._notices = self._notices[_append(self._fd, self._notices) :]
                        return _append(self._fd, part)
                    self._rotate()
            finally:
                fcntl.flock(self._fd, fcntl.LOCK_UN)
            stale, self._fd = self._fd, self._open()
            os.close(stale)

    def close(self) -> None:
        os.close(self._fd)

    def _open(self) -> int:
        return os.open(self._path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)

    def _is_current(self, held: os.stat_result) -> bool:
        try:
            return os.path.samestat(held, self._path.stat())
        except FileNotFoundError:
            return False

    def _rotate(self) -> None:
        # Shifting stops at the first gap, so retrying a failed rotation pushes no history out.
        names = [str(self._path.resolve())]
        for number in range(1, max(self._limits.audit_files, 1) + 1):
            names.append(f"{names[0]}.{number}")
            if not os.path.lexists(names[-1]):
                break
        for index in reversed(range(1, len(names))):
            notice = _deletion_notice(Path(names[index]))
            os.replace(names[index - 1], names[index])
            self._notices += notice


def _deletion_notice(file: Path) -> bytes:
    """Return the line that records the loss of this file, or nothing if there is no such file."""
    try:
        found = file.stat()
    except FileNotFoundError:
        return b""
    written = datetime.fromtimestamp(found.st_mtime, UTC).isoformat(timespec="seconds")
    notice = Event(
        time=datetime.now(UTC),
        sandbox=None,
        client="",
        protocol="log",
        verdict="error",
        reason=Reason.HISTORY_DELETED,
        rule=None,
        policy=None,
        host=None,
        port=None,
        detail=f"{file.name}, last written at {written}, with {found.st_size} bytes",
        count=0,
        id=new_event_id(),
    )
    return json_line(notice)
