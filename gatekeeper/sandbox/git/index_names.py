"""Decides which files outside the working folder count as tracked, and so may be shown.

A command that can write the index can put any name in it, but not the hash of a file that it has
never read. So a name that appears during a run counts only once its file has that hash.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from gatekeeper.sandbox.git import files
from gatekeeper.sandbox.run_folder import RunFolder
from gatekeeper.sandbox.view import FilesystemView

_AT_START = "index-names"  # This file of a run holds the work tree's path, and then the names.
_DOUBTED = "untrusted-index"  # Each file in this folder of the state holds one path.
_SUBMODULE = "160000"

type Index = dict[str, tuple[str, str]]  # It maps each name to its mode and hash.


class CannotList(Exception):
    """Git cannot list the files of a work tree."""


def untracked(tree: Path, run: RunFolder) -> list[Path]:
    """Returns what must be hidden, and saves the names that the index has at the start."""
    index = _index(tree)
    (run.path / _AT_START).write_bytes(os.fsencode("\0".join([str(tree), *index])))
    doubted = _listed(tree, "--cached", "--ignored", "--exclude-standard")
    for other in RunFolder.all_in(run.state):
        if (start := _at_start(other)) and start[0] == tree:
            doubted += index.keys() - start[1]
    for record in (run.state / _DOUBTED).glob("*"):
        with suppress(FileNotFoundError, ValueError):
            name = str(Path(os.fsdecode(record.read_bytes())).relative_to(tree))
            if _is_proven(tree, name, index):
                record.unlink()
            doubted.append(name)
    unproven = (name for name in doubted if name in index and not _is_proven(tree, name, index))
    return [*filter(os.path.lexists, (tree / name for name in unproven)), *_others(tree, index)]


def record_new_names(run: RunFolder, view: FilesystemView) -> None:
    """Call it once the command has ended."""
    if not (start := _at_start(run)):
        return
    tree, before = start
    with suppress(CannotList, OSError):  # The next run does not start with such an index.
        index = _index(tree)
        for name in index.keys() - before:
            path = tree / name
            was_seen = view.writable(path) and os.path.lexists(path)
            if not (was_seen or _is_proven(tree, name, index)):
                (run.state / _DOUBTED).mkdir(exist_ok=True)
                digest = hashlib.sha256(bytes(path)).hexdigest()[:32]
                (run.state / _DOUBTED / digest).write_bytes(bytes(path))


def _at_start(run: RunFolder) -> tuple[Path, set[str]] | None:
    try:
        tree, *names = os.fsdecode((run.path / _AT_START).read_bytes()).split("\0")
    except FileNotFoundError:
        return None
    return Path(tree), set(names)


def _others(tree: Path, index: Index) -> Iterator[Path]:
    yield from (tree / name for name in _listed(tree, "--others", "--directory"))
    for name, (mode, _) in index.items():
        if mode == _SUBMODULE and _is_proven(tree, name, index):
            yield from _others(tree / name, _index(tree / name))


def _is_proven(tree: Path, name: str, index: Index) -> bool:
    mode, object_id = index.get(name, ("", ""))
    path = tree / name
    if not object_id or ".." in path.parts or os.path.realpath(path) != str(path):
        return False
    if mode == _SUBMODULE:
        return "/modules/" in files.read(path / ".git")
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as stream:
        header = b"blob %d\0" % path.stat().st_size
        start = partial(hashlib.sha1 if len(object_id) == 40 else hashlib.sha256, header)
        return hashlib.file_digest(stream, start).hexdigest() == object_id


def _index(tree: Path) -> Index:
    entries = (entry.split("\t", 1) for entry in _listed(tree, "--stage"))
    return {name.rstrip("/"): (fields[:6], fields[7:-2]) for fields, name in entries}


def _listed(tree: Path, *arguments: str) -> list[str]:
    names = files.list_files(tree, *arguments)
    if names is None or not files.program():
        raise CannotList
    return names
