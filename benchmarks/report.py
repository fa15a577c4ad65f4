"""A run as tables, as JSON, and as the figures in the manual."""

import json
import os
import platform
import re
import ssl
import subprocess
import sysconfig
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

from benchmarks.chart import chart, number
from benchmarks.figures import LABELS, RUNTIME, SQUID, Figure, Target, verdicts
from benchmarks.peers import SANDBOX_RUNTIME
from benchmarks.processes import program

DOCS = Path(__file__).parents[1] / "docs"
PAGE = DOCS / "performance.md"


def is_optimised() -> bool:
    """Says whether this Python was built with profile-guided optimisation."""
    return "--enable-optimizations" in sysconfig.get_config_var("CONFIG_ARGS")


def setting(names: list[str]) -> dict[str, str]:
    def release(name: str) -> str:
        done = subprocess.run([program(name), "-v"], capture_output=True, text=True, check=True)
        return str(re.findall(r"\d+(?:\.\d+)+", done.stdout + done.stderr)[0])

    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    package = SANDBOX_RUNTIME / "package.json"
    runtime = {}
    if RUNTIME in names and package.exists():
        runtime = {RUNTIME: json.loads(package.read_bytes())["version"], "Node": release("node")}
    return {
        "CPU": f"{models[0] if models else platform.machine()} ({os.cpu_count()} cores)",
        "memory": f"{memory:.0f} GiB",
        "Linux": platform.release().split("-")[0],
        "Python": f"{platform.python_version()} ({'' if is_optimised() else 'not '}optimised)",
        "OpenSSL": ssl.OPENSSL_VERSION.split()[1],
        "gatekeeper": version("gatekeeper-proxy"),
        **{name: version(name) for name in ("uvloop", "httptools", "mitmproxy")},
        **({"Squid": release("squid")} if SQUID in names else {}),
        **runtime,
        "nginx": release("nginx"),
    }


def table(rows: list[list[str]]) -> str:
    """Markdown that also lines up in a terminal."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    cells = [[row[0].ljust(first), *map(str.rjust, row[1:], widths)] for row in rows]
    cells.insert(1, ["-" * first, *(":".rjust(width, "-") for width in widths)])
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def _amount(text: str, target: Target, unit: str) -> str:
    if target.peer:
        return f"{text}× {LABELS[target.peer]}"
    return f"{text}{'' if unit == '×' else ' '}{unit}"


def _bound(bound: float | None, target: Target, unit: str) -> str:
    if bound is None:
        return ""
    return f"{bound:g}×" if target.peer else f"under {_amount(f'{bound:g}', target, unit)}"


def tables(figures: list[Figure], machine: dict[str, str], runs: int | None) -> str:
    names = [name for name in LABELS if any(name in figure.samples for figure in figures)]
    measured = [["Work", "Unit", *(LABELS[name] for name in names)]]
    for figure in figures:
        cells = [number(figure.medians[name]) if name in figure.samples else "" for name in names]
        measured.append([figure.title, figure.unit, *cells])
    judged = [["Target", "gatekeeper", "Must reach", "Aim", "Result"]]
    for verdict in verdicts(figures):
        target, unit = verdict.target, verdict.figure.unit
        bounds = (_bound(bound, target, unit) for bound in (target.must, target.aim))
        amount = _amount(number(verdict.value), target, unit)
        judged.append([verdict.figure.title, amount, *bounds, verdict.outcome])
    facts = ", ".join(f"{name} {value}" for name, value in machine.items())
    parts = [table(rows) for rows in (measured, judged) if len(rows) > 1]
    medians = f"Medians of {runs} run{'s' * (runs > 1)}. " if runs else ""
    return "\n\n".join([*parts, f"{medians}{facts}."])


def as_json(figures: list[Figure], machine: dict[str, str], runs: int, failures: list[str]) -> str:
    document = {
        "setting": machine,
        "runs": runs,
        "figures": [asdict(figure) | {"medians": figure.medians} for figure in figures],
        "targets": [
            {"figure": v.figure.key, "value": v.value, **asdict(v.target), "outcome": v.outcome}
            for v in verdicts(figures)
        ],
        "failures": failures,
    }
    return json.dumps(document, indent=2)


def write(page: Path, figures: list[Figure], text: str) -> None:
    """Replaces what stands between the page's markers, and draws the chart beside it."""
    picture = page.with_suffix(".svg")
    picture.write_text(chart(figures), encoding="utf-8")
    image = f"![CPU time of each proxy for each kind of traffic]({picture.name})"
    replace_between(page, "figures", f"{image}\n\n{text}")


def replace_between(page: Path, marker: str, text: str) -> None:
    begin, end = f"<!-- {marker}: begin -->", f"<!-- {marker}: end -->"
    before, rest = page.read_text(encoding="utf-8").split(begin)
    _, after = rest.split(end)
    page.write_text(f"{before}{begin}\n\n{text}\n\n{end}{after}", encoding="utf-8")
