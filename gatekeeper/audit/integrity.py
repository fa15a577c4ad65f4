"""Checks the chains and signatures of one log, which may span several files and restarts."""

import codecs
import re
from base64 import b64decode
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import NamedTuple

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from gatekeeper.audit import chain
from gatekeeper.audit.notices import LOG_CLOSED
from gatekeeper.audit.reader import LogFile

_SIGNATURE = re.compile(rb',"signature":"([0-9a-f]{8})\.([A-Za-z0-9+/]{86}==)"\Z')
_FOLLOWS = re.compile(rb',"follows":"(' + chain.LINK + rb')?"(,"opens_file":true)?\Z')
_DELETED = re.compile(rb',"deleted":"(' + chain.LINK + rb')"\Z')
_TIME = re.compile(rb'"time":"([0-9TZ:.+-]+)"')
_LONGEST_FIELD = 128
_MOST_DOUBTS = 20


class Integrity(Enum):
    INTACT = "intact"
    TAMPERED = "tampered"
    UNKNOWN = "unknown"


class LogPosition(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class LogFinding(msgspec.Struct):
    file: str
    line: int
    problem: str


class Report(msgspec.Struct):
    outcome: Integrity
    lines: int
    started: str | None  # This is the time of the first line.
    closed: str | None  # This is the time of the last signed stop.
    findings: list[LogFinding]


class _Tampered(Exception):
    def __init__(self, at: LogPosition, problem: str) -> None:
        self.finding = LogFinding(*at, problem)


@dataclass
class _Run:
    """The chain of one gate, from its start to its stop."""

    link: bytes
    number: int
    last: LogPosition
    unsigned_from: LogPosition | None = None
    stray: LogPosition | None = None  # A line outside every chain has come since `last`.
    closed: bool = False
    other_key: bool = False


class _Gap(NamedTuple):
    """A line follows this link, which was not read before it."""

    link: bytes
    at: LogPosition
    starts_log: bool


def verify(files: Iterable[LogFile], key: Ed25519PublicKey, state: Path | None) -> Report:
    """`files` come oldest first. With `state`, a missing last run is noticed too."""
    verifier = _Verifier(key)
    try:
        for file in files:
            verifier.read(file)
        verifier.finish(state)
    except _Tampered as error:
        return Report(Integrity.TAMPERED, verifier.lines, None, None, [error.finding])
    outcome = Integrity.UNKNOWN if verifier.doubts else Integrity.INTACT
    return Report(outcome, verifier.lines, verifier.started, verifier.closed, verifier.doubts)


def _split_field(pattern: re.Pattern[bytes], text: bytes) -> tuple[bytes, re.Match[bytes] | None]:
    """Take a field off the end. A sandbox's text cannot pass for one, as its quotes are escaped."""
    found = pattern.search(text, max(len(text) - _LONGEST_FIELD, 0))
    return (text[: found.start()] if found else text), found


def _parse(link: bytes) -> tuple[bytes, int]:
    chain_id, number, _ = link.split(b".")
    return chain_id, int(number)


class _Verifier:
    def __init__(self, key: Ed25519PublicKey) -> None:
        self.lines = 0
        self.started: str | None = None
        self.closed: str | None = None
        self.doubts: list[LogFinding] = []
        self._key, self._key_id = key, chain.key_id(key)
        self._runs: dict[bytes, _Run] = {}
        self._gaps: list[_Gap] = []
        self._deleted: set[bytes] = set()
        self._among_strays = False
        self._name = self._first_file = ""

    def read(self, file: LogFile) -> None:
        self._name = file.name
        for number, raw in enumerate(file.raw_lines(), 1):
            line = raw.removeprefix(codecs.BOM_UTF8).rstrip(b"\r\n")
            # A container's log mixes in the gate's messages, from which no reader takes an event.
            # Some would take a carriage return for the start of another line, though.
            if not line or (line.startswith(b"gatekeeper: ") and b"\r" not in line):
                continue
            self.lines += 1
            self._first_file = self._first_file or file.name
            body, link = _split_field(chain.LINK_FIELD, line)
            if link:
                self._chained(body, link[1], LogPosition(file.name, number))
            else:
                self._stray(LogPosition(file.name, number))

    def _doubt(self, at: LogPosition, problem: str) -> None:
        if len(self.doubts) < _MOST_DOUBTS:
            self.doubts.append(LogFinding(*at, problem))

    def _stray(self, at: LogPosition) -> None:
        if not self._among_strays:
            self._among_strays = True
            self._doubt(at, "lines from here are in no chain, as after an older release or a crash")
            for run in self._runs.values():
                run.stray = run.stray or at

    def _chained(self, body: bytes, link: bytes, at: LogPosition) -> None:
        self._among_strays = False
        chain_id, number = _parse(link)
        unsigned, signature = _split_field(_SIGNATURE, body)
        event, follows = _split_field(_FOLLOWS, unsigned)
        run = self._runs.get(chain_id) or self._begin(chain_id, number, follows, at)
        if run.stray:
            raise _Tampered(run.stray, "this line was added or changed")
        if run.closed or number <= run.number:
            raise _Tampered(at, "this line was repeated or moved")
        if number > run.number + 1:
            raise _Tampered(at, "lines before this one were removed or moved")
        if link != b"%b.%d.%b" % (chain_id, number, chain.link_hash(run.link, body)):
            raise _Tampered(at, "this line was changed")
        run.unsigned_from = run.unsigned_from or at
        if self.lines == 1 and (time := _TIME.search(body)):
            self.started = time[1].decode()
        if signature:
            self._check_signature(run, signature, unsigned, at)
        if deleted := _split_field(_DELETED, event)[1]:
            self._deleted.add(deleted[1])
        run.link, run.number, run.last = link, number, at

    def _begin(
        self, chain_id: bytes, number: int, follows: re.Match[bytes] | None, at: LogPosition
    ) -> _Run:
        if follows is None or (number > 1 and not follows[1]):
            raise _Tampered(at, "lines before this one were removed or moved")
        if earlier := follows[1]:
            earlier_id, earlier_number = _parse(earlier)
            run = self._runs.get(earlier_id)
            if run is None or run.link != earlier:
                if run and run.number >= earlier_number:
                    raise _Tampered(at, "the line that this one followed was changed or moved")
                opens = bool(follows[2]) or number > 1
                self._gaps.append(_Gap(earlier, at, opens and at.file == self._first_file))
        elif self._runs:
            self._doubt(at, "nothing ties this run to the one before, so a run may be missing")
        elif not follows[2] and self.lines == 1:
            causes = "the log was emptied, cut or moved, or the gate's state folder is read-only"
            self._doubt(at, f"earlier lines may be missing: {causes}")
        previous = earlier if number > 1 else chain.origin(chain_id)
        run = self._runs[chain_id] = _Run(previous, number - 1, at)
        return run

    def _check_signature(
        self, run: _Run, signature: re.Match[bytes], body: bytes, at: LogPosition
    ) -> None:
        if signature[1] != self._key_id:
            if not run.other_key:
                self._doubt(at, "it is signed with another key; is this the gate's state folder?")
            run.other_key = True
            return
        try:
            self._key.verify(b64decode(signature[2]), run.link + body)
        except InvalidSignature:
            since = run.unsigned_from or at
            raise _Tampered(since, f"lines from here to {at} were rewritten") from None
        run.unsigned_from = None
        event = msgspec.json.decode(body + b"}")
        if (event["protocol"], event["reason"]) == ("log", LOG_CLOSED):
            run.closed, self.closed = True, event["time"]

    def finish(self, state: Path | None) -> None:
        for gap in self._gaps:
            chain_id, number = _parse(gap.link)
            run = self._runs.get(chain_id)
            is_own_start = run is not None and run.number > number and gap.starts_log
            if gap.link in self._deleted and gap.starts_log:
                continue
            if not gap.starts_log or (run and not is_own_start):
                raise _Tampered(gap.at, "lines before this one were removed or moved")
            self._doubt(gap.at, "earlier files are missing, and the gate did not delete them")
        if not self.lines:
            self._doubt(LogPosition(self._name, 1), "the log is empty")
        for run in self._runs.values():
            if run.other_key:
                continue
            if not run.closed:
                what = (
                    "lines from here are unsigned" if run.unsigned_from else "the chain ends here"
                )
                self._doubt(
                    run.unsigned_from or run.last,
                    f"{what}: the gate is still running, or it crashed, or the log was cut short",
                )
            elif state and not self._runs.keys() >= _successors(state, run):
                self._doubt(run.last, "a later run wrote on from here, and its lines are missing")


def _successors(state: Path, run: _Run) -> set[bytes]:
    try:
        return set(chain.continuation_mark(state, run.link).read_bytes().split())
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return set()
