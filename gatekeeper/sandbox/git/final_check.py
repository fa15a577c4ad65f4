"""After a run, quarantines each repository in which the host's git could run planted code.

A mount can lock only what exists, so the command is free to make a repository of its own.
"""

import os
import signal
import stat
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import filterfalse
from pathlib import Path

from gatekeeper.sandbox.git import quarantine
from gatekeeper.sandbox.git.baseline import Baseline
from gatekeeper.sandbox.git.checker import RepositoryChecker, UnsafeRepository
from gatekeeper.sandbox.git.files import is_repository
from gatekeeper.sandbox.view import FilesystemView, Mode

_MOST_SECONDS = 60
# A second Ctrl-C that was meant for the command must not skip the check.
_UNINTERRUPTIBLE_SECONDS = 2
_MOST_SHOWN = 10


class FinalCheck:
    def __init__(
        self,
        view: FilesystemView,
        baseline: Baseline,
        replaced: Sequence[Path] = (),
        visit: Callable[[str, set[str]], None] = lambda *_: None,
    ) -> None:
        """`replaced` are the paths that lost their guards during the run.

        `visit` is given each folder with the names of its files, which saves a second walk.
        """
        self._view, self._replaced, self._visit = view, replaced, visit
        self._checker = RepositoryChecker(view, baseline, replaced)
        self.new_remotes = self._checker.new_remotes
        self._stopped: list[str] = []
        self._unchecked: list[str] = []
        self._interrupted = self._announced = False
        self.finished = False  # This is set once every folder has been visited.

    @property
    def conclusive(self) -> bool:
        """Tells whether every repository was either found harmless or quarantined."""
        return not self._unchecked

    def run(self, time_limit: bool = True) -> list[str]:
        """Returns warnings that say what it did, and what it could not do."""
        self._start, self._time_limit = time.monotonic(), time_limit
        try:
            with ExitStack() as restore:
                for number in signal.SIGINT, signal.SIGTERM, signal.SIGQUIT:
                    before = signal.signal(number, lambda *_: setattr(self, "_interrupted", True))
                    restore.callback(signal.signal, number, before)
                for pointer in self._pointers(restore):
                    self._check(pointer)
            self.finished = True
        except _CheckAborted as why:
            self._unchecked.insert(
                0,
                f"the check of git repositories {why}. Run no git in the writable folders until"
                " the next `gatekeeper run` has finished it",
            )
        return [
            *_shortened(self._stopped, f"were stopped; each has a folder {quarantine.FOLDER}"),
            *_shortened(self._unchecked, "could not be checked or stopped"),
        ]

    def quarantine_now(self, pointer: Path, why: str) -> list[str]:
        """Stops one repository ahead of the check. If that fails, the check reports it."""
        self._quarantine(pointer, why)
        return self._stopped

    def _pointers(self, modes: ExitStack) -> Iterator[Path]:
        """Yields each .git that is not a folder, and the path of each repository's commondir."""
        mounts = {str(path): mode for path, mode in self._view.mounts.items()}
        pending = [path for path, mode in mounts.items() if mode is Mode.WRITE]
        pending += map(
            str, filterfalse(os.path.islink, filter(self._checker.could_change, self._replaced))
        )
        pending.sort(reverse=True)  # A folder must be made readable before those in it.
        while pending:
            self._check_time()
            folder = pending.pop()
            try:
                if not os.access(folder, os.R_OK | os.X_OK) and not _make_readable(
                    Path(folder), modes
                ):
                    continue
                names = set()  # They are in lower case, as some file systems ignore case.
                with os.scandir(folder) as entries:
                    for entry in entries:
                        if not entry.is_dir(follow_symlinks=False):
                            names.add(entry.name.lower())
                        elif entry.path not in mounts:
                            pending.append(entry.path)
                if ".git" in names and self._checker.could_change(Path(folder, ".git")):
                    yield Path(folder, ".git")
                if ("head" in names or folder.endswith("/.git")) and is_repository(Path(folder)):
                    yield Path(folder, "commondir")
                self._visit(folder, names)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError as error:
                self._unchecked.append(f"cannot check {folder}: {error.strerror}. Run no git there")

    def _check(self, pointer: Path) -> None:
        try:
            if pointer.name != ".git":
                self._checker.check_repository(pointer.parent)
            elif pointer.is_symlink() or not pointer.is_dir():
                self._checker.check_link(pointer)
        except UnsafeRepository as why:
            self._quarantine(pointer, str(why))
        except OSError as error:
            self._quarantine(pointer, f"it cannot be checked ({error.strerror})")

    def _quarantine(self, pointer: Path, why: str) -> None:
        folder, could_change = pointer.parent, self._checker.could_change
        undo, failure = None, "it is protected"
        # Renaming HEAD is the fallback for a pointer that is locked, and for a full disk.
        methods = (quarantine.redirect, pointer), (quarantine.set_aside, folder / "HEAD")
        for act, file in methods[:1] if pointer.name == ".git" else methods:
            try:
                if not undo and (could_change(file) or not os.path.lexists(file)):
                    undo = act(file)
            except OSError as error:
                failure = error.strerror or failure
        if undo:
            self._stopped.append(f"stopped git in {folder}: {why}. If you trust that: {undo}")
        else:
            self._unchecked.append(f"run no git in {folder}: {why}. Cannot stop it: {failure}")

    def _check_time(self) -> None:
        if (taken := time.monotonic() - self._start) < _UNINTERRUPTIBLE_SECONDS:
            return
        if self._interrupted:
            raise _CheckAborted("was interrupted")
        if self._time_limit and taken > _MOST_SECONDS:
            raise _CheckAborted(f"gave up after {_MOST_SECONDS} s")
        if not self._announced and sys.stderr.isatty():
            self._announced = True
            with suppress(OSError):
                print("gatekeeper: checking git repositories; Ctrl-C gives up", file=sys.stderr)


class _CheckAborted(Exception):
    """The check was interrupted or ran out of time."""


def _make_readable(folder: Path, modes: ExitStack) -> bool:
    """Makes a folder readable until `modes` closes. The command must have taken that right away."""
    status = folder.lstat()
    if status.st_uid != os.getuid():  # It may be a container's volume.
        return os.access(folder, os.X_OK)

    def restore() -> None:
        with suppress(OSError):
            quarantine.change_mode(folder, status.st_mode)

    quarantine.change_mode(folder, status.st_mode | stat.S_IRUSR | stat.S_IXUSR)
    modes.callback(restore)
    return True


def _shortened(lines: list[str], what: str) -> list[str]:
    more = len(lines) - _MOST_SHOWN
    return lines[:_MOST_SHOWN] + [f"and {more} more {what}"] * (more > 0)
