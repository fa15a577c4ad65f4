"""What an answer covers, and how much a reader of the feed can cost."""

from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from gatekeeper.approvals.entries import MAX_ENTRIES, give_answer, submit
from gatekeeper.approvals.messages import Answer, Scope, Submission
from gatekeeper.audit.event import Event
from gatekeeper.exchange.questions import Question
from gatekeeper.live.feed import MAX_EVENTS, MAX_SUMS, FeedReader

ASKED = Question("s", None, "", "https", "a.test", 443, "--ask", "", "s", "u", None, "POST", "/p")


def ask(entries, now=0, watched=False, **changes):
    question = replace(ASKED, **{"url": repr(changes)} | changes)
    return submit(entries, Submission(question, "worker", None), now, watched)


@pytest.mark.parametrize(
    ("changes", "covered_by"),
    [
        ({}, "request path host"),
        ({"body_hash": "other"}, "path host"),
        ({"headers_hash": "other"}, "path host"),
        ({"url": "with a query"}, "path host"),
        ({"method": "DELETE"}, "host"),
        ({"overrides": ("DELETE",)}, "host"),
        ({"actions": ("push:refs/heads/main",)}, "host"),
        ({"path": "/q"}, "host"),
        ({"secrets": ("TOKEN",)}, ""),
        ({"rule": "policy.yaml:3"}, ""),
        ({"port": 8443}, ""),
        ({"protocol": "tcp"}, ""),
        ({"host": "b.a.test"}, ""),
    ],
)
@pytest.mark.parametrize("scope", Scope)
def test_what_an_approval_covers(scope, changes, covered_by):
    ask(entries := [])
    give_answer(entries, entries[0], Answer(True, scope, "me"))
    assert bool(ask(entries, **changes).answer) == (scope in covered_by.split())


def test_an_approval_expires_and_a_denial_beats_it():
    ask(entries := []), ask(entries, path="/q")
    give_answer(entries, entries[1], Answer(False, Scope.PATH, "me"))
    give_answer(entries, entries[0], Answer(True, Scope.HOST, "me", expires=10))
    assert ask(entries, 9).answer.allowed and not ask(entries, 9, path="/q").answer.allowed
    assert ask(entries, 10).answer is None


def test_a_sandbox_has_few_entries_and_only_stale_ones_give_way():
    entries = []
    outcomes = [ask(entries, watched=n < 5, path=f"/{n}") for n in range(MAX_ENTRIES + 1)]
    assert len(entries) == MAX_ENTRIES and outcomes[-1].problem
    assert ask(entries, 11, path="/new").entry
    assert {each.entry for each in outcomes[:-1]} - {e.id for e in entries} == {outcomes[5].entry}


def test_a_request_that_cannot_be_shown_whole_is_not_asked_about():
    assert ask(entries := [], actions=("push:refs/heads/x",) * 300).problem and not entries


def test_a_reader_that_takes_nothing_holds_a_bounded_sum_of_its_own_events():
    def event(number, team):
        place = f"{number}.test", 443
        made = Event(datetime.now(UTC), "s", "", "https", "allow", "allowed", None, None, *place)
        return replace(made, labels={"team": team})

    reader = FeedReader({"team": "red"})
    reader.add([event(n, team) for n in range(5000) for team in ("red", "blue")], 0)
    taken = reader.take()
    assert len(taken["events"]) == MAX_EVENTS and len(taken["sums"]) == MAX_SUMS + 1
    assert sum(each["count"] for each in taken["sums"]) == 5000 - MAX_EVENTS
    assert reader.take() == {}
