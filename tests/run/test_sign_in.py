"""The real agents sign in to mock issuers, and then work with a login that they never hold."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.agents.issuer import CODE, Issuer
from tests.support.canary import assert_clean

pytestmark = pytest.mark.slow

ISSUERS = {"claude": "platform.claude.com", "codex": "auth.openai.com"}
ASK = {"claude": ("-p", "hello"), "codex": ("exec", "--skip-git-repo-check", "hello")}


def with_issuer(developer, agent):
    issuer = developer.user.lab.box.call(Issuer, developer.origins, agent)
    developer.internet.hosts[ISSUERS[agent]] = issuer.origin
    developer.internet.hosts["chatgpt.com"] = developer.models.origin
    return issuer


def sign_in_with_a_browser(developer, agent):
    screen = developer.terminal("login", agent)
    if agent == "claude":
        screen.shows("Paste code")
        screen.enter(f"{CODE}#state", until=lambda: "gatekeeper:" in screen.text)
    else:
        screen.shows("--device-auth")
        state = re.search(r"state=([\w-]{43})", screen.text)[1]
        callback = f"http://localhost:1455/auth/callback?code={CODE}&state={state}"
        developer.user.host(f"curl -fsSL -o /dev/null '{callback}'")
    screen.shows("now works in any project")
    assert screen.popen.wait(60) == 0
    assert_clean(screen.text.encode(), "the terminal")


def bearers(developer):
    asked = [
        r for r in developer.models.origin.requests if re.search("messages|responses", r.target)
    ]
    return {request["authorization"].removeprefix("Bearer ") for request in asked}


def assert_no_token_is_stored(developer):
    for file in developer.user.home.rglob("*"):
        if file.is_file() and not file.is_symlink():
            assert_clean(file.read_bytes(), file)


@pytest.mark.timeout(400)
@pytest.mark.parametrize("agent", ISSUERS)
def test_one_login_serves_parallel_runs_in_two_projects(developer, agent):
    user, issuer = developer.user, with_issuer(developer, agent)
    developer.install(agent)
    sign_in_with_a_browser(developer, agent)
    user.host("mkdir ../second")

    def ask(folder):
        done = user.finish(user.command(*user.program, "run", agent, *ASK[agent], cwd=folder))
        assert done.returncode == 0 and "Done" in done.stdout, done.stdout + done.stderr

    with ThreadPoolExecutor() as pool:
        list(pool.map(ask, (user.work, user.home / "second")))
    assert (issuer.grants.count("refresh_token"), issuer.reused) == (1, False)
    assert bearers(developer) == {issuer.access_tokens[-1]}
    refused = {(e["host"], e.get("path")) for e in developer.events() if e["verdict"] == "deny"}
    assert refused == set()
    assert_no_token_is_stored(developer)


@pytest.mark.timeout(400)
def test_codex_signs_in_with_a_device_code(developer):
    issuer = with_issuer(developer, "codex")
    developer.install("codex")
    assert "ABCD-1234" in developer.gatekeeper("login", "codex", "--device-auth").stdout
    assert issuer.grants == ["authorization_code"]
    assert_no_token_is_stored(developer)


SIGN_IN = f"""
test -z "$(ls)"
mkdir -p ~/.claude
curl -fsS https://platform.claude.com/v1/oauth/token \\
  -d grant_type=authorization_code -d code={CODE} -d client_id=app |
  sed 's/refresh_token/refreshToken/; s/.*/{{"claudeAiOauth": &}}/' > ~/.claude/.credentials.json
"""
CALL = 'curl -sS https://api.anthropic.com/v1/models -H "Authorization: Bearer $CLAUDE_LOGIN"'


def test_a_login_is_renewed_and_forgotten_and_only_login_exchanges_a_code(developer):
    issuer = with_issuer(developer, "claude")
    issuer.seconds = 0.001
    developer.stand_in("claude", f'[ "$1" = auth ] || exec sh -ec "$*"\nset -e\n{SIGN_IN}')
    assert "gatekeeper login claude" in developer.gatekeeper("run", "claude", "true").stderr
    developer.gatekeeper("login", "claude")
    for _ in range(2):
        developer.gatekeeper("run", "claude", CALL)
    sent = [request["authorization"] for request in developer.models.origin.requests]
    assert sent == [f"Bearer {token}" for token in issuer.access_tokens[1:]]
    assert (len(sent), issuer.reused) == (2, False)

    exchange = f"curl -sS https://platform.claude.com/v1/oauth/token -d code={CODE}"
    assert "gatekeeper login claude" in developer.gatekeeper("run", "claude", exchange).stdout
    assert issuer.grants.count("authorization_code") == 1

    wait = "echo waiting; until [ -e go ]; do sleep 0.1; done"
    screen = developer.terminal("run", "claude", f"{CALL}; {wait}; {CALL}")
    screen.shows("waiting")
    assert "forgot" in developer.gatekeeper("login", "--forget", "claude").stderr
    developer.user.host("touch go")
    screen.shows("secret_unavailable")
    assert [file.suffix for file in (developer.state / "refresh-tokens").iterdir()] == [".lock"]
    assert_no_token_is_stored(developer)


def test_a_failed_sign_in_says_so_and_a_planted_agent_is_refused(developer):
    developer.stand_in("claude", "true")
    assert "not signed in" in developer.gatekeeper("login", "claude", code=1).stderr
    plant = "mkdir bin; echo '#!/bin/sh' > bin/claude; chmod +x bin/claude"
    developer.gatekeeper("run", "--allow", "a.test", "sh", "-c", plant)
    developer.user.env["PATH"] = f"{developer.user.work}/bin:{developer.user.env['PATH']}"
    assert "a sandbox could have written" in developer.gatekeeper("login", "claude", code=2).stderr
