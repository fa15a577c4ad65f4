"""An ordinary user widens a live run, and the sandbox cannot."""

import json
import os
import shlex

import pytest

from tests.agents.models import Call
from tests.run.developer import KEY, TOKEN
from tests.run.user import Session, python
from tests.support.waiting import wait_for
from tests.support.wire import Reply


@pytest.fixture
def docs(developer):
    """A host that no profile allows."""
    origin = developer.user.lab.box.call(developer.origins.https, lambda _: Reply(b"the-manual"))
    developer.internet.hosts["docs.example"] = origin
    developer.user.env |= {"ANTHROPIC_API_KEY": KEY, "GH_TOKEN": TOKEN}
    return origin


def waiting_entry(developer, **fields):
    def matching():
        listed = json.loads(developer.gatekeeper("approvals", "list", "--format=json").stdout)
        return [each for each in listed if fields.items() <= each.items()]

    wait_for(matching, timeout=60)
    return matching()[0]


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_a_real_agent_is_refused_then_allowed_from_watch_and_carries_on(developer, docs):
    developer.install("claude")
    developer.save(".claude/settings.json", {"permissions": {"allow": ["Bash"]}})
    models, fetch = developer.models, Call("Bash", {"command": "curl -s https://docs.example/a"})
    agent = developer.terminal("run", "claude")
    agent.shows("for shortcuts")

    def ask(prompt):
        models.script = [fetch, f"Finished {prompt[::-1]}"]
        agent.enter(prompt, until=lambda: models.saw(prompt))
        agent.shows(f"Finished {prompt[::-1]}")

    ask("firsttry")
    assert models.saw("gatekeeper approvals allow") and docs.untouched
    watch = developer.terminal("watch")
    watch.shows("GET https://docs.example/a")
    watch.shows("[q]uit")
    os.write(watch._near, b"h")
    watch.shows("Allowed, for this host.")
    ask("secondtry")
    assert models.saw("the-manual")
    agent.quit("/exit")
    watch.shows("has stopped")
    (answer,) = [each for each in developer.events() if each["reason"] == "approval_given"]
    assert answer["answered_by"].endswith("via watch")


@pytest.mark.slow
def test_a_push_that_the_profile_does_not_cover_and_a_rule_added_live(developer, docs):
    developer.stand_in("claude")
    push = "git push origin HEAD:main"
    script = f"""
        git commit -q --allow-empty -m Mine
        until {push}; do sleep 0.3; done
        until curl -fs https://docs.example/; do sleep 0.3; done
    """
    run = developer.terminal("run", "claude", script)
    run.shows("approval_needed")
    entry = waiting_entry(developer, actions=["push:refs/heads/main"], secrets=["GITHUB_TOKEN"])
    assert b"Mine" not in developer.forge.git("-C", "r.git", "log", "main")
    developer.gatekeeper("approvals", "allow", entry["id"])
    waiting_entry(developer, host="docs.example")
    assert b"Mine" in developer.forge.git("-C", "r.git", "log", "main")

    assert "Did you mean" in developer.gatekeeper("allow", "{hots: a}", code=2).stderr
    assert developer.gatekeeper("allow", "docs.example").stdout == "- docs.example\n"
    run.shows("the-manual")


@pytest.mark.slow
def test_a_wide_rule_added_live_clears_its_entries_and_lends_no_token_to_a_push(developer, docs):
    developer.stand_in("claude")
    script = """
        git commit -q --allow-empty -m Mine
        echo started
        until curl -fs https://docs.example/; do sleep 0.3; done
        git push origin HEAD:main || echo "The push failed."
        sleep 60
    """
    run = developer.terminal("run", "claude", script)
    run.shows("started")
    waiting_entry(developer, host="docs.example")
    for host in "github.com", "docs.example":
        developer.gatekeeper("allow", host)
    run.shows("The push failed.")
    assert b"Mine" not in developer.forge.git("-C", "r.git", "log", "main")
    waiting_entry(developer, actions=["push:refs/heads/main"])
    assert "docs.example" not in developer.gatekeeper("approvals", "list").stdout


def test_a_sandbox_cannot_reach_the_api_even_in_a_shared_state_folder(user):
    other_state = user.work / "state"
    victim = Session(user, flags=["--state-dir", other_state, "--ask"])
    (socket,) = (other_state / "live").iterdir()
    call = python(
        "import socket, sys; s = socket.socket(socket.AF_UNIX);"
        f"s.connect({str(socket.relative_to(user.work))!r});"
        "s.sendall(b'GET /v1/approvals HTTP/1.0\\r\\n\\r\\n');"
        "print(s.recv(99).split()[1].decode())"
    )
    assert user.host(call) == "200\n"
    assert not victim.works(f"test -e {shlex.quote(str(socket))}")
    user.check(cannot=[call])
    # This stands for a container that was given the folder.
    assert user.host(f"unshare --user --map-current-user --pid --fork {call}") == "403\n"
    victim.end()
