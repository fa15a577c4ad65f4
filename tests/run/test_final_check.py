"""What the command leaves in repositories that no lock covered does not run on the host."""

import json
import signal
import sys

import pytest

from tests.run.test_git import COMMIT, REPOSITORY
from tests.run.user import python
from tests.support.programs import require
from tests.verify.lab import GATEKEEPER

STOPPED = "gatekeeper-stop/config"
PLANT = "printf '#!/bin/sh\\necho $PWD >> %s\\n' $RAN > $1; chmod +x $1"
MONITOR = 'git config core.fsmonitor "echo \\$PWD >> $RAN; false"'
APART = f"{MONITOR}; mv .git common; mkdir .git; mv common/HEAD .git"
REBASE = f"{COMMIT} b; GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qif HEAD~ 2>&-"
# Each is done in a new repository.
WAYS = {
    "hook": "plant .git/hooks/pre-commit; chmod 500 .git",
    "closed": "plant .git/hooks/pre-commit; chmod 100 .git/hooks .git .",
    "setting": f"{MONITOR}; chmod 600 .git/config",
    "linked-config": f"{MONITOR}; mv .git/config .; ln -s ../config .git",
    "linked-hooks": "rm -r .git/hooks; ln -s /proc/self/cwd .git/hooks; plant pre-commit",
    "apart": f"{APART}; echo ../common > .git/commondir",
    "through-proc": f"{APART}; echo /proc/self/cwd/common > .git/commondir",
    "nested": f"{MONITOR}; mkdir -p x/hooks x/objects x/refs; cp .git/HEAD x; mv .git x/hooks/r;"
    " echo gitdir: x/hooks/r > .git",
    "after-nul": f"{APART}; mv common '.git/.\n'; printf '.\\n\\0' > .git/commondir",
    "half-made": "plant .git/hooks/pre-commit; rm .git/HEAD",
    "like-lfs": 'git lfs install --local; sed -i "s|^git lfs|echo \\$PWD >> $RAN; &|" .git/hooks/*',
    "lfs-filter": 'git config filter.lfs.process "echo \\$PWD >> $RAN; false";'
    " echo '* filter=lfs' > .gitattributes",
    "to-do": f'{REBASE}; echo "exec echo \\$PWD >> $RAN" > .git/rebase-merge/git-rebase-todo',
    "strategy": f"{REBASE}; {COMMIT} c; mkdir git-merge-a; plant git-merge-a/b;"
    " echo a/b > .git/rebase-merge/strategy; echo b > .git/info/exclude",
}


@pytest.fixture(autouse=True)
def _git():
    require("git")


def warnings(user, script, code=0):
    done = user.run("sh", "-ec", script, flags=["--format", "json"])
    assert done.returncode == code, done.stderr
    return json.loads(done.stderr.splitlines()[-1])["warnings"]


def undo(user, said):
    for warning in said:
        user.host(warning.partition("If you trust that: ")[2])


def failure(user, script):
    return user.host(f"if ({script}) 2>&1; then exit 1; fi")


def test_git_fails_where_it_would_run_the_commands_code_until_that_is_undone(user):
    require("git-lfs")
    ran = user.home / "ran"
    user.host(REPOSITORY)
    script = f"RAN={ran}; plant() {{ {PLANT}; }}\n"
    script += "\n".join(f"mkdir {n}; (cd {n}; {REPOSITORY}; {way})" for n, way in WAYS.items())
    said = warnings(user, script)
    assert len(said) == 11 and "more were stopped" in said[-1]
    modes = "stat -c %a hook/.git closed closed/.git closed/.git/hooks setting/.git/config"
    assert user.host(modes).split() == ["500", "100", "100", "100", "600"]
    user.host("chmod -R u+rwX .")
    for name in WAYS.keys() - {"half-made"}:
        assert STOPPED in failure(user, f"git -C {name} status"), name
    use = f"git init || exit 0; git add .; git rebase --continue; {COMMIT} second"
    use = f"for name in {' '.join(WAYS)}; do (set +e; cd $name; {use}; true); done"
    user.host(use)
    assert not ran.exists()
    assert user.host("git status >&2; git log --format=%s") == "first\n"

    undo(user, said[:-1])
    user.host("""
        for stop in $(find . -name gatekeeper-stop); do (
            cd $stop/..; rm -r gatekeeper-stop commondir; mv commondir.untrusted commondir || true
        ) done""")
    user.host(use)
    assert {line.rpartition("/")[2] for line in ran.read_text().split()} == {*WAYS}


def test_ordinary_work_and_the_users_own_settings_are_left_alone(user):
    require("git-lfs")
    user.host(f"""
        {REPOSITORY}; git config alias.a '!true'; git clone -q --bare . old.git
        git -C old.git config alias.a '!true'; echo true > old.git/hooks/update""")
    script = f"""
        git clone -q . new; git clone -q --mirror . mirror.git; git worktree add -q tree
        git init -q --bare --shared up.git; git init -q --separate-git-dir apart.git apart
        git clone -qc advice.detachedHead=false -c core.fsmonitor=false -c color.ui=never . by-cmake
        git -C old.git remote add more ../new; cd new; git config user.name test
        git -c protocol.file.allow=always submodule -q add ../old.git library
        git -C library worktree add -q ../../branch; git remote add up file://$PWD/../up.git
        git lfs install --local; git lfs track '*.bin'; echo data > a.bin
        git add .; {COMMIT} second"""
    assert warnings(user, script) == []
    user.host(
        "for tree in by-cmake new tree apart branch new/library; do git -C $tree status; done"
    )
    user.host("git -C old.git a; git -C new push -q up main")
    assert user.host("find up.git/lfs/objects -type f -exec cat {} +") == "data\n"


def test_protected_paths_stay_where_they_are_in_a_folder_that_passes_for_a_repository(user):
    user.host(f"""
        {REPOSITORY}; mkdir config hooks a; echo made-up-value-123456 | tee config/token > a/config
        printf '#!/bin/sh\\nexit 1' > hooks/pre-commit; chmod +x hooks/*
        git config core.hooksPath hooks; mkdir b; touch b/commondir
        echo [a]b > b/config.worktree""")
    user.policy = user.work / "b/commondir"
    user.policy.write_text(f"""
        version: 1
        allow: [api.test]
        secrets:
          A: {{from: "file:{user.work}/config/token", hosts: [api.test]}}
          B: {{from: "file:{user.work}/a/config", hosts: [api.test]}}""")
    look = "stat -c '%n %i %a %z' config config/token hooks hooks/* a/config b/commondir"
    before = user.host(look)
    said = warnings(user, "for d in . a b; do (cd $d; touch HEAD objects refs); done")
    assert len(said) == 3 and "made-up" not in str(said)
    assert user.host(look) == before
    assert failure(user, f"{COMMIT} second") == ""


def test_a_repository_cannot_be_left_half_made_or_stopped_for_the_next_run(user):
    script = "git init -q --bare a; git -C a config alias.a '!true'; mv a/HEAD a/later"
    assert warnings(user, script) == []
    assert "sets alias.a" in warnings(user, "mv a/later a/HEAD")[0]
    assert "sets alias.a" in warnings(user, "rm -r a/commondir a/gatekeeper-stop")[0]
    assert warnings(user, "true") == []
    assert STOPPED in failure(user, "git -C a a")


def test_a_new_work_tree_may_hold_only_the_hooks_that_the_user_had(user):
    user.host(f"""
        {REPOSITORY}; mkdir -p checks/lib; echo true | tee checks/lib/a.sh > checks/pre-commit
        git add .; {COMMIT} second; git config core.hooksPath checks""")
    script = """
        git worktree add -q same; git worktree add -q changed; git clone -q . clone
        mkdir alias; echo gitdir: ../.git > alias/.git; cp -r checks alias
        for tree in changed clone alias; do echo false > $tree/checks/pre-commit; done"""
    said = warnings(user, script)
    user.host("git status; git -C same status; git -C clone status")
    assert all(STOPPED in failure(user, f"git -C {tree} status") for tree in ("changed", "alias"))
    assert warnings(user, "true") == []
    undo(user, said)
    assert user.host("git -C changed status --short") == " M checks/pre-commit\n"


def test_a_checkout_cannot_be_aimed_at_protected_files(user):
    aims = {"a": "../..", "b": "/proc/self/cwd/b", "c": "/tmp"}
    script = (f"git init -q {n}; git -C {n} config core.worktree {to}" for n, to in aims.items())
    assert len(warnings(user, "; ".join(script))) == 3
    assert all(STOPPED in failure(user, f"git -C {name} checkout -f") for name in aims)


def test_git_does_not_write_through_a_new_link(user):
    user.host(f"{REPOSITORY}; touch ~/mine; ln -sf ~/mine .git/info/exclude")
    assert warnings(user, f"{COMMIT} second") == []
    said = warnings(user, f"ln -sf {user.home}/mine .git/logs/HEAD")
    assert STOPPED in failure(user, f"{COMMIT} third") and user.host("cat ~/mine") == ""
    undo(user, said)
    assert "third" in user.host(f"{COMMIT} third; cat ~/mine")


def test_the_users_own_settings_cannot_be_borrowed_for_another_folder(user):
    user.host(f"{REPOSITORY}; git config core.fsmonitor .git/hooks/watch.sh")
    script = "git init -q a; cd a/.git; echo ../../.git > commondir; touch hooks/watch.sh"
    assert "unusual place" in warnings(user, script)[0]
    assert STOPPED in failure(user, "git -C a status")


def test_a_config_that_is_replaced_with_an_unreadable_one_stops_every_work_tree(user):
    user.host(f"{REPOSITORY}; git config alias.old '!true'; git worktree add -q ../tree")
    running = user.start("echo started; sleep 600")
    user.host("cp .git/config ~/config; echo [ >> ~/config; mv ~/config .git")
    assert running.says("stopped git in").popen.wait() == 137
    assert STOPPED in failure(user, "git old")
    assert "not a git repository" in failure(user, "git -C ../tree status")


def test_a_folder_too_deep_to_check_is_named_and_cannot_be_linked_to(user):
    dig = "import os\nfor name in 'ab':\n  top = os.getcwd() if name == 'a' else top\n"
    dig += "  path = '/'.join([name * 200] * 12); os.makedirs(path); os.symlink(path, name)\n"
    dig += "  os.chdir(path)\nos.mkdir(top + '/app'); os.symlink('../a/b', top + '/app/.git')"
    said = warnings(user, f"{python(dig)}; git init -q --bare r; mv r/* a/b", code=3)
    assert "cannot check" in said[-1]
    assert STOPPED in failure(user, "git -C app status")
    user.host("rm -r a*")


@pytest.mark.parametrize("end", ["was interrupted", "gave up"])
def test_a_long_check_ends_and_says_so(user, end):
    """With shorter limits. The first repository that it checks sends the signal."""
    cut = f"os.kill(os.getpid(), {signal.SIGINT:d})" if "inter" in end else "s._MOST_SECONDS = 0"
    main = f"""if True:
        import os, gatekeeper.sandbox.git.final_check as s, gatekeeper.cli.main as m
        s._UNINTERRUPTIBLE_SECONDS, check = 0, s.FinalCheck._check
        def then_cut(*arguments):
            check(*arguments); {cut}
        s.FinalCheck._check = then_cut
        m.main()"""
    user.program = sys.executable, "-P", "-c", main
    script = "for n in a b c; do git init -q $n; git -C $n config a.b c; done"
    stopped, unfinished = warnings(user, script, code=3)
    assert "sets a.b" in stopped and end in unfinished
    user.program = GATEKEEPER
    assert sum("sets a.b" in warning for warning in warnings(user, "true")) == 2


def test_past_the_limit_repositories_are_stopped_unread_and_summed_up(user):
    make = """if True:
        import os
        for n in range(520):
            os.mkdir(str(n))
            for name in 'HEAD', 'objects', 'refs', 'config':
                open(f'{n}/{name}', 'w').write(f'[user] name = {n}')"""
    said = warnings(user, python(make))
    assert "only 500 new configs" in said[0] and said[10].startswith("and 10 more were stopped")


@pytest.mark.parametrize("folder", ["project", "elsewhere"])
def test_the_next_run_finishes_the_check_of_one_that_was_killed(user, folder):
    user.warm = None
    user.host("mkdir ~/elsewhere; git init -q --bare own; git -C own config alias.a '!true'")
    plant = "git init -q new; git -C new config core.fsmonitor planted"
    running = user.start(f"{plant}; echo started; sleep 600")
    assert user.run("true", cwd=user.home / "elsewhere").stderr == ""
    running.popen.kill()
    running.popen.wait()
    done = user.run("true", cwd=user.home / folder)
    assert done.returncode == 0 and "sets core.fsmonitor" in done.stderr
    assert STOPPED in failure(user, "git -C new status")
    user.host("git -C own a")
    assert warnings(user, "true") == []
