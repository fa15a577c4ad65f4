"""The content of a small file or folder, such as a folder of hooks, to compare and to copy."""

import os
import shutil
import stat
from pathlib import Path

_MOST_ENTRIES, _MOST_BYTES = 200, 1024 * 1024

# This maps each relative path to its mode, and to a file's content or a link's target.
type Snapshot = dict[Path, tuple[int, bytes]]


def take_snapshot(root: Path) -> Snapshot | None:
    """Returns None if there is too much to keep, or something cannot be read."""
    snapshot: Snapshot = {}
    pending = [root]
    try:
        while pending:
            status, content = (path := pending.pop()).lstat(), b""
            if stat.S_ISDIR(status.st_mode):
                pending += path.iterdir()
            elif stat.S_ISLNK(status.st_mode):
                content = os.readlink(bytes(path))
            elif stat.S_ISREG(status.st_mode) and status.st_size <= _MOST_BYTES:
                content = path.read_bytes()
            else:
                return None
            # Of the permissions, only the right to run a file matters to git.
            mode = stat.S_IFMT(status.st_mode) | status.st_mode & stat.S_IXUSR
            snapshot[path.relative_to(root)] = mode, content
            if len(snapshot) + len(pending) > _MOST_ENTRIES:
                return None
    except OSError:
        return None
    return snapshot


def write_snapshot(root: Path, snapshot: Snapshot) -> None:
    for name, (mode, content) in sorted(snapshot.items()):
        if stat.S_ISDIR(mode):
            (root / name).mkdir()
        elif stat.S_ISLNK(mode):
            (root / name).symlink_to(os.fsdecode(content))
        else:
            permissions = 0o777 if mode & stat.S_IXUSR else 0o666
            fd = os.open(root / name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, permissions)
            with open(fd, "wb") as file:
                file.write(content)


def replace_with_copy(path: Path, snapshot: Snapshot) -> None:
    """A mount does not affect descriptors that are already open, but a new inode has none."""
    draft = path.with_name(f".gatekeeper-{os.urandom(8).hex()}")
    write_snapshot(draft, snapshot)
    if stat.S_ISDIR(path.lstat().st_mode):
        shutil.rmtree(path)
    draft.rename(path)
