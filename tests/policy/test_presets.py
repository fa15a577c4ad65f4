import os
import subprocess
import sys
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


@pytest.fixture
def review(tmp_path):
    """Runs the Action's script in a repository, with a `gh` that records what it is asked."""
    repo, tools = tmp_path / "repo", tmp_path / "bin"
    repo.mkdir()
    tools.mkdir()
    (tools / "gh").write_text(
        "#!/bin/sh\n"
        'case "$*" in *--paginate*) printf %s "$EARLIER";; *) echo "$@" >>"$GH_LOG";; esac'
    )
    (tools / "gh").chmod(0o755)
    name = "-a $(touch ran) `touch ran`.yaml"
    (repo / name).write_text("allow: [a.example]\n")
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Start"]):
        subprocess.run(["git", *command], cwd=repo, check=True, capture_output=True)
    files = {key: tmp_path / key for key in ("GH_LOG", "GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY")}

    def review(policy, **given):
        (repo / name).write_text(policy)
        for file in files.values():
            file.write_text("")
        env = {
            "PATH": os.pathsep.join([str(tools), str(Path(sys.executable).parent), os.defpath]),
            "POLICIES": f"{name}\r\n\n",
            "PARAMS": "",
            "BASE": "HEAD",
            "FAIL_ON_WIDEN": "false",
            "COMMENT": "true",
            "PULL_REQUEST": "7",
            "GITHUB_REPOSITORY": "acme/app",
        }
        script = ROOT / "scripts/review-policies"
        done = subprocess.run([script], cwd=repo, env=env | files | given, capture_output=True)
        assert not (repo / "ran").exists()
        return done.returncode, {key: file.read_text() for key, file in files.items()}

    return review


def test_the_action_posts_what_a_change_allows(review):
    code, written = review("allow: [a.example, new.example]\n")
    assert (code, written["GITHUB_OUTPUT"]) == (0, "widened=true\n")
    assert "POST repos/acme/app/issues/7/comments" in written["GH_LOG"]
    assert "https://new.example/" in written["GH_LOG"]
    assert "https://new.example/" in written["GITHUB_STEP_SUMMARY"]


def test_the_action_updates_its_comment_and_can_fail_on_a_widening(review):
    code, written = review("allow: [new.example]\n", EARLIER="42", FAIL_ON_WIDEN="true")
    assert code == 1
    assert "PATCH repos/acme/app/issues/comments/42" in written["GH_LOG"]


def test_the_action_fails_when_a_policys_test_does(review):
    code, written = review("allow: [a.example]\ntests: [{deny: a.example}]\n", COMMENT="false")
    assert (code, written["GITHUB_OUTPUT"], written["GH_LOG"]) == (1, "widened=false\n", "")


def test_the_action_takes_a_policy_that_it_cannot_compare_for_a_widening(review):
    code, written = review("allow: [*.example]\n")
    assert (code, written["GITHUB_OUTPUT"]) == (1, "widened=true\n")
    assert "ran`.yaml" in written["GITHUB_STEP_SUMMARY"]


def test_the_action_puts_no_expression_into_a_script():
    steps = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"]
    scripts = [step["run"] for step in steps if "run" in step]
    assert scripts
    assert not any("${{" in script for script in scripts)
