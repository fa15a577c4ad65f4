"""Compares two `run:` sections.

A path counts by its text: what lies below it, and where a link leads, is known only when it runs.
"""

import shlex
from collections.abc import Iterator
from pathlib import PurePath

from gatekeeper.policy.model import Rule
from gatekeeper.policy.run_section import RunSection
from gatekeeper.policy.targets import ALL_PORTS, ANY_HOST, Target
from gatekeeper.review.changes import PolicyChange


def run_changes(old: RunSection, new: RunSection) -> Iterator[PolicyChange]:
    before, after = list(_settings(old)), list(_settings(new))
    for key, value in after:
        if (key, value) not in before:
            yield _change(key != "hide", f"{key}: {value}", new)
    for key, value in before:
        if (key, value) not in after:
            widens = key == "hide" or (key == "read" and _may_be_writable(value, new))
            yield _change(widens, f"{key}: {value} is gone", old)


def _settings(section: RunSection) -> Iterator[tuple[str, str]]:
    yield from ((key, value) for key in ("home", "agent") if (value := getattr(section, key)))
    for key in ("discover", "env", "host_ports"):
        yield from ((key, str(value)) for value in getattr(section, key))
    for key in ("read", "write", "hide"):
        yield from ((key, str(PurePath(value))) for value in getattr(section, key))
    yield from (("publish", f"{outer}:{inner}") for outer, inner in section.publish)
    for name in dict(section.args):
        yield "args", f"{name or 'any command'}: {shlex.join(section.arguments_for(name))}"


def _may_be_writable(path: str, section: RunSection) -> bool:
    """`read:` also makes a part of a writable folder read-only."""
    in_working_folder = not path.startswith(("/", "~"))
    return in_working_folder or any(map(PurePath(path).is_relative_to, section.write))


def _change(widens: bool, detail: str, section: RunSection) -> PolicyChange:
    place = Rule(Target(None, ANY_HOST, ALL_PORTS), where=section.where)
    return PolicyChange("run_widened" if widens else "run_narrowed", place, detail=detail)
