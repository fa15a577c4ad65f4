"""The work that follows a command. It is saved first, so that the next run can finish it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from gatekeeper.sandbox import policy_trust
from gatekeeper.sandbox.git.baseline import Baseline
from gatekeeper.sandbox.git.copy_back import ConfigCopy, copy_back
from gatekeeper.sandbox.git.final_check import FinalCheck
from gatekeeper.sandbox.git.index_names import record_new_names
from gatekeeper.sandbox.git.remotes import record_untrusted
from gatekeeper.sandbox.host import SetupError
from gatekeeper.sandbox.obeyed_files import ObeyedFiles
from gatekeeper.sandbox.run_folder import RunFolder
from gatekeeper.sandbox.view import FilesystemView, Mode


@dataclass
class Journal:
    folder: RunFolder
    view: FilesystemView
    baseline: Baseline
    obeyed: ObeyedFiles
    policy_digests: dict[Path, str]  # These policy files lie in a writable folder.
    configs: list[ConfigCopy] = field(default_factory=list)
    unguarded: list[Path] = field(default_factory=list)  # These lost their guards for a time.

    def save(self) -> None:
        self.folder.save(
            {
                "mounts": {str(path): mode.name for path, mode in self.view.mounts.items()},
                "baseline": self.baseline.as_json(self.view),
                "obeyed": (self.obeyed.since, self.obeyed.sandbox_home),
                "policies": {str(path): digest for path, digest in self.policy_digests.items()},
                "configs": [(each.path, each.name, each.is_new) for each in self.configs],
                "unguarded": self.unguarded,
            }
        )

    @classmethod
    def load(cls, folder: RunFolder) -> Self | None:
        try:
            saved: dict[str, Any] | None = folder.load()
            if saved is None:
                return None
            return cls(
                folder,
                FilesystemView({Path(path): Mode[mode] for path, mode in saved["mounts"].items()}),
                Baseline.from_json(saved["baseline"]),
                ObeyedFiles(*saved["obeyed"]),
                {Path(path): digest for path, digest in saved["policies"].items()},
                [ConfigCopy(folder, Path(path), *rest) for path, *rest in saved["configs"]],
                [*map(Path, saved["unguarded"])],
            )
        except (OSError, ValueError, KeyError, TypeError):
            raise SetupError(
                f"cannot read {folder.record}, the record of a run that has not checked its git"
                " repositories. Read the config and hooks of the new ones, then delete it"
            ) from None

    def finish(self, time_limit: bool = True) -> tuple[list[str], FinalCheck]:
        """Returns the warnings. The record stays on disk if the check was cut short."""
        state = self.folder.state
        # A policy that was read-only all along can have been changed only by the user.
        exposed = {
            path: digest
            for path, digest in self.policy_digests.items()
            if self.view.writable(path) or path in self.unguarded
        }
        warnings = list(policy_trust.note_changes(exposed, state))
        record_new_names(self.folder, self.view)
        while self.configs:
            warnings += copy_back(self.configs.pop())
        check = FinalCheck(self.view, self.baseline, self.unguarded, self.obeyed.visit)
        warnings += check.run(time_limit) + self.obeyed.warnings()
        for config, remotes in check.new_remotes.items():
            record_untrusted(state, config.parent, remotes)
        if check.finished:
            self.folder.record.unlink()
        else:
            self.save()
        return warnings, check


def unfinished_journals(state: Path) -> list[Journal]:
    """Returns those of the runs that are still going, and of those that were cut short."""
    return [journal for folder in RunFolder.all_in(state) if (journal := Journal.load(folder))]


def finish_earlier_runs(state: Path) -> Iterator[str]:
    """Yields the warnings of each run that was killed, or whose check was cut short."""
    for folder in RunFolder.all_in(state):
        with folder:
            if not (folder.adopt() and (journal := Journal.load(folder))):
                continue
            warnings, check = journal.finish(time_limit=False)
            yield from (f"finishing an earlier run: {warning}" for warning in warnings)
            if not check.finished:
                raise SetupError(
                    f"an earlier run's check must finish first. To skip it: rm {folder.record}"
                )
