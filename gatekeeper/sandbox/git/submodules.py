"""Checks, while the command runs, each new repository that git's index names as a submodule.

`git status` on the host enters such a repository unasked, so the final check would come too late.
No mount can keep it from being made. So this narrows the time for which it is there.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gatekeeper.sandbox.git import files
from gatekeeper.sandbox.git.baseline import Baseline
from gatekeeper.sandbox.git.checker import RepositoryChecker
from gatekeeper.sandbox.git.enclosing import worktree_link
from gatekeeper.sandbox.view import FilesystemView
from gatekeeper.state import Stamp, stamp


class NewSubmodules:
    def __init__(self, view: FilesystemView, baseline: Baseline) -> None:
        self._view, self._known = view, baseline.repositories
        self._checker = RepositoryChecker(view, baseline, ())
        self._listed: dict[Path, tuple[Stamp, list[Path]]] = {}
        entries = (each if each.name == ".git" else worktree_link(each) for each in self._known)
        self._trees = [entry.parent for entry in entries if entry]

    def check(self) -> None:
        """Raises UnsafeRepository."""
        pending, seen = list(self._trees), set(self._trees)
        while pending:
            # A file may vanish while git is at work. The next check sees what has replaced it.
            with suppress(OSError):
                found = set(self._check_tree(pending.pop())) - seen
                seen |= found
                pending += found

    def _check_tree(self, tree: Path) -> Iterator[Path]:
        """Yields the work trees of its submodules."""
        folder = entry = tree / ".git"
        if (text := files.read(entry)).startswith(files.LINK):
            if self._view.writable(entry):
                self._checker.check_link(entry)
            folder = tree / files.pointer(text).removeprefix(files.LINK)
        folder = Path(os.path.realpath(folder))
        if not (self._view.writable(folder) and os.path.lexists(folder / "HEAD")):
            return
        if folder not in self._known:
            self._checker.check_repository(folder)
        version = stamp(folder / "index")
        if tree not in self._listed or self._listed[tree][0] != version:
            entries = files.list_files(tree, "--stage") or ()
            names = (each.partition("\t")[2] for each in entries if each.startswith("160000"))
            self._listed[tree] = version, [Path(os.path.realpath(tree / name)) for name in names]
        yield from self._listed[tree][1]
