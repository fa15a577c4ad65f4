"""Sets up the sandbox's own config and hooks for each repository that it can write to."""

import os
import re
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from gatekeeper.policy.errors import printable
from gatekeeper.sandbox.git import files, harmless
from gatekeeper.sandbox.git.commit_filter import commit_filter
from gatekeeper.sandbox.git.config_edits import ConfigError
from gatekeeper.sandbox.git.copy_back import ConfigCopy
from gatekeeper.sandbox.git.locks import RepositoryLocks
from gatekeeper.sandbox.git.private_config import PrivateConfig
from gatekeeper.sandbox.git.user_settings import CommitSigning, UserSettings
from gatekeeper.sandbox.host import SetupError
from gatekeeper.sandbox.run_folder import PRIVATE_INSIDE, RunFolder
from gatekeeper.sandbox.snapshot import Snapshot, take_snapshot, write_snapshot
from gatekeeper.sandbox.view import FilesystemView, Mode
from gatekeeper.state import stamp

_SIGNING_KEYS = ("commit.gpgsign", "tag.gpgsign", "tag.forcesignannotated", "push.gpgsign")
_MENTIONS_SIGNING = re.compile("gpgsign|forcesign", re.IGNORECASE).search


class PrivateGitFiles:
    def __init__(
        self, view: FilesystemView, locks: RepositoryLocks, user: UserSettings, folder: RunFolder
    ) -> None:
        """Call it when the view is otherwise complete, and before it is mounted."""
        self._view, self._locks, self._user, self._folder = view, locks, user, folder
        self.configs: dict[Path, PrivateConfig] = {}
        self._hooks: dict[Path, Snapshot] = {}
        self._last_commits = {each: stamp(each / "COMMIT_EDITMSG") for each in locks.folders}
        for git_folder in filter(view.writable, sorted(locks.folders)):
            for path in git_folder / "config", git_folder / "config.worktree":
                if path in view.guards and view.mounts[path] is Mode.READ:
                    view.linked.add(path)
            self._copy_hooks(git_folder / "hooks")

    def copy_configs(self, mounted: Mapping[Path, os.stat_result]) -> None:
        """Call it once the stubs of missing configs have been made."""
        for path in sorted(self._view.linked & mounted.keys()):
            is_new = path.name == "config" and not os.path.lexists(path.with_name("HEAD"))
            copy = ConfigCopy(self._folder, path, self._folder.new_name(), is_new)
            overrides = self._install_commit_filter(path.parent) if path.name == "config" else []
            try:
                self.configs[path] = PrivateConfig(copy, partial(self._rewrite, path, overrides))
            except (OSError, ConfigError):
                raise SetupError(f"cannot read {printable(path)}: repair it") from None

    def warnings(self) -> Iterator[str]:
        """Call it after the command has ended."""
        for config in self.configs.values():
            yield from config.warnings
        for path, before in self._hooks.items():
            now = take_snapshot(self._view.private[path]) or {}
            changed = (name for name, entry in now.items() if before.get(name) != entry)
            names = [
                name.name[:60]
                for name in changed
                if name.name and not name.suffix
                if not harmless.is_lfs_hook(os.fsdecode(now[name][1]))
            ]
            if names:
                yield (
                    f"the hooks that the command installed were not copied to {path}:"
                    f" {', '.join(sorted(names)[:8])}. Install them outside the sandbox"
                )
        committed = (stamp(f / "COMMIT_EDITMSG") != last for f, last in self._last_commits.items())
        if self._user.signing is CommitSigning.KEY_HIDDEN and any(committed):
            yield (
                "commits made in the sandbox are not signed, as your key stays outside. To sign"
                " those that you have not pushed: git rebase --force-rebase --gpg-sign"
            )

    def _copy_hooks(self, path: Path) -> None:
        view = self._view
        # A folder with a mount inside stays read-only, since a copy would bypass that mount.
        if view.mounts.get(path) is not Mode.READ or any(path in m.parents for m in view.guards):
            return
        copy = self._folder.path / f"{self._folder.new_name()}.hooks"
        if not os.path.lexists(path):
            copy.mkdir()
            self._hooks[path] = {}
        elif path.is_dir() and (snapshot := take_snapshot(path)):
            self._hooks[path] = {n: entry for n, entry in snapshot.items() if n.suffix != ".sample"}
            write_snapshot(copy, self._hooks[path])
        else:
            return
        view.private[path] = copy

    def _install_commit_filter(self, common: Path) -> list[files.Setting]:
        """Returns the setting that turns the filter on, if the repository needs it."""
        if not (hooks := commit_filter(self._view, common, self._locks.trees.get(common, ()))):
            return []
        (folder := self._folder.private / self._folder.new_name()).mkdir()
        for name, content in hooks.items():
            (folder / name).write_bytes(content)
            (folder / name).chmod(0o700)
        return [("core.hookspath", str(PRIVATE_INSIDE / folder.name))]

    def _rewrite(self, path: Path, overrides: list[files.Setting], text: str) -> str:
        if redact := self._view.redacted.get(path):
            text = os.fsdecode(redact(os.fsencode(text)))
        signing = self._user.signing
        signs = _MENTIONS_SIGNING(text) or (
            signing is CommitSigning.KEY_HIDDEN and path.name == "config"
        )
        if signs and signing is not CommitSigning.KEY_SHARED:
            overrides = [*overrides, *((key, "false") for key in _SIGNING_KEYS)]
        return f"{text}\n{os.fsdecode(files.render(overrides))}" if overrides else text
