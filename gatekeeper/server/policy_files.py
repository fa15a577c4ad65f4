"""Reads one policy, or a gateway's folder of them, in place of what is in force."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

import msgspec

from gatekeeper.broker.own_keys import own_key_problem, runs_command
from gatekeeper.control.catalog import CatalogEntry, read_template
from gatekeeper.control.records import CEILING, PolicySet, PolicyTemplate
from gatekeeper.policy import Policy, PolicyError, Problem
from gatekeeper.policy.loading.folder import list_policies, only_file
from gatekeeper.server.watch import MayBeCutShort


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
    files: set[Path]


def read_folder(
    folder: Path,
    in_force: LoadedFolder | None,
    may_be_cut_short: MayBeCutShort,
    ceiling: Path | None = None,
    own_paths: Sequence[Path] = (),
    command_sources: bool = False,
) -> LoadedFolder:
    """A policy with a problem keeps its last good version.

    Only the folder raises PolicyError, or a ceiling that has no good version.
    `own_paths` hold the gate's own keys. A command could read those, so it needs `command_sources`.
    """
    before = in_force.policies if in_force else PolicySet()
    named, last_good = list_policies(folder), dict(before.templates)
    if ceiling:
        named[CEILING] = [ceiling]
    if before.ceiling:
        last_good[CEILING] = before.ceiling
    templates, problems, files = {}, {}, {folder}
    for name, paths in named.items():
        files.update(paths)
        try:
            template = _read_named(paths, last_good.get(name), may_be_cut_short)
            if template != last_good.get(name):
                _require_usable(name, template, own_paths, command_sources)
            templates[name] = template
        except PolicyError as error:
            problems[name] = str(error)
            files.update(error.files)
            if name in last_good:
                templates[name] = last_good[name]
            elif name == CEILING:
                raise
    files.update(Path(file) for template in templates.values() for file in template.texts)
    digest = sha256(msgspec.msgpack.encode(templates)).hexdigest()[:12]
    cap = templates.pop(CEILING, None)
    return LoadedFolder(PolicySet(templates, digest, not problems, problems, cap), files)


def _require_usable(
    name: str, template: PolicyTemplate, own_paths: Sequence[Path], command_sources: bool
) -> None:
    policy, problems = CatalogEntry(template).sample, []
    for secret in policy.secrets.values():
        if cause := own_key_problem(secret.origin, own_paths):
            problems.append(Problem(secret.where, cause))
        # A ceiling's secrets are only limits, and are never fetched.
        elif runs_command(secret.origin) and not (command_sources or name == CEILING):
            cause = "a command could read the gateway's own keys, so it runs none by default"
            fix = "If you review every policy as code, start it with --command-sources."
            problems.append(Problem(secret.where, cause, fix))
    if name == CEILING:
        if template.params:
            problems.append(Problem(template.path, "a ceiling takes no params"))
        cause, fix = "a ceiling cannot forward", "Allow the mirror itself."
        problems += (Problem(rule.where, cause, fix) for rule in policy.allow if rule.forward)
    if problems:
        raise PolicyError(problems, map(Path, template.texts))


def _read_named(
    paths: list[Path], in_force: PolicyTemplate | None, may_be_cut_short: MayBeCutShort
) -> PolicyTemplate:
    template = read_template(only_file(paths))
    files = list(map(Path, template.texts))
    doubtful = list(filter(may_be_cut_short, files))
    if doubtful and template != in_force and _template_may_widen(in_force, template):
        raise PolicyError(map(_unconfirmed, doubtful), files)
    return template


def _template_may_widen(old: PolicyTemplate | None, new: PolicyTemplate) -> bool:
    if old is None or old.params != new.params:
        return True
    entry = CatalogEntry(old)
    params = entry.sample_params
    if None in params.values():  # The entries that use this param could not be compared.
        return True
    try:
        before, after = entry.load(params), CatalogEntry(new).load(params)
    except PolicyError:
        return True
    # A deny rule or a secret may restrict the policy only under other values of its params.
    kept = set(before.deny) <= set(after.deny) and before.secrets == after.secrets
    return (bool(params) and not kept) or _may_widen(before, after)


def _may_widen(old: Policy | None, new: Policy) -> bool:
    from gatekeeper.review.compare import compare
    from gatekeeper.review.samples import TooComplex

    if old is None:
        return True
    try:
        changes, undecided = compare(old, new)
    except TooComplex:
        return True
    return bool(undecided) or any(change.widens for change in changes)


def _unconfirmed(file: Path) -> Problem:
    cause = "it was written in place and may be cut short, so it cannot widen the policy"
    fix = "If it is complete, send SIGHUP, or keep a line with only `...` at its end."
    return Problem(str(file), cause, fix)
