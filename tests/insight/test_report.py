import json
import random
import tracemalloc
from collections import Counter

import pytest

from gatekeeper.report import ranking
from gatekeeper.report.page import render
from gatekeeper.report.tally import tally
from gatekeeper.report.timeline import BARS
from tests.audit.events import event, refusal
from tests.insight.logs import at, gatekeeper, write


def rows(events, table, *columns):
    return [tuple(row[name] for name in columns) for row in tally(events, 25)[table]["rows"]]


def test_a_summary_counts_as_the_events_that_it_stands_for():
    one = {"secrets": ("KEY",), "flagged": True, "reason": "secret_out_of_scope"}
    summed = tally([refusal(**one, count=7, bytes_sent=70), event(scrubbed=True, count=2)], 25)
    single = [refusal(**one, bytes_sent=10)] * 7 + [event(scrubbed=True)] * 2
    assert summed == tally(single, 25)
    assert [summed[name] for name in ("events", "flagged", "scrubbed")] == [9, 7, 2]


def test_secrets_and_sandboxes_are_counted_by_outcome():
    events = [
        event(sandbox="a", secrets=("KEY", "OTHER"), bytes_sent=5),
        event(sandbox="a", secrets=("KEY",), scrubbed=True, bytes_sent=6),
        event(sandbox="a", protocol="dns"),
        refusal(sandbox="b", secrets=("KEY",), host="evil.test", flagged=True),
    ]
    assert rows(events, "secrets", "secret", "host", "allow", "deny", "scrubbed") == [
        ("KEY", "api.test", 2, 0, 1),
        ("KEY", "evil.test", 0, 1, 0),
        ("OTHER", "api.test", 1, 0, 0),
    ]
    assert rows(events, "sandboxes", "sandbox", "allow", "flagged") == [("a", 3, 0), ("b", 0, 1)]
    assert rows(events, "allowed_hosts", "host", "count", "bytes_sent") == [("api.test", 2, 11)]
    assert rows(events, "flagged_attempts", "sandbox", "request") == [("b", "https://evil.test")]


@pytest.mark.parametrize("span", [0, 1, 119, 121, 4000, 86400, 3e7, 2e11])
def test_bars_hold_the_events_of_their_time_in_whatever_order_they_come(span):
    chance = random.Random(1)
    events = [event(time=at(chance.uniform(0, span))) for _ in range(300)]
    report = tally(events, 25)
    width, bars = report["timeline"]["seconds"], report["timeline"]["bars"]
    assert len(bars) <= BARS + 1
    assert sum(bar["allow"] for bar in bars) == 300
    for bar in bars:
        inside = [e for e in events if 0 <= (e.time - bar["start"]).total_seconds() < width]
        assert bar["allow"] == len(inside)
    assert tally(sorted(events, key=lambda each: each.time), 25) == report
    assert render(report, "").count('class="tick"') in range(2, 16)  # in two charts


@pytest.mark.parametrize(
    ("fields", "rules", "note"),
    [
        ({"protocol": "connect"}, ["api.test"], None),
        ({"protocol": "connect", "port": 22}, ['"api.test:22"'], "write tcp://"),
        ({"protocol": "dns", "port": None, "method": "A"}, ["api.test"], "a guess"),
        ({"reason": "denied", "rule": "p.yaml:9"}, [], "Denied by p.yaml:9"),
        ({"reason": "foreign_credential", "flagged": True}, [], "flagged"),
        ({"reason": "private_address"}, [], "not a public address"),
        ({"reason": "host_mismatch"}, [], "host_mismatch"),
        ({"host": "169.254.169.254"}, [], "no rule can allow"),
        ({"host": "*"}, [], "no valid destination"),
        ({"host": None}, [], "no valid destination"),
        ({"method": "GET", "path": "/" + "a" * 1020 + "..."}, [], "too long"),
    ],
)
def test_a_rule_is_proposed_only_where_one_would_help(fields, rules, note):
    [(proposed, notes)] = rows([refusal(**fields)], "refused_hosts", "rules", "notes")
    assert proposed == rules
    assert [note in each for each in notes] == ([True] if note else [])


def test_the_proposed_rules_let_a_real_gates_refusals_pass_and_no_more(make_gate, origins):
    site = origins.http()
    reading = site.rule() | {"methods": ["GET"]}
    gate = make_gate({"allow": [reading]}).start()
    asked = [("POST", "/a"), ("POST", "/b"), *(("PUT", f"/{number}") for number in range(9))]
    assert {gate.open(site).request(*each).status for each in asked} == {403}
    gate.events(len(asked))
    report = json.loads(gatekeeper("report", gate.audit_file, "--format", "json"))
    [row] = report["refused_hosts"]["rows"]
    assert (row["host"], row["count"], site.requests) == (site.name, len(asked), [])

    # The origin is on loopback, which only `private:` opens.
    rules = [rule.removesuffix("}") + ", private: [127.0.0.0/8]}" for rule in row["rules"]]
    gate.load(f"version: 1\nallow: [{', '.join(rules)}]\n")
    assert {gate.open(site).request(*each).status for each in asked[:6]} == {200}
    assert gate.open(site).request("POST", "/c").status == 403
    assert gate.open(site).request("PUT", "/other").status == 403
    assert len(site.requests) == 6 and "a sample" in row["notes"][0]


def test_past_its_capacity_a_table_keeps_the_frequent_and_bounds_its_error(monkeypatch):
    monkeypatch.setattr(ranking, "CAPACITY", 100)
    monkeypatch.setattr(ranking, "KEPT", 20)
    chance = random.Random(2)
    hosts = [f"{int(chance.paretovariate(0.3))}.test" for _ in range(5000)] + ["late.test"] * 200
    report = tally((refusal(host=host) for host in hosts), 100)
    table, true = report["refused_hosts"], Counter(hosts)
    assert table["distinct"] is None
    assert 0 < table["undercount"] <= len(hosts) / 20
    for row in table["rows"]:
        slack = 0 if row["exact"] else table["undercount"]
        assert row["count"] <= true[row["host"]] <= row["count"] + slack
    frequent = {host for host, count in true.items() if count > table["undercount"]}
    assert {"1.test", "late.test"} <= frequent <= {row["host"] for row in table["rows"]}
    assert report["verdicts"]["deny"] == len(hosts)
    assert "≥ " in render(report, "")


def test_memory_does_not_grow_with_the_log_when_everything_differs(monkeypatch):
    monkeypatch.setattr(ranking, "CAPACITY", 200)
    monkeypatch.setattr(ranking, "KEPT", 40)

    def peak(count):
        names = ((at(n), f"x{n}") for n in range(count))
        tracemalloc.start()
        try:
            events = (
                refusal(time=time, host=x, sandbox=x, reason=x, secrets=(x,), flagged=True)
                for time, x in names
            )
            assert tally(events, 25)["events"] == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(10_000) < 1.5 * peak(1_000)


def test_the_page_goes_to_a_private_file_but_never_over_a_log(tmp_path):
    log = write(tmp_path / "log", [event(sandbox="a"), event(sandbox="b")])
    older = write(tmp_path / "log.1", [event(sandbox="a")])
    page = tmp_path / "page.html"
    assert gatekeeper("report", log, "-o", page, "--sandbox", "a") == ""
    assert "2 events" in page.read_text()
    assert "Limited to: sandbox a." in page.read_text()
    assert page.stat().st_mode & 0o777 == 0o600
    assert "would overwrite" in gatekeeper("report", log, "-o", older, code=2)
    assert older.read_bytes().startswith(b'{"time"')
    assert "cannot write" in gatekeeper("report", log, "-o", tmp_path / "no" / "page", code=2)


def test_an_empty_log_makes_a_page_that_says_so():
    assert "No events." in gatekeeper("report")
