"""Reads one audit log back, an event at a time."""

import codecs
import gzip
import io
import os
import re
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, cast

import msgspec

from gatekeeper.audit.event import Event
from gatekeeper.audit.notices import LOG_CLOSED
from gatekeeper.operator_output import say
from gatekeeper.policy.errors import printable

LONGEST_LINE = 1024 * 1024
STDIN = Path("-")

_YEARS = range(1970, 9000)  # The range leaves room for arithmetic on any time that is read.
_STARTS = re.compile(rb'(?=\{"time":"[^"]*","sandbox":)')
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_decode = msgspec.json.Decoder(Event).decode


class AuditError(Exception):
    """A log that cannot be read. The message names the file, and the line where there is one."""


@contextmanager
def naming(name: object) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        raise AuditError(f"{name}: {getattr(error, 'strerror', None) or error}") from error


class LogFile:
    """An open log. It stays the same file when its name is given to another."""

    def __init__(self, path: Path) -> None:
        is_stdin = path == STDIN
        self.name = "standard input" if is_stdin else str(path)
        self._raw = open(0 if is_stdin else path, "rb", closefd=not is_stdin)  # noqa: SIM115
        found = self.stat()
        self.identity = found.st_dev, found.st_ino
        self.is_file = not is_stdin and stat.S_ISREG(found.st_mode)
        self._source: IO[bytes] | None = None
        self._lines = 0
        self._torn = b""
        self._is_log = False  # This becomes true with the first event.
        self._foreign = 0  # This counts bytes that are not even the start of an event.
        # These are the number of damaged lines that are yet to be reported, and the first of them.
        self._damaged, self._first = 0, ""

    def stat(self) -> os.stat_result:
        return os.fstat(self._raw.fileno())

    def close(self) -> None:
        self._raw.close()

    def rewind_if_emptied(self) -> None:
        if self.stat().st_size < self._raw.tell():
            self._raw.seek(0)
            self._lines, self._torn = 0, b""

    def _opened(self) -> IO[bytes]:
        if self._source is None:
            # Gzip is recognised by content, as a pipe has no name. No text begins with its first
            # byte.
            zipped = self._raw.peek(1).startswith(b"\x1f")
            self._source = cast(
                IO[bytes],
                io.BufferedReader(gzip.GzipFile(fileobj=self._raw)) if zipped else self._raw,
            )
        return self._source

    def raw_lines(self) -> Iterator[bytes]:
        with naming(self.name):
            yield from iter(partial(self._opened().readline, LONGEST_LINE), b"")

    def events(self) -> Iterator[Event]:
        """Yield the events that were not yet read. Damaged lines are reported and skipped."""
        return (event for event in self._decoded() if event.reason != LOG_CLOSED)

    def _decoded(self) -> Iterator[Event]:
        with naming(self.name):
            readline = self._opened().readline
            try:
                while line := readline(LONGEST_LINE):
                    if self._torn:
                        line, self._torn = self._torn + line, b""
                    try:
                        yield _event(line)
                        self._is_log = True
                    except _UNREADABLE:
                        yield from self._salvage(line)
                    self._lines += line[-1] == 10
                self._require_log(0)
            finally:
                self._report()

    def _salvage(self, raw: bytes) -> Iterator[Event]:
        """Yield the whole events in a line that is not exactly one event."""
        ended, cause = raw.endswith(b"\n"), ""
        if not ended and len(raw) >= LONGEST_LINE:
            cause, self._foreign = "the line is over 1 MiB", self._foreign + len(raw)
        for piece in () if cause else _STARTS.split(raw):
            text = piece.removeprefix(codecs.BOM_UTF8).strip()
            # A container's log and the journal mix in what the gate says on standard error.
            if text.startswith(b"gatekeeper: "):
                # The message may quote a sandbox, so no event is taken from the rest of its line.
                break
            if not text:
                continue
            try:
                yield _event(text)
                self._is_log = True
            except _UNREADABLE as error:
                if not _is_torn(text, error):
                    self._foreign += len(piece)
                elif not ended and raw.endswith(piece):
                    self._torn = piece
                    continue
                cause = cause or str(error)
        if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            cause = "the file is UTF-16. Save it as UTF-8."
        if cause:
            if not self._damaged:
                self._first = f"{self.name}:{self._lines + 1}: not an audit event: {cause}"
            self._damaged += 1
            self._require_log(LONGEST_LINE - 1)

    def _require_log(self, tolerated_bytes: int) -> None:
        if not self._is_log and self._foreign > tolerated_bytes:
            self._damaged = 0
            raise AuditError(self._first)

    def _report(self) -> None:
        if count := self._damaged:
            self._damaged = 0
            what = "1 damaged line," if count == 1 else f"{count:,} damaged lines, the first"
            say(printable(f"read past {what} at {self._first}"))


def _event(line: bytes) -> Event:
    event = _decode(line)
    if event.time.year not in _YEARS:
        raise msgspec.ValidationError(f"it is dated {event.time.year}")
    return event


def _is_torn(line: bytes, error: Exception) -> bool:
    """Return whether this is the start of an event that is being written, or was cut short."""
    opening = b'{"time":'
    whole = isinstance(error, msgspec.ValidationError) or "trailing" in str(error)
    return opening.startswith(line[: len(opening)]) and not whole
