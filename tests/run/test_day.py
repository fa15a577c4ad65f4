"""Each real agent goes through a working day under its profile, on an ordinary user's terminal."""

from typing import NamedTuple

import pytest

from tests.agents.models import Call
from tests.run.developer import KEY, TOKEN
from tests.support.canary import assert_clean


class Agent(NamedTuple):
    key: str
    tool: str
    argument: str
    # These are the user's own files, some of which hold a login.
    settings: dict
    notes: str
    ready: str
    resume: tuple
    quit: str
    options: tuple = ()


AGENTS = {
    "claude": Agent(
        "ANTHROPIC_API_KEY",
        "Bash",
        "command",
        {
            ".claude/settings.json": {"permissions": {"allow": ["Bash"]}, "env": {"A": TOKEN}},
            ".claude/.credentials.json": {"accessToken": TOKEN},
        },
        ".claude/CLAUDE.md",
        "for shortcuts",
        ("--continue",),
        "/exit",
    ),
    "codex": Agent(
        "OPENAI_API_KEY",
        "exec_command",
        "cmd",
        {
            ".codex/config.toml": f'model = "mock"\n[mcp_servers.a]\nargs = ["{TOKEN}"]\n',
            ".codex/auth.json": {"OPENAI_API_KEY": KEY},
        },
        ".codex/AGENTS.md",
        "Ask Codex to do anything",
        ("resume", "--last"),
        "/quit",
    ),
    "gemini": Agent(
        "GEMINI_API_KEY",
        "run_shell_command",
        "command",
        {
            ".gemini/settings.json": '// Mine.\n{"model": {"name": "gemini-2.5-flash"}}',
            ".gemini/oauth_creds.json": {"access_token": TOKEN},
        },
        ".gemini/GEMINI.md",
        "Type your message",
        ("--resume",),
        "/quit",
        ("--yolo",),  # No setting lets it run git unasked.
    ),
}


@pytest.mark.timeout(400)
@pytest.mark.parametrize("name", AGENTS)
def test_a_working_day(developer, name):
    agent, user, models = AGENTS[name], developer.user, developer.models
    developer.install(name)
    developer.activate_venv()
    for file, text in (agent.settings | {agent.notes: "Always be brief."}).items():
        developer.save(file, text)
    user.env |= {agent.key: KEY, "GH_TOKEN": TOKEN}

    def ask(screen, prompt, *commands):
        answer = f"Finished {prompt[::-1]}"
        models.script = [*(Call(agent.tool, {agent.argument: line}) for line in commands), answer]
        screen.enter(prompt, until=lambda: models.saw(prompt))
        screen.until(lambda: len(models.script) == 1)
        screen.shows(answer)

    screen = developer.terminal("run", "--push", name, *agent.options)
    screen.shows("pushing to acme/app (not to main)")
    screen.shows(agent.ready)
    ask(
        screen,
        "morningwork",
        "python -m pip install --disable-pip-version-check sample",
        "git switch -c fix && sed -i s/hello/goodbye/ README && git commit -am Fix",
    )
    assert user.host("python -c 'import sample; print(sample.ANSWER)'") == "42\n"
    user.host("git branch --track old origin/main; git branch -d old; git config pull.rebase true")
    ask(screen, "afternoonwork", "git push -u origin fix")
    screen.quit(agent.quit)

    assert developer.forge.git("-C", "r.git", "show", "fix:README") == b"goodbye\n"
    assert user.host("git rev-parse --abbrev-ref @{upstream}") == "origin/fix\n"
    assert models.saw("Always be brief.")
    refused = {each["host"] for each in developer.events() if each["verdict"] == "deny"}
    assert refused <= {"chatgpt.com"}

    models.prompts.clear()
    screen = developer.terminal("run", name, *agent.resume)
    screen.shows("Finished krownoonretfa")
    screen.shows(agent.ready)
    ask(screen, "eveningwork")
    screen.quit(agent.quit)
    assert models.saw("morningwork")

    assert KEY.encode() in models.origin.received
    for file in (developer.state / "homes").rglob("*"):
        if file.is_file():
            assert_clean(file.read_bytes(), file)
