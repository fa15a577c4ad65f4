"""Hooks that keep a commit from recording the sandbox's view of files that it cannot see or write.

To git inside, a hidden file looks emptied or deleted, so `git commit -a` would commit that. These
hooks prevent accidents. They are no barrier, as the command can write any commit that it likes.
"""

import os
import shlex
from collections.abc import Iterable
from pathlib import Path

from gatekeeper.sandbox.git import files
from gatekeeper.sandbox.git.baseline import hooks_in
from gatekeeper.sandbox.view import FilesystemView, Mode

# --no-verify skips pre-commit. The next hook comes too late to change the commit, so it refuses.
_FILTER = """\
leave_out() (
    unset GIT_LITERAL_PATHSPECS
    git diff --cached --quiet --no-ext-diff -- "$@" && exit
    if [ "${0##*/}" = pre-commit ] && ! git rev-parse -q --verify MERGE_HEAD > /dev/null; then
        echo "gatekeeper: files that are hidden or read-only here were left out of the commit" >&2
        exec git reset -q -- "$@"
    fi
    echo "gatekeeper: this commit would change files that are hidden or read-only here:" >&2
    git diff --cached --name-only -- "$@" >&2
    echo "Unstage them with git reset, or commit outside the sandbox" >&2
    exit 1
)
"""
_FILTERING_HOOKS = ("pre-commit", "prepare-commit-msg")


def commit_filter(view: FilesystemView, common: Path, trees: Iterable[Path]) -> dict[str, bytes]:
    """Returns hooks by name, each of which goes on to the user's own. Often none is needed."""
    cases = {tree: specs for tree in trees if (specs := _pathspecs(view, tree))}
    if not cases:
        return {}
    script = _FILTER + 'case "$(pwd -P)" in\n'
    for tree, groups in cases.items():
        calls = " && ".join(f"leave_out {shlex.join(group)}" for group in groups)
        script += f"{shlex.quote(str(tree))}) {calls} || exit ;;\n"
    script += "esac\n"
    configured = files.settings(common, r"^core\.hookspath$", "--type=path")
    own = Path(configured[-1][1] or os.devnull) if configured else common / "hooks"
    names = {hook.name for tree in trees for hook in hooks_in(tree / own)}
    hooks = {}
    for name in names.union(_FILTERING_HOOKS):
        hook = shlex.quote(os.path.join(".", own, name))
        before = script if name in _FILTERING_HOOKS else ""
        hooks[name] = os.fsencode(f'#!/bin/sh\n{before}[ ! -x {hook} ] || exec {hook} "$@"\n')
    return hooks


def _pathspecs(view: FilesystemView, tree: Path) -> list[list[str]]:
    """Returns groups of pathspecs that match what the command cannot see or write in the tree."""
    inside = {
        path: path.relative_to(tree)
        for path in view.mounts
        if tree in path.parents and not path.is_relative_to(tree / ".git")
    }
    groups = []
    if not view.writable(tree):
        writable = (name for path, name in inside.items() if view.writable(path))
        groups.append([".", *(f":(exclude,literal){name}" for name in writable)])
    hidden = [
        f":(literal){name}"
        for path, name in inside.items()
        if Mode.HIDDEN in (view.protected.get(path), view.mounts[path])
        and view.writable(path.parent)
    ]
    return [*groups, hidden] if hidden else groups
