"""Git works inside a run and on the host meanwhile, and no program crosses to the host."""

import json
import sys

import pytest

from tests.run.test_git import COMMIT, REPOSITORY
from tests.run.user import Session
from tests.support.programs import require
from tests.support.waiting import wait_for

CLONE = f"""
    git init -q --bare -b main up.git; {REPOSITORY}; echo up.git > .git/info/exclude
    git remote add origin $PWD/up.git; git push -qu origin main; git push -q origin main:theirs"""
TREE = f"""
    {REPOSITORY}; mkdir -p app lib; echo a | tee app/a lib/b README; git add .; {COMMIT} files
    echo made-up | tee .env lib/notes"""
TRUSTED = """if True:
    import json, pathlib
    from gatekeeper.sandbox.git.trusted_remotes import trusted_remotes
    from gatekeeper.state import state_dir
    print(json.dumps(sorted(dict(trusted_remotes(pathlib.Path.cwd(), state_dir(None))))))"""


@pytest.fixture(autouse=True)
def _git():
    require("git")


def trusted(user, cwd=None):
    done = user.finish(user.command(sys.executable, "-c", TRUSTED, cwd=cwd))
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def vim(file, command):
    return f"{require('vim')} -Nes -u NONE --cmd 'set bkc=no bsk=' -c '{command}' -c wq {file}"


def test_tracking_and_remotes_work_inside_and_reach_the_host(user):
    user.host(CLONE)
    script = f"""
        git switch -q theirs; git switch -qc mine; {COMMIT} second; git push -qu origin mine
        git pull -q; git branch -m renamed; git remote add fork https://forge.test/a/b
        git config core.fsmonitor 'touch ~/ran'; git config user.email other@example.test
        git config remote.origin.mirror true; git remote set-url origin https://forge.test/c/d
        git config branch.main.pushRemote https://forge.test/e/f; git remote add odd ext::true
        echo true > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit"""
    done = user.run("sh", "-ec", script)
    assert done.returncode == 0 and "error" not in done.stderr, done.stderr
    assert user.host("git rev-parse --abbrev-ref @{u} theirs@{u}") == "origin/mine\norigin/theirs\n"
    assert user.host("git remote get-url fork") == "https://forge.test/a/b\n"
    config = (user.work / ".git/config").read_text()
    assert not any(word in config for word in ("fsmonitor", "email", "mirror", "c/d", "e/f", "::"))
    for named in "core.fsmonitor", "remote.origin.url", "added the remote fork", "pre-commit":
        assert named in done.stderr
    assert not (user.work / ".git/hooks/pre-commit").exists()
    assert trusted(user) == ["origin"]
    assert list((user.home / ".local/state/gatekeeper/running").iterdir()) == []


def test_git_on_the_host_does_not_end_the_session_and_both_sides_changes_stay(user):
    user.host(f"{CLONE}; git branch old; git worktree add -q tree; git clone -q . nested")
    session = Session(user)
    assert session.works("git remote add fork https://forge.test/a/b")
    user.host("git switch -q theirs; git switch -qc host; git push -qu origin host")
    session.comes_to("test -L .git/config; git config branch.host.merge")
    user.host("git branch -d old; git worktree remove tree; rm -rf nested; git gc -q")
    user.host("git sparse-checkout set a; git branch -m host last")
    session.comes_to("test -L .git/config; git config branch.last.merge")
    assert session.works("git remote get-url fork; git config core.pager planted")
    assert not session.works("rm .git/config")
    assert "stopped" not in session.end()
    user.host("git remote get-url fork; git config branch.last.merge; ! git config core.pager")


def test_two_runs_in_one_repository_settle_after_a_change_on_the_host(user):
    user.host(CLONE)
    first, second = Session(user), Session(user)
    user.host("git switch -q theirs")
    for session in first, second:
        session.comes_to("test -L .git/config; git config branch.theirs.merge")
    # Each would otherwise answer the other's fresh copy, and the file would never be left alone.
    inode = "stat -c %i.%.9Z .git/config"
    wait_for(lambda: user.host(f"a=$({inode}); sleep 1; [ $a = $({inode}) ] && echo; :"), "rest")
    assert first.works("git remote add fork https://forge.test/a/b")
    first.end()
    second.comes_to("git remote get-url fork")
    second.end()
    assert trusted(user) == ["origin"]


def test_a_setting_that_appears_while_the_config_is_unguarded_is_undone(user):
    user.host(f"{REPOSITORY}; git config alias.own '!true'")
    session = Session(user)
    # The command holds the file that the host then renames into place.
    hold = "exec 3>> .git/config.lock; cat .git/config >&3"
    hold += "; echo '[core] pager = early' >&3; touch held"
    late = "while [ ! -e go ]; do sleep 0.05; done; echo '[core] editor = late' >&3; touch done"
    assert session.works(f"({hold}; {late}) &")
    session.comes_to("test -e held")
    user.host("mv .git/config.lock .git/config")
    session.running.says("undid a change to core.pager")
    session.comes_to("test -L .git/config; touch go; test -e done")
    assert user.host("git config --get-regexp 'alias|pager|editor'") == "alias.own !true\n"
    assert "stopped" not in session.end()
    user.host("git own; grep -r early ~/.local/state/gatekeeper/held-back")


def test_a_config_that_is_edited_in_place_is_the_users_own(user):
    user.host(REPOSITORY)
    session = Session(user)
    user.host("echo '[alias] own = !true' >> .git/config")
    session.comes_to("git own")
    session.end()
    user.host("git own")


def test_a_job_of_an_interactive_shell_does_not_notice_the_freeze(user):
    user.host(CLONE)
    job = "sh -c 'echo started; read line'; echo status $?"
    running = user.start(f'exec bash -mc "{job}" 2>&-')
    user.host("git switch -q theirs; ls -i .git/config > ~/before")
    wait_for(lambda: user.host("ls -i .git/config | cmp -s - ~/before || echo"), "a fresh copy")
    running.popen.communicate(b"\n")
    assert running.stdout == "started\nstatus 0\n"


def test_saving_a_copy_of_a_secret_with_vim_keeps_it_redacted(user):
    user.host(f"echo TOKEN={user.secret} > .env; cp .env ~/text")
    session = Session(user)
    user.host(vim(".env", "normal oPORT=80"))
    session.comes_to("grep PORT=80 .env; grep TOKEN=$WITNESS_TOKEN .env")
    user.host("cp ~/text .env.swp")
    session.comes_to("test ! -s .env.swp")
    assert not session.works("echo >> .env")
    assert ".env was replaced from outside" in session.end()
    assert (user.work / ".env").read_text() == f"TOKEN={user.secret}\nPORT=80\n"


def test_a_policy_that_is_saved_during_a_run_needs_the_users_word(user):
    user.host(f"cp {user.policy} policy.yaml")
    user.policy = "policy.yaml"
    session = Session(user)
    user.host(vim("policy.yaml", "normal o# edited"))
    session.comes_to("test ! -w policy.yaml")
    assert "--trust-policy" in session.end()
    assert "--trust-policy" in user.refusal()
    user.sh("true", flags=["--trust-policy"])
    user.sh("true")


def test_branches_switch_on_both_sides_with_a_committed_policy(user):
    user.host(f"""
        {REPOSITORY}; git switch -qc with; mkdir conf; cp {user.policy} conf/policy.yaml
        git add .; {COMMIT} policy""")
    user.policy = "conf/policy.yaml"
    session = Session(user)
    assert session.works("git switch -q main; test ! -e conf/policy.yaml; git switch -q with")
    user.host("git switch -q main")
    assert session.works("git switch -q with")
    assert session.end() == ""
    session = Session(user)
    assert session.works("echo '# planted' >> conf/policy.yaml")
    assert "--trust-policy" in user.refusal()
    assert "the command may have changed it" in session.end()
    assert "--trust-policy" in user.refusal()
    user.host("git restore conf")
    user.sh("true")


@pytest.mark.parametrize("init", ["git init -q", "uv init -q --offline --no-pin-python"])
def test_an_empty_folder_can_be_made_a_repository(user, init):
    user.env["PATH"] += f":{sys.prefix}/bin"
    session = Session(user)
    assert session.works(f"{init}; git add .; {COMMIT} first"), session.running.stderr
    assert session.works("git remote add origin https://forge.test/a/b")
    assert session.works(
        "git config core.fsmonitor 'touch ~/ran'; cp /bin/false .git/hooks/pre-commit"
    )
    user.host(f"git status; {COMMIT} second")
    session.end()
    assert user.host(f"{COMMIT} third; git log --format=%s; git remote").split() == [
        *("third", "second", "first", "origin")
    ]
    assert user.host("git config core.bare; ls .git/hooks") == "false\n"
    assert not (user.home / "ran").exists() and not (user.work / ".git/commondir").exists()
    assert trusted(user) == []


def test_a_subfolder_commits_its_own_files_and_sees_only_tracked_ones_elsewhere(user):
    user.host(TREE)
    user.check(
        can=[f"echo b > a; git add -A; {COMMIT} second -a", "grep a ../lib/b"],
        cannot=["grep made-up ../.env", "grep made-up ../lib/notes", "echo >> ../README"],
        cwd=user.work / "app",
    )
    assert user.host("git show --format=%s --name-status") == "second\n\nM\tapp/a\n"
    assert user.host("git status --short; ls -A app") == "?? .env\n?? lib/notes\na\n"
    assert user.run("git", "log", cwd=user.work / "app", flags=["--folder-only"]).returncode == 128


@pytest.mark.parametrize("hooks", [".git/hooks", "app/checks"])
def test_commit_all_deletes_nothing_that_is_out_of_sight(user, hooks):
    user.host(f"""
        {TREE}; mkdir -p {hooks}; [ {hooks} = .git/hooks ] || git config core.hooksPath {hooks}
        printf '#!/bin/sh\\ntouch app/checked' > {hooks}/pre-commit; chmod +x {hooks}/pre-commit""")
    user.check(
        can=[f"echo b > a; {COMMIT} second -a; test -e checked"],
        cannot=[f"{COMMIT} unchecked -a --no-verify"],
        cwd=user.work / "app",
        flags=["--folder-only", "--write", "../.git", "--env", "GIT_DISCOVERY_ACROSS_FILESYSTEM=1"],
    )
    assert user.host("git show --format=%s --name-status") == "second\n\nM\tapp/a\n"


def test_a_hidden_or_redacted_file_is_neither_emptied_nor_added_by_a_commit(user):
    user.host(f"""
        {REPOSITORY}; echo made-up > kube.yaml; git add .; {COMMIT} files
        echo {user.secret} > .env""")
    user.env["KUBECONFIG"] = str(user.work / "kube.yaml")
    user.sh(f"test ! -s kube.yaml; touch new; git add -A; {COMMIT} second")
    assert user.host("git show --format=%s --name-status") == "second\n\nA\tnew\n"


def test_a_linked_worktree_works_and_leaves_the_others_whole(user):
    user.host(f"{TREE}; git worktree add -q ../mine; git worktree add -q ../other")
    user.check(
        can=[
            f"echo b > README; {COMMIT} second -a; git branch -u main; git worktree prune",
            f"cd {user.work}; {COMMIT} by-mistake -a",
        ],
        cannot=[f"cat {user.work}/.env", f"echo /tmp > {user.work}/.git/commondir"],
        cwd=user.home / "mine",
    )
    assert user.host(
        "git rev-parse --abbrev-ref mine@{u}; git log -1 --format=%s mine"
    ).split() == [*("main", "second")]
    assert user.host("git -C ../other status --short; git diff --stat HEAD~") == ""


def test_a_planted_git_file_does_not_bring_in_another_repository(user):
    user.host(f"mkdir ~/private; cd ~/private; {REPOSITORY}; git worktree add -q ../tree")
    for target in ".git", ".git/worktrees/tree":
        user.host(f"echo gitdir: ~/private/{target} > .git")
        user.check(can=["true"], cannot=[f"ls {user.home}/private"])


@pytest.mark.parametrize("scope", ["--local", "--global"])
def test_a_user_who_signs_can_commit_and_is_told_that_it_is_unsigned(user, scope, request):
    request.addfinalizer(lambda: user.host("gpgconf --kill gpg-agent"))
    user.host(f"""
        {CLONE}
        {require("gpg")} -q --batch --passphrase '' --quick-gen-key test@example.test ed25519
        git config {scope} user.signingKey test@example.test
        git config {scope} commit.gpgSign true; git config {scope} tag.gpgSign true""")
    assert user.run("git", "status").stderr == ""
    done = user.run("sh", "-ec", f"touch a; git add a; {COMMIT} second; git tag -m a v1")
    assert done.returncode == 0 and "not signed" in done.stderr, done.stderr
    assert user.host("git config commit.gpgSign") == "true\n"
    user.host(done.stderr.rpartition(": ")[2])
    assert "gpgsig" in user.host("git cat-file commit HEAD")


def test_remotes_of_a_new_moved_or_killed_runs_repository_are_not_trusted(user):
    user.warm = None
    user.host(CLONE)
    session = Session(user)
    assert session.works("git clone -q . new; git remote add fork https://forge.test/a/b")
    assert (trusted(user), trusted(user, user.work / "new")) == (["origin"], [])
    session.running.popen.kill()
    session.running.popen.wait()
    user.sh("true")
    user.host("git remote get-url fork; git remote add own https://forge.test/c/d; mv new ~/moved")
    assert (trusted(user), trusted(user, user.home / "moved")) == (["origin", "own"], [])


def test_a_changed_file_that_git_runs_ends_the_session_and_an_unchanged_one_does_not(user):
    user.host(f"{REPOSITORY}; echo true > check; ln -s ../../check .git/hooks/pre-push")
    session = Session(user)
    user.host("echo true > draft; mv draft check")
    session.comes_to("test ! -w check")
    user.host("echo false > draft; mv draft check")
    assert session.running.says("git runs or obeys it").popen.wait() == 137


def test_a_private_copy_that_is_a_link_is_not_followed(user):
    user.host(f"{REPOSITORY}; echo '[branch \"a\"] merge = made-up' > ~/notes")
    done = user.run("sh", "-ec", f"ln -sf {user.home}/notes $(readlink .git/config)")
    assert done.returncode == 0 and "were not kept" in done.stderr
    assert "made-up" not in (user.work / ".git/config").read_text()


def test_a_name_in_the_index_does_not_uncover_an_ignored_file_for_the_next_run(user):
    user.host(f"{TREE}; printf '.env\\nREADME\\n' > .gitignore")
    app = user.work / "app"
    user.sh("git update-index --add --cacheinfo 100644,$(git rev-parse :app/a),.env", cwd=app)
    user.check(can=["grep a ../README"], cannot=["grep made-up ../.env"], cwd=app)


def test_a_change_to_where_the_next_push_goes_is_named(user):
    user.host(f"{CLONE}; git remote add old https://forge.test/old")
    script = "git remote remove old; git remote add fork up.git; git push -qu fork main"
    said = user.run("sh", "-ec", script).stderr
    assert "removed the remote old (https://forge.test/old)" in said
    assert "set branch.main.remote to fork" in said


def test_the_host_can_add_a_submodule_and_clean_up_during_a_run(user):
    user.host(f"{CLONE}; git config core.hooksPath .husky/_; echo {user.secret} > .env")
    session = Session(user)
    user.host("git -c protocol.file.allow=always submodule -q add $PWD/up.git library")
    user.host(f"git clean -qfd; {COMMIT} second")
    session.comes_to("test -L .git/config; git config submodule.library.url")
    assert "stopped" not in session.end()
    user.host("git -C library status")
