"""One side of a comparison: a policy file with its includes, on disk or at a git commit."""

import errno
import os
import subprocess
from collections.abc import Mapping
from copy import copy
from pathlib import Path

from gatekeeper.policy.errors import PolicyError, Problem
from gatekeeper.policy.loading.loader import MAX_BYTES, declared_params, load, read_file
from gatekeeper.policy.policy import Policy


class PolicyVersion:
    """Reads each file once, so that the policy can be loaded with many values of its params."""

    def __init__(self, path: Path, ref: str | None = None, may_be_missing: bool = False) -> None:
        self._path = path
        self._suffix = "" if ref is None else f" at {ref}"
        self._read_file = read_file if ref is None else _Commit(ref, path).read
        self._files: dict[Path, bytes] = {}
        self.is_missing = self._approves = False
        try:
            self._read(path)
        except FileNotFoundError:
            self.is_missing = may_be_missing
        except OSError:
            pass  # Loading reports it.
        self.params = declared_params(path, self._read)

    def _read(self, path: Path) -> bytes:
        if path not in self._files:
            self._files[path] = self._read_file(path)
        return self._files[path]

    @property
    def text(self) -> str:
        """The text of the files that have been read so far."""
        return b"\n".join(self._files.values()).decode(errors="replace")

    def load(self, params: Mapping[str, str | None]) -> Policy:
        """A missing file is the empty policy. Params that the file does not take are ignored."""
        if self.is_missing:
            return Policy()
        try:
            policy = load(self._path, params, self._read, spare_params=True)
        except PolicyError as error:
            marked = (each._replace(where=each.where + self._suffix) for each in error.problems)
            raise PolicyError(marked) from None
        if not self._approves:
            return policy
        return Policy(policy.allow + policy.ask, policy.deny, policy.secrets.values())

    def approving(self) -> "PolicyVersion":
        """Returns the same version as it is if a person approves every question."""
        other = copy(self)
        other._approves = True
        return other

    def accepts(self, params: Mapping[str, str | None]) -> bool:
        try:
            self.load(params)
        except PolicyError:
            return False
        return True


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
