"""The readers of a log count an exchange once, however many lines it has."""

import json
import re
import subprocess

from gatekeeper.audit.exposition import render
from gatekeeper.audit.metrics import Metrics
from gatekeeper.policy import loads
from gatekeeper.sandbox.summary import Summary
from tests.audit.events import event, metric, refusal
from tests.insight.logs import at, gatekeeper, write
from tests.support.programs import CHECKOUT, require

SENT = {"secrets": ("KEY",), "secrets_sent": ("KEY",), "method": "GET"}
NOT_SENT = SENT | {"secrets_sent": ()}
OLDER = [
    event(time=at(0), path="/old", secrets=("KEY",), method="GET"),  # as earlier releases wrote it
    event(time=at(1), path="/cut", id="a", count=0, **SENT),
    event(time=at(2), path="/done", id="b", count=0, verdict="pending", **NOT_SENT),
    event(time=at(3), path="/killed", id="c", count=0, **SENT),
]
NEWER = [
    event(time=at(4), path="/done", id="b", count=0, **SENT),
    event(time=at(5), path="/done", id="b", **SENT),
    refusal(time=at(6), path="/cut", id="a", reason="revoked", **SENT),
    refusal(time=at(7), path="/no", id="d", reason="path_not_allowed", **NOT_SENT),
]


def logs(folder):
    return write(folder / "newer", NEWER), write(folder / "older", OLDER)


def test_log(tmp_path):
    lines = [line[20:] for line in gatekeeper("log", *logs(tmp_path)).splitlines()]
    assert lines[0] == "allow GET https://api.test/old  [KEY]"
    assert lines[3] == "open  GET https://api.test/killed  [KEY]"
    assert lines[6] == "deny  GET https://api.test/cut  revoked  [KEY sent]"
    assert lines[7] == "deny  GET https://api.test/no  path_not_allowed  [KEY not sent]"


def test_the_manuals_sum_is_the_same_with_and_without_open_lines(tmp_path):
    require("jq")
    (command,) = re.findall(r"^jq -s .*", (CHECKOUT / "docs/audit.md").read_text(), re.MULTILINE)

    def total(verdict, events):
        write(tmp_path / "audit.jsonl", events)
        script = command.replace('"deny"', f'"{verdict}"')
        return int(subprocess.check_output(["sh", "-c", script], cwd=tmp_path))

    events = [*OLDER, *NEWER, refusal(time=at(8), count=40)]
    finished = [each for each in events if each.count]
    assert total("deny", events) == total("deny", finished) == 42
    assert total("allow", events) == total("allow", finished) == 2


def test_report(tmp_path):
    report = json.loads(gatekeeper("report", "--format", "json", *logs(tmp_path)))
    assert report["events"] == sum(each.count for each in OLDER + NEWER) == 4
    (secret,) = report["secrets"]["rows"]
    assert (secret["sent"], secret["cut_off"], secret["not_sent"]) == (4, 1, 1)
    (row,) = report["unfinished"]["rows"]
    assert (row["request"], row["secrets_sent"]) == ("GET https://api.test/killed", ["KEY"])
    assert "api.test/killed" in gatekeeper("report", write(tmp_path / "only", OLDER[3:]))


def test_learn_and_replay(tmp_path):
    files = logs(tmp_path)
    assert "/killed" in gatekeeper("policy", "learn", *files)
    (old := tmp_path / "old.yaml").write_text("version: 1\nallow: [api.test]")
    replay = [word for file in files for word in ("--replay", file)]
    assert "Of 5 past events" in gatekeeper("policy", "diff", old, old, *replay)


def test_metrics():
    metrics = Metrics()
    for each in OLDER + NEWER:
        metrics.count(each)
    text = render([metrics.snapshot(True)]).decode()
    assert metric(text, "decisions_total") == 4 and "pending" not in text
    assert metric(text, "secret_uses_total", sent="true") == 3
    assert metric(text, "secret_uses_total", sent="false", verdict="deny") == 1


def test_the_summary_of_a_run(tmp_path):
    summary = Summary(loads("allow: []"), tmp_path)
    for each in OLDER + NEWER:
        summary.add(each)
    text = summary.as_text()
    assert "/cut after KEY had been sent (revoked)" in text and "/done" not in text
