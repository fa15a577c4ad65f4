"""Gives the sandbox its own, writable copy of a repository's config.

Git follows a symbolic link when it locks and rewrites a config. So a link to the copy is mounted
over the real file, which the command can then neither read, change nor remove.
"""

import os
from collections.abc import Callable
from contextlib import suppress

from gatekeeper.operator_output import say
from gatekeeper.policy.errors import printable
from gatekeeper.sandbox.git import harmless
from gatekeeper.sandbox.git.config_edits import (
    ConfigError,
    Values,
    changes_between,
    edited,
    read_config,
    replace_config,
    values_in,
)
from gatekeeper.sandbox.git.copy_back import ConfigCopy
from gatekeeper.sandbox.git.remotes import changed_remotes, record_untrusted, remotes_in
from gatekeeper.sandbox.process import SandboxProcess
from gatekeeper.sandbox.run_folder import PRIVATE_INSIDE
from gatekeeper.state import replace_file


class PrivateConfig:
    def __init__(self, copy: ConfigCopy, for_sandbox: Callable[[str], str]) -> None:
        """`for_sandbox` turns the real text into the text that the sandbox gets."""
        self.copy, self._for_sandbox = copy, for_sandbox
        self.warnings: list[str] = []
        self._status = copy.path.lstat()
        self._text = read_config(copy.path)
        self._trusted: set[tuple[str, str | None]] = set()
        self._was_unguarded = False
        for file in copy.base, copy.private:
            file.write_bytes(os.fsencode(for_sandbox(self._text)))
        (copy.folder.sources / copy.name).symlink_to(PRIVATE_INSIDE / copy.name)

    @staticmethod
    def version_of(status: os.stat_result) -> tuple[int, ...]:
        return status.st_dev, status.st_ino, status.st_ctime_ns, status.st_size

    @property
    def version(self) -> tuple[int, ...]:
        """This is the version of the real file that was last accepted."""
        return self.version_of(self._status)

    def mount(self, process: SandboxProcess) -> None:
        if not process.has_mount(self.copy.path, self._status):
            process.mount(self.copy.name, self.copy.path, self._status)

    def accept_host_version(self, may_be_open: bool) -> None:
        """Takes in a change to the real file, and passes it on to the sandbox's copy."""
        path = self.copy.path
        status, text = path.lstat(), read_config(path)
        # A file that is changed in place keeps its guard, so only the user can have changed it.
        self._was_unguarded |= not os.path.samestat(status, self._status)
        if self._was_unguarded:
            status, text = self._check(status, text, may_be_open)
        self._status, self._text = status, text
        # The command may have broken its own copy, which is no reason to end it.
        with suppress(OSError, ConfigError):
            self._update_private_copy()

    def _check(
        self, status: os.stat_result, text: str, may_be_open: bool
    ) -> tuple[os.stat_result, str]:
        """Undoes each change that is not harmless, as the command may have written the file."""
        path, folder = self.copy.path, self.copy.folder
        before, now = values_in(self._text), values_in(text)
        self._trusted.update((key, value) for key in before for value in before[key])
        held_back: Values = {
            key: before.get(key, [])
            for key, values in changes_between(before, now).items()
            if not all((key, v) in self._trusted or harmless.is_harmless(key, v) for v in values)
        }
        changed = changed_remotes(remotes_in(before), remotes_in(now))
        record_untrusted(folder.state, path.parent, changed)
        checked = edited(text, held_back, folder.path)
        if held_back or may_be_open:
            status = replace_config(path, text, checked)
        if held_back:
            saved = folder.state / "held-back" / f"{folder.path.name}-{folder.new_name()}.config"
            saved.parent.mkdir(0o700, exist_ok=True)
            replace_file(saved, os.fsencode(text))
            keys = ", ".join(sorted(key[:60] for key in held_back)[:5])
            self.warnings.append(
                f"undid a change to {keys} in {path},"
                " as the command could have made it and git might run it. If it was yours, make it"
                f" again after the run. The file as it was is {saved}"
            )
            with suppress(OSError):
                say(printable(self.warnings[-1]))
        return status, checked

    def _update_private_copy(self) -> None:
        copy = self.copy
        base, new = read_config(copy.base), self._for_sandbox(self._text)
        if base == new:
            return
        if (private := read_config(copy.private)) == base:
            merged = new
        else:
            changes = changes_between(values_in(base), values_in(new))
            merged = edited(private, changes, copy.folder.path)
        # A frozen git that holds the lock would overwrite the result. The next change catches up.
        if not os.path.lexists(f"{copy.private}.lock"):
            replace_file(copy.private, os.fsencode(merged))
            replace_file(copy.base, os.fsencode(new))
