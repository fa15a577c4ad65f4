"""Notices when a policy's files change, and keeps the last good policy."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Protocol

from gatekeeper.policy import PolicyError
from gatekeeper.proxy.errors import report
from gatekeeper.server.writers import Writers
from gatekeeper.state import Stamp, stamp

# Each poll wakes an idle gate, and polls are most of what it costs.
POLL_SECONDS = 0.25
QUICK_POLL_SECONDS = 0.1

type MayBeCutShort = Callable[[Path], bool]


class Loaded(Protocol):
    @property
    def files(self) -> Iterable[Path]: ...


def _stamps(files: Iterable[Path]) -> dict[Path, Stamp]:
    return {file: stamp(file) for file in files}


class PolicyWatcher[T: Loaded]:
    def __init__(self, read: Callable[[T | None, MayBeCutShort], T]) -> None:
        """`read` is given what is in force. This raises PolicyError if the first reading fails."""
        self._read = read
        self._extra_files: list[Path] = []
        self._writers = Writers()
        self._awaited: list[Path] = []  # This holds a file that has yet to be closed.
        self._when_read: dict[Path, Stamp] = {}
        self._when_polled: dict[Path, Stamp] = {}
        began = time.time_ns()
        self.current = read(None, lambda file: False)
        self._writers.vouch_for(self.current.files)
        self._note_read(self.current.files, began)

    def include(self, files: Iterable[Path]) -> None:
        """From now on, a change to one of these files also causes a reload."""
        self._extra_files += files
        self._when_read |= _stamps(self._extra_files)

    @property
    def is_changing(self) -> bool:
        return self._when_polled != self._when_read

    def changed(self) -> bool:
        """Return whether the files have changed, and have then been still for one poll."""
        before, self._when_polled = self._when_polled, _stamps(self._when_read)
        still_open = self._writers.still_open(self._awaited)
        if self._when_polled != before:
            return False
        return still_open is None if self._awaited else self.is_changing

    def reload(self, hangup: bool) -> str | None:
        """Return the problem, if there is one. With SIGHUP, the operator vouches for the files."""
        began = time.time_ns()
        if problem := self._await_writer(self._when_read):
            return problem
        before = _stamps(self._when_read)
        if hangup:
            self._writers.vouch_for(before)

        def may_be_cut_short(file: Path) -> bool:
            if hangup and file not in before:
                self._writers.vouch_for([file])
            doubtful = self._writers.may_be_cut_short(file)
            # If it has changed meanwhile, the text that was read may be that of another version.
            return doubtful or (file in before and stamp(file) != before[file])

        try:
            loaded = self._read(self.current, may_be_cut_short)
        except PolicyError as error:
            self._note_read({*self.current.files, *error.files}, began)
            return str(error)
        except Exception as error:
            report(error)
            self._note_read(self.current.files, began)
            return "an internal error"
        if problem := self._await_writer(loaded.files):
            return problem
        self.current = loaded
        self._note_read(loaded.files, began)
        return None

    def _note_read(self, files: Iterable[Path], began: int) -> None:
        self._when_polled = _stamps([*files, *self._extra_files])
        self._writers.watch(self._when_polled)
        # A file that changed while it was read has to be read again.
        now = time.time_ns()
        self._when_read = {
            file: None if seen and began <= seen[0] <= now else seen
            for file, seen in self._when_polled.items()
        }

    def _await_writer(self, files: Iterable[Path]) -> str | None:
        file = self._writers.still_open(files)
        self._awaited = [file] if file else []
        return f"{file} is still being written; it is read once it is closed" if file else None


async def follow[T: Loaded](
    watcher: PolicyWatcher[T],
    hangup: asyncio.Event,
    in_thread: Callable[[Callable[[], str | None]], Awaitable[str | None]],
    poll_seconds: float = POLL_SECONDS,
) -> AsyncIterator[tuple[bool, str | None]]:
    """Reload on a change or on SIGHUP. Yield whether it was the latter, and any problem."""
    while True:
        # `wait_for` around each poll would cost an idle gate three turns of its loop.
        polling = _await_change(watcher, poll_seconds)
        waits = [asyncio.create_task(each) for each in (polling, hangup.wait())]
        try:
            done, _ = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in waits:
                task.cancel()
        await asyncio.gather(*done)  # This raises what the polling raised.
        asked = hangup.is_set()
        hangup.clear()
        # A large policy must not hold up traffic, so it is read in a thread.
        yield asked, await in_thread(partial(watcher.reload, asked))


async def _await_change[T: Loaded](watcher: PolicyWatcher[T], poll_seconds: float) -> None:
    await asyncio.sleep(QUICK_POLL_SECONDS)
    while not watcher.changed():
        await asyncio.sleep(QUICK_POLL_SECONDS if watcher.is_changing else poll_seconds)
