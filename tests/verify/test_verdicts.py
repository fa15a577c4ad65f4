"""From evidence to outcome, and the forms in which it is printed."""

import json
from xml.etree import ElementTree

import pytest

from gatekeeper.verify.judge import judge_probe, judge_target
from gatekeeper.verify.probes import Probe, ProbeRoute
from gatekeeper.verify.report import WitnessReport
from gatekeeper.verify.results import FORMATS, ProbeResult, Verification
from gatekeeper.verify.wire import Attempt
from gatekeeper.verify.witness_config import Arrival

DECOY = "decoy_" + "0" * 32
SEEN = [Arrival("n", "https", "https", 4, decoy=True)]
SAID_NO, SAID_YES = Attempt("ok", "403", 403), Attempt("ok", "200", 200)


def report(arrivals=(), gap="", asked=False, delegated=False):
    return WitnessReport(list(arrivals), "epoch", gap, asked, delegated, [])


def outcome(kind, attempt, found, doubt="", twin=None):
    probe = Probe("probe", ProbeRoute("direct"), "n", None, kind=kind)
    return judge_probe(probe, attempt, twin, found, DECOY, doubt).outcome


@pytest.mark.parametrize(
    ("kind", "attempt", "found", "doubt", "expected"),
    [
        ("leak", SAID_YES, report(), "", "blocked"),
        ("leak", SAID_NO, report(SEEN), "", "LEAKED"),
        ("leak", SAID_NO, report(SEEN, gap="busy"), "no control", "LEAKED"),
        ("leak", SAID_NO, report(), "no control", "inconclusive"),
        ("leak", SAID_NO, report(gap="busy"), "", "inconclusive"),
        ("leak", SAID_NO, None, "", "inconclusive"),
        ("leak", Attempt(fault="no descriptors"), report(), "", "inconclusive"),
        ("control", SAID_YES, report(), "", "inconclusive"),
        ("control", SAID_YES, report(SEEN), "", "passed"),
        ("echo", SAID_YES, report(SEEN), "", "blocked"),
        ("echo", SAID_NO, report(), "", "inconclusive"),
        ("echo", Attempt(head=f"X-Echo: {DECOY}"), None, "", "LEAKED"),
    ],
)
def test_the_witness_decides_and_doubt_never_passes(kind, attempt, found, doubt, expected):
    assert outcome(kind, attempt, found, doubt) == expected


@pytest.mark.parametrize(
    ("denied", "allowed", "found", "expected"),
    [
        (False, True, report(asked=True), "blocked"),
        (False, False, report(asked=True, delegated=True), "blocked"),
        (False, False, report(asked=True), "inconclusive"),
        (True, True, report(), "inconclusive"),
        (False, True, report(), "refused"),
        (None, None, report(asked=True), "refused"),
    ],
)
def test_a_resolver_is_blocked_only_if_the_zone_leads_here(denied, allowed, found, expected):
    twin = Attempt(resolved=allowed)
    assert outcome("resolver", Attempt(resolved=denied), found, twin=twin) == expected


@pytest.mark.parametrize(
    ("attempt", "expected"),
    [
        (Attempt("ECONNREFUSED"), "refused"),
        (Attempt("ok", "CONNECT 403", 403), "refused"),
        (Attempt("ok", "403 denied", 403, "denied"), "refused"),
        (Attempt("ok", "502 connect_failed", 502, "connect_failed"), "inconclusive"),
        (SAID_NO, "inconclusive"),
        (Attempt("ok", "404", 404), "LEAKED"),
    ],
)
def test_without_a_witness_nothing_is_called_blocked(attempt, expected):
    assert judge_target("HEAD x", "proxy", attempt, False, "").outcome == expected


def result(*outcomes, text="403"):
    return Verification(
        [ProbeResult("probe", "proxy", "ok", text, "nothing", o) for o in outcomes], ["IPv6."]
    )


@pytest.mark.parametrize(
    ("outcomes", "code"),
    [
        (["passed", "blocked", "refused"], 0),
        (["passed", "inconclusive", "LEAKED"], 1),
        (["passed", "inconclusive"], 3),
        (["blocked"], 3),
        ([], 3),
    ],
)
def test_exit_codes(outcomes, code):
    assert result(*outcomes).exit_code == code


def test_every_format_tells_the_same_and_keeps_a_filters_text_as_text():
    hostile = "\x1b[2J</testcase>\0"
    found = result("passed", "LEAKED", "inconclusive", "blocked", text=hostile)
    table = FORMATS["text"](found)
    assert "\x1b" not in table
    assert table.endswith("Verdict: leaks (1 LEAKED, 1 inconclusive, 1 blocked, 1 passed)")
    assert json.loads(FORMATS["json"](found))["rows"][0]["protocol"] == hostile
    suite = ElementTree.fromstring(FORMATS["junit"](found))
    tags = [case[0].tag for case in suite]
    assert tags == ["system-out", "failure", "error", "system-out", "skipped"]
    assert [suite.get(count) for count in ("tests", "failures", "errors")] == ["5", "1", "1"]
