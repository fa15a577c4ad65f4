"""The user goes on working on the host while a run lasts."""

import pytest

from tests.run.test_git import COMMIT, REPOSITORY
from tests.run.test_git_both_sides import TREE
from tests.run.user import Session, python
from tests.support.programs import require
from tests.support.waiting import wait_for

# Timers send SIGCONT every 10 ms. The program ends when it has lost 0.2 s in one piece.
WAKING = """
import ctypes, signal, struct, time
signal.signal(signal.SIGCONT, lambda *_: None)
libc, timer = ctypes.CDLL("librt.so.1"), ctypes.c_void_p()
for start in range(1, 5):
    event = struct.pack("Qii48x", 0, signal.SIGCONT, 0)
    assert not libc.timer_create(1, event, ctypes.byref(timer))
    assert not libc.timer_settime(timer, 0, struct.pack("4q", 0, 4 * 10**7, 0, start * 10**7), None)
last = time.monotonic()
print("started", flush=True)
while (now := time.monotonic()) - last < 0.2:
    last = now
    time.sleep(0.01)
print("held")
"""


def test_a_command_cannot_wake_itself_while_a_guard_is_restored(user):
    user.host(REPOSITORY)
    running = user.start(python(WAKING))
    user.host("git config pull.rebase true")
    wait_for(lambda: running.popen.poll() is not None, timeout=10)
    assert running.says("held").popen.wait() == 0


def test_a_debugger_inside_does_not_end_the_session(user):
    user.host(REPOSITORY)
    session = Session(user)
    job = "echo $$ > traced; while [ ! -e go ]; do sleep 0.05; done; touch ended"
    assert session.works(f"{require('strace')} -fo /dev/null sh -c '{job}' &")
    session.comes_to("test -s traced")
    user.host("git config pull.rebase true")
    session.comes_to("test -L .git/config; git config pull.rebase")
    session.comes_to("touch go; test -e ended")
    assert "stopped" not in session.end()


@pytest.mark.parametrize("flag", ["--read", "--write"])
def test_a_login_that_is_made_during_the_run_is_hidden(user, flag):
    user.host("mkdir ~/.claude ~/.config")
    session = Session(user, flags=[flag, user.home / ".claude", flag, user.home / ".config"])
    user.host("""
        cd; mkdir .config/gh
        echo made-up | tee .claude/.credentials.json .config/gh/hosts.yml .claude/settings.json""")
    session.comes_to(
        f"cd {user.home}; [ $(grep -rl made-up .claude .config) = .claude/settings.json ]"
    )
    assert ".credentials.json appeared" in session.end()
    user.host("grep made-up ~/.claude/.credentials.json ~/.config/gh/hosts.yml")


def test_a_hidden_folder_can_be_deleted_and_made_again(user):
    user.host("mkdir dumps")
    session = Session(user, flags=["--hide", "dumps"])
    user.host("rmdir dumps")
    session.comes_to("test ! -e dumps")
    wait_until_noted(user)
    user.host("mkdir dumps; echo made-up > dumps/a")
    session.comes_to("test -d dumps; test ! -e dumps/a")
    assert "stopped" not in session.end()


def test_an_untracked_file_elsewhere_can_become_a_link(user):
    user.host(TREE)
    session = Session(user, cwd=user.work / "app")
    user.host("echo made-up > ~/env; ln -sf ~/env .env")
    wait_until_noted(user)
    assert session.works("test -L ../.env; test ! -e ../.env")
    assert "stopped" not in session.end()


@pytest.mark.parametrize("init", ["git init -q new", "git init -q --separate-git-dir store new"])
def test_a_new_submodule_that_git_status_would_run_code_in_ends_the_session(user, init):
    user.host(REPOSITORY)
    session = Session(user)
    assert session.works(f"{init}; (cd new; touch a; git add a; {COMMIT} a); git add new")
    user.host("git config pull.rebase true")
    session.comes_to("test -L .git/config; git config pull.rebase")
    line = f"last git -C new config core.fsmonitor 'touch {user.home}/ran'\n"
    session.running.popen.stdin.write(line.encode())
    session.running.popen.stdin.flush()
    assert session.running.says("would enter that submodule").popen.wait() == 137
    user.host("git status || true; test ! -e ~/ran")


def wait_until_noted(user):
    records = user.home / ".local/state/gatekeeper/running"
    wait_for(lambda: any('"unguarded": ["' in f.read_text() for f in records.glob("*/*.json")))
