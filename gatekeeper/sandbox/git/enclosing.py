"""Shares the rest of the repository when the command starts in a subfolder or a linked worktree."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from gatekeeper.policy.errors import printable
from gatekeeper.sandbox.git import files, index_names
from gatekeeper.sandbox.host import SetupError
from gatekeeper.sandbox.paths import resolve_path
from gatekeeper.sandbox.run_folder import RunFolder
from gatekeeper.sandbox.view import FilesystemView, Mode

_MOST_UNTRACKED = 1000  # Each takes a mount.
# Tools in a subfolder need these, and they hold nothing of the user's.
_SHOWN_UNTRACKED = ("node_modules", "__pycache__")


@dataclass(frozen=True)
class EnclosingRepository:
    tree: Path  # This is the top of the work tree.
    common: Path  # This git directory holds the objects, refs and config.


def find_repository(folder: Path) -> EnclosingRepository | None:
    """Returns the user's repository that holds the folder, if there is one.

    An earlier command may have written a .git file, so the repository that such a file names
    counts only if it names the work tree in turn.
    """
    for tree in (folder, *folder.parents):
        entry = tree / ".git"
        if not (os.path.isfile(entry) or os.path.lexists(entry / "HEAD")):
            # A command can remove HEAD but not the config, and must not gain the repository above.
            if os.access(entry / "config", os.R_OK) and files.read(entry / "config"):
                return None
            continue
        if entry.is_symlink() or entry.stat().st_uid != os.getuid():
            return None
        if entry.is_dir():
            return EnclosingRepository(tree, entry) if _common(entry) == entry else None
        git_folder = _target(entry)
        common = _common(git_folder)
        if git_folder.parent == common / "worktrees":
            mutual = worktree_link(git_folder) == entry
        else:
            named = files.settings(Path("/"), r"^core\.worktree$", "--file", f"{common}/config")
            trees = [_real(common / (value or "")) for _, value in named or ()]
            mutual = common == git_folder and trees == [tree]
        return EnclosingRepository(tree, common) if mutual else None
    return None


def worktree_link(git_folder: Path) -> Path | None:
    """Returns the .git file of the linked worktree that has this git directory."""
    link = _real(git_folder / files.pointer(files.read(git_folder / "gitdir")))
    return link if link.name == ".git" and _target(link) == git_folder else None


def share_repository(
    view: FilesystemView, folder: Path, homes: Iterable[Path], run: RunFolder
) -> None:
    """The git directory gets the folder's mode, and the other tracked files are read-only."""
    repository = find_repository(folder)
    # A repository of dotfiles would bring in the whole home folder.
    if not repository or any(home.is_relative_to(repository.tree) for home in homes):
        return
    if not view.shows(repository.common):
        view.share(resolve_path(repository.common), view.mode(folder))
    if not view.shows(repository.tree):
        _share_tracked_files(view, repository.tree, run)


def _share_tracked_files(view: FilesystemView, tree: Path, run: RunFolder) -> None:
    remedy = f"Add --read {printable(tree)} to show all of it, or --folder-only to show none"
    try:
        found = set(index_names.untracked(tree, run))
    except index_names.CannotList:
        raise SetupError(f"git cannot list the files of the repository above. {remedy}") from None
    paths = (p for p in found if p.name not in _SHOWN_UNTRACKED and found.isdisjoint(p.parents))
    untracked = [path for path in paths if not (view.shows(path) or path.is_symlink())]
    if len(untracked) > _MOST_UNTRACKED:
        raise SetupError(f"the repository above has too many untracked files to hide. {remedy}")
    view.share(resolve_path(tree), Mode.READ)
    view.named.add(tree)
    view.untracked.update(untracked)
    for path in untracked:
        view.hide_around_shares(path)


def _target(link: Path) -> Path:
    return _real(link.parent / files.pointer(files.read(link)).removeprefix(files.LINK))


def _common(git_folder: Path) -> Path:
    return _real(files.common_folder(git_folder))


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
