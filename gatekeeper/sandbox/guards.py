"""Restores the guard of a path that the host has replaced, or deleted and made again.

The command could write to the path in between, so what stands there now is not trusted.
"""

import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from gatekeeper.sandbox.git.config_edits import ConfigError
from gatekeeper.sandbox.git.private_config import PrivateConfig
from gatekeeper.sandbox.git.submodules import NewSubmodules
from gatekeeper.sandbox.journal import Journal
from gatekeeper.sandbox.process import SandboxProcess
from gatekeeper.sandbox.snapshot import Snapshot, replace_with_copy, take_snapshot
from gatekeeper.sandbox.view import FilesystemView, Mode, OnReplace

# This tells one version of a path from the next. It is empty while the path is missing.
type Version = tuple[int, ...]


class GuardLost(Exception):
    """The command must not go on. The text says why."""


class Guards(ExitStack):
    def __init__(
        self,
        journal: Journal,
        mounted: Mapping[Path, os.stat_result],
        configs: Mapping[Path, PrivateConfig],
        process: SandboxProcess,
    ) -> None:
        """`mounted` has the status of each path of the view at the time that it was mounted."""
        super().__init__()
        self._journal, self._configs, self._process = journal, dict(configs), process
        self._mounted, self._view = mounted, journal.view
        self.warnings: dict[Path, str] = {}
        view = self._view
        # If a shared folder were moved away, the final check would not find what is in it.
        roots = [p for p in view.mounts if view.writable(p) and not view.writable(p.parent)]
        self._roots = set(roots) - view.guards.keys()
        paths = [path for path in (*roots, *view.guards) if path in mounted]
        self._versions = {path: self._version(path, mounted[path]) for path in paths}
        self._versions |= {path: config.version for path, config in configs.items()}
        private = (path for path in paths if view.protected.get(path) is Mode.HIDDEN)
        self._backups = {each for path in private for each in _editor_backups(path)} - {*paths}
        self._versions |= {path: self._version(path) for path in self._backups}
        awaited = filter(view.shows, view.awaited - self._versions.keys())
        self._versions |= dict.fromkeys(awaited, ())
        compared = (p for p in paths if view.on_replace.get(p) is OnReplace.RELOCK_IF_UNCHANGED)
        self._snapshots: dict[Path, Snapshot | None] = {
            path: take_snapshot(path) for path in compared if path not in configs
        }
        self._reachable: set[tuple[int, int]] = set()
        self._held: dict[Path, int] = {}
        self.callback(self._close_held)

    @property
    def paths(self) -> Iterable[Path]:
        return self._versions.keys()

    @property
    def view(self) -> FilesystemView:
        return self._view

    def new_submodules(self) -> NewSubmodules:
        return NewSubmodules(self._view, self._journal.baseline)

    def changed(self) -> dict[Path, Version]:
        now = ((path, self._version(path)) for path in self._versions)
        return {path: version for path, version in now if version != self._versions[path]}

    def mount_links(self) -> None:
        """Mounts the links to the private configs, which bubblewrap cannot do."""
        for path, config in self._configs.items():
            try:
                config.mount(self._process)
            except OSError:
                if self._version(path) == config.version:  # Otherwise the monitor restores it.
                    raise

    @contextmanager
    def noting_open_files(self) -> Iterator[None]:
        """Notes the files that the sandbox, which has just been frozen, could have open.

        A mount does not affect an open file, so each of these is replaced with a fresh copy.
        """
        with ExitStack() as stack:
            self._reachable.clear()
            for path in (*self._configs, *self._snapshots):
                for name in f"{path}.lock", path:
                    with suppress(OSError):
                        stack.callback(os.close, fd := os.open(name, os.O_PATH | os.O_NOFOLLOW))
                        self._reachable.add(_identity(os.fstat(fd)))
            yield
            self._reachable.clear()

    def restore(self, changed: Iterable[Path]) -> bool:
        """Returns whether it made a fresh copy. Raises InterruptedError if a path changes again."""
        self._note_unguarded(changed)
        self._journal.save()
        copied = False
        for path in changed:
            before = self._version(path)
            try:
                self._restore(path)
                copied |= self._version(path) != before
            except (OSError, ConfigError) as error:
                if isinstance(error, InterruptedError) or self._version(path) != before:
                    raise InterruptedError from None
                cause = getattr(error, "strerror", None) or error
                raise GuardLost(f"{path} was replaced, and cannot be protected: {cause}") from None
        self._journal.save()
        return copied

    def finish(self) -> None:
        """Deals with the last changes, once the sandbox is gone."""
        changed = self.changed()
        self._note_unguarded(changed)
        for path in changed:
            if path in self._configs:
                # A config that fails here is left to the final check.
                with suppress(OSError, ConfigError):
                    self._accept_config(path)
            elif self._is_private(path) and changed[path]:
                self._warn(path)

    def _restore(self, path: Path) -> None:
        on_replace = self._view.on_replace.get(path)
        if self._repository_is_gone(path):
            # Whatever takes its place is a new repository, which the final check covers.
            del self._versions[path]
            if config := self._configs.pop(path, None):
                self._journal.configs.remove(config.copy)
        elif path in self._roots or not (on_replace or self._is_private(path)):
            raise GuardLost(f"{path} was moved or replaced, which ended its protection")
        elif not os.path.lexists(path):
            # A stub would be in the way of git or an editor, so the path is only watched.
            self._versions[path] = ()
        elif path in self._view.untracked and path.is_symlink():
            self._versions[path] = self._version(path)  # It leads only to what is shown anyway.
        elif os.path.realpath(path) != str(path):
            raise GuardLost(f"{path} was replaced with a symbolic link, which cannot be protected")
        elif path in self._configs:
            self._accept_config(path)
            self._configs[path].mount(self._process)
            self._versions[path] = self._configs[path].version
            self._hold(path)
        elif not self._versions[path] and self._is_writable_login(path):
            raise GuardLost(f"{path} was deleted, and the command could have made the new one")
        elif self._is_private(path):
            self._hide(path)
        else:
            if on_replace is OnReplace.RELOCK_IF_UNCHANGED:
                self._refresh_if_unchanged(path)
            status = self._hold(path)
            self._process.mount(None, path, status)
            self._versions[path] = self._version(path, status)

    def _accept_config(self, path: Path) -> None:
        self._configs[path].accept_host_version(may_be_open=self._may_be_open(path))
        if path in self._journal.unguarded:
            self._journal.unguarded.remove(path)

    def _hide(self, path: Path) -> None:
        status, folder = self._hold(path), self._journal.folder
        source = folder.sources / folder.new_name()
        if stat.S_ISDIR(status.st_mode):
            source.mkdir()
        elif (rewrite := self._view.redacted.get(path)) and stat.S_ISREG(status.st_mode):
            source.write_bytes(rewrite(Path(f"/proc/self/fd/{self._held[path]}").read_bytes()))
            source.chmod(status.st_mode & 0o777 | 0o400)
        else:
            source.write_bytes(self._view.substitutes.get(path, b""))
        # An editor may rename the guarded file to its backup, and the mount then moves with it.
        if not (path in self._backups and self._process.has_mount(path, status)):
            self._process.mount(source.name, path, status)
        self._versions[path] = self._version(path, status)
        self._warn(path)

    def _warn(self, path: Path) -> None:
        if path not in self._backups and path not in self._view.untracked:
            event = "appeared" if path in self._view.awaited else "was replaced from outside"
            self.warnings[path] = (
                f"{path} {event}, so it was unprotected for a moment. A command"
                " that was waiting for that could have read or changed it"
            )

    def _refresh_if_unchanged(self, path: Path) -> None:
        before, now = self._snapshots[path], take_snapshot(path)
        if before is None or now is None or not now.items() <= before.items():
            raise GuardLost(
                f"{path} was replaced, and git runs or obeys it. The command could have written"
                " it, so read it before you run git"
            )
        if self._may_be_open(path):
            replace_with_copy(path, now)

    def _may_be_open(self, path: Path) -> bool:
        return _identity(path.lstat()) in self._reachable

    def _note_unguarded(self, paths: Iterable[Path]) -> None:
        known = {*self._journal.unguarded, *self._backups, *self._view.awaited}
        self._journal.unguarded += [path for path in paths if path not in known]

    def _is_private(self, path: Path) -> bool:
        hidden = Mode.HIDDEN in (self._view.protected.get(path), self._view.mounts.get(path))
        return hidden or path in self._backups or path in self._view.awaited

    def _is_writable_login(self, path: Path) -> bool:
        """The gate and the user's tools would use a login that the command had put there."""
        view = self._view
        is_login = view.mounts.get(path) is Mode.HIDDEN and not view.on_replace.get(path)
        return is_login and view.writable(path.parent)

    def _repository_is_gone(self, path: Path) -> bool:
        repositories = self._journal.baseline.repositories
        folder = next((each for each in (path, *path.parents) if each in repositories), None)
        if folder is None or folder not in self._mounted:
            return False
        if folder in self._roots or self._is_private(path):
            return False
        return self._version(folder) != self._version(folder, self._mounted[folder])

    def _hold(self, path: Path) -> os.stat_result:
        """Keeps the file open, so that a later file cannot get the number of its inode."""
        fd = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        if path in self._held:
            os.close(self._held[path])
        self._held[path] = fd
        return os.fstat(fd)

    def _close_held(self) -> None:
        for fd in self._held.values():
            os.close(fd)

    def _version(self, path: Path, status: os.stat_result | None = None) -> Version:
        try:
            status = status or os.lstat(path)
        except OSError:
            return ()
        # The sandbox has a copy of a config, so a change in place must be noticed as well.
        if path in self._configs:
            return PrivateConfig.version_of(status)
        return _identity(status)


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _editor_backups(file: Path) -> list[Path]:
    """Returns the paths at which vim, Emacs and nano keep a file's text while it is edited."""
    if not file.is_file():
        return []
    swap = f".{file.name.removeprefix('.')}"
    names = f"{swap}.swp", f"{swap}.swo", f"{file.name}~", f"#{file.name}#", f"{file.name}.save"
    return [file.with_name(name) for name in names]
