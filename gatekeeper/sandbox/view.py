"""The plan of which host paths a sandbox sees, and how. mounts.py carries it out."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache
from pathlib import Path

from gatekeeper.policy.errors import printable
from gatekeeper.sandbox.host import SetupError
from gatekeeper.sandbox.paths import ResolvedPath, resolve_path


class Mode(Enum):
    READ = auto()
    WRITE = auto()
    HIDDEN = auto()  # The path is empty and read-only.
    SCRATCH = auto()  # The path is empty and writable, and is discarded afterwards.


class OnReplace(Enum):
    """What happens when the host replaces a locked path. Without one of these, the run ends."""

    RELOCK = auto()  # The new content is checked elsewhere.
    RELOCK_IF_UNCHANGED = auto()


@cache
def _above(path: Path) -> Path | None:
    return path.parent if path.name else None


@dataclass
class FilesystemView:
    # All paths here are free of symbolic links. The deepest entry above a path decides its mode.
    mounts: dict[Path, Mode] = field(default_factory=dict)
    links: dict[Path, str] = field(default_factory=dict)
    named: set[Path] = field(default_factory=set)  # The user asked for these mounts.
    # These paths must stay read-only or hidden. Those outside every share need no mount.
    protected: dict[Path, Mode] = field(default_factory=dict)
    # A guard is a mount that protects a path. A mount needs a path that exists, so each guard has
    # the stub to create if it does not: a file's content, or None for a folder.
    guards: dict[Path, bytes | None] = field(default_factory=dict)
    # The command sees each of these files only as its function rewrites it.
    redacted: dict[Path, Callable[[bytes], bytes]] = field(default_factory=dict)
    # The command sees this content in place of a hidden file. Other hidden files are empty.
    substitutes: dict[Path, bytes] = field(default_factory=dict)
    on_replace: dict[Path, OnReplace | None] = field(default_factory=dict)
    # A stub at one of these paths is of no use to anyone, so it is removed whichever run made it.
    disposable: set[Path] = field(default_factory=set)
    # The command gets the writable copy that each of these locked folders maps to.
    private: dict[Path, Path] = field(default_factory=dict)
    # A symbolic link is mounted on each of these guards, once bubblewrap has made the sandbox.
    linked: set[Path] = field(default_factory=set)
    # These are hidden only because they lie outside the working folder and git does not track them.
    untracked: set[Path] = field(default_factory=set)
    # A login may be made at one of these paths, which is then hidden. A stub would be in its way.
    awaited: set[Path] = field(default_factory=set)

    def mode(self, path: Path) -> Mode:
        while not (found := self.mounts.get(path)) and (above := _above(path)):
            path = above
        return found or Mode.SCRATCH

    def shows(self, path: Path) -> bool:
        return self.mode(path) in (Mode.READ, Mode.WRITE)

    def writable(self, path: Path) -> bool:
        return self.mode(path) is Mode.WRITE

    def writable_roots(self) -> list[Path]:
        return [path for path in self.named if self.writable(path) and path.is_dir()]

    def replaceable_link(self, resolved: ResolvedPath) -> Path | None:
        """Returns a symbolic link on the path that the command could point elsewhere."""
        return next((link for link in resolved.links if self.writable(link.parent)), None)

    def share(self, resolved: ResolvedPath, mode: Mode) -> None:
        self.mounts.setdefault(resolved.end, mode)
        self.links |= resolved.links

    def lock(
        self, path: Path, stub: bytes | None = b"", on_replace: OnReplace | None = None
    ) -> None:
        """Keeps the command from changing or creating the path."""
        end = self.pin(path)
        self._clear(end, (Mode.WRITE,), "read-only")
        self.protected.setdefault(end, Mode.READ)
        if self.writable(end):
            self._guard(end, Mode.READ, stub)
            self.on_replace[end] = on_replace

    def hide(self, path: Path, stub: bytes | None = b"") -> None:
        """Keeps the command from reading, changing or creating the path."""
        end = self.pin(path)
        self._clear(end, (Mode.READ, Mode.WRITE), "hidden")
        self.protected[end] = Mode.HIDDEN
        if self.writable(end) or (self.shows(end) and os.path.lexists(end)):
            self._guard(end, Mode.HIDDEN, stub)

    def hide_except_named(self, path: Path) -> None:
        """Hides the path, apart from what the user has shared by name at or below it."""
        kept = {each: self.mounts[each] for each in self.named if each.is_relative_to(path)}
        if not kept:
            self.hide(path)
        elif path not in kept and self.shows(path):
            self._guard(self.pin(path), Mode.HIDDEN, None)
            for mount in [m for m in self.mounts if path in m.parents]:
                if not any(map(mount.is_relative_to, kept)):
                    del self.mounts[mount]
                    self.guards.pop(mount, None)

    def hide_around_shares(self, folder: Path) -> None:
        """Hides a path in a read-only folder, and keeps every mount below it."""
        self._guard(folder, Mode.HIDDEN, None)

    def add_writable_stub(self, folder: Path) -> None:
        """Has the folder made if it is missing, so that paths inside it can be locked."""
        self._guard(self.pin(folder), Mode.WRITE, None)

    def redact(self, file: Path, rewrite: Callable[[bytes], bytes]) -> None:
        """Shows the command a read-only copy of the file, as `rewrite` returns it."""
        self._guard(self.pin(file), Mode.READ, b"")
        self.protected[file], self.redacted[file] = Mode.HIDDEN, rewrite

    def pin(self, path: Path) -> Path:
        """Makes each folder above the path a mount point, which the command cannot rename."""
        resolved = resolve_path(path)
        if link := self.replaceable_link(resolved):
            raise SetupError(
                f"cannot protect {printable(path)}: the command could replace the symbolic link"
                f" {printable(link)}. Use the real path, {printable(resolved.end)},"
                " in place of the link"
            )
        for step in resolved.steps:
            if step == resolved.end or not self.writable(step):
                continue
            if os.path.isdir(step) or self.mounts.get(step) is Mode.WRITE:
                self.mounts.setdefault(step, Mode.WRITE)
            else:
                self._guard(step, Mode.READ, None)
                self.on_replace[step] = OnReplace.RELOCK_IF_UNCHANGED
        return resolved.end

    def _guard(self, path: Path, mode: Mode, stub: bytes | None) -> None:
        self.mounts[path] = mode
        self.guards[path] = stub

    def _clear(self, path: Path, modes: tuple[Mode, ...], state: str) -> None:
        """Drops the mounts at and below a path that would undo its guard."""
        within = [path] if path in self.mounts else []
        if os.path.isdir(path):
            prefix = os.path.join(path, "")
            within += [mount for mount in self.mounts if str(mount).startswith(prefix)]
        for mount in within:
            if self.mounts[mount] not in modes:
                continue
            if mount in self.named:
                raise SetupError(
                    f"cannot share {printable(mount)}, because {printable(path)} must stay {state}."
                    " Work in another folder, or share less"
                )
            del self.mounts[mount]
            self.guards.pop(mount, None)
