"""`gatekeeper log`, and the options that `report` shares with it."""

import os
import sys
from collections.abc import Callable
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gatekeeper.cli.options import Format, Output, StateDir, Texts, bad_input, refusing
from gatekeeper.console import say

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


def selection(sandboxes: Texts, since: str | None, until: str | None, **marks: bool) -> "Selection":
    from gatekeeper.audit.selection import Selection, moment

    def parsed(flag: str, text: str | None) -> datetime | None:
        try:
            return None if text is None else moment(text)
        except ValueError as error:
            bad_input(f"{flag}: {error}")

    start, end = parsed("--since", since), parsed("--until", until)
    if start and end and start >= end:
        bad_input("--since must be earlier than --until")
    return Selection(frozenset(sandboxes or ()), start, end, **marks)


@app.command()
def log(
    files: Files = None,
    sandbox: Sandboxes = None,
    since: Since = None,
    until: Until = None,
    denied: Annotated[
        bool, typer.Option("--denied", help="Only refusals, and what --observe let through.")
    ] = False,
    flagged: Annotated[
        bool, typer.Option("--flagged", help="Only attempts to misuse a credential.")
    ] = False,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Wait for new events, across rotation.")
    ] = False,
    rotated: Rotated = True,
    last: Last = False,
    state_dir: StateDir = None,
    output: Output = Format.TEXT,
) -> None:
    """Print audit events in time order."""
    from gatekeeper.audit.lines import json_line, terminal_line
    from gatekeeper.audit.logs import Logs
    from gatekeeper.audit.reader import AuditError

    wanted = selection(sandbox, since, until, denied=denied, flagged=flagged)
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
