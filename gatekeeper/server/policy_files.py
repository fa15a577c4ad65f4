"""Reads one policy, or a gateway's folder of them, in place of what is in force."""

from collections.abc import Callable
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

import msgspec

from gatekeeper.control.catalog import CatalogEntry, read_template
from gatekeeper.control.records import PolicySet, Template
from gatekeeper.policy import Policy, PolicyError, Problem
from gatekeeper.server.watch import MayBeCutShort

_SUFFIXES = (".yaml", ".yml")


def read_policy(
    load: Callable[[], Policy], in_force: Policy | None, may_be_cut_short: MayBeCutShort
) -> Policy:
    """Raises PolicyError."""
    policy = load()
    doubtful = list(filter(may_be_cut_short, policy.files))
    if doubtful and _may_widen(in_force, policy):
        raise PolicyError(map(_unconfirmed, doubtful), policy.files)
    return policy


@dataclass(frozen=True)
class LoadedFolder:
    policies: PolicySet
    problems: dict[str, str]  # The key is a policy's name.
    files: set[Path]


def read_folder(
    folder: Path, in_force: LoadedFolder | None, may_be_cut_short: MayBeCutShort
) -> LoadedFolder:
    """A policy with a problem keeps its last good version. Only the folder raises PolicyError."""
    last_good = in_force.policies.templates if in_force else {}
    templates, problems, files = {}, {}, {folder}
    for name, paths in _list_policies(folder).items():
        files.update(paths)
        try:
            templates[name] = _read_named(paths, last_good.get(name), may_be_cut_short)
        except PolicyError as error:
            problems[name] = str(error)
            files.update(error.files)
            if name in last_good:
                templates[name] = last_good[name]
    files.update(Path(file) for template in templates.values() for file in template.texts)
    digest = sha256(msgspec.msgpack.encode(templates)).hexdigest()[:12]
    return LoadedFolder(PolicySet(templates, digest, all_loaded=not problems), problems, files)


def _list_policies(folder: Path) -> dict[str, list[Path]]:
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        cause = f"cannot read the folder of policies: {error.strerror}"
        raise PolicyError([Problem(str(folder), cause)]) from None
    found: dict[str, list[Path]] = {}
    for path in entries:
        if path.suffix.lower() in _SUFFIXES and path.name[0] != "." and path.name.isprintable():
            found.setdefault(path.stem, []).append(path)
    return found


def _read_named(
    paths: list[Path], in_force: Template | None, may_be_cut_short: MayBeCutShort
) -> Template:
    if len(paths) > 1:
        cause = f"{paths[1].name} is named {paths[0].stem} as well"
        raise PolicyError([Problem(str(paths[0]), cause, "Rename one.")])
    template = read_template(paths[0])
    files = list(map(Path, template.texts))
    doubtful = list(filter(may_be_cut_short, files))
    if doubtful and template != in_force and _template_may_widen(in_force, template):
        raise PolicyError(map(_unconfirmed, doubtful), files)
    return template


def _template_may_widen(old: Template | None, new: Template) -> bool:
    if old is None or old.params != new.params:
        return True
    before, after = CatalogEntry(old), CatalogEntry(new)
    params = before.sample_params
    if None in params.values():  # The entries that use this param could not be compared.
        return True
    try:
        return _may_widen(before.load(params), after.load(params))
    except PolicyError:
        return True


def _may_widen(old: Policy | None, new: Policy) -> bool:
    from gatekeeper.review.diff import diff
    from gatekeeper.review.samples import TooComplex

    try:
        return old is None or any(change.widens for change in diff(old, new))
    except TooComplex:
        return True


def _unconfirmed(file: Path) -> Problem:
    cause = "it was written in place and may be cut short, so it cannot widen the policy"
    fix = "If it is complete, send SIGHUP, or keep a line with only `...` at its end."
    return Problem(str(file), cause, fix)
