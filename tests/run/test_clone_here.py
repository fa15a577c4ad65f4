"""An empty working folder takes a clone, though a protected `.git` stands in it."""

import pytest

from tests.run.test_git import COMMIT, REPOSITORY
from tests.run.user import Session

LOCAL = "-c protocol.file.allow=always"


@pytest.fixture
def origin(user):
    user.host(f"""
        mkdir -p ~/up/app ~/up/lib ~/up/inner
        cd ~/up/inner; {REPOSITORY}
        cd ../lib; {REPOSITORY}; git {LOCAL} submodule -q add ../inner; {COMMIT} inner
        cd ../app; {REPOSITORY}; mkdir src; echo a | tee .hidden src/a; ln -s src/a link
        git {LOCAL} submodule -q add ../lib deps/lib; git add .; {COMMIT} files""")
    return user.home / "up/app"


@pytest.mark.parametrize(
    "clone",
    [
        "git clone {} .",
        'git -c a.b=clone clone --depth 1 file://{} "$PWD/" -q',
        "git -C .. clone --sparse -- {} project; git sparse-checkout add src",
        f"git {LOCAL} clone --recurse-submodules {{}} .; git -C deps/lib/inner log",
    ],
    ids=["plain", "absolute", "sparse", "submodules"],
)
def test_the_clone_works_on_both_sides(user, origin, clone):
    script = f"{clone.format(origin)}; git pull -q; git status --short; {COMMIT} mine"
    done = user.run("sh", "-ec", script, flags=["--read", origin.parent])
    assert done.returncode == 0 and "stopped" not in done.stderr, done.stderr
    assert user.host("git status --short; git fsck; cat .hidden link") == "a\na\n"
    assert user.host("git log --format=%s @{u}..; git pull -q") == "mine\n"
    assert user.host("ls -A").split()[:3] == [".git", ".gitmodules", ".hidden"]
    if "submodules" in clone:
        assert user.host("git submodule foreach -q --recursive 'echo $name'") == "deps/lib\ninner\n"


def test_the_clones_config_and_hooks_stay_protected(user, origin):
    session = Session(user, flags=["--read", origin.parent])
    assert session.works(f"git clone -c core.fsmonitor='touch {user.home}/ran' {origin} .")
    assert session.works("cp /bin/false .git/hooks/pre-commit; git config core.fsmonitor")
    user.host(f"git status; {COMMIT} meanwhile")
    assert "core.fsmonitor" in session.end()
    user.host(f"git status; {COMMIT} afterwards; test ! -e ~/ran")


def test_git_refuses_what_it_refuses_anywhere(user, origin):
    script = f"""
        ! git clone /missing . || exit 1; [ $(ls -A) = .git ]
        touch mine; ! git clone {origin} . || exit 1; rm mine
        git clone -q {origin} other; rm -rf other
        git clone -q {origin} .; ! git clone {origin} ."""
    done = user.run("sh", "-ec", script, flags=["--read", origin.parent])
    assert done.returncode == 0 and done.stderr.count("not an empty directory") == 2, done.stderr
