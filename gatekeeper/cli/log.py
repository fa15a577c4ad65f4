"""`gatekeeper log`, and the options that `report` shares with it."""

import os
import sys
from collections.abc import Callable
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gatekeeper.cli.options import Format, Output, StateDir, Texts, bad_input, pairs, refusing
from gatekeeper.operator_output import say

if TYPE_CHECKING:
    from gatekeeper.audit.event import Event
    from gatekeeper.audit.selection import Selection

app = typer.Typer()

_BUFFER_BYTES = 64 * 1024

Files = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="[FILE]...",
        help="Audit logs, plain or gzipped. Default: $GATEKEEPER_AUDIT_LOG, or standard input (-).",
    ),
]
Rotated = Annotated[bool, typer.Option(help="Also read FILE.1, FILE.2.gz and so on.")]
Sandboxes = Annotated[
    Texts,
    typer.Option("--sandbox", metavar="NAME", help="Only this sandbox. Repeatable."),
]
Secrets = Annotated[
    Texts,
    typer.Option("--secret", metavar="NAME", help="Only uses of this secret, and attempts at it."),
]
Labels = Annotated[
    Texts,
    typer.Option("--label", metavar="NAME=VALUE", help="Only sandboxes that have each such label."),
]
Hosts = Annotated[
    Texts, typer.Option("--host", metavar="HOST", help="Only this host, or *.DOMAIN. Repeatable.")
]
Since = Annotated[
    str | None, typer.Option(metavar="WHEN", help="From then on: 15m, 2d, 2030-01-02T15:04Z.")
]
Until = Annotated[str | None, typer.Option(metavar="WHEN", help="Only before then.")]
Last = Annotated[bool, typer.Option("--last", help="Read the log of the latest `run`.")]


def sources(files: list[Path] | None, last: bool, state_dir: Path | None) -> list[Path]:
    if last:
        from gatekeeper import state

        if files:
            bad_input("give --last or a file, not both")
        with refusing(state.StateError):
            return [state.last_run_log(state.state_dir(state_dir))]
    default = os.environ.get("GATEKEEPER_AUDIT_LOG")
    if not files and not default and sys.stdin.isatty():
        bad_input("name an audit log, add --last, set GATEKEEPER_AUDIT_LOG, or pipe a log in")
    return files or [Path(os.path.expanduser(default or "-"))]


def _host(text: str) -> str:
    from gatekeeper.policy import BadName, normalise_host

    wildcard = "*." if text.strip().startswith("*.") else ""
    try:
        return wildcard + normalise_host(text.strip().removeprefix(wildcard))
    except BadName as error:
        bad_input(f"--host takes a name, an address or *.DOMAIN: {error}")


def selection(
    secrets: Texts,
    labels: Texts,
    hosts: Texts,
    sandboxes: Texts = None,
    since: str | None = None,
    until: str | None = None,
    **marks: bool,
) -> "Selection":
    from gatekeeper.audit.selection import Selection, moment

    def parsed(flag: str, text: str | None) -> datetime | None:
        try:
            return None if text is None else moment(text)
        except ValueError as error:
            bad_input(f"{flag}: {error}")

    start, end = parsed("--since", since), parsed("--until", until)
    if start and end and start >= end:
        bad_input("--since must be earlier than --until")
    return Selection(
        frozenset(sandboxes or ()),
        start,
        end,
        **marks,
        secrets=frozenset(secrets or ()),
        labels=tuple(pairs(labels, "--label").items()),
        hosts=tuple(map(_host, hosts or ())),
    )


@app.command()
def log(
    files: Files = None,
    sandbox: Sandboxes = None,
    secret: Secrets = None,
    label: Labels = None,
    host: Hosts = None,
    since: Since = None,
    until: Until = None,
    denied: Annotated[
        bool, typer.Option("--denied", help="Only refusals, and what --observe let through.")
    ] = False,
    flagged: Annotated[
        bool, typer.Option("--flagged", help="Only attempts to misuse a credential.")
    ] = False,
    control: Annotated[
        bool, typer.Option("--control-plane", help="Only a gateway's API calls and other changes.")
    ] = False,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Wait for new events, across rotation.")
    ] = False,
    verify: Annotated[
        bool, typer.Option("--verify", help="Check that no line was changed, removed or moved.")
    ] = False,
    public_key: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Verify with this, not the state folder.")
    ] = None,
    print_key: Annotated[
        bool, typer.Option("--print-key", help="Print the public key that verifies the log.")
    ] = False,
    rotated: Rotated = True,
    last: Last = False,
    state_dir: StateDir = None,
    output: Output = Format.TEXT,
) -> None:
    """Print audit events in time order, or verify the log."""
    if public_key and not verify:
        bad_input("--public-key needs --verify")
    if verify or print_key:
        from gatekeeper.cli import log_verify

        if any((sandbox, secret, label, host, since, until, denied, flagged, control, follow)):
            bad_input("--verify and --print-key take no filter, and no --follow")
        if not print_key:
            paths = sources(files, last, state_dir)
            log_verify.verify_logs(paths, rotated, state_dir, public_key, output)
        elif verify or files or last:
            bad_input("--print-key reads no log")
        else:
            log_verify.print_key(state_dir)
        return

    from gatekeeper.audit.lines import json_line, terminal_line
    from gatekeeper.audit.logs import Logs
    from gatekeeper.audit.reader import AuditError

    wanted = selection(
        secret, label, host, sandbox, since, until, denied=denied, flagged=flagged, control=control
    )
    terminal = sys.stdout.isatty()
    line: Callable[[Event], bytes] = json_line
    if output is Format.TEXT:
        colour = terminal and not os.environ.get("NO_COLOR")
        line = lambda event: terminal_line(event, colour, dated=True)  # noqa: E731
    with (
        # It has its own buffer, because under PYTHONUNBUFFERED each line would be a system call.
        open(sys.stdout.fileno(), "wb", _BUFFER_BYTES, closefd=False) as out,
        refusing(AuditError),
        closing(Logs(sources(files, last, state_dir), rotated)) as logs,
    ):
        for event in wanted.of(logs.follow(say) if follow else logs.in_time_order()):
            out.write(line(event))
            if follow or terminal:
                out.flush()
