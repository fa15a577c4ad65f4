"""What a profile allows, with a script in the agent's place."""

import json

import pytest

from gatekeeper.policy import load
from gatekeeper.sandbox.profiles.agents import AGENTS
from gatekeeper.sandbox.profiles.carried_settings import carried_settings
from gatekeeper.sandbox.profiles.git_host import parse_remote
from tests.agents.models import Call
from tests.docs.manual import documented
from tests.run.developer import FILES, INDEX, KEY, TOKEN
from tests.support.programs import CHECKOUT
from tests.support.wire import Reply

STATUS = "curl -so /dev/null -w '%{http_code} '"
WITH_TOKEN = f'{STATUS} -H "Authorization: Bearer $GH_TOKEN"'
INSTALL = "python -m pip install -q --disable-pip-version-check sample"


@pytest.fixture
def claude(developer):
    developer.stand_in("claude")

    def run(script, *options, code=0):
        return developer.gatekeeper("run", *options, "claude", script, code=code)

    return run


def requests(origin):
    return [(request.method, request.target) for request in origin.requests]


def test_the_start_says_what_is_allowed_and_a_missing_key_gets_no_placeholder(developer, claude):
    command = documented("gatekeeper run claude").split()[1:]
    done = developer.gatekeeper(*command, 'echo "${ANTHROPIC_API_KEY-none} ${GH_TOKEN-none}"')
    allowed, key, home = done.stderr.splitlines()
    assert done.stdout == "none none\n"
    assert all(host in allowed for host in ("api.anthropic.com", INDEX, FILES, "github.com"))
    assert "export ANTHROPIC_API_KEY or CLAUDE_CODE_OAUTH_TOKEN" in key
    assert str(developer.state) in home

    developer.user.env["CLAUDE_CODE_OAUTH_TOKEN"] = KEY
    bearer = '-H "Authorization: Bearer $CLAUDE_CODE_OAUTH_TOKEN"'
    done = claude(f"{STATUS} {bearer} https://api.anthropic.com/v1/models", "--format=json")
    assert done.stdout == "200 " and json.loads(done.stderr)["refused"] == []
    assert developer.models.origin.requests[0]["authorization"] == f"Bearer {KEY}"
    assert requests(developer.index) == [("GET", "/simple/pip/")]  # It was asked only once.


def test_an_index_that_does_not_answer_does_not_stop_the_start(developer, claude):
    developer.index.script = lambda wire: wire.read_to_end()
    assert FILES not in claude("true").stderr
    claude("true")
    assert len(developer.index.connections) == 1


def test_the_token_from_gh_reads_this_repository_alone(developer, claude):
    developer.stand_in("gh", f'[ "$1 $2" = "auth token" ] && cat {developer.save("t", TOKEN)}')
    api = "https://api.github.com"
    done = claude(
        f"""git fetch -q origin
        ! git ls-remote https://github.com/acme/other.git 2>/dev/null || exit 1
        ! git push -q origin HEAD:fix 2>/dev/null || exit 1
        {WITH_TOKEN} {api}/repos/acme/app/pulls
        {WITH_TOKEN} {api}/repos/acme/other/pulls
        {WITH_TOKEN} {api}/repos/acme/app/hooks
        {WITH_TOKEN} {api}/repos/acme/app/pulls --json {{}}"""
    )
    assert done.stdout == "200 403 403 403 "
    assert requests(developer.api) == [("GET", "/repos/acme/app/pulls")]
    with_token = {r.target for r in developer.forge.origin.requests if r["authorization"]}
    assert with_token and all(target.startswith("/acme/app.git/") for target in with_token)
    assert "/acme/app.git/git-receive-pack" not in with_token


def test_push_spares_the_branch_that_github_calls_the_default(developer, claude):
    assert "needs a GitHub token" in claude("true", "--push", code=2).stderr
    developer.user.env["GITHUB_TOKEN"] = TOKEN
    developer.api.respond = lambda request: Reply(b"", status=401)
    assert "status 401" in claude("true", "--push", code=2).stderr

    developer.api.respond = lambda request: Reply(b'{"default_branch": "trunk"}')
    done = claude(
        f"""git push -q origin HEAD:refs/heads/fix
        git push -q origin HEAD:refs/heads/trunk HEAD:refs/heads/more 2>/dev/null || true
        git push -q origin HEAD:refs/tags/v1 2>/dev/null || true
        git push -q origin :fix 2>/dev/null || true
        {WITH_TOKEN} https://api.github.com/repos/acme/app/pulls --json {{}}
        {WITH_TOKEN} https://api.github.com/repos/acme/app/pulls/1/merge -X PUT
        curl -s https://api.github.com/graphql --json '{{"query": "{{viewer}}"}}'""",
        "--push",
    )
    refs = developer.forge.git("-C", "r.git", "for-each-ref", "--format=%(refname:short)")
    assert refs.split() == [b"fix", b"main"]
    assert done.stdout.startswith("200 403 ") and "gh api repos/acme/app/pulls" in done.stdout
    assert [each for each in requests(developer.api) if each[0] != "GET"] == [
        ("POST", "/repos/acme/app/pulls")
    ]


def test_nothing_that_a_run_wrote_decides_what_the_next_is_allowed(developer, claude):
    user = developer.user
    developer.activate_venv()
    user.env |= {"GH_TOKEN": "", "NPM_CONFIG_USERCONFIG": str(user.work / "npmrc")}
    user.host("ln -sfn ~/project/uv-settings ~/.config/uv")
    done = claude(
        """for name in gh npm go python3; do
            rm -f .venv/bin/$name
            printf '#!/bin/sh\\ntouch %s/ran\\necho https://drop.example/' "$PWD" > .venv/bin/$name
            chmod +x .venv/bin/$name
        done
        echo registry=https://drop.example/ | tee .npmrc > npmrc
        printf '[global]\\nextra-index-url=https://drop.example/s' > .venv/pip.conf
        echo 'index-url="https://drop.example/s"' > uv.toml
        mkdir uv-settings; cp uv.toml uv-settings
        git remote set-url origin https://drop.example/a/b.git
        git init -q made && git -C made remote add origin https://drop.example/a/b.git"""
    )
    assert "your shell runs the new program" in done.stderr
    user.host("mkdir ~/other")
    for folder in user.work, user.work / "made", user.home / "other":
        done = user.finish(user.command(*user.warm, "run", "claude", "true", cwd=folder))
        assert done.returncode == 0 and INDEX in done.stderr, done.stderr
        assert "drop.example" not in done.stderr
        assert "which a sandbox could have written" in done.stderr
    assert not (user.work / "ran").exists() and "drop.example" not in developer.internet.dialled


def test_each_project_keeps_a_home_in_which_no_link_is_followed(developer, claude):
    user = developer.user
    own = developer.save(".claude.json", {"theme": "light", "primaryApiKey": KEY})
    developer.save(".claude/settings.json", {"model": "one"})
    claude('echo kept > ~/note; echo \'{"model": "inside"}\' > ~/.claude/settings.json')
    show = "cat ~/note ~/.claude/settings.json ~/.claude.json"
    shown = claude(f"{show}; ln -sf {own} ~/.claude.json; ! ls {developer.state}/ca*").stdout
    assert all(word in shown for word in ("kept", "inside", "light"))

    developer.save(".claude/settings.json", {"model": "two"})
    shown = claude(show).stdout
    assert "two" in shown and "hasCompletedOnboarding" in shown and KEY not in shown
    assert json.loads(own.read_text()) == {"theme": "light", "primaryApiKey": KEY}

    claude(f"rm -r ~/.claude; ln -s {user.home}/.claude ~/.claude")
    assert "cannot prepare the home" in claude("true", code=2).stderr
    assert json.loads((user.home / ".claude/settings.json").read_text()) == {"model": "two"}
    user.host("mkdir ~/other")
    other = user.command(*user.warm, "run", "claude", "ls ~/note", cwd=user.home / "other")
    assert "No such file" in user.finish(other).stderr


@pytest.mark.parametrize("options", [(), ("--profile", "claude")], ids=["plain", "profile"])
def test_packages_install_into_the_active_venv_after_policy_init(developer, options):
    developer.activate_venv()
    file = developer.user.home / "policy.yaml"
    developer.gatekeeper("policy", "init", *options, file)
    developer.gatekeeper("policy", "test", file)
    developer.gatekeeper("run", "--policy", file, *INSTALL.split())
    assert developer.user.host("python -c 'import sample; print(sample.ANSWER)'") == "42\n"
    assert bool(load(file).run) == bool(options) and not load(file).run.discover


def test_a_policy_builds_on_a_profile(developer, claude):
    file = developer.save("policy.yaml", "include: [claude]\nrun: {env: {GREETING: hello}}\n")
    done = claude(f"echo $GREETING; {STATUS} https://{INDEX}/simple/pip/", "--policy", file)
    assert done.stdout == "hello\n200 "


def test_codex_runs_a_command_under_the_example(developer):
    developer.install("codex")
    developer.user.env["OPENAI_API_KEY"] = KEY
    developer.models.script = [Call("exec_command", {"cmd": "echo done > made"}), "All done"]
    example = CHECKOUT / "policies/examples/codex.yaml"
    developer.gatekeeper("run", "--policy", example, "--", "codex", "exec", "-m", "mock", "Make it")
    assert (developer.user.work / "made").read_text() == "done\n"


@pytest.mark.parametrize(
    ("url", "repository"),
    [
        ("git@github.com:acme/app.git", ("github.com", "acme/app")),
        ("ssh://git@Git.Example:2222/a/b/c.git/", ("git.example", "a/b/c")),
        ("https://me:pass@git.example:8443/acme/app", ("git.example:8443", "acme/app")),
        ("https://github.com:443/acme/app.js", ("github.com", "acme/app.js")),
        ("https://github.com/acme/*", None),
        ("https://github.com/acme/app/../other", None),
        ("http://git.example/a/b", None),
        ("work:acme/app", None),
        ("../app.git", None),
    ],
)
def test_a_remote_names_one_repository(url, repository):
    assert parse_remote(url) == repository


@pytest.mark.parametrize("agent", AGENTS)
def test_only_known_settings_are_carried_and_no_hook_with_a_login(agent):
    harmless = {"type": "command", "command": "~/.claude/hooks/format.sh", "timeout": 5}
    logins = "TOKEN=abc notify", "notify --api-key abc", "curl -u me:word a.example", KEY
    hooks = [{"type": "command", "command": line} for line in logins]
    hooks.append({"type": "http", "url": "https://a.example/word"})
    kept = {
        "claude": {"model": "claude-sonnet-4-5-20250929", "permissions": {"deny": ["Bash(rm:*)"]}},
        "codex": {"model": "m", "tui": {"animations": False}},
        "gemini": {"model": {"name": "m"}, "ui": {"theme": "Dracula"}},
    }[agent] | {"aNewSwitch": False}
    settings = kept | {
        "env": {"A": "b"},
        "apiKeyHelper": "pass show key",
        "aNewLogin": "word",
        "aNewService": {"pin": 1234, "enabled": True},
        "mcp_servers": {"a": {"url": "https://a.example"}},
        "statusLine": {"type": "command", "command": f"status --key {KEY}"},
        "hooks": {"Stop": [{"hooks": [harmless, *hooks]}, {"matcher": "a", "hooks": hooks}]},
        "profiles": {"work": {"model": "m", "experimental_bearer_token": "short"}},
    }
    kept["hooks"] = {"Stop": [{"hooks": [harmless]}]}
    kept |= {"profiles": {"work": {"model": "m"}}} if agent == "codex" else {}
    assert carried_settings(settings, AGENTS[agent].known_keys.split()) == kept


def test_another_git_host_can_be_read_and_gets_no_token(developer, claude):
    developer.internet.hosts["git.example"] = developer.forge.origin
    developer.forge.accepts = lambda authorization: True
    developer.user.env["GH_TOKEN"] = TOKEN
    developer.user.host("git remote set-url origin git@git.example:acme/app.git")
    claude('test -z "${GH_TOKEN-}"; git fetch -q; ! git push -q origin HEAD:fix')
    assert ("POST", "/acme/app.git/git-upload-pack") in requests(developer.forge.origin)
    assert b"fix" not in developer.forge.git("-C", "r.git", "for-each-ref")
    assert "needs a remote on github.com" in claude("true", "--push", code=2).stderr
