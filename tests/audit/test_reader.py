import gzip
import os
import re
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from gatekeeper.audit.lines import json_line
from gatekeeper.audit.reader import AuditError
from gatekeeper.audit.sinks import StreamSink
from tests.audit.events import event, read_back, refusal

EVENTS = [event(path="/é", secrets=("KEY",), labels={"job": "1"}), refusal(count=3)]
CLEAN = b"".join(map(json_line, EVENTS))


@pytest.fixture
def read(tmp_path):
    def read(data):
        (tmp_path / "log").write_bytes(data)
        return read_back(tmp_path / "log")

    return read


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(CLEAN, id="clean"),
        pytest.param(b"\xef\xbb\xbf" + CLEAN, id="bom"),
        pytest.param(CLEAN.replace(b"\n", b"\r\n"), id="crlf"),
        pytest.param(CLEAN.replace(b"\n", b"\r"), id="cr"),
        pytest.param(CLEAN.replace(b"\n", b" "), id="one line"),
        pytest.param(b"\n" + CLEAN.replace(b"\n", b"\n \n"), id="blank lines"),
        pytest.param(CLEAN.rstrip(), id="no final newline"),
        pytest.param(CLEAN.replace(b'"client"', b'"new":[1],"client"'), id="unknown field"),
        pytest.param(gzip.compress(CLEAN), id="gzip"),
        pytest.param(gzip.compress(CLEAN[:50]) + gzip.compress(CLEAN[50:]), id="joined gzips"),
    ],
)
def test_a_log_as_people_save_it(read, data, capsys):
    assert read(data) == EVENTS
    assert not capsys.readouterr().err


def test_a_last_line_torn_anywhere_is_left_out(read):
    line = json_line(event(path="/é", duration_ms=1.5, flagged=True, secrets=("KEY",)))
    for length in range(len(line) - 1):
        assert read(CLEAN + line[:length]) == EVENTS


@pytest.mark.parametrize("end", [b"\n", b""], ids=["ended", "glued"])
def test_a_line_torn_anywhere_in_mid_log_hides_no_other_event(read, end, capsys):
    line = json_line(event(path='/{"time":"', labels={"time": "now"}))
    for length in range(1, len(line) - 1):
        assert read(CLEAN + line[:length] + end + CLEAN) == EVENTS * 2
        assert "read past 1 damaged line, at" in capsys.readouterr().err
    assert read(CLEAN[:-1] + end + CLEAN) == EVENTS * 2


@pytest.mark.parametrize(
    "data", [CLEAN[:30] + b"\n", CLEAN.replace(b'client":"', b'client":"\xff')]
)
def test_a_file_of_damaged_events_is_still_a_log(read, data, capsys):
    assert read(data) == []
    assert "log:1: not an audit event" in capsys.readouterr().err


LINE = json_line(refusal(count=3))
NOT_EVENTS = pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"hello\n", "malformed"),
        (b'{"time":"2030-01-01T00:00:00Z"}\n', "missing required field"),
        (LINE.replace(b'"deny"', b'"maybe"'), "verdict"),
        (b"caf\xe9\n", "malformed"),
        (LINE.decode().encode("utf-16") + b"\n", "the file is UTF-16"),
        (LINE.replace(b'5Z"', b'5"'), "timezone"),
        (LINE.replace(b"2030", b"0001"), "dated 1"),
        (LINE.replace(b'"count":3', b'"count":-3'), "count"),
        (b"\0" * 2_000_000 + b"\n", "over 1 MiB"),
        (b'{"new":' + b"[" * 500_000 + b"\n", "recursion"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)


@NOT_EVENTS
def test_other_lines_are_passed_with_the_first_place_and_its_cause(read, data, cause, capsys):
    assert read(CLEAN + data + CLEAN + data) == EVENTS * 2
    [said] = capsys.readouterr().err.splitlines()
    assert re.search(
        f"[24] damaged lines, the first at .*log:3: not an audit event: .*{cause}", said
    )


@NOT_EVENTS
def test_a_file_with_nothing_else_is_no_audit_log(read, data, cause, capsys):
    with pytest.raises(AuditError, match=f"log:1: not an audit event: .*{cause}"):
        read(data * 2)
    assert not capsys.readouterr().err


def test_a_cut_archive_and_an_endless_file_are_errors(read):
    with pytest.raises(AuditError, match="log: Compressed file ended"):
        read(gzip.compress(CLEAN)[:-10])
    with pytest.raises(AuditError, match="over 1 MiB"):
        read_back(Path("/dev/zero"))


@pytest.mark.parametrize(("before", "parting"), [(b"", b""), (CLEAN, b""), (CLEAN[:-40], b"\n")])
def test_standard_output_that_is_appended_to_a_file_starts_a_new_line(tmp_path, before, parting):
    (log := tmp_path / "log").write_bytes(before)
    with closing(StreamSink(os.open(log, os.O_WRONLY | os.O_APPEND), None)) as sink:
        assert [sink.write(LINE), sink.write(LINE)] == [len(LINE)] * 2
    assert log.read_bytes() == before + parting + LINE * 2


@pytest.mark.parametrize("data", [CLEAN, gzip.compress(CLEAN)], ids=["plain", "gzip"])
def test_standard_input_is_read_without_loading_the_gate(data):
    script = (
        "import sys, pathlib; from gatekeeper.audit.logs import Logs;"
        "print([e.count for e in Logs([pathlib.Path('-')]).in_any_order()],"
        "{'asyncio', 'prometheus_client'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], input=data) == b"[1, 3] set()\n"


def test_an_event_that_the_gate_only_quotes_is_none(read):
    assert read(b"gatekeeper: addon x: " + LINE + CLEAN) == EVENTS
