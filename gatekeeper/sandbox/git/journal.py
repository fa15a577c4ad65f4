"""Lets the next run finish a final check that was cut short, as by SIGKILL or a power failure.

Each run writes what its check needs to a file in the state folder, holds a lock on that file, and
deletes it after the check. So a file without a lock stands for a check that is still to be done.
"""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from gatekeeper.sandbox.git.baseline import Baseline
from gatekeeper.sandbox.git.final_check import FinalCheck
from gatekeeper.sandbox.host import SetupError
from gatekeeper.sandbox.view import FilesystemView, Mode

_FOLDER = "pending-checks"


class CheckJournal(ExitStack):
    """Closing it releases the lock, and keeps the file unless `remove` was called."""

    def __init__(self, state: Path) -> None:
        super().__init__()
        self._path = state / _FOLDER / f"{os.urandom(8).hex()}.json"

    def write(self, view: FilesystemView, baseline: Baseline) -> None:
        mounts = {str(path): mode.name for path, mode in view.mounts.items()}
        document = {"mounts": mounts, "baseline": baseline.as_json(view)}
        draft = self._path.with_suffix(".draft")
        try:
            draft.parent.mkdir(mode=0o700, exist_ok=True)
            file = self.enter_context(draft.open("x"))
            fcntl.flock(file, fcntl.LOCK_EX)
            file.write(json.dumps(document, default=os.fspath))
            file.flush()
            os.fsync(file.fileno())
            draft.rename(self._path)
        except OSError as error:
            raise SetupError(f"cannot write {draft}: {error.strerror}") from None

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)


def finish_pending_checks(state: Path) -> Iterator[str]:
    """Yields the warnings of each check that an earlier run did not finish."""
    for path in sorted((state / _FOLDER).glob("*.json")):
        with ExitStack() as stack:
            try:
                file = stack.enter_context(path.open())
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                saved = json.load(file)
                view = FilesystemView({Path(p): Mode[mode] for p, mode in saved["mounts"].items()})
                check = FinalCheck(view, Baseline.from_json(saved["baseline"]))
            except (BlockingIOError, FileNotFoundError):
                continue  # That run is still going, or has just ended.
            except (OSError, ValueError, KeyError, TypeError):
                raise SetupError(
                    f"cannot read {path}, the record of a run that ended before its check of git"
                    " repositories. Read the config and hooks of the new ones, then delete it"
                ) from None
            if not path.exists():
                continue
            for warning in check.run(time_limit=False):
                yield f"finishing an earlier run's check: {warning}"
            if not check.finished:
                raise SetupError(f"an earlier run's check must finish first. To skip it: rm {path}")
            path.unlink()
