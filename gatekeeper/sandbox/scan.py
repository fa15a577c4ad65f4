"""Scans the writable folders for repositories, and for hard links to protected files."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import uvloop

from gatekeeper.sandbox.host import SetupError
from gatekeeper.sandbox.view import FilesystemView, Mode, OnReplace

LIBRARIES = Path(uvloop.__file__).parents[1]
_MOST_REPOSITORIES = 250


def find_repositories(view: FilesystemView, roots: list[Path]) -> tuple[list[Path], list[Path]]:
    """Returns the folders that hold a repository, and those that may be bare ones."""
    bare = []
    trees = [root.parent for root in roots if root.name == ".git"]
    for entry in _walk(view, roots):
        if entry.name == "site-packages" and entry.is_dir(follow_symlinks=False):
            _lock_shared_libraries(view, Path(entry.path))
        elif entry.name == "HEAD":
            bare.append(Path(entry.path).parent)
        elif entry.name == ".git":
            trees.append(Path(entry.path).parent)
            if len(trees) > _MOST_REPOSITORIES:
                raise SetupError(
                    f"the writable folders hold over {_MOST_REPOSITORIES} git repositories, too"
                    " many to protect. Work in a smaller folder, or share a part with --read"
                )
    return trees, bare


def guard_hard_links(view: FilesystemView, roots: list[Path]) -> None:
    """Guards the other names of protected files."""
    linked = {
        status.st_ino: (status, mode)
        for path, mode in view.protected.items()
        if os.path.isfile(path) and (status := path.stat()).st_nlink > 1
    }
    for entry in _walk(view, roots) if linked else ():
        if (match := linked.get(entry.inode())) and os.path.samestat(match[0], os.lstat(entry)):
            (view.hide if match[1] is Mode.HIDDEN else view.lock)(Path(entry.path))


def links_in(folder: Path, skipped: Path) -> Iterator[Path]:
    """Yields the symbolic links in a folder, and the files that have another name."""
    for parent, folders, files in os.walk(folder):
        folders[:] = (name for name in folders if Path(parent, name) != skipped)
        for path in (os.path.join(parent, name) for name in folders + files):
            with suppress(OSError):
                if os.path.islink(path) or (os.path.isfile(path) and os.stat(path).st_nlink > 1):
                    yield Path(path)


def _lock_shared_libraries(view: FilesystemView, folder: Path) -> None:
    """uv hard-links one copy of a library into every venv, the gate's included."""
    for name in os.listdir(LIBRARIES):
        for file in name, f"{name}/__init__.py":
            with suppress(OSError):
                if os.path.samestat(os.lstat(f"{folder}/{file}"), os.lstat(f"{LIBRARIES}/{file}")):
                    view.lock(folder / name, on_replace=OnReplace.RELOCK)


def _walk(view: FilesystemView, roots: list[Path]) -> Iterator[os.DirEntry[str]]:
    """Yields all that is writable, except inside a .git. Hides the folders that it cannot list."""
    pending = list(map(str, roots))
    skipped = {
        *pending,
        *(str(path) for path, mode in view.mounts.items() if mode is not Mode.WRITE),
    }
    while pending:
        with suppress(FileNotFoundError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                if entry.path in skipped:
                    continue
                if not entry.is_dir(follow_symlinks=False):
                    yield entry
                elif os.access(entry, os.R_OK | os.X_OK):
                    yield entry
                    if entry.name != ".git":
                        pending.append(entry.path)
                # The command could chmod a folder that the user owns, or guess the names in it.
                elif os.access(entry, os.X_OK) or entry.stat().st_uid == os.getuid():
                    view.hide(Path(entry.path), None)
