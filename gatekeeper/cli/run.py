"""`gatekeeper run`: one command behind its own gate."""

import gc
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from gatekeeper.cli.gate_options import GateOptions
from gatekeeper.cli.options import Format, Texts, bad_input, grouped, option, refusing
from gatekeeper.cli.policy_options import PolicyOptions
from gatekeeper.console import say

app = typer.Typer()

Paths = list[Path] | None


def _ports(items: Texts) -> dict[int, int]:
    ports = {}
    for item in items or ():
        parts = item.split(":")
        if len(parts) > 2 or not all(p.isdecimal() and 0 < int(p) < 65536 for p in parts):
            bad_input(f"--publish takes PORT or HOST_PORT:PORT, not {item!r}")
        if int(parts[0]) in ports:
            bad_input(f"--publish names the host's port {parts[0]} twice")
        ports[int(parts[0])] = int(parts[-1])
    return ports


# Whatever follows the command's name is the command's, even without `--`.
@app.command(context_settings={"allow_interspersed_args": False})
@grouped
def run(
    *,
    command: Annotated[
        list[str], typer.Argument(metavar="COMMAND...", help="The command to run, after --.")
    ],
    rules: PolicyOptions,
    read: Annotated[Paths, typer.Option(metavar="PATH", help="Also show this, read-only.")] = None,
    write: Annotated[Paths, typer.Option(metavar="PATH", help="Also show this, writable.")] = None,
    env: Annotated[
        Texts, typer.Option(metavar="NAME[=VALUE]", help="Also pass this variable.")
    ] = None,
    home: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A home that lasts. Default: an empty one.")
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
        typer.Option(metavar="[HOST_PORT:]PORT", help="Reach a port inside from 127.0.0.1."),
    ] = None,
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
    ports = _ports(publish)
    try:
        folder = Path.cwd()
    except FileNotFoundError:
        bad_input("the working folder no longer exists")
    # Collection is off until the gate starts. It slows down imports, which leave little garbage.
    gc.disable()
    started = time.time_ns()
    policy, settings = rules.load(), gate.settings(audit_log)

    from gatekeeper.environment import ExportError
    from gatekeeper.sandbox.host import SetupError
    from gatekeeper.sandbox.layout import Shares
    from gatekeeper.sandbox.policy_trust import PolicyReading
    from gatekeeper.sandbox.run import run
    from gatekeeper.server.settings import StartError
    from gatekeeper.state import StateError

    shares = Shares(folder, read or [], write or [], home, repository=not folder_only)
    reading = PolicyReading(started, trust_policy)
    if gate.observe:
        say("observing: what the policy would refuse is let through, and logged as would_deny")
    with refusing(SetupError, StartError, StateError, ExportError):
        code, summary = run(command, policy, reading, settings, shares, env or (), ports)
    text = summary.as_json() if output is Format.JSON else summary.as_text()
    print(text, end="", file=sys.stderr)
    raise typer.Exit(code)
