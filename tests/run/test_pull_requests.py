"""The real gh opens a pull request under `--push`, though the token never goes to GraphQL."""

import json
from pathlib import Path

import pytest

from tests.run.developer import TOKEN
from tests.support.programs import require
from tests.support.wire import Reply

URL = "https://github.com/acme/app/pull/1"


@pytest.mark.slow
def test_gh_pr_create_opens_a_pull_request_in_this_repository_alone(developer):
    developer.stand_in("claude")
    env = developer.user.env
    env |= {"GH_TOKEN": TOKEN, "PATH": f"{Path(require('gh')).resolve().parent}:{env['PATH']}"}
    answer = json.dumps({"default_branch": "main", "html_url": URL}).encode()
    developer.api.respond = lambda request: Reply(answer)
    script = """
        git switch -qc fix; git commit -q --allow-empty -m Mend -m Why; git push -qu origin fix
        gh pr create --fill
        gh pr create --title '@{owner}' --body '-a point' --draft --base next
        echo Text | gh pr create -t Piped -F - -R acme/app -H other
        gh pr create -t Elsewhere -R acme/other -B main || echo refused
        gh pr create -t Labelled --label bug || echo unknown
        gh api repos/acme/app --jq .default_branch"""
    done = developer.gatekeeper("run", "--push", "claude", script)
    assert done.stdout.split()[:3] == [URL] * 3
    assert done.stdout.split()[-3:] == ["refused", "unknown", "main"]
    posts = [request for request in developer.api.requests if request.method == "POST"]
    assert {request.target for request in posts} == {"/repos/acme/app/pulls"}
    assert [json.loads(request.body) for request in posts] == [
        {"base": "main", "head": "fix", "title": "Mend", "body": "Why"},
        {"base": "next", "head": "fix", "title": "@{owner}", "body": "-a point", "draft": True},
        {"base": "main", "head": "other", "title": "Piped", "body": "Text\n"},
    ]
