"""Resolves a path as the kernel does, and remembers each folder and link that it passes."""

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from gatekeeper.policy.errors import printable
from gatekeeper.sandbox.host import SetupError

RUNTIME = Path("/run/gatekeeper")  # The files that gatekeeper gives the sandbox are mounted here.
PROJECT_HOMES = "homes"  # This folder is in the state folder.
_MOST_LINKS = 40


@dataclass(frozen=True)
class ResolvedPath:
    """Whoever can replace one of the steps or links can change where the path ends."""

    end: Path
    steps: list[Path]
    links: dict[Path, str]


def resolve_path(path: Path) -> ResolvedPath:
    here, steps, links, followed = Path("/"), [], {}, 0
    pending = list(reversed(path.absolute().parts))
    while pending:
        here, target = _step(here, pending.pop())
        if target is None:
            steps.append(here)
            continue
        if (followed := followed + 1) > _MOST_LINKS:
            raise SetupError(f"{printable(path)} is a loop of symbolic links: remove it")
        links[here] = target
        pending += reversed(Path(target).parts)
        here = here.parent
    return ResolvedPath(here, steps, links)


# Most paths share their folders. A stale answer is safe, as mounts.py checks each path again.
@cache
def _step(folder: Path, part: str) -> tuple[Path, str | None]:
    """Returns the next path, and its target if it is a symbolic link."""
    here = folder.parent if part == ".." else Path("/") if part[0] == "/" else folder / part
    return here, os.readlink(here) if os.path.islink(here) else None
