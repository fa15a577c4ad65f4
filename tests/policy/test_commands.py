import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest
import yaml
from typer.testing import CliRunner

from gatekeeper.cli.main import application
from gatekeeper.cli.policy import app
from gatekeeper.policy import load
from gatekeeper.policy.loading.loader import POLICY_KEYS
from gatekeeper.policy.loading.read_secrets import SECRET_KEYS
from gatekeeper.policy.loading.read_tests import TEST_KEYS
from gatekeeper.policy.presets import presets_folder
from tests.support.programs import require

POLICY = """\
allow:
  - {host: api.test, methods: [GET, POST], paths: /v1/**}
deny:
  - {host: api.test, paths: /v1/admin/**, reason: Not for agents.}
secrets:
  KEY: {from: "env:NOT_SET_ANYWHERE", hosts: api.test, methods: GET}
tests:
  - {allow: api.test/v1/a, secret: KEY}
  - {deny: POST api.test/v1/a, secret: KEY, reason: secret_out_of_scope}
  - {deny: api.test/v1/a, address: 10.0.0.1}
  - {deny: api.test/v1/a, foreign_credential: true}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("p.yaml").write_text(POLICY)


def run(line, code):
    result = CliRunner().invoke(app, ["policy", *line.split()], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.stdout or result.stderr


def write_log(name, *events):
    fixed = {"time": "2027-01-01T00:00:00Z", "sandbox": "local", "client": "127.0.0.1"}
    fixed |= {"protocol": "https", "verdict": "allow", "reason": "allowed", "rule": None}
    fixed |= {"policy": "0", "host": "api.test", "port": 443, "method": "GET", "path": "/v1/a"}
    Path(name).write_text("".join(json.dumps(fixed | event) + "\n" for event in events))


def test_check_tells_broken_from_void_from_risky():
    Path("broken.yaml").write_text("alow: []\ndeny: a..test")
    Path("void.yaml").write_text("include: p.yaml\nallow: api.test")
    Path("risky.yaml").write_text("allow: http://a.test")
    assert run("check p.yaml", 0) == "1 file checked: 0 errors, 0 warnings\n"
    assert "risky.yaml:1: warning: http://a.test is cleartext" in run("check risky.yaml", 0)
    run("check --strict risky.yaml", 1)
    assert "p.yaml:2: error: this limit is void: void.yaml:2" in run("check void.yaml", 1)
    report = json.loads(run("check broken.yaml void.yaml gone.yaml --format json", 2))
    places = [(finding["file"], finding["line"]) for finding in report["findings"]]
    assert places == [("broken.yaml", 1), ("broken.yaml", 2), ("p.yaml", 2), ("gone.yaml", None)]


def test_sarif_points_at_files_of_the_repository():
    Path("a.yaml").write_text("include: anthropic\nallow: [api.anthropic.com,\n  http://a.test]")
    (report,) = json.loads(run("check a.yaml --format sarif", 1))["runs"]
    places = [result["locations"][0]["physicalLocation"] for result in report["results"]]
    assert {place["artifactLocation"]["uri"] for place in places} == {"a.yaml"}
    codes = [result["ruleId"] for result in report["results"]]
    assert places[codes.index("cleartext")]["region"] == {"startLine": 3}
    declared = {rule["id"] for rule in report["tool"]["driver"]["rules"]}
    assert set(codes) <= declared


def test_several_files_share_their_params():
    Path("a.yaml").write_text("params: h\nallow: ${h}")
    run("check a.yaml p.yaml --param h=a.test", 0)
    assert "takes no param 'h'" in run("check p.yaml --param h=a.test", 2)


def test_test_reports_each_failure_with_its_line():
    assert run("test p.yaml", 0) == "4 passed, 0 failed\n"
    wrong = ["{allow: 'api.test/<x>'}", "{deny: api.test/v1/admin, reason: path_not_allowed}"]
    Path("p.yaml").write_text(POLICY + "".join(f"  - {test}\n" for test in wrong))
    assert "p.yaml:12: failed: allow GET https://api.test/<x>\n  path_not" in run("test p.yaml", 1)
    assert json.loads(run("test p.yaml --format json", 1))["failed"] == 2
    good, broken = ElementTree.fromstring(run("test p.yaml gone.yaml --format junit", 2))
    assert (good.get("tests"), good.get("failures"), broken.get("errors")) == ("6", "2", "1")
    assert len(good.findall("testcase/failure")) == 2


def test_a_file_without_tests_is_inconclusive():
    Path("bare.yaml").write_text("include: p.yaml")
    assert "bare.yaml has no tests" in run("test p.yaml bare.yaml", 3)
    assert json.loads(run("test bare.yaml --format json", 3))["untested"] == ["bare.yaml"]


def test_explain_gives_the_verdict_the_rule_and_the_secrets():
    said = json.loads(run("explain p.yaml https://API.test/v1/a?b=c --format json", 0))
    assert (said["verdict"], said["rule"], said["secrets"]) == ("allow", "p.yaml:2", ["KEY"])
    assert "withheld  KEY" in run("explain p.yaml post api.test/v1/a", 0)
    fix = "- {host: api.test, methods: [PUT], paths: [/v1/a]}"
    assert fix in run("explain p.yaml PUT api.test/v1/a", 1)
    assert "Not for agents.\nrule      p.yaml:4" in run("explain p.yaml api.test/v1/admin", 1)
    assert "private_address" in run("explain p.yaml api.test/v1/a --address 10.0.0.1", 1)
    assert "needs a port" in run("explain p.yaml tcp://api.test", 2)


def test_diff_fails_only_on_a_widening():
    Path("wider.yaml").write_text("include: p.yaml\nallow: b.test")
    assert run("diff p.yaml p.yaml", 0) == "No change in meaning.\n"
    assert "Newly allowed:\n  b.test (wider.yaml:2)\n      GET https://b.test/" in run(
        "diff p.yaml wider.yaml", 1
    )
    (change,) = json.loads(run("diff wider.yaml p.yaml --format json", 0))["changes"]
    assert (change["kind"], change["examples"]) == ("refused", ["GET https://b.test/"])
    assert "write OLD NEW" in run("diff p.yaml", 2)
    assert "gone.yaml" in run("diff gone.yaml p.yaml", 2)


def test_within_lists_only_what_exceeds_the_ceiling():
    Path("ceiling.yaml").write_text("include: p.yaml\nallow: b.test")
    Path("team.yaml").write_text("include: p.yaml\nallow: c.test")
    assert run("diff --within ceiling.yaml p.yaml", 0) == "p.yaml stays within ceiling.yaml.\n"
    said = run("diff --within ceiling.yaml team.yaml", 1)
    assert "c.test" in said and "b.test" not in said


def test_a_diff_past_the_limit_is_inconclusive(monkeypatch):
    monkeypatch.setattr("gatekeeper.review.samples.MAX_STATES", 500)
    Path("a.yaml").write_text("allow: {host: a.test, paths: /**/a" + "/*" * 30 + "}")
    assert "cannot compare a.test" in run("diff p.yaml a.yaml", 3)


def test_markdown_keeps_a_policys_text_as_code_and_fits_a_comment():
    rules = ["{host: a.test, reason: '`` @all <img>'}", *(f"h{n}.test" for n in range(1500))]
    Path("a.yaml").write_text(f"include: p.yaml\nallow: [{', '.join(rules)}]")
    said = run("diff p.yaml a.yaml --format markdown", 1)
    assert '- ``` {host: a.test, reason: "`` @all <img>"} (a.yaml:2) ```' in said
    assert said.startswith("**1,501 widenings") and "more, which" in said
    assert len(said) < 65_536


def test_replay_counts_the_past_traffic_that_would_change():
    Path("new.yaml").write_text("allow: [{host: api.test, methods: GET}, b.test]")
    write_log("1.jsonl", {}, {"method": "POST"}, {"secrets": ["KEY"]}, {"host": None})
    refused = {"verdict": "deny", "host": "b.test", "method": None, "path": None}
    write_log(
        "2.jsonl", refused | {"protocol": "connect", "count": 7}, refused | {"protocol": "dns"}
    )
    line = "diff p.yaml new.yaml --replay 1.jsonl 2.jsonl"
    past = json.loads(run(f"{line} --format json", 1))["replay"]
    assert (past["events"], past["unjudged"], past["newly_refused"]) == (12, 1, 2)
    assert past["allowed"] == {"https://b.test": 7, "DNS b.test": 1}
    assert "8 would be newly allowed" in run(line, 1)
    assert "p.yaml:1: not an audit event" in run("diff p.yaml p.yaml --replay p.yaml", 2)


def test_base_reads_the_file_and_its_includes_at_the_commit(monkeypatch):
    def git(*arguments):
        identity = ("-c", "user.name=Test", "-c", "user.email=test@example.test")
        subprocess.run([require("git"), *identity, *arguments], check=True, capture_output=True)

    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    Path("sub").mkdir()
    Path("team.yaml").write_text("allow: a.test")
    Path("link.yaml").symlink_to("team.yaml")
    Path("sub/main.yaml").write_text("include: [../link.yaml, anthropic]")
    git("init")
    git("add", ".")
    git("commit", "-m", "First")
    monkeypatch.chdir("sub")
    assert "No change" in run("diff --base HEAD main.yaml", 0)
    Path("../team.yaml").write_text("allow: [a.test, b.test]")
    assert "GET https://b.test/\n\n1 widening, 0" in run("diff --base HEAD main.yaml", 1)
    Path("new.yaml").write_text("allow: c.test")
    assert "c.test" in run("diff --base HEAD new.yaml", 1)
    assert "there is no commit 'nope'" in run("diff --base nope main.yaml", 2)
    assert "there is no commit" in run("diff --base=--all main.yaml", 2)


def test_learn_prints_a_policy_that_includes_its_base():
    write_log("a.jsonl", {}, {"host": "b.test", "verdict": "deny", "reason": "host_not_allowed"})
    Path("learnt.yaml").write_text(run("learn a.jsonl --policy p.yaml", 0))
    (change,) = json.loads(run("diff p.yaml learnt.yaml --format json", 1))["changes"]
    assert change["examples"] == ["GET https://b.test/v1/a"]
    assert len(json.loads(run("learn a.jsonl --format json", 0))["policy"]["allow"]) == 2
    assert "gone.jsonl" in run("learn gone.jsonl", 2)


def test_learn_and_replay_read_rotated_files_as_log_does():
    write_log("a.jsonl.1", {}, {})
    write_log("a.jsonl", {})
    for files, events in ("a.jsonl", 3), ("a.jsonl a.jsonl.1", 3), ("a.jsonl --no-rotated", 1):
        assert f"from {events} audit events" in run(f"learn {files}", 0)
        assert f"Of {events} past event" in run(f"diff p.yaml p.yaml --replay {files}", 0)


@pytest.mark.parametrize(
    ("saving", "portable"), [("> sub/new", True), ("> new", True), ("| cat > sub/new", False)]
)
def test_a_proposal_loads_from_where_it_is_saved(saving, portable):
    write_log("a.jsonl", {})
    Path("sub").mkdir()
    Path("p.yaml").rename("sub/base.yaml")
    line = f'"$0" -m gatekeeper policy learn a.jsonl --policy sub/base.yaml {saving}'
    subprocess.run(["sh", "-c", line, sys.executable], check=True)
    proposal = Path(saving.split()[-1])
    assert load(proposal).lookup("api.test").allowed
    assert (os.getcwd() not in proposal.read_text()) == portable


def test_a_tilde_is_the_home_folder_in_options_variables_and_arguments(tmp_path, monkeypatch):
    monkeypatch.setattr("gc.disable", lambda: None)  # `report` would leave it off for later tests

    def gatekeeper(line, **env):
        return CliRunner().invoke(whole, line.split(), env={"HOME": str(tmp_path), **env}).exit_code

    whole = application(["policy", "env", "report"])
    write_log("a.jsonl", {})
    assert gatekeeper("policy check ~/p.yaml") == 0
    assert gatekeeper("policy init ~/new.yaml --project=~ --offline", PATH="") == 0
    assert gatekeeper("env --state-dir=~/state", GATEKEEPER_POLICY="~/p.yaml") == 0
    assert gatekeeper("report --output=~/r.html", GATEKEEPER_AUDIT_LOG="~/a.jsonl") == 0
    assert {"new.yaml", "state", "r.html"} < set(os.listdir()) and not Path("~").exists()
    assert gatekeeper("policy check ./~/p.yaml") == 2
    assert gatekeeper("policy init --project=~/p.yaml") == 2


@pytest.mark.parametrize("line", ["PUT a.test/x", "a.test/y", "a.test:8443/x", "tcp://a.test:22"])
def test_the_suggested_rule_keeps_the_nearest_rules_private_range(line):
    rules = "allow:\n  - {host: a.test, methods: GET, paths: /x, private: 10.0.0.0/8}\n"
    Path("p.yaml").write_text(rules)
    fix = json.loads(run(f"explain p.yaml {line} --format json", 1))["fix"]
    Path("p.yaml").write_text(f"{rules}  - {fix}")
    run(f"explain p.yaml {line} --address 10.0.0.1", 0)


@pytest.mark.parametrize("port", [443, 8443])
def test_learn_says_at_the_rule_that_unseen_requests_leave_a_host_open(port):
    unseen = {"protocol": "connect", "port": port, "method": None, "path": None}
    write_log("a.jsonl", unseen | {"verdict": "would_deny", "reason": "host_not_allowed"})
    comment, rule = run("learn a.jsonl", 0).splitlines()[-2:]
    assert "any method is allowed" in comment and "api.test" in rule
    (note,) = json.loads(run("learn a.jsonl --format json", 0))["notes"]
    assert "any method is allowed" in note["note"] and "api.test" in note["rule"]


def test_the_schema_agrees_with_the_loader():
    schema = json.loads(run("schema", 0))
    jsonschema.Draft7Validator.check_schema(schema)
    validator = jsonschema.Draft7Validator(schema)
    for text in (POLICY, "", *(file.read_text() for file in presets_folder().rglob("*.yaml"))):
        validator.validate(yaml.safe_load(text))
    for text in ("alow: []", "allow: [{methods: GET}]", "deny: [{host: a, tls: passthrough}]"):
        assert not validator.is_valid(yaml.safe_load(text))
    sections = schema["properties"]
    assert tuple(sections) == POLICY_KEYS
    assert set(sections["secrets"]["additionalProperties"]["properties"]) == set(SECRET_KEYS)
    assert tuple(sections["tests"]["anyOf"][1]["properties"]) == TEST_KEYS


@pytest.mark.parametrize("line", ["policy check p.yaml >&-", "log <&-"])
def test_a_closed_stream_is_bad_input(line):
    done = subprocess.run(
        ["sh", "-c", f'"$0" -m gatekeeper {line}', sys.executable], capture_output=True, text=True
    )
    assert done.returncode == 2 and "Bad file descriptor" in done.stderr


def test_a_command_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "gatekeeper", "policy", "check", "p.yaml"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "yaml" in imported
    assert imported.isdisjoint({"mitmproxy", "cryptography", "asyncio", "idna", "publicsuffixlist"})
