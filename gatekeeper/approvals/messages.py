"""What the workers and the queue tell each other. Times are seconds since the epoch."""

from enum import StrEnum

import msgspec

from gatekeeper.exchange.questions import Question


class Scope(StrEnum):
    """How much an answer covers."""

    REQUEST = "request"
    PATH = "path"
    HOST = "host"


class Answer(msgspec.Struct, frozen=True):
    allowed: bool
    scope: Scope
    by: str
    reason: str | None = None
    expires: float | None = None  # With None, it lasts as long as the sandbox.


class Submission(msgspec.Struct, frozen=True):
    """A worker asks what is to become of a request. The reply is an Outcome."""

    question: Question
    worker: str
    waits_on: str | None  # This is the entry that the last Outcome named.


class Withdrawal(msgspec.Struct, frozen=True):
    """No request of this worker waits on the entry any more."""

    uid: str
    worker: str
    entry: str


class Outcome(msgspec.Struct, frozen=True):
    entry: str | None = None  # It is None if no entry could be made.
    answer: Answer | None = None
    waits: bool = False
    problem: str | None = None
    seconds_left: float | None = None  # It is set for a lasting approval that will expire.


class Answered(msgspec.Struct, frozen=True):
    """Tells the workers to submit the questions of these sandboxes again."""

    uids: tuple[str, ...]
    withdrawn: tuple[str, ...] = ()  # What these entries have let through must end.
