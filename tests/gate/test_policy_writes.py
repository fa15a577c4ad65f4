"""Which ways of writing a policy's files may widen it."""

import os
from functools import partial

import pytest

from gatekeeper.policy import load
from gatekeeper.server import inotify
from gatekeeper.server.policy_files import read_folder, read_policy
from gatekeeper.server.watch import PolicyWatcher

OLD = "allow: [a.test, b.test]\ndeny: [{host: a.test, paths: [/private]}]\n"
WIDER = "allow: [a.test, b.test]\n"
NARROWER = OLD.replace(", b.test", "")


def in_place(file, text):
    file.write_text(text)


def anew(file, text):
    real = file.resolve()
    real.unlink()
    real.write_text(text)


def marked(file, text):
    file.write_text(text + "...\r\n")


def renamed(file, text):
    draft = file.with_name("draft")
    draft.write_text(text)
    draft.replace(file)


def relinked(file, text):
    file.with_name("next").write_text(text)
    file.with_name("link").symlink_to("next")
    file.with_name("link").replace(file)


def renamed_then_cut(file, text):
    renamed(file, OLD)
    in_place(file, text)


class Single:
    def __init__(self, main):
        self.watcher = PolicyWatcher(partial(read_policy, partial(load, main)))

    def reload(self, hangup=False):
        before = self.watcher.current.digest
        problem = self.watcher.reload(hangup)
        assert bool(problem) == (self.watcher.current.digest == before)
        return problem


class Folder:
    def __init__(self, main):
        self.watcher = PolicyWatcher(partial(read_folder, main.parent))

    def reload(self, hangup=False):
        before = self.watcher.current.policies.digest
        assert self.watcher.reload(hangup) is None
        problem = "".join(self.watcher.current.policies.problems.values())
        assert bool(problem) == (self.watcher.current.policies.digest == before)
        return problem


@pytest.fixture
def main(tmp_path):
    (tmp_path / "policies/parts").mkdir(parents=True)
    return tmp_path / "policies/main.yaml"


@pytest.mark.parametrize("gate", [Single, Folder])
@pytest.mark.parametrize("place", ["main", "include", "behind a link"])
@pytest.mark.parametrize(
    ("write", "text", "taken"),
    [
        (in_place, WIDER, False),
        (anew, WIDER, False),
        (renamed_then_cut, WIDER, False),
        (in_place, NARROWER, True),
        (anew, NARROWER, True),
        (marked, WIDER, True),
        (renamed, WIDER, True),
        (relinked, WIDER, True),
    ],
)
def test_only_a_file_known_to_be_complete_widens(main, gate, place, write, text, taken):
    file = main.parent / "parts/team.yaml" if place == "include" else main
    if place == "include":
        main.write_text("include: [./parts/team.yaml]")
    if place == "behind a link":
        main.symlink_to("parts/real.yaml")
    file.write_text(OLD)
    running = gate(main)
    write(file, text)
    if not taken:
        assert f"{file}: it was written in place" in running.reload()
    assert not running.reload(hangup=not taken)


@pytest.mark.parametrize("gate", [Single, Folder])
def test_renaming_one_file_does_not_vouch_for_another(main, gate):
    (team := main.parent / "parts/team.yaml").write_text(OLD)
    main.write_text("include: [./parts/team.yaml]")
    running = gate(main)
    in_place(team, WIDER)
    assert running.reload()
    renamed(main, "include: [./parts/team.yaml]\nallow: [c.test]")
    assert str(team) in running.reload()


@pytest.mark.parametrize("gate", [Single, Folder])
def test_an_include_that_was_missing_has_to_be_complete_too(main, gate):
    main.write_text(OLD)
    running = gate(main)
    renamed(main, "include: [./parts/team.yaml]")
    assert "cannot read" in running.reload()
    in_place(team := main.parent / "parts/team.yaml", WIDER)
    assert "in place" in running.reload()
    renamed(team, WIDER)
    assert not running.reload()


def test_a_new_named_policy_waits_and_holds_up_no_other(main):
    main.write_text(OLD)
    watcher = Folder(main).watcher
    in_place(main.with_name("new.yaml"), OLD)
    renamed(main, WIDER)
    watcher.reload(False)
    assert [*watcher.current.policies.problems] == ["new"]
    assert [*watcher.current.policies.templates["main"].texts.values()] == [WIDER.encode()]


def test_a_named_policy_is_compared_with_its_params_filled_in(main):
    text = "params: [repo]\nallow: [{host: a.test, paths: ['/${repo}/**']}, b.test]\n"
    text += "deny: [{host: a.test, paths: [/payroll/**]}]\n"
    main.write_text(text)
    running = Folder(main)
    in_place(main, text[: text.index("deny")])
    assert running.reload()
    in_place(main, text.replace(", b.test", ""))
    assert not running.reload()


def test_without_inotify_a_rename_still_differs_from_a_write(main, monkeypatch):
    monkeypatch.setattr(inotify, "open_queue", lambda: None)
    main.write_text(OLD)
    running = Single(main)
    in_place(main, WIDER)
    assert running.reload()
    (draft := main.with_name("draft")).write_text(WIDER)
    os.utime(draft, (1, 1))  # The clock of a file system is too coarse for this test's pace.
    draft.replace(main)
    assert not running.reload()
