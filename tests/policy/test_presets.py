import subprocess
import sys
from itertools import takewhile
from pathlib import Path

import pytest
import yaml

from gatekeeper.policy import load, loads, parse_request
from gatekeeper.policy.asking import if_approved
from gatekeeper.policy.presets import preset_names, preset_path, presets_folder
from gatekeeper.review.diff import diff
from gatekeeper.review.lint import lint
from gatekeeper.review.testing import run_tests

ROOT = Path(__file__).parents[2]
REGISTRIES = ["apt", "cargo", "downloads", "go", "maven", "npm", "python-index"]
URLS = ["https://mirror.example/team/repo/", "http://mirror.example:8081"]


@pytest.mark.parametrize("url", URLS)
@pytest.mark.parametrize(
    "path", sorted(presets_folder().rglob("*.yaml")), ids=lambda path: path.stem
)
def test_a_shipped_policy_passes_its_check_and_its_own_tests(path, url):
    values = {"url": url, "index": url, "repo": "acme/app"}
    names = yaml.safe_load(path.read_text()).get("params", [])
    policy = load(path, {name: values[name] for name in names})
    assert {test.allowed for test in policy.tests} == {True, False}
    assert [outcome for outcome in run_tests(policy) if not outcome.passed] == []
    expected = {"cleartext"} if url.startswith("http:") else set()
    assert {finding.code for finding in lint(policy)} <= expected


def test_presets_hold_no_secrets_and_load_side_by_side():
    includes = [
        {"preset": name, "url": URLS[0]} if name in REGISTRIES else name for name in preset_names()
    ]
    assert not loads(yaml.safe_dump({"include": includes})).secrets


@pytest.mark.parametrize(
    ("name", "host", "path"),
    [
        ("huggingface", "huggingface.co", "/api/models/a/b/xet-write-token/main"),
        ("huggingface", "hf.co", "/api/models/a/b/xet-write-token/main"),
        ("github-read", "api.github.com", "/copilot_internal/v2/token"),
        ("gitlab-read", "gitlab.com", "/jwt/auth"),
    ],
)
def test_a_presets_deny_does_not_keep_an_opaque_rule_from_loading(name, host, path):
    request = parse_request(f"https://{host}{path}")
    with_ssh = loads(f"include: {name}\nallow: 'tcp://{host}:22'")
    assert with_ssh.site("tcp", host, 22).decision.allowed and not with_ssh.decide(request).allowed
    relayed = loads(f"include: {name}\nallow: {{host: '*', tls: passthrough, ech: true}}")
    assert not relayed.site("https", host, 443).passthrough and not relayed.decide(request).allowed
    assert relayed.decide(parse_request(f"DELETE https://{host}/other")).allowed
    assert relayed.site("https", "other.test", 443).passthrough


@pytest.mark.parametrize("name", sorted({*preset_names()} - {*REGISTRIES}))
@pytest.mark.parametrize("section", ["allow", "ask"])
def test_only_ssh_is_relayed_to_a_host_where_a_preset_denies_requests(name, section):
    for deny in (rule for rule in loads(f"include: {name}").deny if rule.limits_requests):
        host = deny.target.host.name
        rule = f"{{host: 'tcp://{host}', ports: [22, 80, 443, 8443]}}"
        policy = if_approved(loads(f"include: {name}\n{section}: {rule}"))
        ports = [p for p in (22, 80, 443, 8443) if policy.site("tcp", host, p).decision.allowed]
        assert ports == [22]


def test_diff_reports_what_leaving_a_preset_out_lets_through_unread():
    rules = "allow: [{host: '*', tls: passthrough}, 'tcp://huggingface.co:443']"
    changes = diff(loads(f"include: huggingface\n{rules}"), loads(rules))
    found = {(each.kind, *example[:2]) for each in changes for example in each.examples}
    assert {("uninspected", "https", "hf.co"), ("allowed", "tcp", "huggingface.co")} <= found


@pytest.mark.parametrize("name", REGISTRIES)
def test_a_registry_preset_opens_only_downloads_from_its_own_part_of_the_host(name):
    policy = load(preset_path(name), {"url": URLS[0]})
    assert {(str(r.target), r.methods, r.websocket) for r in policy.allow} == {
        ("https://mirror.example", frozenset({"GET", "HEAD"}), False)
    }
    for path in ("/other/file", "/team/repo/../../other/file"):
        assert not policy.decide(parse_request(f"https://mirror.example{path}")).allowed


@pytest.mark.parametrize(
    ("name", "url"),
    [
        ("anthropic", "api.anthropic.com/v1/files"),
        ("openai", "api.openai.com/v1/files"),
        ("openai", "api.openai.com/v1/audio/transcriptions"),
        ("openai", "api.openai.com/v1/images/edits"),
        ("gemini", "generativelanguage.googleapis.com/upload/v1beta/files"),
    ],
)
def test_an_upload_is_not_held_to_look_for_a_method_override(name, url):
    decision = load(preset_path(name)).decide(parse_request(f"POST {url}"))
    assert (decision.allowed, decision.method_bound) == (True, False)


@pytest.mark.parametrize(
    ("rule", "level"),
    [
        ("allow: {host: hf.co, tls: passthrough}", "error"),
        ("allow: {host: '*', tls: passthrough}", "warning"),
        ("allow: tcp://hf.co:443", "error"),
        ("ask: tcp://hf.co:443", "error"),
        ("allow: tcp://hf.co:22", None),
        ("allow: {host: '*.cdn.hf.co', tls: passthrough}", None),
    ],
)
def test_check_names_the_rule_that_gives_way_to_a_presets_deny(rule, level):
    findings = lint(loads(f"include: huggingface\n{rule}"))
    found = {(f.level, f.problem.where) for f in findings if "not relayed" in f.problem.cause}
    assert found == ({(level, "policy:2")} if level else set())


def test_check_does_not_advise_removing_a_presets_rule():
    findings = lint(loads("include: huggingface\nallow: hf.co"))
    assert [each.problem.fix for each in findings] == ["Narrow that rule, or leave the preset out."]


def test_serve_warns_of_a_rule_that_gives_way_to_a_presets_deny(tmp_path):
    (tmp_path / "p.yaml").write_text("include: huggingface\nallow: tcp://hf.co:443\n")
    options = "--policy p.yaml --state-dir state --listen 127.0.0.1:0 --resolver 127.0.0.1:9"
    command = [sys.executable, "-m", "gatekeeper", "serve", *options.split()]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as gate:
        try:
            said = "".join(takewhile(lambda line: line != "gatekeeper: ready\n", gate.stderr))
        finally:
            gate.terminate()
    assert "warning: p.yaml:2: hf.co is not relayed unread" in said
