"""The third outcome in the language, and in the commands that review a policy."""

import json

import pytest
from typer.testing import CliRunner

from gatekeeper.cli.main import application
from gatekeeper.exchange.described import OfflineJudge
from gatekeeper.policy import PolicyError, loads, parse_request
from gatekeeper.review.learn import learn
from gatekeeper.review.lint import lint
from gatekeeper.review.testing import run_tests
from gatekeeper.review.traffic import LoggedEvent, replay

POLICY = """
allow:
  - {host: api.test, methods: [GET]}
  - {host: git.test, git: {repos: [a/b], push: [refs/heads/agent/**]}}
ask:
  - {host: api.test, methods: [GET, POST], paths: [/pulls, /admin]}
  - {host: git.test, git: {repos: [a/b], push: [refs/heads/main]}}
  - tcp://db.test:5432
deny: [{host: api.test, paths: [/admin]}]
secrets:
  KEY: {from: "env:KEY", hosts: [api.test], methods: [GET]}
"""


@pytest.mark.parametrize(
    ("text", "plain", "with_ask"),
    [
        ("GET api.test/pulls", "allow", "allow"),
        ("POST api.test/pulls", "ask", "ask"),
        ("POST api.test/admin", "deny", "deny"),
        ("POST api.test/pulls?_method=DELETE", "deny", "ask"),
        ("git.test/a/b push:refs/heads/agent/x", "allow", "allow"),
        ("git.test/a/b push:refs/heads/main", "ask", "ask"),
        ("git.test/a/b push:refs/heads/other", "deny", "ask"),
        ("tcp://db.test:5432", "ask", "ask"),
        ("tcp://api.test:443", "deny", "deny"),
        ("GET new.test/", "deny", "ask"),
        ("GET https://10.0.0.1/", "deny", "deny"),
        ("GET http://localhost/", "deny", "deny"),
    ],
)
def test_deny_beats_allow_and_allow_beats_ask(text, plain, with_ask):
    judge, outcomes = OfflineJudge(loads(POLICY)), []
    for judge._sandbox.asks_all in False, True:
        outcomes.append(judge.judge(parse_request(text)).decision.outcome)
    assert outcomes == [plain, with_ask]


def test_tests_tell_the_three_outcomes_apart():
    entries = [f"- {key}: POST api.test/pulls" for key in ("allow", "ask", "deny")]
    entries.append("- {deny: POST api.test/pulls, secret: KEY}")
    results = run_tests(loads(POLICY + "tests:\n" + "\n".join(entries)))
    assert [each.passed for each in results] == [False, True, False, True]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ask: [{host: a.test, tls: passthrough}]", "before anybody is asked"),
        ("ask: [{host: a.test, dns: [TXT]}]", "before anybody is asked"),
        ("ask: ['tcp://a.test:443']\ndeny: [{host: a.test, paths: [/x]}]", "hides requests"),
    ],
)
def test_rules_that_cannot_wait_for_a_person_do_not_load(text, message):
    with pytest.raises(PolicyError, match=message):
        loads(text)


def test_check_finds_a_question_that_is_never_put():
    assert not [each for each in lint(loads(POLICY)) if each.level == "error"]
    (finding,) = lint(loads("allow: [a.test]\nask: [{host: a.test, methods: [POST]}]"))
    assert finding.code == "no-effect"


@pytest.mark.parametrize(
    ("old", "new", "kind", "code"),
    [
        ("deny", "ask", "asked", 1),
        ("ask", "allow", "allowed", 1),
        ("allow", "ask", "now_asked", 0),
        ("ask", "deny", "no_longer_asked", 0),
    ],
)
@pytest.mark.parametrize("host", ["a.test", "'${name}.a.test'"])
def test_diff(tmp_path, host, old, new, kind, code):
    files = [tmp_path / name for name in (old, new)]
    for file in files:
        file.write_text(f"{file.name}: [{host}]\n" + "params: [name]" * ("$" in host))
    done = CliRunner().invoke(
        application(["policy"]), ["policy", "diff", *map(str, files), "--format=json"]
    )
    assert {each["kind"] for each in json.loads(done.stdout)["changes"]} == {kind}
    assert done.exit_code == code


def test_learn_and_replay():
    def event(host, reason, path="/pulls"):
        return LoggedEvent("https", "deny", reason, host, 443, "POST", path), 1

    traffic = [event("api.test", "approval_timeout"), event("new.test", "approval_needed")]
    traffic.append(event("bad.test", "approval_denied"))
    proposal = learn(traffic, loads(POLICY), 10)
    assert [each.rule.target.host.name for each in proposal.rules] == ["new.test"]
    assert list(replay(loads(""), loads(POLICY), traffic).asked) == ["POST https://api.test/pulls"]


def test_explain_export_and_the_report(tmp_path):
    def run(*words):
        return CliRunner().invoke(application([words[0]]), [*map(str, words)])

    (policy := tmp_path / "policy.yaml").write_text("allow: [a.test]\nask: [b.test]")
    explained = run("policy", "explain", policy, "b.test", "--format=json")
    assert (json.loads(explained.stdout)["verdict"], explained.exit_code) == ("ask", 1)
    exported = run("policy", "export", policy, "--to", "e2b")
    assert "nothing like ask:" in exported.stderr and "b.test" not in exported.stdout

    event = {"time": "2030-01-02T03:04:05Z", "sandbox": "local", "client": "", "protocol": "https"}
    event |= {"verdict": "allow", "reason": "approved", "rule": None, "policy": None}
    event |= {"host": "b.test", "port": 443, "approval": "abc", "answered_by": "<me>"}
    (log := tmp_path / "log").write_text(json.dumps(event) + "\n")
    (row,) = json.loads(run("report", log, "--format=json").stdout)["approvals"]["rows"]
    assert (row["host"], row["answered_by"], row["count"]) == ("b.test", "<me>", 1)
    assert "&lt;me&gt;" in run("report", log).stdout
