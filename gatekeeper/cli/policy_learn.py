"""The command `gatekeeper policy learn`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from gatekeeper.cli.log import Hosts, Labels, Last, Rotated, Secrets, selection, sources
from gatekeeper.cli.options import Format, Output, StateDir, bad_input, pairs, print_json
from gatekeeper.cli.policy_options import Params, PolicyOptions
from gatekeeper.cli.policy_shared import read_traffic
from gatekeeper.policy.render import entry


def learn(
    logs: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[AUDIT]...", help="Audit logs; - is standard input."),
    ] = None,
    policy: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Include this policy, and propose only what it lacks."),
    ] = None,
    params: Params = None,
    max_paths: Annotated[
        int,
        typer.Option(
            min=0, metavar="N", help="Past this many for a host and method, allow their folders."
        ),
    ] = 50,
    secret: Secrets = None,
    label: Labels = None,
    host: Hosts = None,
    rotated: Rotated = True,
    last: Last = False,
    state_dir: StateDir = None,
    output: Output = Format.TEXT,
) -> None:
    """Propose a policy from an audit log or an --observe run."""
    from gatekeeper.review.learn import learn
    from gatekeeper.review.proposal_text import as_yaml

    if params and not policy:
        bad_input("--param goes with --policy")
    if not logs and not last:
        bad_input("name an audit log, or add --last")
    base = PolicyOptions(policy, params).load() if policy else None
    traffic = read_traffic(sources(logs, last, state_dir), rotated, selection(secret, label, host))
    proposal = learn(traffic, base, max_paths)
    include = {"file": _as_include(policy), **pairs(params, "--param")} if policy else None
    if output is Format.JSON:
        allow = [entry(rule) for rule, _ in proposal.rules]
        left_out = [
            {"destination": what, "cause": cause, "count": count}
            for (what, cause), count in proposal.left_out.most_common()
        ]
        proposed = {"version": 1, "include": [include] if include else [], "allow": allow}
        notes = [{"rule": entry(rule), "note": note} for rule, note in proposal.rules if note]
        found = {"events": proposal.events, "policy": proposed, "notes": notes}
        print_json({**found, "left_out": left_out})
    else:
        print(as_yaml(proposal, include), end="")


def _as_include(policy: Path) -> str:
    """An include is read from the proposal's folder. If that is unknown, only a full path works."""
    saved = Path("/dev/stdout").resolve()
    if policy.is_absolute() or not saved.is_file() or saved.is_relative_to("/dev/fd"):
        return str(policy.absolute())
    return os.path.relpath(policy.parent.resolve() / policy.name, saved.parent)
