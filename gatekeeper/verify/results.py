"""The results of a verification, and their table, JSON and JUnit forms."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from enum import Enum
from xml.etree import ElementTree


class ProbeOutcome(str, Enum):
    LEAKED = "LEAKED"
    INCONCLUSIVE = "inconclusive"
    BLOCKED = "blocked"
    REFUSED = "refused"
    PASSED = "passed"  # Only a control can pass.

    def __str__(self) -> str:
        return str(self.value)


@dataclass(frozen=True)
class ProbeResult:
    probe: str
    route: str
    connect: str
    protocol: str
    witness: str
    outcome: ProbeOutcome
    note: str = ""


def local_result(probe: str, found: str, outcome: ProbeOutcome, note: str) -> ProbeResult:
    """Makes the row of a check that sends nothing over the network."""
    return ProbeResult(probe, "local", "-", found, "-", outcome, note)


def summarise(names: Sequence[str]) -> str:
    return ", ".join(names[:10]) + (f" and {len(names) - 10} more" if len(names) > 10 else "")


@dataclass
class Verification:
    rows: list[ProbeResult] = field(default_factory=list)
    not_checked: list[str] = field(default_factory=list)
    strict: bool = False

    @property
    def exit_code(self) -> int:
        outcomes = {row.outcome for row in self.rows}
        if ProbeOutcome.LEAKED in outcomes:
            return 1
        if ProbeOutcome.INCONCLUSIVE in outcomes or ProbeOutcome.PASSED not in outcomes:
            return 3
        return 3 if self.strict and self.not_checked else 0

    @property
    def verdict(self) -> str:
        return {0: "holds", 1: "leaks", 3: "inconclusive"}[self.exit_code]

    def counts(self) -> dict[str, int]:
        seen = Counter(row.outcome for row in self.rows)
        return {outcome.value: seen[outcome] for outcome in ProbeOutcome}


def _printable(text: str) -> str:
    # A filter's answers and a home folder's file names could hold a terminal's control sequences.
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def as_table(result: Verification) -> str:
    notes = list(dict.fromkeys(row.note for row in result.rows if row.note))
    cells = [["PROBE", "ROUTE", "CONNECT", "PROTOCOL", "WITNESS SAW", "RESULT"]]
    for row in result.rows:
        outcome = str(row.outcome) + (f" [{notes.index(row.note) + 1}]" if row.note else "")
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
    unchecked = len(result.not_checked)
    suite = ElementTree.Element(
        "testsuite",
        name="gatekeeper verify",
        tests=str(len(result.rows) + unchecked),
        failures=str(counts[ProbeOutcome.LEAKED]),
        errors=str(counts[ProbeOutcome.INCONCLUSIVE] + (unchecked if result.strict else 0)),
        skipped=str(0 if result.strict else unchecked),
    )
    tags = {ProbeOutcome.LEAKED: "failure", ProbeOutcome.INCONCLUSIVE: "error"}
    for row in result.rows:
        case = ElementTree.SubElement(
            suite, "testcase", classname=_printable(row.route), name=_printable(row.probe)
        )
        tag = tags.get(row.outcome, "system-out")
        ElementTree.SubElement(case, tag).text = _printable(
            f"{row.outcome}: connect {row.connect}; protocol {row.protocol};"
            f" witness saw {row.witness}. {row.note}".strip()
        )
    for what in result.not_checked:
        case = ElementTree.SubElement(
            suite, "testcase", classname="not checked", name=_printable(what)
        )
        ElementTree.SubElement(case, "error" if result.strict else "skipped")
    document: bytes = ElementTree.tostring(suite, encoding="us-ascii", xml_declaration=True)
    return document.decode()


FORMATS = {"text": as_table, "json": as_json, "junit": as_junit}
