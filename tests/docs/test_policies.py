"""Each policy in the manual, whole or a fragment, loads, is sound and passes its own tests."""

import json
import re

import pytest
import yaml
from typer.testing import CliRunner

from gatekeeper.cli.main import application
from gatekeeper.policy import loads
from gatekeeper.review.testing import run_tests
from tests.docs.manual import PAGES, is_policy
from tests.support.programs import CHECKOUT

PARAMS = {"repo": "acme/app"}
INCLUDED = {
    "team.yaml": "allow: [team.example]",
    "repo.yaml": "{params: [repo], allow: [{host: github.com, paths: ['/${repo}/**']}]}",
}


def policies(page):
    shown = [c.shown for c in page.commands if c.text.startswith("cat ") and ".yaml" in c.text]
    blocks = [*page.blocks("yaml"), *map("\n".join, shown)]
    return [block for block in blocks if is_policy(block)]


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(text, id=f"{page}-{number}")
        for page in PAGES.values()
        for number, text in enumerate(policies(page), 1)
    ],
)
def test_a_policy_passes_check_and_its_tests(text, tmp_path):
    for name, content in (INCLUDED | {"policy.yaml": text}).items():
        (tmp_path / name).write_text(content)
    document = yaml.safe_load(text)
    params = [f"--param={name}={PARAMS[name]}" for name in document.get("params", ())]

    def policy(command):
        words = ["policy", command, str(tmp_path / "policy.yaml"), *params, "--format=json"]
        done = CliRunner().invoke(application(["policy"]), words)
        assert done.exit_code == 0, done.output
        return json.loads(done.stdout)

    # A fragment may show secrets and leave out the rules for their hosts.
    excused = set() if "allow" in document else {"secret-unreachable"}
    assert not [found for found in policy("check")["findings"] if found["code"] not in excused]
    if "tests" in document:
        policy("test")


def test_path_patterns_match_what_their_table_says():
    for row in PAGES["policy"].table("Pattern"):
        [pattern], matches, misses = (re.findall("`(.*?)`", cell) for cell in row)
        tests = [{"allow": f"GET https://a.example{path}"} for path in matches]
        tests += [{"deny": f"GET https://a.example{path}"} for path in misses]
        document = {"allow": [{"host": "a.example", "paths": [pattern]}], "tests": tests}
        outcomes = run_tests(loads(json.dumps(document)))
        assert [outcome.passed for outcome in outcomes] == [True] * len(tests), pattern


def test_the_workflow_and_the_hooks_use_what_the_repository_offers():
    page = PAGES["review"]
    blocks = [yaml.safe_load(block) for block in page.blocks("yaml")]
    [step] = [b["jobs"]["policy"]["steps"][-1] for b in blocks if "jobs" in b]
    inputs = set(yaml.safe_load((CHECKOUT / "action.yml").read_text())["inputs"])
    rows = page.table("Input")
    assert set(step["with"]) <= inputs
    assert {name.strip("`") for names, *_ in rows for name in names.split(", ")} == inputs

    [hooks] = [b["repos"][0]["hooks"] for b in blocks if "repos" in b]
    offered = yaml.safe_load((CHECKOUT / ".pre-commit-hooks.yaml").read_text())
    assert [hook["id"] for hook in hooks] == [hook["id"] for hook in offered]
