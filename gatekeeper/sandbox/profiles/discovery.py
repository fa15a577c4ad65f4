"""Adds to a policy what `discover:` finds, or writes all of it out as a file."""

from collections.abc import Iterator
from pathlib import Path

import yaml

from gatekeeper.policy import Policy, loads
from gatekeeper.policy.presets import PROFILES, preset_path
from gatekeeper.policy.render import flow
from gatekeeper.policy.run_section import Discovery
from gatekeeper.sandbox.earlier_runs import WritablePaths
from gatekeeper.sandbox.profiles.finding import ProfileFinding, Search, Sections
from gatekeeper.sandbox.profiles.git_host import discover_git_host
from gatekeeper.sandbox.profiles.registries import discover_registries
from gatekeeper.server.settings import Settings

_HEAD = """\
# The profile of `gatekeeper run {name}`, with your registries and this project's git host.
#
#   gatekeeper run --policy FILE {name}
version: 1
"""
_ORDER = ("include", "allow", "deny", "secrets", "run", "tests")


def discover(search: Search, base: Policy) -> dict[Discovery, ProfileFinding]:
    found = {}
    if Discovery.REGISTRIES in base.run.discover:
        found[Discovery.REGISTRIES] = discover_registries(search.settings, search.writable)
    if Discovery.GIT in base.run.discover:
        found[Discovery.GIT] = discover_git_host(search, base)
    return found


def as_policy(kind: Discovery, finding: ProfileFinding) -> Policy:
    return loads("\n".join(_lines(finding.sections)), f"discovered:{kind}")


def profile_as_file(
    name: str, settings: Settings, folder: Path, push: bool
) -> tuple[str, list[str]]:
    """Returns a policy that allows what the profile does here and now, and notes for the user."""
    text = preset_path(PROFILES[name]).read_text()
    writable = WritablePaths(settings.state, [folder.resolve()])
    findings = discover(
        Search(settings, writable, folder, push, for_file=True), loads(text)
    ).values()
    sections = yaml.safe_load(text)
    del sections["run"]["discover"]
    for finding in findings:
        for key, added in finding.sections.items():
            had = sections.get(key, type(added)())
            sections[key] = had | added if isinstance(added, dict) else had + added
    notes = [note for finding in findings for note in finding.notes]
    return _HEAD.format(name=name) + "\n".join([*_lines(sections), ""]), notes


def _lines(sections: Sections) -> Iterator[str]:
    for key in filter(sections.get, _ORDER):
        yield f"\n{key}:"
        if isinstance(sections[key], list):
            yield from (f"  - {flow(item)}" for item in sections[key])
            continue
        for name, value in sections[key].items():
            if isinstance(value, dict):
                yield f"  {name}:"
                yield from (f"    {inner}: {flow(item)}" for inner, item in value.items())
            else:
                yield f"  {name}: {flow(value)}"
