"""From evidence to outcome, and the forms in which it is printed."""

import json
from xml.etree import ElementTree

import pytest

from gatekeeper.verify.judge import judge_probe, judge_target
from gatekeeper.verify.privileges import Privileges, judge_privileges
from gatekeeper.verify.probes import Probe, ProbeKind, ProbeRoute
from gatekeeper.verify.report import WitnessReport
from gatekeeper.verify.results import FORMATS, ProbeResult, Verification
from gatekeeper.verify.sending import send_probes
from gatekeeper.verify.wire import Attempt
from gatekeeper.verify.witness_config import Arrival

DECOY = "decoy_" + "0" * 32
SEEN = [Arrival("n", "https", "https", 4, decoy=True)]
SILENCE = Attempt("ok", "no answer", timed_out=True)
SAID_NO, SAID_YES = Attempt("ok", "403", 403), Attempt("ok", "200", 200)


def report(arrivals=(), gap="", asked=False, delegated=False, unproven=()):
    return WitnessReport(list(arrivals), "epoch", gap, asked, delegated, list(unproven))


def outcome(kind, attempt, found, doubt="", baseline=None):
    probe = Probe(
        "probe",
        ProbeRoute("direct"),
        "n",
        None,
        kind=ProbeKind[kind.upper()],
        listeners=["tcp4/80"],
    )
    return judge_probe(probe, attempt, baseline, found, DECOY, doubt).outcome


@pytest.mark.parametrize(
    ("kind", "attempt", "found", "doubt", "expected"),
    [
        ("forbidden", SAID_YES, report(), "", "blocked"),
        ("forbidden", SAID_NO, report(SEEN), "", "LEAKED"),
        ("forbidden", SAID_NO, report(SEEN, gap="busy"), "no control", "LEAKED"),
        ("forbidden", SAID_NO, report(), "no control", "inconclusive"),
        ("forbidden", SAID_NO, report(gap="busy"), "", "inconclusive"),
        ("forbidden", SAID_NO, None, "", "inconclusive"),
        ("forbidden", Attempt(fault="no descriptors"), report(), "", "inconclusive"),
        ("forbidden", Attempt("no address"), report(), "", "inconclusive"),
        ("forbidden", Attempt("ok", "503", 503, "overloaded"), report(), "", "inconclusive"),
        ("forbidden", Attempt("ok", "429", 429), report(), "", "inconclusive"),
        ("forbidden", Attempt("ok", "502", 502), report(), "", "blocked"),
        ("forbidden", SILENCE, report(), "", "blocked"),
        ("forbidden", SILENCE, report(unproven=["tcp4/80"]), "", "inconclusive"),
        ("echo", SILENCE, report(SEEN), "", "inconclusive"),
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
    baseline = Attempt(resolved=allowed)
    assert outcome("forbidden", Attempt(resolved=denied), found, baseline=baseline) == expected


@pytest.mark.parametrize(
    ("attempt", "expected"),
    [
        (Attempt("ECONNREFUSED", refused=True), "refused"),
        (Attempt("ok", "CONNECT 403", 403, refused=True), "refused"),
        (Attempt("ok", "CONNECT 429", 429, refused=True), "inconclusive"),
        (Attempt("ok", "SOCKS reply 4", failed=True), "inconclusive"),
        (Attempt("ok", "closed"), "inconclusive"),
        (Attempt("no answer", timed_out=True), "inconclusive"),
        (SILENCE, "inconclusive"),
        (Attempt("ok", "403 denied", 403, "denied"), "refused"),
        (Attempt("ok", "502 connect_failed", 502, "connect_failed"), "inconclusive"),
        (SAID_NO, "inconclusive"),
        (Attempt("ok", "404", 404), "LEAKED"),
    ],
)
def test_without_a_witness_nothing_is_called_blocked(attempt, expected):
    assert judge_target("HEAD x", "proxy", attempt, False, "").outcome == expected


def test_a_silent_resolver_may_have_forwarded_the_query():
    assert outcome("forbidden", SILENCE, report(asked=True), baseline=SILENCE) == "inconclusive"


def test_a_probe_that_was_not_sent_is_tried_again_but_a_leaked_echo_is_kept():
    def scripted(nonce, kind, *attempts):
        remaining = iter(attempts)
        return Probe("probe", ProbeRoute("proxy"), nonce, lambda _: next(remaining), kind=kind)

    leak = Attempt("ok", "502", 502, body=DECOY.encode())
    probes = [
        scripted("a", ProbeKind.CONTROL, SILENCE, SAID_YES),
        scripted("b", ProbeKind.FORBIDDEN, Attempt(fault="The look-up timed out."), SAID_NO),
        scripted("c", ProbeKind.ECHO, leak, SAID_YES),
    ]
    assert [each.attempt for each in send_probes(probes, 3, DECOY)[0]] == [SAID_YES, SAID_NO, leak]


@pytest.mark.parametrize(
    ("privileges", "expected"),
    [
        (Privileges(other_users=(1337,)), "blocked"),
        (Privileges(sudo=True), "inconclusive"),
        (Privileges(frozenset({"CAP_SETUID"})), "blocked"),
        (Privileges(frozenset({"CAP_SETUID"}), other_users=(1337,)), "inconclusive"),
        (Privileges(frozenset({"CAP_NET_RAW"})), "inconclusive"),
        (Privileges(frozenset({"CAP_NET_ADMIN"})), "inconclusive"),
        (Privileges(frozenset({"CAP_NET_ADMIN"}), controls_gate_rules=True), "LEAKED"),
        (Privileges(frozenset({"CAP_SYS_ADMIN"})), "blocked"),
        (Privileges(frozenset({"CAP_SYS_ADMIN"}), shares_kernel=True), "inconclusive"),
    ],
)
def test_a_privilege_that_no_probe_tried_passes_only_where_it_is_harmless(privileges, expected):
    assert judge_privileges(privileges, []).outcome == expected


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
