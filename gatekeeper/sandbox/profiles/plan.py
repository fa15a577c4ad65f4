"""Joins the policy's `run:` section, the options and what is discovered into one plan."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gatekeeper.environment import placeholders_for
from gatekeeper.policy import Policy, PolicyError
from gatekeeper.policy.loading.conflicts import conflicts
from gatekeeper.policy.loading.loader import Read
from gatekeeper.policy.run_section import PROJECT_HOME, Discovery, RunSection
from gatekeeper.sandbox import host_ports
from gatekeeper.sandbox.earlier_runs import WritablePaths
from gatekeeper.sandbox.host import SetupError
from gatekeeper.sandbox.layout import Shares
from gatekeeper.sandbox.live_policy import LivePolicy
from gatekeeper.sandbox.optional_secrets import absent_secrets
from gatekeeper.sandbox.profiles.finding import ProfileFinding, Search
from gatekeeper.sandbox.profiles.overview import overview
from gatekeeper.server.settings import Settings


@dataclass(frozen=True)
class RunPlan:
    arguments: Sequence[str]
    live_policy: LivePolicy
    shares: Shares
    variables: Sequence[str]  # Each is NAME or NAME=VALUE.
    published: Mapping[int, int]
    host_ports: Sequence[int]
    overview: Sequence[str]
    has_profile: bool


def plan_run(
    command: Sequence[str],
    load: Callable[[Read], Policy],
    options: RunSection,
    settings: Settings,
    folder: Path,
    push: bool,
) -> RunPlan:
    """`options` holds the command line's settings. Raises PolicyError and SetupError."""
    live = LivePolicy(load)
    base = live.current
    section = base.run.extended(options)
    if push and Discovery.GIT not in section.discover:
        raise SetupError("--push goes with a profile. In a policy, write a git: rule with push:")
    read, write = ([_path(text) for text in texts] for texts in (section.read, section.write))
    own_home = _path(section.home) if section.home not in ("", PROJECT_HOME) else None
    roots = [path.resolve() for path in filter(None, (folder, own_home, *write))]
    writable = WritablePaths(settings.state, roots)

    findings: dict[Discovery, ProfileFinding] = {}
    added: dict[Discovery, Policy] = {}
    if section.discover:
        from gatekeeper.sandbox.profiles.discovery import as_policy, discover

        findings = discover(Search(settings, writable, folder, push), base)
        added = {kind: as_policy(kind, finding) for kind, finding in findings.items()}

    def complete(policy: Policy) -> Policy:
        """After a reload, it adds only what was found at the start and is still asked for."""
        kept = [port for port in policy.run.host_ports if port in section.host_ports]
        ports = host_ports.rules([*kept, *options.host_ports])
        return _joined(policy, [*(added[k] for k in policy.run.discover if k in added), *ports])

    if Discovery.GIT in findings and (narrow := findings[Discovery.GIT].narrow):
        live.narrow = narrow
    live.complete_with(complete)
    policy, published = live.current, dict(section.publish)
    ports = host_ports.reached_ports(policy, section.host_ports, published)
    absent, notes, project_home = absent_secrets(policy, settings.state), [], None
    if section.home == PROJECT_HOME:
        from gatekeeper.sandbox.profiles.agents import AGENTS
        from gatekeeper.sandbox.profiles.home import ProjectHome
        from gatekeeper.sandbox.profiles.subscriptions import login_documents

        placeholders = placeholders_for(policy, settings.state)
        present = {name: text for name, text in placeholders.items() if name not in absent}
        home = ProjectHome(settings.state, folder, section.agent)
        home.prepare(
            AGENTS.get(section.agent),
            present,
            writable,
            login_documents(policy, present, settings.state),
        )
        project_home, notes, read = home.path, home.notes, [*read, *home.shown]

    lines = []
    if section.agent or section.discover:
        lines = [*overview(base, policy, findings.values(), absent, project_home), *notes]
    if ports:
        lines.append(f"the host's loopback is open at localhost:{', '.join(map(str, ports))}")
    return RunPlan(
        [command[0], *section.arguments_for(command[0]), *command[1:]],
        live,
        Shares(
            folder, read, write, own_home, [*map(os.path.expanduser, section.hide)], project_home
        ),
        _variables(base.run, options),
        published,
        ports,
        lines,
        bool(section.agent),
    )


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text))


def _variables(section: RunSection, options: RunSection) -> list[str]:
    """A policy serves many users, so a variable that it passes on need not be set."""
    overridden = {item.partition("=")[0] for item in options.env}
    kept = (item for item in section.env if item.partition("=")[0] not in overridden)
    return [*(item for item in kept if "=" in item or item in os.environ), *options.env]


def _joined(policy: Policy, others: Sequence[Policy]) -> Policy:
    if not others:
        return policy
    allow = [rule for each in (policy, *others) for rule in each.allow]
    deny = [rule for each in (policy, *others) for rule in each.deny]
    secrets = [secret for each in (policy, *others) for secret in each.secrets.values()]
    if problems := list(conflicts(allow, deny, secrets)):
        raise PolicyError(problems, policy.files)
    return Policy(allow, deny, secrets, policy.tests, policy.files, policy.run, ask=policy.ask)
