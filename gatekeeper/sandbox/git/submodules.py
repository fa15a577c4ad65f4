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
from gatekeeper.sandbox.git.checker import RepositoryChecker, UnsafeRepository
from gatekeeper.sandbox.git.enclosing import worktree_link
from gatekeeper.sandbox.git.final_check import FinalCheck
from gatekeeper.sandbox.view import FilesystemView
from gatekeeper.state import Stamp, stamp


class NewSubmodules:
    def __init__(self, view: FilesystemView, baseline: Baseline) -> None:
        self._view, self._baseline, self._known = view, baseline, baseline.repositories
        self._checker = RepositoryChecker(view, baseline, ())
        self._listed: dict[Path, tuple[Stamp, list[Path]]] = {}
        entries = (each if each.name == ".git" else worktree_link(each) for each in self._known)
        self._trees = [entry.parent for entry in entries if entry]
        # The last check depended on these paths, and on the contents of those in the second set.
        self.entries: set[Path] = set()
        self.contents: set[Path] = set()

    def check(self) -> Iterator[tuple[Path, str]]:
        """Yields the .git file or `commondir` of each unsafe one, with the cause."""
        self.entries, self.contents = set(), set()
        pending, seen = list(self._trees), set(self._trees)
        while pending:
            tree = pending.pop()
            # A file may vanish while git is at work. The next check sees what has replaced it.
            with suppress(OSError):
                pointer = tree / ".git"
                try:
                    if not (folder := self._git_folder(pointer)):
                        continue
                    pointer = folder / "commondir"
                    self._check_repository(folder)
                except UnsafeRepository as why:
                    yield pointer, str(why)
                    continue
                found = set(self._submodules(tree, folder)) - seen
                seen |= found
                pending += found

    def quarantine(self, pointer: Path, why: str) -> list[str]:
        """Returns warnings. The final check could take a minute to come to this repository."""
        return FinalCheck(self._view, self._baseline).quarantine_now(pointer, why)

    def _git_folder(self, entry: Path) -> Path | None:
        """Returns None unless there is a repository that the command can write to."""
        folder = entry
        self.entries.add(entry)
        if (text := files.read(entry)).startswith(files.LINK):
            if self._view.writable(entry):
                self.contents.add(entry)
                self._checker.check_link(entry)
            folder = entry.parent / files.pointer(text).removeprefix(files.LINK)
        folder = Path(os.path.realpath(folder))
        if not self._view.writable(folder):
            return None
        self.entries |= {folder / "HEAD", folder / "index"}
        return folder if os.path.lexists(folder / "HEAD") else None

    def _check_repository(self, folder: Path) -> None:
        if folder not in self._known:
            common = Path(os.path.realpath(files.common_folder(folder)))
            obeyed = {folder / "commondir", folder / "config.worktree"}
            obeyed |= {common / "config", common / "hooks"}
            self.entries |= obeyed
            self.contents |= obeyed
            self._checker.check_repository(folder)

    def _submodules(self, tree: Path, folder: Path) -> list[Path]:
        version = stamp(folder / "index")
        listed_version, trees = self._listed.get(tree, (None, []))
        if tree in self._listed and listed_version == version:
            return trees
        # A failure is not remembered, since its cause can go away while the index stays the same.
        if (entries := files.list_files(tree, "--stage", git_folder=folder)) is not None:
            names = (each.partition("\t")[2] for each in entries if each.startswith("160000"))
            trees = [Path(os.path.realpath(tree / name)) for name in names]
            self._listed[tree] = version, trees
        return trees
