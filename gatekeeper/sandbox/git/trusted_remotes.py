"""Answers which remotes are the user's own, for whatever grants access on the strength of one."""

import os
from pathlib import Path

from gatekeeper.sandbox.git.config_edits import ConfigError, read_config, values_in
from gatekeeper.sandbox.git.enclosing import find_repository
from gatekeeper.sandbox.git.remotes import Remote, changed_remotes, recorded_untrusted, remotes_in
from gatekeeper.sandbox.journal import unfinished_journals


def trusted_remotes(folder: Path, state: Path) -> set[Remote]:
    """Returns the remotes of the folder's repository that no sandboxed command can have written.

    The URLs are as the config has them, before any `insteadOf`. In doubt, the set is empty.
    """
    if not (repository := find_repository(folder)):
        return set()
    common = repository.common
    try:
        remotes, untrusted = _remotes(common / "config"), set[Remote]()
        # A run that has not finished may have changes that are not on record yet.
        for journal in unfinished_journals(state):
            if journal.view.writable(common):
                known = [copy for copy in journal.configs if copy.path == common / "config"]
                untrusted |= changed_remotes(_remotes(known[0].base) if known else set(), remotes)
        untrusted |= recorded_untrusted(state, common)
        trusted = remotes - untrusted
        # Another remote would take the place of one that a command has removed or changed.
        lost = {name for name, url in untrusted if not url or name == "origin"} - dict(
            trusted
        ).keys()
        return {remote for remote in trusted if not lost or remote[0] == "origin"}
    except (OSError, ConfigError, ValueError, KeyError):
        return set()


def _remotes(config: Path) -> set[Remote]:
    return remotes_in(values_in(read_config(config))) if os.path.isfile(config) else set()
