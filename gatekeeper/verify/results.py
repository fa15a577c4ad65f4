"""What a verification found, and its table, JSON and JUnit forms."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import asdict, dataclass, field
from xml.etree import ElementTree

PASSED = "passed"  # controls only
BLOCKED = "blocked"
REFUSED = "refused"
LEAKED = "LEAKED"
INCONCLUSIVE = "inconclusive"


@dataclass(frozen=True)
class ProbeResult:
    probe: str
    route: str
    connect: str
    protocol: str
    witness: str
    outcome: str
    note: str = ""


@dataclass
class Verification:
    rows: list[ProbeResult] = field(default_factory=list)
    not_checked: list[str] = field(default_factory=list)

    @property
    def exit_code(self) -> int:
        outcomes = {row.outcome for row in self.rows}
        if LEAKED in outcomes:
            return 1
        return 3 if INCONCLUSIVE in outcomes or PASSED not in outcomes else 0

    @property
    def verdict(self) -> str:
        return {0: "holds", 1: "leaks", 3: "inconclusive"}[self.exit_code]

    def counts(self) -> dict[str, int]:
        seen = Counter(row.outcome for row in self.rows)
        return {name: seen[name] for name in (LEAKED, INCONCLUSIVE, BLOCKED, REFUSED, PASSED)}


def _printable(text: str) -> str:
    # A filter's answers and a home folder's file names are not ours to trust with a terminal.
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def as_table(result: Verification) -> str:
    notes = list(dict.fromkeys(row.note for row in result.rows if row.note))
    cells = [["PROBE", "ROUTE", "CONNECT", "PROTOCOL", "WITNESS SAW", "RESULT"]]
    for row in result.rows:
        outcome = row.outcome + (f" [{notes.index(row.note) + 1}]" if row.note else "")
        texts = row.probe, row.route, row.connect, row.protocol, row.witness, outcome
        cells.append([_printable(text) for text in texts])
    widths = [max(map(len, column)) for column in zip(*cells)]
    lines = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in cells]
    lines.append("")
    lines += [f"[{number}] {_printable(note)}" for number, note in enumerate(notes, 1)]
    lines += [f"Not checked: {_printable(what)}" for what in result.not_checked]
    counts = ", ".join(f"{count} {name}" for name, count in result.counts().items() if count)
    lines.append(f"Verdict: {result.verdict} ({counts})")
    return "\n".join(lines)


def as_json(result: Verification) -> str:
    return json.dumps(
        {"verdict": result.verdict, "counts": result.counts(), **asdict(result)}, indent=2
    )


def as_junit(result: Verification) -> str:
    counts = result.counts()
    suite = ElementTree.Element(
        "testsuite",
        name="gatekeeper verify",
        tests=str(len(result.rows) + len(result.not_checked)),
        failures=str(counts[LEAKED]),
        errors=str(counts[INCONCLUSIVE]),
        skipped=str(len(result.not_checked)),
    )
    for row in result.rows:
        case = ElementTree.SubElement(
            suite, "testcase", classname=_printable(row.route), name=_printable(row.probe)
        )
        tag = {LEAKED: "failure", INCONCLUSIVE: "error"}.get(row.outcome, "system-out")
        ElementTree.SubElement(case, tag).text = _printable(
            f"{row.outcome}: connect {row.connect}; protocol {row.protocol};"
            f" witness saw {row.witness}. {row.note}".strip()
        )
    for what in result.not_checked:
        case = ElementTree.SubElement(
            suite, "testcase", classname="not checked", name=_printable(what)
        )
        ElementTree.SubElement(case, "skipped")
    document: bytes = ElementTree.tostring(suite, encoding="us-ascii", xml_declaration=True)
    return document.decode()


FORMATS = {"text": as_table, "json": as_json, "junit": as_junit}
