"""Keeps a run from using a policy that an earlier command may have changed.

A policy that git tracks cannot be read-only, or git could not switch branches. Another one loses
its guard for a moment when an editor saves it. In both cases its digest is compared afterwards.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from gatekeeper.policy.errors import printable
from gatekeeper.sandbox.host import SetupError
from gatekeeper.sandbox.paths import resolve_path
from gatekeeper.state import replace_file

_FOLDER = "changed-policies"  # For each such file, it holds the digest that was last trusted.
_CLOCK_TICK_NS = 10_000_000  # A file's times can lag behind the clock by this much.


@dataclass(frozen=True)
class PolicyReading:
    started_ns: int  # The policy's files were read after this time.
    trusted: bool = False  # The user has said --trust-policy.


def digest_of(path: Path) -> str:
    """Returns an empty text for anything but a readable file."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def refuse_changed(
    files: Iterable[Path], reading: PolicyReading, running: list[dict[Path, str]], state: Path
) -> None:
    """`running` has the digests with which each run that is still going has started."""
    for file in files:
        resolved = resolve_path(file)
        for path in (*resolved.links, resolved.end):
            note = _note(state, path)
            expected = {digests[path] for digests in running if path in digests}
            # Another command could change the file for just as long as it takes to load it.
            recent = file.stat().st_ctime_ns > reading.started_ns - _CLOCK_TICK_NS
            racing = bool(expected) and recent
            if note.exists():
                expected.add(note.read_text())
            if expected and not reading.trusted and (racing or expected != {digest_of(file)}):
                raise SetupError(
                    f"{printable(path)} changed while a sandboxed command could write to it."
                    " Read it, and then run again with --trust-policy"
                )
            note.unlink(missing_ok=True)


def note_changes(digests: Mapping[Path, str], state: Path) -> Iterator[str]:
    """Yields a warning for each file that is no longer as it was."""
    for path, digest in digests.items():
        if os.path.islink(path) or digest_of(path) != digest:
            note = _note(state, path)
            note.parent.mkdir(0o700, exist_ok=True)
            replace_file(note, digest.encode())
            yield (
                f"the policy {path} changed during the run, and the command may have changed it."
                " Read it before you use it. Unless it is restored, `run` will need --trust-policy"
            )


def _note(state: Path, path: Path) -> Path:
    return state / _FOLDER / hashlib.sha256(bytes(path)).hexdigest()
