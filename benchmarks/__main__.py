"""The benchmark's command line."""

import os
import resource
import signal
import sys
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Literal

import typer

from benchmarks import report
from benchmarks.figures import BASELINE, verdicts
from benchmarks.origin import nginx
from benchmarks.processes import LOAD_CORES, BenchError
from benchmarks.session import APART, ENGINES, ROWS, STARTERS, Session
from gatekeeper.cli.options import Exit, bad_input, refusing


def _choose(text: str | None, known: Collection[str], option: str) -> list[str]:
    chosen = list(known) if text is None else [name.strip() for name in text.split(",")]
    if unknown := [name for name in chosen if name not in known]:
        bad_input(f"{option} does not know {unknown[0]!r}; choose from {', '.join(known)}")
    return list(dict.fromkeys(chosen))


def main(
    only: Annotated[str | None, typer.Option(metavar="ROW,...", help=", ".join(ROWS))] = None,
    proxies: Annotated[
        str | None, typer.Option(metavar="NAME,...", help=", ".join(STARTERS))
    ] = None,
    runs: Annotated[
        int | None, typer.Option(min=1, max=100, help="Default: 5, or 1 with --quick.")
    ] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Shorter runs, rougher figures.")] = False,
    profile: Annotated[
        Path | None, typer.Option(help="Save collapsed stacks of the first gate, for one row.")
    ] = None,
    baseline: Annotated[
        Path | None, typer.Option(exists=True, help="Also measure the gatekeeper in this checkout.")
    ] = None,
    write: Annotated[bool, typer.Option("--write", help="Update docs/performance.md.")] = False,
    output: Annotated[Literal["text", "json"], typer.Option("--format")] = "text",
) -> None:
    """Measure gatekeeper beside Squid, sandbox-runtime and mitmdump."""
    rows, names = _choose(only, ROWS, "--only"), _choose(proxies, STARTERS, "--proxies")
    if only is None:
        rows = [row for row in rows if row not in APART]
    runs = runs or (1 if quick else 5)
    if write and (only not in (None, *APART) or proxies or quick or profile or baseline):
        bad_input(f"--write needs a whole run, or else --only {' or '.join(APART)}")
    names += [BASELINE] if baseline else []
    if profile and (len(rows) > 1 or rows == ["start"] or not ENGINES.keys() & names):
        bad_input("--profile needs a gate in --proxies, and one row in --only other than start")

    # Unwinding is what stops the servers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    os.sched_setaffinity(0, LOAD_CORES)
    with refusing(BenchError), tempfile.TemporaryDirectory(prefix="bench-") as scratch:
        machine, folder = report.setting(names), Path(scratch)
        folder.chmod(0o711)  # under root, Squid becomes another user and must reach its folder
        with nginx(folder / "origin") as origin:
            session = Session(origin, folder, names, runs, quick, profile, baseline)
            for row in rows:
                session.measure(row)

    figures, failures = [figure for figure in session.figures if figure.samples], session.failures
    text = report.tables(figures, machine, None if only in APART else runs)
    print(report.as_json(figures, machine, runs, failures) if output == "json" else text)
    for failure in failures:
        print(f"failed: {failure}", file=sys.stderr)
    if failures:
        raise typer.Exit(Exit.INCONCLUSIVE)
    if write and only:
        report.replace_between(report.PAGE, only, text)
    elif write:
        report.write(report.PAGE, figures, text)
    if any(verdict.outcome == "missed" for verdict in verdicts(figures)):
        raise typer.Exit(Exit.DOES_NOT_HOLD)


if __name__ == "__main__":
    typer.run(main)
