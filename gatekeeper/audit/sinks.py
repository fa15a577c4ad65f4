"""Writes lines to a file or a stream. These calls may block, and workers share the target."""

import fcntl
import os
import select
import stat
from collections.abc import Callable
from contextlib import nullcontext, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Protocol

from gatekeeper.audit.chain import LINK_BYTES, Chain, Place, last_link
from gatekeeper.audit.lines import CHAIN_BYTES, LINE_BYTES, json_line
from gatekeeper.audit.notices import log_event
from gatekeeper.limits import Limits
from gatekeeper.reasons import Reason

STDOUT = 1


class Sink(Protocol):
    def write(self, lines: bytes) -> int:
        """Write some of the lines and return how many bytes that was, or raise OSError."""

    def close(self) -> None: ...


def open_sink(path: Path | None, limits: Limits, chain: Chain | None) -> Sink:
    if path is None:
        return StreamSink(os.dup(STDOUT), chain)
    with suppress(FileNotFoundError):
        found = path.stat()
        if path.is_relative_to("/dev") or path.is_relative_to("/proc"):
            # /dev/stdout and the like name something that is not ours to rotate.
            for fd in (1, 2):
                if os.path.samestat(found, os.fstat(fd)):
                    return StreamSink(os.dup(fd), chain)
        if not stat.S_ISREG(found.st_mode):
            # With O_NONBLOCK, a named pipe without a reader gives an error instead of a wait.
            return StreamSink(os.open(path, os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY), chain)
    return RotatingFile(path, limits, chain)


def _fitting(lines: bytes, room: int) -> bytes:
    """Return as many whole lines as fit, and at least one."""
    return lines[: lines.rfind(b"\n", 0, max(room, 0)) + 1 or lines.index(b"\n") + 1]


def _fitting_linked(chain: Chain | None, lines: bytes, room: int) -> tuple[bytes, bool]:
    """Like `_fitting`, but leave room for the chain's fields. Also return whether they do fit."""
    # The first test saves counting the lines, unless the room is nearly used up.
    if len(lines) * CHAIN_BYTES <= room or len(lines) + CHAIN_BYTES * lines.count(b"\n") <= room:
        return lines, True
    room -= CHAIN_BYTES if chain else 0
    part = _fitting(lines, room)
    if chain:
        part = _fitting(part, room - LINK_BYTES * (part.count(b"\n") - 1))
    return part, len(part) <= room


def _send(chain: Chain | None, lines: bytes, place: Place, send: Callable[[bytes], int]) -> int:
    return chain.write(lines, place, send) if chain else send(lines)


def _is_torn(fd: int, size: int) -> bool:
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

    def __init__(self, fd: int, chain: Chain | None) -> None:
        self._fd, self._chain = fd, chain
        self._is_file = stat.S_ISREG(os.fstat(fd).st_mode)
        self._readable = None
        if self._is_file:
            self._name = os.path.realpath(f"/dev/fd/{fd}")
            # A shell opens the file for writing only. If we may not read it, we cannot see a torn
            # last line, and the log's readers have to split that line.
            with suppress(OSError):
                self._readable = os.open(f"/dev/fd/{fd}", os.O_RDONLY)

    def write(self, lines: bytes) -> int:
        with self._chain or nullcontext():
            if self._is_file:
                return self._write_file(lines)
            part, _ = _fitting_linked(self._chain, lines, LINE_BYTES)
            return _send(self._chain, part, Place(), self._write_all)

    def _write_file(self, lines: bytes) -> int:
        # This uses lockf, because flock would count all the workers that inherited this file as one
        # holder.
        fcntl.lockf(self._fd, fcntl.LOCK_EX)
        try:
            place = Place(path=self._name)
            if self._readable is not None:
                place = Place(last_link=partial(last_link, self._readable), path=self._name)
                if _is_torn(self._readable, os.fstat(self._fd).st_size):
                    os.write(self._fd, b"\n")
            return _send(self._chain, lines, place, partial(_append, self._fd))
        finally:
            fcntl.lockf(self._fd, fcntl.LOCK_UN)

    def _write_all(self, lines: bytes) -> int:
        done = 0
        while done < len(lines):
            try:
                done += os.write(self._fd, lines[done:])
            except BlockingIOError:
                writable = select.poll()
                writable.register(self._fd, select.POLLOUT)
                writable.poll()
        return done

    def close(self) -> None:
        os.close(self._fd)
        if self._readable is not None:
            os.close(self._readable)


class RotatingFile:
    """Writes to FILE, and rotates it to FILE.1 (the newest) up to FILE.n, under FILE's lock."""

    def __init__(self, path: Path, limits: Limits, chain: Chain | None = None) -> None:
        self._path, self._name, self._chain = path, str(path), chain
        self._limits = limits
        self._notices = b""  # These lines tell of deleted files, and go before the next event.
        self._fd = self._open()

    def write(self, lines: bytes) -> int:
        # The chain's lock also covers a change of file, so that the files keep the chain's order.
        with self._chain or nullcontext():
            return self._write(lines)

    def _write(self, lines: bytes) -> int:
        while True:
            fcntl.flock(self._fd, fcntl.LOCK_EX)
            try:
                if held := self._stat_if_current():
                    room = self._limits.audit_file_bytes - held.st_size
                    room -= len(self._notices)
                    if self._chain:
                        room -= CHAIN_BYTES * self._notices.count(b"\n")
                    part, fits = _fitting_linked(self._chain, lines, room)
                    # A line torn by a crash stays the last of its file.
                    if not held.st_size or (fits and not self._ends_torn(held.st_size)):
                        return self._append(part, held)
                    self._rotate()
            finally:
                fcntl.flock(self._fd, fcntl.LOCK_UN)
            stale, self._fd = self._fd, self._open()
            os.close(stale)

    def close(self) -> None:
        os.close(self._fd)

    def _append(self, lines: bytes, held: os.stat_result) -> int:
        place = Place(held.st_ino, not held.st_size, self._last_link, self._name)
        send, self._own_end = self._send_to_file, held.st_size
        while self._notices:
            self._notices = self._notices[_send(self._chain, self._notices, place, send) :]
            place = place._replace(at_start=False)
        return _send(self._chain, lines, place, send)

    def _send_to_file(self, lines: bytes) -> int:
        done = _append(self._fd, lines)
        # After a short write, the end of the file may be torn.
        self._own_end = self._own_end + done if done == len(lines) else 0
        return done

    def _ends_torn(self, size: int) -> bool:
        return size != self._own_end and _is_torn(self._fd, size)

    def _last_link(self) -> bytes:
        if os.fstat(self._fd).st_size:
            return last_link(self._fd)
        return _last_link_in(Path(f"{self._path.resolve()}.1"))

    def _open(self) -> int:
        fd = os.open(self._path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        # These save two system calls for each batch, which is much of the work of a quiet gate.
        self._opened = os.fstat(fd)
        self._own_end = 0  # The file had this size after our last whole line.
        return fd

    def _stat_if_current(self) -> os.stat_result | None:
        try:
            found = os.stat(self._name)
        except FileNotFoundError:
            return None
        return found if os.path.samestat(found, self._opened) else None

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
    detail = f"{file.name}, last written at {written}, with {found.st_size} bytes"
    line = json_line(log_event("error", Reason.HISTORY_DELETED, detail))
    # With the file's last link, a verifier knows that nothing else is missing.
    link = _last_link_in(file)
    return line.removesuffix(b"}\n") + b',"deleted":"%b"}\n' % link if link else line


def _last_link_in(file: Path) -> bytes:
    with suppress(OSError):
        fd = os.open(file, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return last_link(fd)
        finally:
            os.close(fd)
    return b""
