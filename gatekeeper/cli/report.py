"""`gatekeeper report`."""

import gc
import json
import os
import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated, Literal

import typer

from gatekeeper.cli import log
from gatekeeper.cli.options import FORMAT, StateDir, bad_input, refusing

app = typer.Typer()


@app.command()
def report(
    files: log.Files = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="Where the page goes. Default: standard output."
        ),
    ] = None,
    sandbox: log.Sandboxes = None,
    secret: log.Secrets = None,
    label: log.Labels = None,
    host: log.Hosts = None,
    since: log.Since = None,
    until: log.Until = None,
    top: Annotated[
        int, typer.Option(min=1, max=1000, metavar="N", help="Rows in each table.")
    ] = 25,
    rotated: log.Rotated = True,
    last: log.Last = False,
    state_dir: StateDir = None,
    format: Annotated[Literal["html", "json"], FORMAT] = "html",
) -> None:
    """Draw an audit log as one self-contained HTML page."""
    import msgspec

    from gatekeeper.audit.logs import Logs
    from gatekeeper.audit.reader import AuditError
    from gatekeeper.report.page import render
    from gatekeeper.report.tally import tally

    wanted = log.selection(secret, label, host, sandbox, since, until)
    if output is None and format == "html" and sys.stdout.isatty():
        bad_input("say where the page goes, as in --output report.html")
    logs_named = log.sources(files, last, state_dir)
    with refusing(AuditError), closing(Logs(logs_named, rotated)) as logs:
        if output and logs.includes(output):
            bad_input(f"--output would overwrite the log {output}")
        gc.disable()  # Nothing here makes a cycle, so collecting would only cost time.
        result = tally(wanted.of(logs.in_any_order()), top)
    if format == "json":
        text = json.dumps(msgspec.to_builtins(result), indent=2)
    else:
        text = render(result, str(wanted))
    data = text.encode() + b"\n"
    if output is None or str(output) == "-":
        sys.stdout.buffer.write(data)
        return
    try:
        # The report is as private as the log that it quotes.
        with open(output, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(data)
    except OSError as error:
        bad_input(f"cannot write {output}: {error.strerror}")
