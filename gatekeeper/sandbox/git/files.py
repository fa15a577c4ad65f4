"""Reads and writes git's own files. Git itself parses them, so that both read them alike."""

import os
import re
import shutil
import stat
import subprocess
from collections.abc import Iterable
from itertools import batched
from pathlib import Path

from gatekeeper.sandbox.host import search_path

MOST_BYTES = 1024 * 1024
_MOST_LISTED = 32 * 1024 * 1024
_SECONDS = 10
LINK = "gitdir: "  # A .git file starts with this.

type Setting = tuple[str, str | None]  # A key without a value has None, which means true.


def read(path: Path) -> str:
    """Returns the text of a regular file, and an empty text for anything else."""
    if not os.path.isfile(path):
        return ""
    with path.open("rb") as file:
        return os.fsdecode(file.read(MOST_BYTES))


def pointer(text: str) -> str:
    """Returns the path in the text of a file such as `commondir`."""
    return text.rstrip("\r\n").partition("\0")[0]


def common_folder(folder: Path) -> Path:
    """Returns the folder from which git takes config and hooks."""
    return folder / pointer(read(folder / "commondir"))


def program() -> str | None:
    return shutil.which("git", path=search_path())


def settings(folder: Path, pattern: str, *flags: str, text: str = "") -> list[Setting] | None:
    """Returns the settings whose keys match, or None if git is missing or cannot read them."""
    items = _query(folder, [*flags, "--get-regexp", pattern], text)
    return None if items is None else [_setting(item) for item in items]


def settings_by_scope(folder: Path) -> list[tuple[str, Setting]]:
    """Returns all that applies in the folder, each with a scope such as "global" or "local"."""
    items = _query(folder, ["--show-scope", "--list"]) or []
    return [(scope, _setting(item)) for scope, item in batched(items, 2)]


def _query(folder: Path, arguments: list[str], text: str = "") -> list[str] | None:
    if not (git := program()):
        return None
    try:
        done = subprocess.run(
            [git, "config", "--null", *arguments],
            cwd=folder,
            input=os.fsencode(text),
            capture_output=True,
            timeout=_SECONDS,  # A config that is a named pipe would block for ever.
            start_new_session=True,  # This keeps Ctrl-C from reaching it.
        )
    except subprocess.TimeoutExpired:
        return None
    return os.fsdecode(done.stdout).split("\0")[:-1] if done.returncode in (0, 1) else None


def _setting(item: str) -> Setting:
    key, has_value, value = item.partition("\n")
    return key, value if has_value else None


def configure(file: Path, *arguments: str) -> None:
    """Runs `git config` on the file. The caller must check the result."""
    _query(Path("/"), ["--file", str(file), *arguments])


def tracks(file: Path) -> bool | None:
    """Tells whether git tracks the file. Returns None if git cannot tell."""
    names = list_files(file.parent, "--", file.name)
    return None if names is None else bool(names)


def list_files(folder: Path, *arguments: str, git_folder: Path | None = None) -> list[str] | None:
    """Runs `git ls-files`. Returns None if that fails. Without `git_folder`, git looks for one."""
    if not (git := program()):
        return []
    # A sandbox may have made this repository. Through it, the command could run a monitor, or
    # expand a sparse index and fetch for that, from the host.
    query = [git, "-c", "core.fsmonitor=", "--literal-pathspecs", "ls-files", "-z", "--sparse"]
    offline = os.environ | {"GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1", "LC_ALL": "C"}
    if git_folder:
        offline["GIT_DIR"] = str(git_folder)
    try:
        done = subprocess.run(
            [*query, *arguments], cwd=folder, env=offline, capture_output=True, timeout=_SECONDS
        )
    except subprocess.TimeoutExpired:  # The index may be a named pipe.
        return None
    outside = done.stderr.startswith(b"fatal: not a git repository (or any")
    return os.fsdecode(done.stdout).split("\0")[:-1] if outside or not done.returncode else None


def too_large_to_parse(text: str) -> bool:
    """Git's listing repeats a section's name for each key, so it can far exceed the text."""
    return len(text) * max(map(len, text.split("\n"))) > _MOST_LISTED


def parse(text: str) -> list[Setting] | None:
    """Returns the settings in a config's text, without following its includes."""
    return settings(Path("/"), "", "--file", "-", "--no-includes", text=text) if text else []


def render(found: Iterable[Setting]) -> bytes:
    lines = []
    for key, value in found:
        section, _, rest = key.partition(".")
        part, dot, name = rest.rpartition(".")
        head = f"[{section} {_quoted(part)}]" if dot else f"[{section}]"
        lines.append(f"{head} {name}" + ("\n" if value is None else f" = {_quoted(value)}\n"))
    return os.fsencode("".join(lines))


def _quoted(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text).replace("\n", r"\n") + '"'


def is_repository(folder: Path) -> bool:
    """A bare repository is known by its content. Any .git counts, as `git init` completes it."""
    head, objects, refs, pointer = (
        _status(folder / name) for name in ("HEAD", "objects", "refs", "commondir")
    )
    return folder.name == ".git" or bool(head and (pointer or (objects and refs)))


def _status(path: Path) -> os.stat_result | None:
    """Unlike os.path's tests, this does not take an error for absence."""
    try:
        return path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return None


def first_link(path: Path) -> Path | None:
    for step in (*reversed(path.parents), path):
        if (status := _status(step)) and stat.S_ISLNK(status.st_mode):
            return step
    return None
