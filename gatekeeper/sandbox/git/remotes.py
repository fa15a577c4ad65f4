"""The record of the remotes that a sandboxed command added or changed, or could have.

It is `untrusted-remotes.jsonl` in the state folder, where no command can reach it. A line has a
git directory's path and inode, and pairs of a remote's name and URL. A remote that was removed has
an empty URL. Either the path or the inode is enough to match, so the record follows a repository
that is moved.
"""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

_FILE = "untrusted-remotes.jsonl"

type Remote = tuple[str, str]  # It has a name and a URL.


def remotes_in(values: Mapping[str, Iterable[str | None]]) -> set[Remote]:
    """Returns a pair for each URL that a config fetches from or pushes to."""
    return {
        (key.removeprefix("remote.").rpartition(".")[0], url)
        for key, urls in values.items()
        if key.startswith("remote.") and key.endswith((".url", ".pushurl"))
        for url in urls
        if url
    }


def changed_remotes(before: set[Remote], after: set[Remote]) -> set[Remote]:
    removed = dict(before).keys() - dict(after).keys()
    return (after - before) | {(name, "") for name in removed}


def record_untrusted(state: Path, git_folder: Path, remotes: set[Remote]) -> None:
    if remotes:
        entry = {"path": str(git_folder), "inode": _inode(git_folder), "remotes": sorted(remotes)}
        with open(state / _FILE, "ab", buffering=0) as file:
            file.write(json.dumps(entry).encode() + b"\n")
            os.fsync(file.fileno())


def recorded_untrusted(state: Path, git_folder: Path) -> set[Remote]:
    """Raises ValueError if the record is damaged, since nothing can be trusted then."""
    try:
        entries = [json.loads(line) for line in (state / _FILE).read_text().splitlines() if line]
    except FileNotFoundError:
        return set()
    inode = _inode(git_folder)
    return {
        (name, url)
        for entry in entries
        if entry["path"] == str(git_folder) or entry["inode"] == inode
        for name, url in entry["remotes"]
    }


def _inode(folder: Path) -> int | None:
    return folder.stat().st_ino if os.path.exists(folder) else None
