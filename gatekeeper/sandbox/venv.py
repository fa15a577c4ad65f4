"""The active virtual environment, which stays writable if it lies in a writable folder."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gatekeeper.sandbox.paths import resolve_path
from gatekeeper.sandbox.view import FilesystemView


def active_venv() -> Path | None:
    name = os.environ.get("VIRTUAL_ENV", "")
    is_venv = name and os.path.isfile(Path(name, "pyvenv.cfg"))
    return resolve_path(Path(name)).end if is_venv else None


class VenvPrograms:
    """The user's shell looks in the active environment first, so a new program there can take the
    place of one that they trust."""

    def __init__(self, view: FilesystemView) -> None:
        venv = active_venv()
        self._folder = venv / "bin" if venv and view.writable(venv) else None
        self._before = self._names()

    def warnings(self) -> Iterator[str]:
        others = os.pathsep.join(f for f in os.get_exec_path() if Path(f) != self._folder)
        added = sorted(self._names() - self._before)
        if names := [name for name in added if shutil.which(name, path=others)]:
            yield (
                f"{self._folder} has gained {', '.join(names)}. While that environment is active,"
                " your shell runs the new program in place of your own"
            )

    def _names(self) -> set[str]:
        with suppress(OSError):
            return set(os.listdir(self._folder)) if self._folder else set()
        return set()
