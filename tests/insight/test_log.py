import gzip
import json
import subprocess
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from itertools import islice

import pytest

from gatekeeper.audit.lines import json_line
from gatekeeper.audit.logs import Logs
from gatekeeper.audit.selection import moment
from gatekeeper.audit.sinks import RotatingFile
from gatekeeper.limits import Limits
from tests.audit.events import event, refusal
from tests.insight.logs import ENV, at, gatekeeper, ports, write
from tests.support.gate import GATEKEEPER
from tests.support.waiting import wait_for


def numbered(*numbers):
    return [event(time=at(number), port=number) for number in numbers]


def lines(*numbers):
    return b"".join(map(json_line, numbered(*numbers)))


@pytest.fixture
def log(tmp_path):
    return tmp_path / "audit.jsonl"


@pytest.fixture
def family(log):
    for suffix, number in {".10.gz": 1, ".2.gz": 2, ".1": 3, "": 4, ".bak": 99}.items():
        write(log.with_name(log.name + suffix), numbered(number))
    return sorted(log.parent.glob("audit.jsonl.[0-9]*"))


def test_rotated_files_are_found_and_each_is_read_once(log, family):
    assert ports(log) == ports(log, *family, log) == [1, 2, 3, 4]
    assert ports(GATEKEEPER_AUDIT_LOG=str(log)) == [1, 2, 3, 4]
    assert ports(*family) == [1, 2, 3]
    assert ports(log, "--no-rotated") == [4]


def test_a_log_that_logrotate_is_working_on(log):
    write(log.with_name("audit.jsonl-20300101.gz"), numbered(1))
    write(log.with_name("audit.jsonl-20300102"), numbered(2))
    log.with_name("audit.jsonl-20300102.gz").write_bytes(gzip.compress(lines(2))[:20])
    assert ports(log) == [1, 2]


def test_replicas_and_standard_input_are_interleaved_by_time(tmp_path):
    one, two = write(tmp_path / "a", numbered(1, 4)), write(tmp_path / "b.gz", numbered(3, 5))
    assert ports(two, "-", one, stdin=lines(2, 6)) == [1, 2, 3, 4, 5, 6]


def test_a_containers_output_may_be_piped_in_with_the_gates_own_messages():
    assert ports("--follow", stdin=b"gatekeeper: ready\n" + lines(1, 2)) == [1, 2]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--sandbox", "a"], [1, 3]),
        (["--sandbox", "a", "--sandbox", "b"], [1, 2, 3]),
        (["--denied"], [2, 3]),
        (["--flagged"], [3]),
        (["--since", "2030-01-02T03:00:02Z", "--until", "2030-01-02 04:00:04+01:00"], [2, 3]),
        (["--denied", "--sandbox", "b", "--since", "2030-01-02"], [2]),
    ],
)
def test_filters(log, flags, expected):
    events = [
        event(time=at(1), port=1, sandbox="a"),
        refusal(time=at(2), port=2, sandbox="b"),
        refusal(time=at(3), port=3, sandbox="a", verdict="would_deny", flagged=True),
        event(time=at(4), port=4, sandbox=None, verdict="error"),
    ]
    assert ports(write(log, events), *flags) == expected


@pytest.mark.parametrize("text", ["5400s", "90m", "1.5h", "1h30m", " 1h 30m "])
def test_an_age_counts_back_from_now(text):
    before = datetime.now(UTC)
    assert before <= moment(text) + timedelta(minutes=90) <= datetime.now(UTC)


def test_text_is_dated_in_local_time_as_is_a_time_without_a_zone(log):
    write(log, [event(time=at(0)), refusal(time=at(61), count=3, sandbox="job", reason="x\x1b[2J")])
    assert gatekeeper("log", log, "--since", "2030-01-02 12:01", TZ="JST-9") == (
        "2030-01-02 12:01:01 deny  https://api.test  x\\x1b[2J  x3  from job\n"
    )


@pytest.mark.parametrize("command", ["log", "report"])
def test_bad_input_is_named(log, command):
    assert f"{log}: No such file" in gatekeeper(command, log, code=2)
    assert "Is a directory" in gatekeeper(command, log.parent, code=2)
    assert "--since: '5' is neither" in gatekeeper(command, "--since", "5", code=2)
    assert "earlier than" in gatekeeper(command, "--since", "1h", "--until", "2h", code=2)
    assert "input:1: not an audit event" in gatekeeper(command, stdin=b"oops\n", code=2)


def append(file, data):
    with file.open("ab") as out:
        out.write(data)


@contextmanager
def following(log):
    warnings = []
    with closing(Logs([log])) as logs, closing(logs.follow(warnings.append)) as events:
        yield lambda count: [each.port for each in islice(events, count)], warnings


def test_follow_completes_a_line_that_was_half_written(log):
    log.write_bytes(lines(1) + lines(2)[:40])
    with closing(Logs([log])) as logs:
        assert [each.port for each in logs.in_time_order()] == [1]
        append(log, lines(2)[40:])
        assert next(logs.follow(print)).port == 2


def test_follow_goes_on_past_a_line_that_is_never_completed(log, capsys):
    log.write_bytes(lines(1) + lines(2)[:40])
    with closing(Logs([log])) as logs:
        assert [each.port for each in logs.in_time_order()] == [1]
        append(log, lines(3, 4))
        assert [each.port for each in logs.in_time_order()] == [3, 4]
    assert f"{log}:2: not an audit event" in capsys.readouterr().err


@pytest.mark.parametrize("kept", [10, 2])
def test_follow_catches_up_with_several_rotations_or_says_that_it_cannot(log, kept):
    with closing(RotatingFile(log, Limits(audit_file_bytes=1, audit_files=kept))) as sink:
        sink.write(lines(1))
        with following(log) as (take, warnings):
            assert take(1) == [1]
            held = log.stat().st_mtime_ns
            clock = log.with_name("clock")
            wait_for(lambda: clock.touch() or clock.stat().st_mtime_ns > held)
            for number in range(2, 7):
                sink.write(lines(number))
            expected = [2, 3, 4, 5, 6][-kept - 1 :]
            notices = 3 if kept == 2 else 0  # Each tells of a deleted file, and has no port.
            assert list(filter(None, take(len(expected) + notices))) == expected
            assert bool(warnings) == (kept == 2)


def test_follow_survives_a_log_that_is_emptied_or_deleted(log):
    log.write_bytes(lines(1, 2))
    with following(log) as (take, _):
        assert take(2) == [1, 2]
        log.write_bytes(lines(3))
        assert take(1) == [3]
        append(log, lines(4))
        log.unlink()
        assert take(1) == [4]
        log.write_bytes(lines(5))
        assert take(1) == [5]


def test_following_a_real_gate_across_rotation_misses_and_repeats_nothing(make_gate, origins):
    site = origins.http()
    limits = {"audit_file_bytes": 2000, "audit_files": 100}
    gate = make_gate({"allow": [site.rule()]}, limits=limits).start()
    wire, shown = gate.open(site), gate.folder / "shown"
    paths = [f"/{number}" for number in range(120)]
    command = [*GATEKEEPER, "log", gate.audit_file, "--follow", "--format", "json"]
    with shown.open("wb") as out, subprocess.Popen(command, stdout=out, env=ENV) as follower:
        try:
            for sent, path in enumerate(paths, 1):
                assert wire.request("GET", path).status == 200
                if sent % 30 == 0:
                    wait_for(lambda sent=sent: shown.read_bytes().count(b"\n") >= sent)
        finally:
            follower.terminate()
    assert [json.loads(line)["path"] for line in shown.read_text().splitlines()] == paths
    assert gate.audit_file.with_suffix(".jsonl.10").exists()
