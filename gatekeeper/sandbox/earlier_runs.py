"""Remembers each folder that a sandbox could write to, so that nothing there is trusted later."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from pathlib import Path

from gatekeeper.sandbox.paths import resolve_path
from gatekeeper.state import read_or_create


def _record(state: Path, path: Path) -> Path:
    return state / "writable" / sha256(os.fsencode(path)).hexdigest()[:32]


def remember_writable(state: Path, paths: Iterable[Path]) -> None:
    for path in paths:
        read_or_create(_record(state, path), partial(os.fsencode, f"{path}\n"))


@dataclass(frozen=True)
class WritablePaths:
    """What an earlier run could write to, and what this one will."""

    state: Path
    now: Sequence[Path] = ()  # These are free of symbolic links.

    def trusts(self, path: Path) -> bool:
        """Tells whether no sandbox could have written the file, or changed where it leads."""
        return not any(map(self._was_shared, resolve_path(path).steps))

    def may_be_redirected(self, path: Path) -> bool:
        return any(not self.trusts(link.parent) for link in resolve_path(path).links)

    def search_path(self) -> str:
        """Returns PATH without the folders in which a sandbox could have left a program."""
        folders = filter(os.path.isabs, os.get_exec_path())
        return os.pathsep.join(folder for folder in folders if self.trusts(Path(folder)))

    def _was_shared(self, path: Path) -> bool:
        return path in self.now or _record(self.state, path).exists()
