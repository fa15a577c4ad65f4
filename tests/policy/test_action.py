"""The GitHub Action's script, in a real repository."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.programs import CHECKOUT


@pytest.fixture
def review(tmp_path):
    """Runs the Action's script in a repository, with a `gh` that records what it is asked."""
    repo, tools = tmp_path / "repo", tmp_path / "bin"
    repo.mkdir()
    tools.mkdir()
    (tools / "gh").write_text(
        "#!/bin/sh\n"
        'case "$*" in *--paginate*) printf %s "${EARLIER:-[]}" | jq "$5";;\n'
        '"api user "*) [ -n "$USER_ID" ] && echo "$USER_ID";;\n'
        '*) echo "$@" >>"$GH_LOG";; esac'
    )
    (tools / "gh").chmod(0o755)
    name = "-a $(touch ran) `touch ran`.yaml"
    (repo / name).write_text("allow: [a.example]\n")
    (repo / "teams/shared").mkdir(parents=True)
    for file in ("teams/old.yaml", "teams/notes.txt", "teams/shared/part.yaml", "ceiling.yaml"):
        (repo / file).write_text("allow: [a.example]\n")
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
            **dict.fromkeys(("PARAMS", "WITHIN", "GATEWAY", "GIVEN_PARAMS_ONLY"), ""),
            "BASE": "HEAD",
            "FAIL_ON_WIDEN": "false",
            "COMMENT": "true",
            "PULL_REQUEST": "7",
            "GITHUB_REPOSITORY": "acme/app",
        }
        script = CHECKOUT / "scripts/review-policies"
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


@pytest.mark.parametrize(("user", "own"), [("", 42), ("3", 43)], ids=["workflow", "personal"])
def test_the_action_updates_its_own_comment_and_can_fail_on_a_widening(review, user, own):
    marker = "<!-- gatekeeper policy review -->"
    earlier = [
        {"id": 40 + number, "user": {"id": number, "type": kind}, "body": marker}
        for number, kind in enumerate(("User", "Bot", "User"), 1)
    ]
    code, written = review(
        "allow: [new.example]\n", EARLIER=json.dumps(earlier), USER_ID=user, FAIL_ON_WIDEN="true"
    )
    assert code == 1
    assert f"PATCH repos/acme/app/issues/comments/{own}" in written["GH_LOG"]


def test_the_action_fails_when_a_policys_test_does(review):
    code, written = review("allow: [a.example]\ntests: [{deny: a.example}]\n", COMMENT="false")
    assert (code, written["GITHUB_OUTPUT"], written["GH_LOG"]) == (1, "widened=false\n", "")


def test_the_action_takes_a_policy_that_it_cannot_compare_for_a_widening(review):
    code, written = review("allow: [*.example]\n")
    assert (code, written["GITHUB_OUTPUT"]) == (1, "widened=true\n")
    assert "?touch ran?.yaml`" in written["GITHUB_STEP_SUMMARY"]


def test_the_action_puts_no_expression_into_a_script():
    steps = yaml.safe_load((CHECKOUT / "action.yml").read_text())["runs"]["steps"]
    scripts = [step["run"] for step in steps if "run" in step]
    assert scripts
    assert not any("${{" in script for script in scripts)


@pytest.mark.parametrize("policies", ["teams", "./teams/", "teams/*.y*ml"])
def test_the_action_sees_new_and_removed_files(review, tmp_path, policies):
    for file in ("old.yaml", "notes.txt", "shared/part.yaml"):
        (tmp_path / "repo/teams" / file).unlink()
    (tmp_path / "repo/teams/new one.yml").write_text("allow: [new.example]\n")
    code, written = review("", POLICIES=policies)
    assert (code, written["GITHUB_OUTPUT"]) == (0, "widened=true\n")
    added, removed = written["GITHUB_STEP_SUMMARY"].split("old.yaml`, removed")
    assert "https://new.example/" in added and "Newly refused" in removed
    assert "part.yaml" not in added + removed and "notes.txt" not in added + removed


def test_the_action_fails_on_an_entry_that_matches_nothing(review):
    code, written = review("", POLICIES="taems/*.yaml")
    assert (code, written["GITHUB_OUTPUT"]) == (1, "widened=true\n")


def test_the_action_holds_policies_to_a_ceiling_and_reports_a_raised_one(review, tmp_path):
    wider = "allow: [a.example, b.example]\n"
    code, written = review(wider, WITHIN="ceiling.yaml", BASE="")
    assert code == 1 and "https://b.example/" in written["GITHUB_STEP_SUMMARY"]
    (tmp_path / "repo/ceiling.yaml").write_text(wider)
    code, written = review("allow: [a.example]\n", WITHIN="ceiling.yaml")
    assert (code, written["GITHUB_OUTPUT"]) == (0, "widened=true\n")


def test_the_action_can_check_for_a_gateway(review):
    policy = "params: t\nallow: a.example\nsecrets: {K: {from: 'file:/${t}', hosts: a.example}}"
    assert review(policy, PARAMS="t=a", BASE="", GATEWAY="true")[0] == 1
