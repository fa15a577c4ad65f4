"""Stands for `git clone` inside a sandbox. It clones beside the stub `.git`, and then fills that.

Its text is run by a bare interpreter, so it imports only the standard library. Its arguments are
the real git, the working folder, the names of that folder's stubs joined by slashes, and git's own.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

_TAKE_A_VALUE = ("-C", "-c", "--config-env", "--git-dir", "--namespace", "--work-tree")


def _destination(words: list[str], tree: Path) -> int | None:
    """Returns the position of the word that names the tree, if this is a clone into it."""
    at, folder = 0, ""
    while at + 1 < len(words) and words[at].startswith("-"):
        if words[at] == "-C":
            folder = os.path.join(folder, words[at + 1])
        at += 2 if words[at] in _TAKE_A_VALUE else 1
    if words[at : at + 1] != ["clone"]:
        return None
    for position in reversed(range(at + 2, len(words))):
        if words[position] and os.path.realpath(Path(folder, words[position])) == str(tree):
            return position
    return None


def _embed_submodules(git: str, clone: Path) -> None:
    """The stub's `modules` is read-only, so each submodule gets its git directory as `.git`."""
    listing = [git, "submodule", "foreach", "--quiet", "--recursive", 'printf "%s\\0" "$PWD"']
    listed = subprocess.run(listing, cwd=clone, stdout=subprocess.PIPE, check=True).stdout
    for tree in reversed(os.fsdecode(listed).split("\0")[:-1]):
        link = Path(tree, ".git")
        folder = link.parent / os.fsdecode(link.read_bytes()).removeprefix("gitdir: ").rstrip("\n")
        link.unlink()
        folder.rename(link)
        unset = [git, "config", "--file", str(link / "config"), "--unset", "core.worktree"]
        subprocess.run(unset, cwd="/", check=True)
    shutil.rmtree(clone / ".git/modules")


def _fill_stub(made: Path, stub: Path) -> None:
    # With HEAD, git takes the stub for a repository, so that comes last.
    for entry in sorted(made.iterdir(), key=lambda each: each.name == "HEAD"):
        target = stub / entry.name
        if target.is_symlink():  # This is a config, whose present settings must keep the last word.
            target.write_bytes(entry.read_bytes() + target.read_bytes())
        elif target.is_dir():
            shutil.copytree(entry, target, symlinks=True, dirs_exist_ok=True)
        else:
            shutil.move(entry, target)


def _move_in(git: str, clone: Path, tree: Path) -> None:
    if (clone / ".git/modules").is_dir():
        _embed_submodules(git, clone)
    entries = [entry for entry in clone.iterdir() if entry.name != ".git" or entry.is_file()]
    if taken := [entry.name for entry in entries if os.path.lexists(tree / entry.name)]:
        sys.exit(f"git clone: {taken[0]} is protected in this sandbox. Clone into a new folder")
    for entry in entries:
        entry.rename(tree / entry.name)
    if (clone / ".git").is_dir():
        _fill_stub(clone / ".git", tree / ".git")


def main(git: str, tree: Path, stubs: set[str], words: list[str]) -> int:
    position = _destination(words, tree)
    if position is None or (tree / ".git/HEAD").exists() or {*os.listdir(tree)} - stubs:
        for number in signal.SIGPIPE, signal.SIGXFSZ:  # Python ignores these, and exec would too.
            signal.signal(number, signal.SIG_DFL)
        os.execv(git, [git, *words])
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix=".clone-", dir=tree) as clone:
        words[position] = clone
        code = subprocess.run([git, *words]).returncode
        # Git keeps a clone whose checkout failed, and empties the folder after any other failure.
        _move_in(git, Path(clone), tree)
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1], Path(sys.argv[2]), {*sys.argv[3].split("/")}, sys.argv[4:]))
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"git clone: {error}")
