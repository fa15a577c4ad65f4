"""What the repositories held before the command started. All of that is the user's own."""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from gatekeeper.sandbox.git import files, harmless, quarantine
from gatekeeper.sandbox.git.locks import HookPaths
from gatekeeper.sandbox.view import FilesystemView

# In these folders, git writes text that the command can choose.
_WRITTEN = ("logs", "refs", "info", "rebase-merge", "rebase-apply", "sequencer", "rr-cache")
# `git init` makes such a link for an instant, to see whether it can. Git never writes through it.
_PROBE = re.compile(r"t[A-Za-z0-9]{6}")

# This is a file's text, None for a missing file, or else a fingerprint that changes with the file.
type Content = str | tuple[object, ...] | None


@dataclass
class Baseline:
    hook_paths: HookPaths
    repositories: set[Path] = field(default_factory=set)
    contents: dict[Path, Content] = field(default_factory=dict)
    links: set[tuple[Path, str]] = field(default_factory=set)  # Each has a path and a target.
    # A new work tree has copies of these hooks. Each has a name and a content.
    tracked_hooks: set[tuple[str, Content]] = field(default_factory=set)

    @classmethod
    def take(cls, view: FilesystemView, candidates: Iterable[Path], hooks: HookPaths) -> Self:
        """`candidates` are the folders that may be git directories."""
        baseline = cls(hooks)
        paths: list[Path] = []
        tracked: list[Path] = []
        for folder in candidates:
            with suppress(OSError):
                common = Path(os.path.realpath(files.common_folder(folder)))
                # A half-made or quarantined one is left out, as the command could complete it.
                if files.is_repository(folder) and not is_quarantine(common, view):
                    baseline.repositories |= {folder, common}
                    names = "commondir", "config.worktree", *harmless.COMMANDS_IN_PROGRESS
                    paths += [folder / name for name in names]
                    paths += [common / "config", *hooks_in(common / "hooks")]
                    for each in hooks.locked.get(folder, ()):
                        tracked += hooks_in(each)
        for folder in filter(view.writable, baseline.repositories):
            with suppress(OSError):
                baseline.links.update(links_in(folder))
        baseline.contents = {path: content_of(path, view) for path in (*paths, *tracked)}
        baseline.tracked_hooks = {(hook.name, baseline.contents[hook]) for hook in tracked}
        return baseline

    def as_json(self, view: FilesystemView) -> dict[str, Any]:
        """Read-only files are left out: they cannot change, and a config may hold a secret."""
        return {
            "global_hooks": self.hook_paths.everywhere,
            "repository_hooks": [(k, list(v)) for k, v in self.hook_paths.named.items()],
            "repositories": list(self.repositories),
            "contents": [item for item in self.contents.items() if view.writable(item[0])],
            "links": list(self.links),
            "tracked_hooks": list(self.tracked_hooks),
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        def content(value: Any) -> Content:
            return tuple(value) if isinstance(value, list) else value

        named = {Path(folder): {*map(Path, paths)} for folder, paths in saved["repository_hooks"]}
        return cls(
            HookPaths([*map(Path, saved["global_hooks"])], named),
            {*map(Path, saved["repositories"])},
            {Path(path): content(value) for path, value in saved["contents"]},
            {(Path(path), target) for path, target in saved["links"]},
            {(name, content(value)) for name, value in saved["tracked_hooks"]},
        )


def content_of(file: Path, view: FilesystemView) -> Content:
    """Never reads through a link, which may lead to a secret, or to another place for git."""
    try:
        if link := files.first_link(file):
            return os.readlink(link), os.path.exists(file) and file.stat().st_ctime_ns
        status = file.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except PermissionError:
        return ()
    small = stat.S_ISREG(status.st_mode) and status.st_size <= files.MOST_BYTES
    if small and view.shows(file) and os.access(file, os.R_OK):
        return files.read(file)
    return status.st_ino, status.st_ctime_ns


def is_quarantine(common: Path, view: FilesystemView) -> bool:
    return content_of(common / "config", view) == quarantine.NOTICE


def links_in(folder: Path) -> Iterator[tuple[Path, str]]:
    """Yields each symbolic link through which git would write, with its target."""
    pending = [folder]
    while pending:
        with suppress(FileNotFoundError), os.scandir(here := pending.pop()) as entries:
            for entry in entries:
                if entry.is_symlink():
                    if not (here == folder and _PROBE.fullmatch(entry.name)):
                        yield Path(entry.path), os.readlink(entry)
                elif entry.is_dir() and (here != folder or entry.name in _WRITTEN):
                    pending.append(Path(entry.path))


def hooks_in(folder: Path) -> Iterator[Path]:
    """Yields what git could run as a hook, and the folder itself if it is a link or unreadable."""
    if os.path.islink(folder):
        yield folder
    try:
        with os.scandir(folder) as entries:
            # Git runs neither a folder nor a file with a dot in its name.
            named = (entry for entry in entries if "." not in entry.name)
            yield from (Path(entry) for entry in named if not entry.is_dir(follow_symlinks=False))
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError:
        yield folder
