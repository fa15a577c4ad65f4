"""No wide rule lends the profile's token to a change of the default branch."""

import pytest

from gatekeeper.policy import loads, parse_request
from gatekeeper.policy.asking import approvable
from gatekeeper.sandbox.profiles.repository_writes import RepositoryWrites
from tests.run.developer import TOKEN

CALL = "curl -so /dev/null -w '%{http_code} ' -H \"Authorization: Bearer $GH_TOKEN\""
API = "https://api.github.com/repos/acme/app"
APP = "https://github.com/acme/app"
OWN = "{host: github.com, git: {repos: [acme/app], push: [refs/heads/**, '!refs/heads/main']}}"


@pytest.fixture
def claude(developer):
    developer.stand_in("claude")
    developer.user.env["GITHUB_TOKEN"] = TOKEN

    def run(script, *options, code=0):
        return developer.gatekeeper("run", *options, "claude", script, code=code)

    return run


def test_allowing_all_of_github_opens_neither_a_push_nor_the_api(developer, claude):
    done = claude(
        f"""git commit -q --allow-empty -m Mine
        git push -q origin HEAD:refs/heads/fix
        git push -q origin HEAD:main || true
        {CALL} {API}/contents/README -X PUT --json {{}}
        {CALL} {API}/pulls/1/merge -X PUT
        {CALL} {API}/pulls --json {{}}
        {CALL} {API}/issues/1/comments --json {{}}""",
        *("--push", "--allow", "github.com", "--allow", "api.github.com"),
    )
    assert b"Mine" in developer.forge.git("-C", "r.git", "log", "fix")
    assert b"Mine" not in developer.forge.git("-C", "r.git", "log", "main")
    assert "(not to main)" in done.stderr and done.stdout == "403 403 200 200 "
    written = [each.target for each in developer.api.requests if each.method != "GET"]
    assert written == ["/repos/acme/app/pulls", "/repos/acme/app/issues/1/comments"]


def test_without_push_a_wide_rule_lets_the_token_only_read(developer, claude):
    script = f"{CALL} {API}/contents/README -X PUT --json {{}}; {CALL} {API}/contents/README"
    assert claude(script, "--allow", "api.github.com").stdout == "403 200 "
    assert [each.method for each in developer.api.requests] == ["GET"]


def test_a_rule_that_names_the_default_branch_opens_it_and_the_start_says_so(developer, claude):
    rule = "{host: github.com, git: {repos: [acme/app], push: [refs/heads/main]}}"
    file = developer.save("policy.yaml", f"include: [claude]\nallow: [{rule}]\n")
    script = "git commit -q --allow-empty -m Mine; git push -q origin HEAD:main"
    assert "(also to main" in claude(script, "--push", "--policy", file).stderr
    assert b"Mine" in developer.forge.git("-C", "r.git", "log", "main")


def test_push_does_not_go_with_observe(claude):
    assert "default branch" in claude("true", "--push", "--observe", code=2).stderr


def allows(rule, request):
    policy = RepositoryWrites("acme/app", "main").protect(loads(f"allow: [{OWN}, {rule}]"))
    return policy.decide(parse_request(request)).allowed


@pytest.mark.parametrize(
    "rule",
    [
        "github.com, api.github.com",
        "'*'",
        "'*.github.com', {host: github.com, methods: [POST]}",
        "{host: github.com, paths: [/acme/**]}, {host: api.github.com, paths: [/repos/acme/**]}",
        "{host: github.com, paths: [/acme/app/git-receive-pack, /acme/app.git/**]}",
        "{host: api.github.com, paths: [/repos/acme/app/**, /repos/acme/app/issues/**]}",
        "{host: github.com, git: {repos: ['*/*'], push: true, delete: true}}",
    ],
)
def test_no_wide_rule_reaches_the_default_branch(rule):
    for request in (
        f"{APP} push:refs/heads/main",
        f"{APP}.git push:refs/heads/fix push:refs/heads/main",
        f"{APP}.git delete:refs/heads/main",
        f"POST {APP}.git/git-receive-pack",
        f"POST {APP}.git/x/../git-receive-pack",
        f"PATCH {API}",
        f"DELETE {API}/branches/main/protection",
        f"POST {API}/branches/main/rename",
        f"PUT {API}/contents/README",
        f"PUT {API}/pulls/1/merge",
    ):
        assert not allows(rule, request), request
    assert allows(rule, f"{APP} push:refs/heads/fix")


@pytest.mark.parametrize(
    ("rule", "allowed"),
    [
        ("'*'", f"GET {API}/contents/README"),
        ("'*'", "PUT https://api.github.com/repos/acme/other/contents/README"),
        ("'*'", "PUT https://docs.example/repos/acme/app/contents/README"),
        ("github.com", "https://github.com/acme/other push:refs/heads/main"),
        ("{host: github.com, git: {repos: [acme/*], push: true}}", f"{APP} push:refs/tags/v1"),
        (
            "{host: api.github.com, paths: [/repos/acme/app/pulls/*/merge]}",
            f"PUT {API}/pulls/1/merge",
        ),
    ],
)
def test_the_rest_of_a_rule_stays_in_force(rule, allowed):
    assert allows(rule, allowed)


def test_a_person_can_still_be_asked():
    own = loads("{allow: [github.com], ask: [github.com]}")
    policy = RepositoryWrites("acme/app", "main").protect(own)
    push = parse_request(f"{APP} push:refs/heads/main")
    assert not policy.decide(push).allowed and approvable(policy).decide(push).allowed
