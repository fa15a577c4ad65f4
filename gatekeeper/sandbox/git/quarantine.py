"""Stops git from using a repository, by pointing it at one whose config it cannot parse.

Git then fails there and names that file. Removing HEAD is only the second choice: git would then
silently use the repository above, whose `git clean` would delete this one.
"""

import os
import shlex
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

from gatekeeper.sandbox.git import files

FOLDER = "gatekeeper-stop"
NOTICE = """\
gatekeeper stopped this repository: a sandboxed command left something in it that git could run.
Read its config and hooks. Then look beside this folder: rename the file *.untrusted back, or, if
there is none, delete the file commondir. Then delete this folder.
"""


def redirect(pointer: Path) -> str:
    """Redirects a `commondir` or a `.git` file, and returns the command that undoes that."""
    with _writing(pointer.parent) as folder:
        target = folder / _free_name(folder, FOLDER)
        for each in target, target / "objects", target / "refs":
            each.mkdir()
        _create(target / "config", NOTICE)
        _create(target / "HEAD", "ref: refs/heads/stopped\n")
        undo = _rename(folder, pointer) if os.path.lexists(folder / pointer.name) else None
        prefix = files.LINK if pointer.name == ".git" else ""
        _create(folder / pointer.name, f"{prefix}{target.name}\n")
    remove = f"rm -r {target.name}" if undo else f"rm -r {pointer.name} {target.name}"
    return " && ".join(filter(None, (_enter(pointer.parent), undo, remove)))


def set_aside(file: Path) -> str:
    """Renames the file, and returns the command that undoes that."""
    with _writing(file.parent) as folder:
        return f"{_enter(file.parent)} && {_rename(folder, file)}"


def change_mode(folder: Path, mode: int) -> None:
    with _opened(folder) as opened:
        opened.chmod(mode)


def _enter(folder: Path) -> str:
    return shlex.join(["cd", str(folder)])


def _rename(folder: Path, file: Path) -> str:
    if stat.S_ISDIR((folder / file.name).lstat().st_mode):
        raise OSError(0, f"{file.name} is a folder")
    name = _free_name(folder, f"{file.name}.untrusted")
    (folder / file.name).rename(folder / name)
    return f"mv {name} {file.name}"


def _free_name(folder: Path, stem: str) -> str:
    names = (f"{stem}-{os.urandom(4).hex()}" if tried else stem for tried in count())
    return next(name for name in names if not os.path.lexists(folder / name))


def _create(file: Path, text: str) -> None:
    with file.open("x") as stream:
        stream.write(text)


@contextmanager
def _writing(folder: Path) -> Iterator[Path]:
    with _opened(folder) as opened, ExitStack() as stack:
        if not os.access(opened, os.W_OK):
            opened.chmod((mode := opened.stat().st_mode) | stat.S_IWUSR)
            stack.callback(opened.chmod, mode)
        yield opened


@contextmanager
def _opened(folder: Path) -> Iterator[Path]:
    """Opens the folder, so that another sandbox cannot swap its path for a link meanwhile."""
    fd = os.open(folder, os.O_PATH | os.O_DIRECTORY)
    try:
        opened = Path(f"/proc/self/fd/{fd}")
        if opened.readlink() != folder:
            raise OSError(0, "it was moved")
        yield opened
    finally:
        os.close(fd)
