"""`run` answers a change as it happens. Polling is off here, so only an event can have told it."""

import sys

import pytest

from tests.run.test_git import COMMIT, REPOSITORY
from tests.run.user import Session
from tests.support.waiting import wait_for

# The final check waits for the test, so it cannot be what has stopped a repository.
WITHOUT_POLLING = """
import os, runpy, time
from gatekeeper.sandbox import journal, monitor
monitor._POLL_SECONDS = monitor._SUBMODULE_SECONDS = 3600
finish = journal.Journal.finish
def held(self):
    while os.path.exists(os.path.expanduser("~/hold")):
        time.sleep(0.01)
    return finish(self)
journal.Journal.finish = held
runpy.run_module("gatekeeper", run_name="__main__")
"""
NEW = f"git init -q deps/new; (cd deps/new; {COMMIT} a)"
PLANT = 'git -C deps/new config core.fsmonitor "touch $RAN"'


@pytest.fixture(autouse=True)
def _without_polling(user):
    user.program = sys.executable, "-P", "-c", WITHOUT_POLLING


@pytest.mark.parametrize(
    ("before", "last"),
    [
        pytest.param(f"{NEW}; git add deps", PLANT, id="config"),
        pytest.param(f"{NEW}; {PLANT}", "git add deps", id="index"),
        pytest.param(
            f"{NEW}; {PLANT}; mv deps other; {NEW}; git add deps; rm -rf deps",
            "mv other deps",
            id="moved into place",
        ),
        pytest.param(
            f"{NEW}; git add deps; ln deps/new/.git/config twin",
            'echo "[core] fsmonitor = touch $RAN" >> twin',
            id="hard link",
        ),
        pytest.param(
            f"{NEW}; git add deps", "cp /bin/true deps/new/.git/hooks/post-index-change", id="hook"
        ),
    ],
)
def test_a_dangerous_submodule_is_stopped_before_the_final_check(user, before, last):
    user.host(f"{REPOSITORY}; touch ~/hold")
    session = Session(user, flags=["--env", f"RAN={user.home}/ran"])
    assert session.works(before), session.running.stderr
    session.running.popen.stdin.write(f"last {last}\n".encode())
    session.running.popen.stdin.flush()
    wait_for((user.work / "deps/new/.git/commondir").exists, timeout=10)
    user.host("git status || true; test ! -e ~/ran; rm ~/hold")
    assert session.running.says("would enter that submodule").popen.wait() == 137
    assert session.running.stderr.count("If you trust that") == 1


def test_an_index_that_git_could_not_list_is_listed_again(user):
    user.host(REPOSITORY)
    session = Session(user, flags=["--env", f"RAN={user.home}/ran"])
    stage = "cp .git/index draft || true; GIT_INDEX_FILE=$PWD/draft git add deps"
    assert session.works(f"{NEW}; {stage}; {PLANT}")
    assert session.works(
        "cp .git/HEAD head; echo broken > .git/HEAD; mv draft .git/index; sleep 0.3"
    )
    user.host("cp head .git/HEAD")
    wait_for((user.work / "deps/new/.git/commondir").exists, timeout=10)
    assert session.running.says("would enter that submodule").popen.wait() == 137


@pytest.mark.parametrize(
    "save",
    [
        "mv ~/draft/app/.env conf/app/.env",
        "mv conf/app ~/old; mv ~/draft/app conf/app",
        "mv conf ~/old; mv ~/draft conf",
    ],
    ids=["file", "its folder", "a folder above"],
)
def test_a_replaced_secret_is_redacted_again(user, save):
    user.host(f"""
        mkdir -p conf/app ~/draft/app
        echo TOKEN={user.secret} | tee conf/app/.env > ~/draft/app/.env
        echo PORT=80 >> ~/draft/app/.env""")
    session = Session(user)
    user.host(save)
    session.comes_to("grep -q PORT=80 conf/app/.env; grep -q TOKEN=$WITNESS_TOKEN conf/app/.env")
    assert "was replaced from outside" in session.end()
