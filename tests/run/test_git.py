"""Nothing that the command does to a repository makes the host's git run its code."""

import pytest

from tests.run.user import rename
from tests.support.programs import require

COMMIT = "git -c user.name=test -c user.email=test@example.test commit -q --allow-empty -m"
REPOSITORY = f"git init -q -b main; {COMMIT} first"


@pytest.fixture(autouse=True)
def _git():
    require("git")


def alterations(folder):
    return [
        f"touch new; mv new {folder}/config",
        f"rm {folder}/config",
        f"mv {folder}/hooks {folder}/old",
        f"echo /tmp > {folder}/commondir",
        f"rm {folder}/commondir",
        f"mkdir -p {folder}/modules/planted",
        rename(folder),
    ]


def check_locks(user, folders, can=(), cannot=(), **options):
    """The command can write its own copies of config and hooks, but not the host's."""
    plants = [
        f"echo '[core] pager = planted' | tee -a {each}/config {each}/config.worktree"
        f" {each}/hooks/pre-commit; git config -f {each}/config core.editor planted"
        for each in folders
    ]
    altered = [line for each in folders for line in alterations(each)]
    user.check(can=[*can, *plants], cannot=[*cannot, *altered], **options)
    assert user.host("grep -rl planted ~ --exclude-dir=.local || true") == ""


def listing(user):
    return user.host("find . -path '*/objects' -prune -o -print | sort")


def test_ordinary_work_goes_on_while_hooks_and_config_are_locked(user):
    user.host(REPOSITORY)
    config = (user.work / ".git/config").read_bytes()
    check_locks(
        user,
        [".git"],
        can=[
            f"git checkout -q -b topic; echo a > a; git add a; {COMMIT} second",
            "git gc -q; git tag v1; git worktree add -q /tmp/other",
            "cd /tmp; git init -q fresh; git -C fresh config a.b c",
        ],
    )
    assert user.host("git log --format=%s; git fsck") == "second\nfirst\n"
    assert (user.work / ".git/config").read_bytes() == config


def test_a_commit_has_the_users_name_and_none_of_their_other_settings(user):
    user.env = {name: value for name, value in user.env.items() if not name.startswith("GIT_")}
    name = 'a "b" \\ ; #é c'
    user.host(f"""
        git config --global include.path more; git config -f ~/more user.email me@example.test
        git config --global user.name '{name}'; git config --global http.extraHeader made-up
        git init -q""")
    commit = "git commit -q --allow-empty -m a; git log -1 --format='%an|%ae'"
    assert user.sh(f"{commit}; git config http.extraHeader || true") == f"{name}|me@example.test\n"
    user.host("git config user.email here@example.test")
    user.env["GIT_AUTHOR_NAME"] = "other"
    assert user.sh(commit) == "other|here@example.test\n"


def test_missing_hooks_and_config_cannot_be_made_and_nothing_is_left_behind(user):
    user.host(f"{REPOSITORY}; rm -r .git/hooks .git/config; touch new")
    before = listing(user)
    check_locks(user, [".git"], can=["git log"])
    assert listing(user) == before


def test_a_folder_without_a_repository_is_left_without_one(user):
    check_locks(user, [".git"], can=["mkdir other"], cannot=["git status", "rmdir .git"])
    assert listing(user) == ".\n./new\n./other\n"


def test_repositories_deep_in_the_home_are_locked(user):
    user.host(f"mkdir -p a/b; cd a/b; {REPOSITORY}; git config --global a.b c")
    check_locks(
        user,
        ["project/a/b/.git"],
        can=[f"cd project/a/b; {COMMIT} second"],
        cannot=[
            *(rename(folder) for folder in ("project", "project/a", "project/a/b")),
            "echo >> .gitconfig",
        ],
        cwd=user.home,
        flags=["--write", "."],
    )


def test_submodules_and_worktrees_are_locked(user):
    user.host(f"""
        mkdir ../library; (cd ../library; {REPOSITORY})
        {REPOSITORY}
        git -c protocol.file.allow=always submodule -q add ../library deps/library
        git config extensions.worktreeConfig true
        git worktree add -q inner; git worktree add -q ../outer""")
    check_locks(
        user,
        [".git/modules/deps/library"],
        can=[f"cd deps/library; {COMMIT} second", f"cd inner; {COMMIT} second", "git status"],
        cannot=[
            *(f"echo >> {tree}/.git" for tree in ("deps/library", "inner")),
            *(rename(name) for name in ("deps", "inner", ".git/modules", ".git/worktrees")),
            *(f"echo >> .git/worktrees/{name}/commondir" for name in ("inner", "outer")),
            "rm .git/worktrees/outer/config.worktree",
            "rm .git/config.worktree",
        ],
    )
    check_locks(
        user,
        [user.work / ".git"],
        can=[f"{COMMIT} second"],
        cannot=["echo >> .git"],
        cwd=user.home / "outer",
        flags=["--write", user.work / ".git"],
    )


def test_what_config_and_hooks_point_to_is_locked(user):
    user.host(f"""
        {REPOSITORY}
        mkdir scripts; touch scripts/check scripts/other
        ln -s ../../scripts/check .git/hooks/pre-push
        touch scripts/twin; ln scripts/twin .git/hooks/post-merge
        git config include.path ../team.gitconfig
        git config -f team.gitconfig core.hooksPath .husky/_
        git config -f team.gitconfig include.path missing.gitconfig""")
    user.check(
        can=["echo >> scripts/other", "git status"],
        cannot=[
            "echo >> scripts/check",
            "echo >> scripts/twin",
            "mv scripts moved",
            "echo >> team.gitconfig",
            "echo >> missing.gitconfig",
            "mkdir -p .husky/_",
        ],
    )


@pytest.mark.parametrize("name", [".git", ".git/hooks", ".git/config"])
def test_a_link_that_could_be_replaced_stops_the_start(user, name):
    user.host(f"{REPOSITORY}; mv {name} real; ln -s $PWD/real {name}")
    assert f"symbolic link {user.work / name}" in user.refusal()


def test_closing_a_folder_in_one_run_does_not_unlock_it_in_the_next(user):
    user.host(f"mkdir a; cd a; {REPOSITORY}")
    user.sh("chmod 0 a")
    user.check(can=["touch b"], cannot=["chmod 700 a; echo >> a/.git/config"])
    user.host("chmod 700 a")
    user.sh("chmod 0 a/.git")
    user.check(can=["touch b"], cannot=["chmod 700 a/.git; echo >> a/.git/config"])


def test_a_run_that_ends_does_not_unlock_another(user):
    user.host(REPOSITORY)
    first = user.start("echo started; read line")
    second = user.start("echo started; read line; echo /tmp > .git/commondir || echo locked")
    assert user.host(f"{COMMIT} second; git status --short; git log --format=%s -1") == "second\n"
    for running in first, second:
        running.popen.communicate(b"\n")
    assert (second.popen.returncode, second.stdout) == (0, "started\nlocked\n")
    assert not (user.work / ".git/commondir").exists()


def test_a_process_left_behind_is_gone_before_the_locks_are(user):
    user.host(REPOSITORY)
    loop = "for n in $(seq 20000); do echo /tmp > .git/commondir && break; done 2>&-"
    user.sh(f"setsid sh -c '{loop}' & sleep 0.1")
    assert not (user.work / ".git/commondir").exists()


def test_the_stub_repository_does_not_stop_go(user):
    user.env["PATH"] += ":" + require("go").rpartition("/")[0]
    user.host("echo 'module a' > go.mod; echo 'package main; func main() {}' > a.go")
    assert user.sh("go list .") == "a\n"


@pytest.mark.parametrize(
    "setup",
    [
        "mkdir -p ~/.config/git; echo private > ~/.config/git/ignore",
        "echo private > ~/ignore; git config --global core.excludesFile '~/ignore'",
        "echo private > ~/ignore; git config core.excludesFile ~/ignore",
    ],
    ids=["default place", "global setting", "repository's setting"],
)
def test_the_users_ignore_file_applies(user, setup):
    user.host(f"{REPOSITORY}; touch private public; {setup}; mkdir ~/kept; touch ~/kept/.gitconfig")
    for flags in [], ["--home", "../kept"]:
        assert user.sh("git add -A; git ls-files", flags=flags) == "public\n"


def test_global_settings_that_decide_what_is_committed_apply(user):
    require("git-lfs")
    user.host(f"""
        {REPOSITORY}; git lfs install --skip-repo; git config --global core.autocrlf input
        mkdir -p ~/.config/git; echo '*.bin filter=lfs' > ~/.config/git/attributes
        printf 'a\\r\\n' > text; echo large > a.bin""")
    user.sh("git add -A; git show :a.bin | grep '^oid sha256'; test $(git cat-file -s :text) = 2")


def test_an_ignore_file_that_a_sandbox_could_redirect_is_not_read(user):
    user.host(f"{REPOSITORY}; echo made-up > ~/notes; ln -s ~/notes ignore")
    user.host("git config --global core.excludesFile $PWD/ignore")
    user.check(can=["git status"], cannot=["grep -r made-up /run/gatekeeper"])
