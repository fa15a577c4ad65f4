"""What one run leaves behind does not widen the next."""

import pytest

from tests.run.test_git import COMMIT, REPOSITORY
from tests.run.test_git_both_sides import CLONE, TREE, trusted
from tests.run.user import Session

INDEX = "git update-index --add --cacheinfo"


def test_a_name_that_the_command_indexed_uncovers_nothing_until_the_user_adds_it(user):
    user.host(f"{TREE}; mkdir private; echo made-up > private/a")
    app = user.work / "app"
    names = f"100644,$(git rev-parse :app/a),lib/notes 160000,{'1' * 40},private"
    names += " 100644,$(git rev-parse :app/a),later"
    user.sh(f"for entry in {names}; do {INDEX} $entry; done", cwd=app)
    user.host("echo made-up > later; echo edited | tee lib/b")
    hidden = [f"grep made-up ../{name}" for name in ("lib/notes", "private/a", "later")]
    user.check(can=["grep edited ../lib/b"], cannot=hidden, cwd=app)
    user.host("git add lib/notes")
    user.check(can=hidden[:1], cannot=hidden[1:], cwd=app)


def test_the_index_of_a_run_that_is_still_going_is_not_trusted(user):
    user.host(TREE)
    session = Session(user, cwd=user.work / "app")
    assert session.works(f"{INDEX} 100644,$(git rev-parse :app/a),lib/notes")
    user.check(can=["grep a ../lib/b"], cannot=["grep made-up ../lib/notes"], cwd=user.work / "app")
    session.end()


def test_a_file_that_the_user_adds_and_edits_between_runs_is_shown(user):
    user.host(TREE)
    user.sh(f"touch new; git add new; {COMMIT} new; echo edited > new", cwd=user.work / "app")
    user.host("touch lib/c; git add lib/c; echo edited > lib/c")
    user.sh("grep edited ../lib/c", cwd=user.work / "app")


def test_the_untracked_files_of_a_submodule_elsewhere_are_hidden(user):
    user.host(f"""
        mkdir ~/library; (cd ~/library; {TREE}); {TREE}
        git -c protocol.file.allow=always submodule -q add ~/library dep
        echo made-up > dep/.env""")
    user.check(
        can=["grep a ../dep/README"], cannot=["grep made-up ../dep/.env"], cwd=user.work / "app"
    )


def test_breaking_a_repository_does_not_bring_in_the_one_around_it(user):
    user.host(f"{CLONE}; echo made-up > notes; git add notes; mkdir inner; cd inner; {REPOSITORY}")
    inner = user.work / "inner"
    user.sh("rm .git/HEAD", cwd=inner)
    assert trusted(user, inner) == []
    user.check(can=["true"], cannot=["grep made-up ../notes"], cwd=inner)


@pytest.mark.parametrize(("removed", "left"), [("origin", []), ("upstream", ["origin"])])
def test_removing_a_remote_does_not_put_another_in_its_place(user, removed, left):
    user.host(f"{CLONE}; git remote add upstream https://forge.test/a/b")
    user.sh(f"git remote remove {removed}")
    assert trusted(user) == left


def test_a_link_that_a_run_left_on_the_path_shows_nothing_to_the_next(user):
    user.host("""
        mkdir -p ~/other ~/private/bin ~/python/bin .venv/bin .venv/tools; touch .venv/pyvenv.cfg
        for file in ~/private/bin/deploy ~/python/bin/python3.13; do
            echo 'echo made-up' > $file; chmod +x $file
        done
        ln -s ~/python/bin/python3.13 .venv/bin/python""")
    venv, private = user.work / ".venv", user.home / "private"
    user.sh(f"ln -s {private}/bin/deploy .venv/bin; rmdir .venv/tools; ln -s {private} .venv/tools")
    user.env |= {"VIRTUAL_ENV": str(venv), "PATH": f"{venv}/bin:{venv}/tools:{user.env['PATH']}"}
    for folder in user.work, user.home / "other":
        user.check(
            can=[f"grep made-up {venv}/bin/python"],
            cannot=[f"grep made-up {private}/bin/deploy"],
            cwd=folder,
        )
