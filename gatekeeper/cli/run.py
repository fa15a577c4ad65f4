"""`gatekeeper run`: one command behind its own gate."""

import gc
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from gatekeeper.cli.gate_options import GateOptions
from gatekeeper.cli.options import Format, Texts, bad_input, grouped, option, refusing
from gatekeeper.cli.policy_options import PolicyOptions
from gatekeeper.operator_output import say
from gatekeeper.policy.errors import Invalid, PolicyError, printable
from gatekeeper.policy.presets import PROFILES, preset_path
from gatekeeper.policy.run_section import RunSection, parse_published

app = typer.Typer()

Paths = list[Path] | None


def _published(items: Texts) -> tuple[tuple[int, int], ...]:
    ports: dict[int, int] = {}
    for item in items or ():
        try:
            outer, inner = parse_published(item)
        except Invalid:
            bad_input(f"--publish takes PORT or HOST_PORT:PORT, not {item!r}")
        if outer in ports:
            bad_input(f"--publish names the host's port {outer} twice")
        ports[outer] = inner
    return tuple(ports.items())


def _texts(paths: Paths) -> tuple[str, ...]:
    """Options have had their `~` expanded, so one that remains is part of a name."""
    return tuple(f"./{path}" if str(path).startswith("~") else str(path) for path in paths or ())


def _with_profile(rules: PolicyOptions, program: str) -> PolicyOptions:
    """Without a policy file, a command that has a profile gets it."""
    profile = PROFILES.get(Path(program).name)
    if rules.policy or not profile:
        return rules
    return replace(rules, policy=preset_path(profile))


# Whatever follows the command's name is the command's, even without `--`.
@app.command(context_settings={"allow_interspersed_args": False})
@grouped
def run(
    *,
    command: Annotated[
        list[str],
        typer.Argument(
            metavar="COMMAND...",
            help=f"The command to run. These need no policy: {', '.join(PROFILES)}.",
        ),
    ],
    rules: PolicyOptions,
    read: Annotated[
        Paths, typer.Option(metavar="PATH", help="Share this file or folder, read-only.")
    ] = None,
    write: Annotated[
        Paths, typer.Option(metavar="PATH", help="Share this file or folder, writable.")
    ] = None,
    hide: Annotated[
        Paths, typer.Option(metavar="PATH", help="Show this path as empty. Git must not track it.")
    ] = None,
    env: Annotated[
        Texts, typer.Option(metavar="NAME[=VALUE]", help="Also pass this variable.")
    ] = None,
    home: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Use this folder as the home, and keep it. Default: an empty one."
        ),
    ] = None,
    folder_only: Annotated[
        bool,
        typer.Option("--folder-only", help="Do not show the rest of this folder's git repository."),
    ] = False,
    trust_policy: Annotated[
        bool,
        typer.Option("--trust-policy", help="Accept a policy that changed during an earlier run."),
    ] = False,
    publish: Annotated[
        Texts,
        typer.Option(
            metavar="[HOST_PORT:]PORT",
            help="Let the host reach this port of the sandbox, at 127.0.0.1.",
        ),
    ] = None,
    host_port: Annotated[
        list[int] | None,
        typer.Option(
            metavar="PORT",
            min=1,
            max=65535,
            help="Let the sandbox reach this port of the host's 127.0.0.1, as localhost.",
        ),
    ] = None,
    push: Annotated[
        bool,
        typer.Option(
            "--push", help="With a profile, push branches to GitHub, but not the default."
        ),
    ] = False,
    audit_log: Annotated[
        Path | None,
        option("audit-log", "FILE", "The audit log. Default: a new file in STATE_DIR/runs."),
    ] = None,
    gate: GateOptions,
    output: Annotated[
        Format,
        typer.Option(
            "--format",
            case_sensitive=False,
            help="How to print the closing summary, on standard error.",
        ),
    ] = Format.TEXT,
) -> None:
    """Run one command behind its own gate. Linux, no root, no Docker."""
    if sys.platform != "linux":
        bad_input("run needs Linux. Elsewhere, use `gatekeeper serve` beside a container")
    if not command[0]:
        bad_input("the command's name is empty")
    if str(audit_log) == "-":
        bad_input("standard output is the command's: give --audit-log a file")
    for path in hide or ():
        if not path.exists():
            bad_input(f"cannot hide {path}: it does not exist")
    options = RunSection(
        home=str(home.absolute()) if home else "",
        env=tuple(env or ()),
        read=_texts(read),
        write=_texts(write),
        hide=_texts(hide),
        publish=_published(publish),
        host_ports=tuple(host_port or ()),
    )
    try:
        folder = Path.cwd()
    except FileNotFoundError:
        bad_input("the working folder no longer exists")
    # Collection is off until the gate starts. It slows down imports, which leave little garbage.
    gc.disable()
    started = time.time_ns()
    load, settings = _with_profile(rules, command[0]).read, gate.settings(audit_log)

    from gatekeeper.environment import ExportError
    from gatekeeper.policy.loading.conflicts import overruled_relays
    from gatekeeper.sandbox.host import SetupError
    from gatekeeper.sandbox.policy_trust import PolicyReading
    from gatekeeper.sandbox.profiles.plan import plan_run
    from gatekeeper.sandbox.run import run
    from gatekeeper.server.settings import StartError
    from gatekeeper.state import StateError

    reading = PolicyReading(started, trust_policy)
    if gate.observe:
        say("observing: what the policy would refuse is let through, and logged as would_deny")
    with refusing(SetupError, StartError, StateError, ExportError, PolicyError):
        plan = plan_run(command, load, options, settings, folder, push)
        plan = replace(plan, shares=replace(plan.shares, repository=not folder_only))
        if plan.has_profile and gate.ask is None and not gate.observe:
            settings = replace(settings, ask=True)
        warnings = (f"warning: {each}" for _, each in overruled_relays(plan.live_policy.current))
        for line in (*plan.overview, *warnings) if output is Format.TEXT else ():
            say(printable(line))
        code, summary = run(plan, reading, settings)
    text = summary.as_json() if output is Format.JSON else summary.as_text()
    print(text, end="", file=sys.stderr)
    if summary.interrupt:
        summary.interrupt.pass_on()
    raise typer.Exit(code)
