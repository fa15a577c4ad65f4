"""One sandbox's entries, and what a submission or an answer does to them. There is no I/O here.

a submission ──> unanswered ──allow──> is removed by the one request that it lets pass
                     ├────────deny───> refuses those that wait on it, or else one retry
                     └──for a path or a host──> answers all that it covers, until it expires
"""

import os
from base64 import b32encode
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import msgspec

from gatekeeper.approvals.messages import Answer, Outcome, Scope, Submission, Withdrawal
from gatekeeper.exchange.questions import MAX_SHOWN_CHARS, Question
from gatekeeper.policy.asking import ASK_OPTION
from gatekeeper.reasons import Reason

MAX_ENTRIES = 20
RETRY_SECONDS = 600  # An answer to one request is kept this long for a retry.
_LEASE_SECONDS = 20  # A worker that has not submitted again for this long no longer waits.
_FRESH_SECONDS = 10  # A younger entry does not give way to a new one.
NOT_REPEATABLE = "Its body is too large or slow to compare, so a retry needs its path allowed."


class Entry(msgspec.Struct):
    """The field names are a stored format."""

    id: str
    time: float
    question: Question
    leases: dict[str, float] = {}  # Each worker whose requests wait has an expiry here.
    answer: Answer | None = None
    delivered: bool = False  # A request has been given the denial.

    def is_waiting(self, now: float) -> bool:
        return self.answer is None and any(until > now for until in self.leases.values())

    def has_expired(self, now: float) -> bool:
        return bool(self.answer and self.answer.expires and self.answer.expires <= now)

    def shown(self, now: float, *, with_headers: bool = False) -> dict[str, Any]:
        """Returns it as JSON. The API adds the headers, which a notice must not hold."""
        fields = msgspec.structs.asdict(self.question)
        del fields["uid"], fields["body_hash"], fields["headers_hash"]
        if not with_headers:
            del fields["headers"]
        if not self.question.repeatable:
            fields["notes"] += (NOT_REPEATABLE,)
        answer = self.answer and {
            "allowed": self.answer.allowed,
            "for": self.answer.scope,
            "by": self.answer.by,
            "reason": self.answer.reason,
            "expires": self.answer.expires and datetime.fromtimestamp(self.answer.expires, UTC),
        }
        head = {"id": self.id, "time": datetime.fromtimestamp(self.time, UTC)}
        state = {"verdict": "pending", "reason": Reason.APPROVAL_NEEDED}
        return {**head, **fields, **state, "waiting": self.is_waiting(now), "answer": answer}


def _covers(scope: Scope, answered: Question, new: Question) -> bool:
    """Says whether a lasting approval extends to another request of the same sandbox.

    It never brings in a secret or a risk that the person was not shown, and an answer to `--ask`
    does not settle what an `ask:` rule reserves.
    """
    return (
        _is_in_place(scope, answered, new)
        and {*new.secrets} <= {*answered.secrets}
        and (answered.rule != ASK_OPTION or new.rule == ASK_OPTION)
        and (
            scope is Scope.HOST
            or (
                (new.method, new.overrides) == (answered.method, answered.overrides)
                and {*new.actions} <= {*answered.actions}
                and {*new.notes} <= {*answered.notes}
            )
        )
    )


def _is_in_place(scope: Scope, answered: Question, new: Question) -> bool:
    site = (new.protocol, new.host, new.port) == (answered.protocol, answered.host, answered.port)
    return site and (scope is Scope.HOST or (scope is Scope.PATH and new.path == answered.path))


def _lasting_answer(entries: list[Entry], question: Question) -> Entry | None:
    """A denial beats an approval."""
    found = None
    for entry in entries:
        if answer := entry.answer:
            if not answer.allowed and _is_in_place(answer.scope, entry.question, question):
                return entry
            if answer.allowed and _covers(answer.scope, entry.question, question):
                found = entry
    return found


def submit(entries: list[Entry], submission: Submission, now: float, watched: bool) -> Outcome:
    entries[:] = [entry for entry in entries if not entry.has_expired(now)]
    question, key = submission.question, submission.question.key
    like = [entry for entry in entries if entry.question.key == key]
    for entry in like:
        refuses = entry.answer and not entry.answer.allowed
        if refuses and (entry.id == submission.waits_on or not entry.delivered):
            entry.delivered = True
            return Outcome(entry.id, entry.answer)
    if lasting := _lasting_answer(entries, question):
        expires = lasting.answer and lasting.answer.allowed and lasting.answer.expires
        return Outcome(lasting.id, lasting.answer, seconds_left=expires - now if expires else None)
    for entry in like:
        if entry.answer and entry.answer.allowed:
            entries.remove(entry)
            return Outcome(entry.id, entry.answer)

    unanswered = next((entry for entry in like if entry.answer is None), None)
    if unanswered is None:
        if not question.can_be_shown:
            return Outcome(problem=f"it takes more than {MAX_SHOWN_CHARS:,} characters to show")
        if not _make_room(entries, now):
            return Outcome(problem=f"the sandbox already has {MAX_ENTRIES} unanswered requests")
        entries.append(unanswered := Entry(_new_id(), now, question))
    waits = watched or question.rule != ASK_OPTION or submission.waits_on is not None
    # A lease is renewed only when half of it is gone, so that most submissions change nothing.
    if waits and unanswered.leases.get(submission.worker, 0) < now + _LEASE_SECONDS / 2:
        unanswered.leases[submission.worker] = now + _LEASE_SECONDS
    return Outcome(unanswered.id, waits=waits)


def _new_id() -> str:
    return b32encode(os.urandom(5)).decode().lower()


def _make_room(entries: list[Entry], now: float) -> bool:
    """Drops the oldest entry that nothing waits on, so that old noise cannot shut out the new."""
    unanswered = [entry for entry in entries if entry.answer is None]
    if len(unanswered) < MAX_ENTRIES:
        return True
    for entry in unanswered:
        if not entry.is_waiting(now) and entry.time < now - _FRESH_SECONDS:
            entries.remove(entry)
            return True
    return False


def withdraw(entries: list[Entry], withdrawal: Withdrawal) -> None:
    for entry in entries:
        if entry.id == withdrawal.entry:
            entry.leases.pop(withdrawal.worker, None)


def forget(entries: list[Entry], is_allowed: Callable[[Question], bool]) -> None:
    entries[:] = [entry for entry in entries if entry.answer or not is_allowed(entry.question)]


def give_answer(entries: list[Entry], entry: Entry, answer: Answer) -> None:
    """A lasting answer also settles the unanswered entries that it covers."""
    entry.answer = answer
    entry.delivered = answer.scope is not Scope.REQUEST
    entries[:] = [e for e in entries if e.answer or not _lasting_answer(entries, e.question)]
