"""Finds the changed files from which a tool on the host takes commands without being asked.

Editing them is ordinary work, so they are named rather than locked.
"""

import os
from collections.abc import Set
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

_MOST_SHOWN = 10
# Shells, agents, editors, hook managers and package managers read these in any folder.
_NAMES = frozenset(
    ".envrc mise.toml .mise.toml mise.local.toml .mise.local.toml .mcp.json opencode.json"
    " opencode.jsonc .aider.conf.yml .devcontainer.json .exrc .nvim.lua .nvimrc .dir-locals.el"
    " .gdbinit .pre-commit-config.yaml lefthook.yml .lefthook.yml lefthook-local.yml .npmrc"
    " .yarnrc .yarnrc.yml .pnpmfile.cjs".split()
)
# For each folder, these are the files that matter. None stands for all of them.
_FOLDERS: dict[str, tuple[str, ...] | None] = {
    ".claude": ("settings.json", "settings.local.json"),
    ".claude/hooks": None,
    ".codex": ("config.toml", "hooks.json"),
    ".gemini": ("settings.json", ".env"),
    ".cursor": ("mcp.json", "hooks.json"),
    ".vscode": ("tasks.json", "settings.json", "launch.json", "mcp.json"),
    ".zed": ("settings.json", "tasks.json"),
    ".idea": ("workspace.xml", "watchertasks.xml", "startuptasks.xml"),
    ".devcontainer": ("devcontainer.json",),
    ".cargo": ("config.toml", "config"),
    ".husky": None,
}
_SUFFIXES = tuple(f"/{name}" for name in _FOLDERS)
# Nobody opens these as a project.
_DEPENDENCIES = frozenset(("node_modules", "site-packages", ".git"))


@dataclass
class ObeyedFiles:
    since: int  # This is when the run started, in nanoseconds.
    sandbox_home: str | None  # Only later sandboxes read the settings there.
    _changed: set[str] = field(default_factory=set)

    def visit(self, folder: str, names: Set[str]) -> None:
        """`names` are those of the folder's entries that are not folders, in lower case."""
        # A link that is named as one of the folders brings in all its files at once.
        wanted = {*_NAMES.intersection(names), *(_FOLDERS.keys() & names)}
        if (lower := folder.lower()).endswith(_SUFFIXES):
            files = next(files for name, files in _FOLDERS.items() if lower.endswith(f"/{name}"))
            wanted.update(names if files is None else names & set(files))
        if not wanted or not _DEPENDENCIES.isdisjoint(Path(folder).parts):
            return
        if self.sandbox_home and Path(folder).is_relative_to(self.sandbox_home):
            return
        for name in os.listdir(folder):
            if name.lower() in wanted and self._has_changed(path := os.path.join(folder, name)):
                self._changed.add(path)

    def warnings(self) -> list[str]:
        if not self._changed:
            return []
        listed = ", ".join(sorted(self._changed, key=lambda path: (len(path), path))[:_MOST_SHOWN])
        if (more := len(self._changed) - _MOST_SHOWN) > 0:
            listed += f" and {more} more"
        return [
            "these changed during the run, and tools outside the sandbox run what they say."
            f" Read them first: {listed}"
        ]

    def _has_changed(self, path: str) -> bool:
        """A program can set a file's time of modification, but not its time of change."""
        with suppress(OSError):
            return any(status(path).st_ctime_ns >= self.since for status in (os.lstat, os.stat))
        return False
