"""Every feature and command, timed at a usual size and at ten times that.

Exits with 1 when a cost grows faster than its input, and with 3 when a row cannot run on this
machine. docs/contributing/sweep.md gives the method.
"""

import argparse
import re
import sys
import tempfile
import time
from contextlib import closing
from importlib import import_module
from pathlib import Path

import pytest

from benchmarks.chart import number
from benchmarks.report import DOCS, replace_between, table
from benchmarks.sweep_rig import ROWS, Rig

PAGE = DOCS / "contributing/sweep.md"
# These are in the table's order.
PARTS = "commands logs traffic features logins sources gateway teams confined profiles".split()
FACTOR = 10
TOO_STEEP = 20  # twice linear: caches and a busy machine account for less
SECONDS, MOST_REPEATS = 0.3, 300


def milliseconds(rig, row, size):
    """CPU time for doing the row's job once. A command starts cold, a gate is warmed first."""
    with rig.fresh():
        job = row.prepare(rig, size)
        if rig.metered:
            job()
        before, end, repeats = rig.cpu_seconds(), time.monotonic() + SECONDS, 0
        while not repeats or (repeats < MOST_REPEATS and time.monotonic() < end):
            job()
            repeats += 1
        return (rig.cpu_seconds() - before) * 1000 / repeats


def measure(rig, row):
    """The row's cells, and how many times more the larger size costs."""
    usual = milliseconds(rig, row, row.size)
    if not row.size:
        return [row.title, "", number(usual), "", ""], 1
    large = milliseconds(rig, row, row.size * FACTOR)
    growth = large / usual
    return [row.title, f"{row.size:,}", number(usual), number(large), f"{growth:.1f}×"], growth


def write(lines):
    """Replaces the figures of the rows that were measured, and keeps those of the others."""
    written = [line.strip("|").split("|") for line in PAGE.read_text().splitlines()]
    written = [[cell.strip() for cell in cells] for cells in written]
    known = {cells[0]: cells for cells in written + lines}
    kept = [known[row.title] for row in ROWS if row.title in known]
    replace_between(PAGE, "sweep", table([lines[0], *kept]))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("--only", default="", metavar="REGEX", help="rows whose title matches")
    parser.add_argument("--write", action="store_true", help=f"put the figures in {PAGE.name}")
    options = parser.parse_args()
    for part in PARTS:
        import_module(f"benchmarks.sweep_{part}")  # which adds its rows
    if not (rows := [row for row in ROWS if re.search(options.only, row.title)]):
        parser.error("no row has such a title")
    lines, steep, missing = [["Job", "N", "ms at N", f"ms at {FACTOR} N", "Growth"]], [], []
    with tempfile.TemporaryDirectory() as folder, closing(Rig(Path(folder))) as rig:
        for row in rows:
            try:
                cells, growth = measure(rig, row)
            except pytest.skip.Exception as cause:  # the harness lacks a program, or root
                missing.append(f"Not measured: {row.title}: {cause}")
                continue
            if growth > TOO_STEEP:
                steep.append(f"Grows too fast: {row.title}")
            lines.append(cells)
            print(*cells, sep="  ", file=sys.stderr)
    print(table(lines), *steep, *missing, sep="\n")
    if options.write:
        write(lines)
    return 1 if steep else 3 if missing else 0


if __name__ == "__main__":
    sys.exit(main())
