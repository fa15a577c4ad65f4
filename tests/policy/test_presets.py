import subprocess
import sys
from itertools import takewhile
from pathlib import Path

import pytest
import yaml

from gatekeeper.policy import load, loads, parse_request
from gatekeeper.policy.presets import preset_names, preset_path, presets_folder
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
    # The gate cannot see this request, so no review may say that it is refused.
    relayed = loads(f"include: {name}\nallow: {{host: {host}, tls: passthrough}}")
    assert relayed.site("https", host, 443).passthrough and relayed.decide(request).allowed
    assert "passthrough" in {finding.code for finding in lint(relayed)}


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
    ("rule", "fails"),
    [
        ("allow: {host: hf.co, tls: passthrough}", True),
        ("allow: {host: '*', tls: passthrough}", True),
        ("allow: tcp://hf.co:443", True),
        ("ask: tcp://hf.co:443", True),
        ("allow: tcp://hf.co:22", False),
        ("allow: {host: '*.cdn.hf.co', tls: passthrough}", False),
    ],
)
def test_check_fails_at_the_rule_that_hides_requests_from_a_presets_deny(rule, fails):
    findings = lint(loads(f"include: huggingface\n{rule}"))
    hiding = [each for each in findings if "deny at preset:huggingface" in each.problem.cause]
    assert bool(hiding) == fails
    assert all(each.level == "error" and each.problem.where.endswith(":2") for each in hiding)


def test_check_does_not_advise_removing_a_presets_rule():
    findings = lint(loads("include: huggingface\nallow: hf.co"))
    assert [each.problem.fix for each in findings] == ["Narrow that rule, or leave the preset out."]


def test_serve_warns_of_a_rule_that_hides_requests_from_a_presets_deny(tmp_path):
    (tmp_path / "p.yaml").write_text("include: huggingface\nallow: tcp://hf.co:443\n")
    options = "--policy p.yaml --state-dir state --listen 127.0.0.1:0 --resolver 127.0.0.1:9"
    command = [sys.executable, "-m", "gatekeeper", "serve", *options.split()]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as gate:
        try:
            said = "".join(takewhile(lambda line: line != "gatekeeper: ready\n", gate.stderr))
        finally:
            gate.terminate()
    assert "warning: p.yaml:2: this rule hides requests" in said
