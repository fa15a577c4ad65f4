"""Reads several logs and their rotated files as one stream, while the gate rotates them."""

import heapq
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import chain
from operator import attrgetter
from pathlib import Path

from gatekeeper.audit.event import Event
from gatekeeper.audit.reader import STDIN, AuditError, LogFile, naming
from gatekeeper.audit.unfinished import each_once

POLL_SECONDS = 0.1
_TRIES = 100

# This matches our names and logrotate's: FILE.1, FILE.2.gz, FILE-20300102, FILE-2030-01-02.gz.
_ROTATED = re.compile(r"(?:\.(\d{1,9})|-(\d[\d-]{7,}))(?:\.gz)?", re.ASCII)


class Logs:
    """Holds the files open, so that what is read is what was there at the start."""

    def __init__(self, paths: Sequence[Path], rotated: bool = True) -> None:
        self._files: dict[tuple[int, int], LogFile] = {}  # Each file is here once, oldest first.
        self._tails: dict[Path, LogFile | None] = {}
        self.each_log: list[list[LogFile]] = []  # A log is a file after its rotated files.
        named = {os.path.realpath(path) for path in paths}
        try:
            for path in paths:
                if rotated and _has_named_parent(path, named):
                    continue
                live, older = _open_with_rotated(path, rotated, must_exist=True)
                if live is None or (live.is_file and live.identity not in self._files):
                    self._tails[path] = live
                own = []
                for file in filter(None, [*reversed(older), live]):
                    if self._files.setdefault(file.identity, file) is file:
                        own.append(file)
                    else:
                        file.close()
                if own:
                    self.each_log.append(own)
        except AuditError:
            self.close()
            raise

    def close(self) -> None:
        for file in filter(None, [*self._files.values(), *self._tails.values()]):
            file.close()

    def includes(self, path: Path) -> bool:
        with naming(path):
            return _identity(path) in self._files

    def in_any_order(self) -> Iterator[Event]:
        """Each exchange comes once: as its final event, or else as its last line while open.

        The control plane's events are left out, since they are no traffic.
        """
        streams = (
            (event for event in file.events() if event.protocol != "control")
            for file in self._files.values()
        )
        started = [(first, rest) for rest in streams if (first := next(rest, None))]
        # An exchange's lines can lie in two rotated files, which may be named in either order.
        started.sort(key=lambda pair: pair[0].time)
        return each_once(chain.from_iterable(chain([first], rest) for first, rest in started))

    def in_time_order(self) -> Iterable[Event]:
        """Files are interleaved by time. Each keeps its own order."""
        streams = [file.events() for file in self._files.values()]
        return streams[0] if len(streams) == 1 else heapq.merge(*streams, key=attrgetter("time"))

    def follow(self, warn: Callable[[str], None]) -> Iterator[Event]:
        """Yield all events so far, and then each new one. This ends only if all input is piped."""
        yield from self.in_time_order()
        for file in self._files.values():
            if file not in self._tails.values():
                file.close()  # A deleted file would otherwise keep its disk space.
        while self._tails:
            time.sleep(POLL_SECONDS)
            for path in self._tails:
                with naming(path):
                    yield from self._new_events(path, warn)

    def _new_events(self, path: Path, warn: Callable[[str], None]) -> Iterator[Event]:
        held = self._tails[path]
        if held is not None:
            held.rewind_if_emptied()
            yield from held.events()
        if _identity(path) in (None, held and held.identity):
            return
        live, older = _open_with_rotated(path, rotated=True, must_exist=False)
        with ExitStack() as stack:
            for file in older:
                stack.callback(file.close)
            if live is None:
                return
            self._tails[path] = live
            if held is not None:
                stack.callback(held.close)
                yield from held.events()
                missed = _newer_than(held, older)
                if missed and held.identity not in (file.identity for file in older):
                    warn(f"{path} was rotated faster than it was read; events may be missing")
                for file in reversed(missed):
                    yield from file.events()
        yield from live.events()


def _newer_than(held: LogFile, older: list[LogFile]) -> list[LogFile]:
    for index, file in enumerate(older):
        if file.identity == held.identity:
            return older[:index]
    # The file has been deleted or compressed. Compression keeps the time of the last write.
    return [file for file in older if file.stat().st_mtime_ns > held.stat().st_mtime_ns]


def _identity(path: Path) -> tuple[int, int] | None:
    with suppress(FileNotFoundError):
        found = path.stat()
        return found.st_dev, found.st_ino
    return None


def _has_named_parent(path: Path, named: set[str]) -> bool:
    """`audit.jsonl*` names the rotated files too, which by now may have other names."""
    real = os.path.realpath(path)
    return any(real.startswith(each) and _ROTATED.fullmatch(real, len(each)) for each in named)


def _rotated(path: Path) -> list[Path]:
    """Return the log's rotated files, newest first."""
    path = path.resolve() if path.is_symlink() else path
    found: dict[tuple[int, int], Path] = {}
    # A file that is being compressed is there twice. The plain one is whole, and comes last here.
    for name in sorted(os.listdir(path.parent), reverse=True):
        if name.startswith(path.name) and (match := _ROTATED.fullmatch(name, len(path.name))):
            number, date = match.groups("0")
            found[-int(date.replace("-", "")), int(number)] = path.with_name(name)
    return [found[age] for age in sorted(found)]


def _open_with_rotated(
    path: Path, rotated: bool, must_exist: bool
) -> tuple[LogFile | None, list[LogFile]]:
    """Open the file, unless it has just been moved away, and its rotated files, newest first."""

    def survey() -> dict[Path, tuple[int, int]]:
        return {each: found for each in (path, *_rotated(path)) if (found := _identity(each))}

    with naming(path):
        if path == STDIN or not rotated or (path.exists() and not path.is_file()):
            return LogFile(path), []
        for _ in range(_TRIES):
            with ExitStack() as stack:
                files = {}
                for name in survey():
                    with naming(name), suppress(FileNotFoundError):
                        files[name] = LogFile(name)
                        stack.callback(files[name].close)
                # A rotation in between could have hidden a file, or shown one twice.
                if survey() == {name: file.identity for name, file in files.items()}:
                    if must_exist and not files:
                        return LogFile(path), []
                    stack.pop_all()
                    return files.pop(path, None), list(files.values())
    raise AuditError(f"{path}: it is rotated too often to be read")
