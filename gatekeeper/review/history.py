"""A policy as it was at a git commit, its includes too."""

import errno
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from gatekeeper.policy.errors import PolicyError, Problem
from gatekeeper.policy.loading.loader import MAX_BYTES, load
from gatekeeper.policy.policy import Policy


def load_at(ref: str, path: Path, params: Mapping[str, str] = {}) -> Policy:
    """A file that the commit does not have is the empty policy. Params it lacks are ignored."""
    commit = _Commit(ref, path)
    try:
        commit.read(path)
    except FileNotFoundError:
        return Policy()
    except OSError as error:
        raise PolicyError([Problem(f"{path} at {ref}", str(error.strerror))]) from None
    try:
        return load(path, params, commit.read, spare_params=True)
    except PolicyError as error:
        marked = (each._replace(where=f"{each.where} at {ref}") for each in error.problems)
        raise PolicyError(marked) from None


class _Commit:
    def __init__(self, ref: str, path: Path) -> None:
        folder = next(parent for parent in path.absolute().parents if parent.is_dir())
        top = _git(folder, "rev-parse", "--show-toplevel")
        self._root = Path(os.fsdecode(top.removesuffix(b"\n")))
        verify = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
        self._id = _git(self._root, *verify, otherwise=f"there is no commit {ref!r}").strip()

    def read(self, path: Path) -> bytes:
        # Links within the repository are followed as the commit has them, not as they are now.
        path = path.absolute()
        top = next((up for up in reversed(path.parents) if up.resolve() == self._root), None)
        if top is None:
            raise OSError(errno.EINVAL, "it is outside the repository")
        query = b"%s:%s\n" % (self._id, os.fsencode(os.path.normpath(path.relative_to(top))))
        if query.startswith(self._id + b":../"):
            raise OSError(errno.EINVAL, "it is outside the repository")
        found = _git(self._root, "cat-file", "--batch-check", "--follow-symlinks", input=query)
        name, *rest = found.split()
        if found.endswith(b" missing\n"):
            raise FileNotFoundError(errno.ENOENT, "the commit has no such file")
        if rest[0] != b"blob":
            raise OSError(errno.EINVAL, "it is not a file within the repository")
        if int(rest[1]) > MAX_BYTES:
            raise OSError(errno.EFBIG, f"it is over {MAX_BYTES >> 20} MiB")
        return _git(self._root, "cat-file", "blob", name.decode())


def _git(folder: Path, *arguments: str, input: bytes = b"", otherwise: str = "") -> bytes:
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, input=input, capture_output=True)
    except OSError as error:
        raise PolicyError([Problem("--base", f"cannot run git: {error.strerror}")]) from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        fix = "Fetch it first: a CI checkout is often shallow." if otherwise else ""
        raise PolicyError([Problem("--base", otherwise or said.removeprefix("fatal: "), fix)])
    return done.stdout
