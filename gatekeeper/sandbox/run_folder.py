"""A run's own folder, in the state folder's `running/`. It is locked while the run lasts.

record.json  what the next run needs to finish this one, if it is killed
index-names  what git's index listed at the start, if the command sees only a part of the work tree
private/     the sandbox's own copies of git's config, which it can write
sources/     the files that are mounted after the start, which it can only read
"""

import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from typing import Any, Self

from gatekeeper.sandbox.paths import RUNTIME

PRIVATE_INSIDE, SOURCES_INSIDE = RUNTIME / "private", RUNTIME / "sources"
_RUNNING = "running"


class RunFolder(ExitStack):
    """Closing it releases the lock. The folder then stays only if it still holds a record."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path, self.record = path, path / "record.json"
        self.private, self.sources = path / "private", path / "sources"
        self.state = path.parents[1]
        self._numbers = count()

    @classmethod
    def create(cls, state: Path) -> Self:
        folder = cls(state / _RUNNING / os.urandom(8).hex())
        # Other runs ignore this name, so they cannot take the folder for an abandoned one.
        draft = folder.path.with_suffix(".new")
        draft.parent.mkdir(0o700, exist_ok=True)
        for each in draft, draft / folder.private.name, draft / folder.sources.name:
            each.mkdir(0o700)
        folder._lock(draft)
        draft.rename(folder.path)
        return folder

    @classmethod
    def all_in(cls, state: Path) -> Iterator[Self]:
        return (cls(path) for path in sorted((state / _RUNNING).glob("*")) if not path.suffix)

    def adopt(self) -> bool:
        """Takes over the folder of a run that has ended. Returns False if it is still going."""
        try:
            self._lock(self.path)
        except (BlockingIOError, FileNotFoundError):
            return False
        return True

    def new_name(self) -> str:
        return str(next(self._numbers))

    def save(self, record: dict[str, Any]) -> None:
        draft = self.record.with_suffix(".new")
        with draft.open("w") as file:
            file.write(json.dumps(record, default=os.fspath))
            file.flush()
            os.fsync(file.fileno())
        draft.rename(self.record)

    def load(self) -> Any:
        """Returns None if the run's command never started, or the run has been finished."""
        try:
            return json.loads(self.record.read_text())
        except FileNotFoundError:
            return None

    def _lock(self, path: Path) -> None:
        fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        self.callback(os.close, fd)
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        self.callback(self._remove)

    def _remove(self) -> None:
        if not self.record.exists():
            with suppress(RecursionError):  # The command can nest folders without limit.
                shutil.rmtree(self.path, ignore_errors=True)
