"""Locks the parts of a git repository that say what git on the host will execute."""

import os
import re
import stat
from dataclasses import dataclass, field
from pathlib import Path

from gatekeeper.policy.errors import printable
from gatekeeper.sandbox.git import files
from gatekeeper.sandbox.git.enclosing import worktree_link
from gatekeeper.sandbox.host import SetupError
from gatekeeper.sandbox.paths import resolve_path
from gatekeeper.sandbox.view import FilesystemView, Mode, OnReplace

# With a `commondir` file, git takes config and hooks from the folder that it names. Only a file
# that exists can be locked, so the stub names its own folder.
OWN_FOLDER = b"./\n"
_POINTERS = r"^(core\.hookspath|include\.path|includeif\..*\.path)$"


def _children(folder: Path) -> list[Path]:
    return list(folder.iterdir()) if os.path.isdir(folder) else []


def _is_link(path: Path) -> bool:
    mode, links = (status := path.lstat()).st_mode, status.st_nlink
    return stat.S_ISLNK(mode) or (stat.S_ISREG(mode) and links > 1)


def _modules_stub(git_folder: Path) -> bytes | None:
    """`git worktree remove` refuses a worktree that has a `modules` folder, but not a file."""
    link = worktree_link(git_folder)
    return b"" if link and not os.path.exists(link.with_name(".gitmodules")) else None


@dataclass
class HookPaths:
    """Where the user's own settings tell git to find hooks. A path may be relative to a tree."""

    everywhere: list[Path] = field(default_factory=list)
    # This maps a repository's common folder to the paths that its settings name.
    named: dict[Path, set[Path]] = field(default_factory=dict)
    # This maps a work tree's git directory to where the relative paths lead in that tree.
    locked: dict[Path, set[Path]] = field(default_factory=dict)


class RepositoryLocks:
    def __init__(self, view: FilesystemView, home: Path) -> None:
        self._view = view
        self.folders: set[Path] = set()  # These git directories have been locked.
        self.trees: dict[Path, set[Path]] = {}  # This maps a common folder to its work trees.
        self.hooks = HookPaths()
        settings = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config")
        for file in filter(os.path.exists, (home / ".gitconfig", settings / "git/config")):
            self.hooks.everywhere += self._lock_config(file)

    def lock(self, tree: Path) -> None:
        """Locks the repository in `tree`. If there is none, it locks the parts of a future one."""
        entry = tree / ".git"
        if self._view.mode(entry) is Mode.HIDDEN:
            return
        if os.path.isfile(entry):
            self._lock(entry)
            if (text := files.read(entry)).startswith(files.LINK):
                self._lock_folder(tree / files.pointer(text).removeprefix(files.LINK), tree)
        elif os.path.lexists(entry / "HEAD"):
            self._lock_folder(entry, tree)
        elif self._view.writable(entry) and os.access(tree, os.W_OK):
            # `git init` completes this folder. Until then, git does not take it for a repository.
            self._view.add_writable_stub(entry)
            self._view.disposable |= {entry, entry / "config", entry / "hooks"}
            self._lock_folder(entry, tree)
        else:
            self._lock(entry, None)

    def _lock(self, path: Path, stub: bytes | None = b"") -> None:
        self._view.lock(path, stub, OnReplace.RELOCK_IF_UNCHANGED)

    def _lock_folder(self, folder: Path, tree: Path | None) -> None:
        view = self._view
        self._lock(folder / "commondir", OWN_FOLDER)
        real_folder = resolve_path(folder).end
        view.disposable |= {real_folder / n for n in ("commondir", "config.worktree", "modules")}
        common = files.common_folder(folder)
        hooks = [common / "hooks", *self.hooks.everywhere, *self._lock_config(common / "config")]
        # Git reads this file only under an extension, which the host may turn on during the run.
        hooks += self._lock_config(folder / "config.worktree")
        real_common = resolve_path(common).end
        self.hooks.named.setdefault(real_common, set()).update(hooks)
        if tree:
            self.trees.setdefault(real_common, set()).add(tree)
        for path in hooks:
            self._lock_hooks((tree or folder) / path)
            if not path.is_absolute():
                locked = self.hooks.locked.setdefault(resolve_path(folder).end, set())
                locked.add(resolve_path((tree or folder) / path).end)
        if real_folder in self.folders:
            return
        self.folders.add(real_folder)
        if real_common != real_folder:
            self._lock_folder(
                real_common, real_common.parent if real_common.name == ".git" else None
            )
        for worktree in _children(real_folder / "worktrees"):
            self._lock_worktree(worktree)
        self._lock_modules(real_folder / "modules")

    def _lock_worktree(self, folder: Path) -> None:
        self._lock_folder(folder, None)
        link = worktree_link(folder)
        if link and self._view.writable(folder) and self._view.mode(link) is Mode.SCRATCH:
            # `git gc` deletes the index and HEAD of a worktree whose .git file it cannot see.
            self._view.share(resolve_path(link), Mode.READ)
            self.trees.setdefault(folder.parents[1], set()).add(link.parent)

    def _lock_modules(self, modules: Path) -> None:
        """Git would adopt a repository planted here. Those that exist stay usable."""
        view = self._view
        if not view.writable(modules):
            return
        found, pending = [], _children(modules)
        while pending:
            folder = pending.pop()
            if os.path.isfile(folder / "config"):
                found.append(folder)
            elif not folder.is_symlink():
                pending += _children(folder)
        usable = [folder for folder in found if view.writable(folder) and not folder.is_symlink()]
        # `view.lock` would drop the mounts of the repositories below, so it is not used here.
        end = view.pin(modules)
        view.mounts[end], view.guards[end] = Mode.READ, _modules_stub(end.parent)
        view.on_replace[end] = OnReplace.RELOCK_IF_UNCHANGED
        view.mounts |= dict.fromkeys(usable, Mode.WRITE)
        for folder in found:
            self._lock_folder(folder, None)

    def _lock_hooks(self, folder: Path) -> None:
        self._lock(folder, None)
        for hook in filter(_is_link, _children(folder)):
            self._lock(hook)

    def _lock_config(self, file: Path, depth: int = 0) -> list[Path]:
        """Locks a config and what it includes. Returns the hook folders that they name."""
        self._lock(file)
        if not (
            re.search("hookspath|include", files.read(file), re.IGNORECASE) and files.program()
        ):
            return []
        found = files.settings(Path("/"), _POINTERS, "--file", str(file), "--type=path")
        if found is None or depth > 10:
            raise SetupError(f"git cannot read {printable(file)} or what it includes: repair it")
        hooks = []
        for key, value in found:
            if value and key == "core.hookspath":
                hooks.append(Path(value))
            elif value:
                hooks += self._lock_config(file.parent / value, depth + 1)
        return hooks
