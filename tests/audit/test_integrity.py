"""`log --verify`: what it says of a log that was left alone, and of one that was not."""

import errno
import gzip
import json
import os
import subprocess
import sys
from contextlib import closing

import pytest

from gatekeeper.audit import chain as chains
from gatekeeper.audit.chain import Chain, Place, signing_key
from gatekeeper.audit.integrity import verify
from gatekeeper.audit.lines import LINE_BYTES, json_line
from gatekeeper.audit.logs import Logs
from gatekeeper.audit.sinks import StreamSink, open_sink
from gatekeeper.limits import Limits
from tests.audit.events import event, logged, read_back, total
from tests.support.gate import GATEKEEPER

KEY = signing_key(b"k" * 64)
UNCHAINED = json_line(event())


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log"


def write(sink, lines):
    while lines:
        lines = lines[sink.write(lines) :]


def run_gate(log, events=5, crash=False, key=KEY, **limits):
    chain = Chain(key, log.parent)
    with closing(open_sink(log, Limits(**limits), chain)) as sink:
        write(sink, json_line(event()))
        write(sink, b"".join(json_line(event(path=f"/{n}")) for n in range(1, events)))
        if not crash:
            write(sink, chain.leave())


def verdict(log, with_state=True):
    with closing(Logs([log])) as logs:
        report = verify(logs.each_log[0], KEY.public_key(), log.parent if with_state else None)
    return report.outcome.value, *(each.line for each in report.findings[:1])


def edit(log, change):
    log.write_bytes(b"".join(change(log.read_bytes().splitlines(keepends=True))))


def rehashed(lines, drop_signatures=False):
    """Hides a change as well as anyone without the key can."""
    link = None
    for number, line in enumerate(lines, 1):
        body, _, old = line.rpartition(b',"chain":"')
        if drop_signatures:
            body = body.partition(b',"signature"')[0]
        link = link or chains.origin(old[:12])
        link = b"%b.%d.%b" % (old[:12], number, chains.link_hash(link, body))
        yield body + b',"chain":"%b"}\n' % link


# Three runs have six lines each, of which the last is the stop.
EDITS = {
    "none": (lambda x: x, ("intact",)),
    "CRLF": (lambda x: [line.replace(b"\n", b"\r\n") for line in x], ("intact",)),
    "a message": (lambda x: [x[0], b"gatekeeper: ready\n", *x[1:]], ("intact",)),
    "changed": (lambda x: [*x[:2], x[2].replace(b"allow", b"error"), *x[3:]], ("tampered", 3)),
    "removed": (lambda x: x[:2] + x[3:], ("tampered", 3)),
    "first removed": (lambda x: x[1:], ("tampered", 1)),
    "swapped": (lambda x: [x[0], x[2], x[1], *x[3:]], ("tampered", 2)),
    "repeated": (lambda x: x[:3] + x[2:], ("tampered", 4)),
    "inserted": (lambda x: [*x[:2], UNCHAINED, *x[2:]], ("tampered", 3)),
    "behind a message": (lambda x: [x[0], b"gatekeeper: \r" + UNCHAINED, *x[1:]], ("tampered", 2)),
    "a run's end removed": (lambda x: x[:4] + x[6:], ("tampered", 5)),
    "first run removed": (lambda x: x[6:], ("tampered", 1)),
    "middle run removed": (lambda x: x[:6] + x[12:], ("tampered", 7)),
    "runs swapped": (lambda x: x[:6] + x[12:] + x[6:12], ("tampered", 7)),
    "rehashed": (lambda x: rehashed(x[:2] + x[3:6]), ("tampered", 2)),
    "rehashed, unsigned": (lambda x: rehashed(x[:2] + x[3:6], True), ("unknown", 1)),
    "appended": (lambda x: [*x, UNCHAINED], ("unknown", 19)),
    "an older release's": (lambda x: [UNCHAINED, *x], ("unknown", 1)),
    "cut short": (lambda x: x[:-1], ("unknown", 14)),
    "cut at a signature": (lambda x: x[:13], ("unknown", 13)),
    "last run removed": (lambda x: x[:12], ("unknown", 12)),
    "emptied": (lambda x: [], ("unknown", 1)),
}


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_is_found_with_its_place(log, name, monkeypatch):
    monkeypatch.setattr(chains, "SIGN_SECONDS", 1e9)
    for _ in range(3):
        run_gate(log)
    change, expected = EDITS[name]
    edit(log, change)
    assert verdict(log) == expected


def test_no_changed_byte_goes_unnoticed(log):
    run_gate(log, events=2)
    whole = log.read_bytes()
    for at in range(len(whole)):
        log.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        assert verdict(log)[0] != "intact", at


@pytest.mark.parametrize("other", [{"crash": True}, {"key": signing_key(b"other")}])
def test_a_later_run_vouches_for_no_crash_and_no_other_key(log, other):
    run_gate(log, **other)
    run_gate(log)
    assert verdict(log)[0] == "unknown"


@pytest.mark.parametrize(("removed", "outcome"), [(4, "unknown"), (2, "tampered"), (0, "unknown")])
def test_only_the_gate_may_delete_a_rotated_file(log, removed, outcome):
    for _ in range(2):
        run_gate(log, events=40, audit_file_bytes=3000, audit_files=4)
    assert max(file.stat().st_size for file in log.parent.glob("log*")) <= 3000
    assert "history_deleted" in [line["reason"] for line in logged(log)]
    plain = log.with_suffix(".3")
    log.with_suffix(".3.gz").write_bytes(gzip.compress(plain.read_bytes()))
    plain.unlink()
    assert verdict(log, with_state=False) == ("intact",)
    log.with_suffix(f".{removed}" if removed else "").unlink()
    assert verdict(log)[0] == outcome


def test_two_gates_may_share_a_file(log):
    gates = [Chain(KEY, log.parent) for _ in range(2)]
    sinks = [open_sink(log, Limits(audit_file_bytes=2000, audit_files=20), each) for each in gates]
    for sink in sinks * 10:
        write(sink, UNCHAINED)
    for chain, sink in zip(gates, sinks, strict=True):
        write(sink, chain.leave())
        sink.close()
    assert verdict(log) == ("intact",)


def test_a_full_disk_leaves_no_gap(log):
    chain, room = Chain(KEY, log.parent), iter([1, 0, 9, 9])

    def send(lines):
        if not (fitting := lines.splitlines(keepends=True)[: next(room)]):
            raise OSError(errno.ENOSPC, "full")
        with log.open("ab") as file:
            return file.write(b"".join(fitting))

    assert chain.write(UNCHAINED * 3, Place(), send) == len(UNCHAINED)
    with pytest.raises(OSError, match="full"):
        chain.write(UNCHAINED * 2, Place(), send)
    chain.write(UNCHAINED * 2, Place(), send)
    chain.write(chain.leave(), Place(), send)
    assert (verdict(log), len(read_back(log))) == (("intact",), 3)


def test_the_longest_line_still_reaches_a_pipe_whole_but_runs_in_a_pipe_are_not_tied(log):
    lines = b"".join(json_line(event(path="/" * size)) for size in range(3400, 4000, 100))
    for outcome in ("intact", "unknown"):
        reader, writer = os.pipe()
        with closing(StreamSink(writer, chain := Chain(KEY, log.parent))) as sink:
            write(sink, lines)
            write(sink, chain.leave())
        with open(reader, "rb") as pipe, log.open("ab") as file:
            file.write(pipe.read())
        assert verdict(log)[0] == outcome
    assert max(map(len, log.read_bytes().splitlines())) < LINE_BYTES


def cli(*arguments):
    done = subprocess.run([*GATEKEEPER, "log", *arguments], capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def test_a_real_log_verifies_across_workers_rotation_and_restarts(start_gate, tmp_path):
    limits = {"audit_file_bytes": "8KiB", "audit_files": 20}
    gate = start_gate({"allow": ["api.test"]}, "--workers", "2", limits=limits)
    log, state, key = gate.audit_file, gate.state_dir, tmp_path / "key.pem"
    for again in (True, False):
        for _ in range(20):
            assert gate.connect("other.test:443")[1].status == 403
        assert gate.stop() == 0
        if again:
            gate.start()
    lines = logged(log)
    assert total(lines) == len(read_back(log)) == 40
    assert len({line["id"].partition("-")[0] for line in lines}) == 4

    assert cli("--verify", log, "--state-dir", state)[0] == 0
    key.write_text(cli("--print-key", "--state-dir", state)[1])
    code, said = cli("--verify", log, "--public-key", key, "--format", "json")
    assert (code, json.loads(said)[str(log)]["lines"]) == (0, 42)
    edit(older := log.with_name(f"{log.name}.1"), lambda x: x[:2] + x[3:])
    code, said = cli("--verify", log, "--public-key", key)
    assert code == 1 and f"{older}:3: tampered" in said
    log.write_bytes(UNCHAINED)
    assert cli("--verify", log, "--no-rotated", "--state-dir", state)[0] == 3
    code, said = cli("--verify", log, "--state-dir", tmp_path / "none")
    assert code == 2 and "holds no key" in said and not (tmp_path / "none").exists()


def test_a_run_that_was_removed_before_the_next_start_is_missed(log):
    for _ in range(2):
        run_gate(log)
    edit(log, lambda x: x[:6])
    run_gate(log)
    assert verdict(log) == ("unknown", 6)


def test_a_broken_last_line_does_not_let_all_before_it_go_unnoticed(log):
    run_gate(log)
    edit(log, lambda x: [*x, b"anything\n"])
    run_gate(log)
    edit(log, lambda x: x[7:])
    assert verdict(log, with_state=False) == ("unknown", 1)


@pytest.mark.parametrize("crash", [False, True])
@pytest.mark.parametrize("lose", [lambda log: log.write_bytes(b""), os.unlink])
def test_a_log_that_was_lost_between_two_runs_does_not_look_whole(log, lose, crash):
    run_gate(log, crash=crash)
    lose(log)
    run_gate(log), run_gate(log)
    assert verdict(log, with_state=False) == ("unknown", 1)
    run_gate(other := log.with_name("other"))
    assert verdict(other) == ("intact",)


@pytest.mark.skipif(sys.platform != "linux", reason="/dev/fd names the file only on Linux")
def test_an_emptied_file_behind_standard_output_does_not_look_whole(log):
    for mode, outcome in ("ab", "intact"), ("ab", "intact"), ("wb", "unknown"):
        with log.open(mode) as file:
            sink = StreamSink(os.dup(file.fileno()), chain := Chain(KEY, log.parent))
        with closing(sink):
            write(sink, UNCHAINED)
            write(sink, chain.leave())
        assert verdict(log)[0] == outcome


def test_a_gate_that_cannot_remember_its_logs_does_not_vouch_for_their_start(log):
    (log.parent / "audit-started").touch()  # Unlike permissions, this stops root too.
    run_gate(log)
    assert verdict(log) == ("unknown", 1) and len(read_back(log)) == 5
