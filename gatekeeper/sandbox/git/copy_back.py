"""After a run, copies the harmless changes from the sandbox's copy of a config to the real one."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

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
from gatekeeper.sandbox.git.remotes import changed_remotes, record_untrusted, remotes_in
from gatekeeper.sandbox.run_folder import RunFolder

# Other keys run no program either, but would change who the user is or what a push overwrites.
_COPIED = re.compile(
    r"branch\..+|remote\..+\.(?:url|pushurl|fetch|tagopt|prune|gh-resolved|glab-resolved)"
    r"|submodule\..+\.(?:url|active|branch)|core\.(?:sparsecheckout(?:cone)?|repositoryformatversion)"
    r"|index\.sparse|extensions\.worktreeconfig|filter\.lfs\..+"
    r"|lfs\.(?:repositoryformatversion|.+\.(?:access|locksverify))"
)
_MOST_NAMED = 8


@dataclass(frozen=True)
class ConfigCopy:
    folder: RunFolder
    path: Path  # This is the real config.
    name: str
    is_new: bool  # There was no repository at the start, only a place for one.

    @property
    def private(self) -> Path:
        """The sandbox reads and writes this file."""
        return self.folder.private / self.name

    @property
    def base(self) -> Path:
        """This is what the private file would hold if the command had not changed it."""
        return self.folder.path / f"{self.name}.base"


def copy_back(copy: ConfigCopy) -> Iterator[str]:
    """Yields warnings that name the changes to remotes, and the changes that were not copied."""
    try:
        yield from _copy_back(copy)
    except (OSError, ConfigError) as error:
        cause = getattr(error, "strerror", None) or error
        yield f"the command's changes to {copy.path} were not kept: {cause}"


def _copy_back(copy: ConfigCopy) -> Iterator[str]:
    path, git_folder = copy.path, copy.path.parent
    base_text, private_text = read_config(copy.base), read_config(copy.private)
    if base_text == private_text or not os.path.lexists(git_folder / "HEAD"):
        return
    if os.path.realpath(path) != str(path):
        raise ConfigError("it is now behind a symbolic link")
    text = read_config(path)
    base, private, real = values_in(base_text), values_in(private_text), values_in(text)
    changes = {k: v for k, v in changes_between(base, private).items() if v != real.get(k, [])}
    is_new = copy.is_new and not real
    kept = {
        key: values
        for key, values in changes.items()
        # Where the host has changed the same key, its value stays.
        if real.get(key) == base.get(key) and _may_copy(key, values, real, private, is_new)
    }
    if kept:
        changed = remotes_in(kept) | changed_remotes(remotes_in(real), remotes_in(real | kept))
        record_untrusted(copy.folder.state, git_folder, changed)
        replace_config(path, text, edited(text, kept, copy.folder.path))
        if is_new:
            (git_folder / "hooks").mkdir(exist_ok=True)
        yield from _describe_destinations(path, real, real | kept)
    if dropped := sorted(key[:60] for key in changes.keys() - kept.keys()):
        more = f" and {len(dropped) - _MOST_NAMED} more" * (len(dropped) > _MOST_NAMED)
        names = ", ".join(dropped[:_MOST_NAMED]) + more
        yield f"the command's changes to these settings were not copied to {path}: {names}"


def _describe_destinations(path: Path, old: Values, new: Values) -> Iterator[str]:
    """Names each change to where the user's next fetch or push goes."""
    before, after = remotes_in(old), remotes_in(new)
    changes = [f"added the remote {name} ({url})" for name, url in sorted(after - before)]
    changes += [f"removed the remote {name} ({url})" for name, url in sorted(before - after)]
    for key, values in changes_between(old, new).items():
        branch, _, name = key.rpartition(".")
        if values and name in ("remote", "pushremote") and f"{branch}.remote" in old:
            changes.append(f"set {key} to {values[-1]}")
    for change in changes[:_MOST_NAMED]:
        yield f"in {path}, the command {change[:300]}"
    if len(changes) > _MOST_NAMED:
        yield f"in {path}, the command made more changes to remotes. Read it before you push"


def _may_copy(
    key: str, values: list[str | None], real: Values, private: Values, is_new: bool
) -> bool:
    if not all(harmless.is_harmless(key, value) for value in values):
        return False
    section, _, name = key.rpartition(".")
    if name in ("url", "pushurl") and f"{section}.url" in real:
        # A remote that the user has may be removed, but their next push must not go elsewhere.
        return not values and f"{section}.url" not in private
    if key.startswith("branch.") and name in ("remote", "pushremote"):
        # Git also takes a URL here, which would be a remote that nobody is told about.
        return all(value == "." or f"remote.{value}.url" in private for value in values)
    return is_new or bool(_COPIED.fullmatch(key))
