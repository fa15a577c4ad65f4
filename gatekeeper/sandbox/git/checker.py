"""Decides whether the host's git can use a repository without running what the command left.

It only reads. Whatever it cannot prove harmless raises UnsafeRepository or OSError.
"""

import os
from collections.abc import Sequence
from pathlib import Path

from gatekeeper.sandbox.git import files, harmless
from gatekeeper.sandbox.git.baseline import Baseline, content_of, hooks_in, is_quarantine, links_in
from gatekeeper.sandbox.git.remotes import Remote, remotes_in
from gatekeeper.sandbox.view import FilesystemView

_MOST_PARSED = 500  # Parsing one takes a process.


class UnsafeRepository(Exception):
    """Git could run a program in the repository, or that cannot be ruled out."""


class RepositoryChecker:
    def __init__(self, view: FilesystemView, baseline: Baseline, replaced: Sequence[Path]) -> None:
        """`replaced` are the paths that lost their guards during the run."""
        self._view, self._baseline, self._replaced = view, baseline, replaced
        self._parsed: dict[str, list[files.Setting] | None] = {}
        self.new_remotes: dict[Path, set[Remote]] = {}  # The keys are the paths of configs.

    def could_change(self, path: Path) -> bool:
        """Tells whether the command could have changed the path."""
        lost = any(map(path.is_relative_to, self._replaced))
        return self._view.writable(path) or (lost and self._view.shows(path))

    def check_repository(self, folder: Path) -> None:
        common = self._common(folder)
        if is_quarantine(common, self._view):
            return
        # From any other place, relative paths in the user's settings would name other files.
        moved = self._change(folder / "commondir", folder)[0]
        if moved and common != folder and common / "worktrees" != folder.parent:
            raise UnsafeRepository(f"{folder / 'commondir'} leads to an unusual place")
        self._check_config(common, "config", folder)
        self._check_config(folder, "config.worktree", folder)
        self._check_hooks(common / "hooks", common)
        for tree in (folder, folder.parent) if folder.name == ".git" else (folder,):
            self._check_tree(tree, common)
        for name, runs in harmless.COMMANDS_IN_PROGRESS.items():
            text, before = self._change(folder / name, folder)
            if any(map(runs.search, {*text.split("\n")} - {*before.split("\n")})):
                raise UnsafeRepository(f"{folder / name} runs a command")
        for each in filter(self.could_change, {folder, common}):
            for link in links_in(each):
                if link not in self._baseline.links:
                    raise UnsafeRepository(
                        f"git could write through the new symbolic link {link[0]}"
                    )

    def check_link(self, file: Path) -> None:
        """Checks a .git that is not a folder. The folder that it names is checked separately."""
        text, _ = self._change(file, file.parent)
        if text.startswith(files.LINK):
            folder = _follow(file, files.pointer(text).removeprefix(files.LINK))
            known = self._baseline.repositories
            # Only the host can add to `modules`, as it does for a new submodule.
            is_module = any(up.name == "modules" and up.parent in known for up in folder.parents)
            if not (folder in known or is_module or self.could_change(folder)):
                raise UnsafeRepository(f"{file} leads out of the writable folders")
            if not files.is_repository(folder):
                return
            if not is_quarantine(common := self._common(folder), self._view):
                self._check_tree(file.parent, common)

    def _common(self, folder: Path) -> Path:
        text, _ = self._change(file := folder / "commondir", folder)
        if text:
            return _follow(file, files.pointer(text))
        return Path(os.path.realpath(files.common_folder(folder)))

    def _check_config(self, owner: Path, name: str, folder: Path) -> None:
        text, before = self._change(file := owner / name, owner)
        if not text:
            return
        if (found := self._parse(text)) is None:
            raise UnsafeRepository(f"git cannot read {file}")
        added = {*found} - {*(self._parse(before) or ())} if before else {*found}
        self.new_remotes[file] = {r for key, url in added for r in remotes_in({key: [url]})}
        unknown = {each for each in added if not self._is_harmless(folder, *each)}
        if unknown:
            raise UnsafeRepository(
                f"{file} sets {', '.join(sorted({key[:60] for key, _ in unknown})[:5])}"
            )

    def _parse(self, text: str) -> list[files.Setting] | None:
        if files.too_large_to_parse(text):
            raise UnsafeRepository("its config is too large to check")
        if text not in self._parsed:
            if len(self._parsed) == _MOST_PARSED:
                raise UnsafeRepository(f"only {_MOST_PARSED} new configs are checked")
            self._parsed[text] = files.parse(text)
        return self._parsed[text]

    def _is_harmless(self, folder: Path, key: str, value: str | None) -> bool:
        # Every submodule has this setting. A checkout writes to the folder that it names.
        if key == "core.worktree":
            tree, view = _follow(folder / "config", value or ""), self._view
            guarded = (path for path in view.mounts if not view.writable(path))
            return view.writable(tree) and not any(path.is_relative_to(tree) for path in guarded)
        return harmless.is_harmless(key, value)

    def _check_tree(self, tree: Path, common: Path) -> None:
        """A relative core.hooksPath of the user's holds in a new work tree too."""
        hooks = self._baseline.hook_paths
        for path in (*hooks.everywhere, *hooks.named.get(common, ())):
            if not path.is_absolute() and self.could_change(Path(os.path.normpath(tree / path))):
                self._check_hooks(_follow(tree / ".git", str(path)), tree)

    def _check_hooks(self, folder: Path, owner: Path) -> None:
        for hook in hooks_in(folder):
            text, _ = self._change(hook, owner)
            if text and not (
                harmless.is_lfs_hook(text) or (hook.name, text) in self._baseline.tracked_hooks
            ):
                raise UnsafeRepository(f"{hook} is a new hook")

    def _change(self, file: Path, owner: Path) -> tuple[str, str]:
        """Returns the text now and at the start. Both are empty if it is missing or unchanged."""
        if owner in self._baseline.repositories and not self.could_change(file):
            return "", ""
        now, before = content_of(file, self._view), self._baseline.contents.get(file)
        if now is None or now == before:
            return "", ""
        if not isinstance(now, str):
            raise UnsafeRepository(f"{file} is behind a link, too large, or not a readable file")
        return now, before if isinstance(before, str) else ""


def _follow(file: Path, target: str) -> Path:
    """Resolves a path that a file names. A link such as /proc/self/cwd would lead git elsewhere."""
    indirect = len(target) > 4096 or Path(os.path.normpath(target)) != Path(target)
    if indirect or files.first_link(path := file.parent / target):
        raise UnsafeRepository(f"{file} names a roundabout path, or one through a symbolic link")
    return Path(os.path.normpath(path))
