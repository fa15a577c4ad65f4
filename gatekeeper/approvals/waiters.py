"""The requests of one worker that wait for an answer."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from weakref import WeakValueDictionary

from gatekeeper.approvals.messages import Answered, Outcome, Scope, Submission, Withdrawal
from gatekeeper.exchange.questions import Question
from gatekeeper.exchange.refusal import Approval, Refusal
from gatekeeper.net.shares import create_task
from gatekeeper.policy.asking import ASK_OPTION
from gatekeeper.reasons import Reason

# A question is submitted again this often, which survives a lost message and a restarted queue.
_REPEAT_SECONDS = 2.0

# It reaches the queue, and gives None if that is not there.
type QueueLink = Callable[[Submission | Withdrawal], Awaitable[Outcome | None]]


class _LikeRequests:
    """They share an entry, and one task that speaks to the queue."""

    def __init__(self, question: Question) -> None:
        self.question = question
        # The oldest comes first. Each has a test of whether it still needs an answer.
        self.waiting: dict[asyncio.Future[Outcome | None], Callable[[], bool]] = {}
        self.entry: str | None = None
        self.wake = asyncio.Event()
        self.task: asyncio.Task[None] | None = None

    def unsettled(self) -> list[asyncio.Future[Outcome | None]]:
        for each, is_needed in self.waiting.items():
            if not (each.done() or is_needed()):
                each.set_result(None)
        return [each for each in self.waiting if not each.done()]


async def _no_queue(message: object) -> None:
    return None


class Waiters:
    def __init__(self, timeout: float, review: Callable[[Iterable[str]], None]) -> None:
        """`review` takes the uids of sandboxes, and judges again what they have open."""
        self.link: QueueLink = _no_queue
        self._timeout, self._name = timeout, os.urandom(8).hex()
        self._groups: dict[object, _LikeRequests] = {}
        # A sandbox has one message on its way at a time, so sandboxes take turns at the queue.
        self._speaking = WeakValueDictionary[str, asyncio.Lock]()
        self._review = review
        self._ended: set[str] = set()  # These entries' approvals were withdrawn, or have expired.
        self._expiring: set[str] = set()  # Each of these entries has a timer.

    async def ask(self, question: Question, is_needed: Callable[[], bool]) -> Approval | None:
        """Raises a Refusal unless a person approves. Judge the request again afterwards.

        It returns None once `is_needed` is false, as it is when a new policy allows the request.
        """
        if (outcome := await self._wait(question, is_needed)) is None:
            return None
        answer, entry = outcome.answer, outcome.entry
        if answer is None or entry is None:
            raise _unanswered(Reason.APPROVAL_NEEDED, question, entry, outcome.problem)
        if not answer.allowed:
            refusal = Refusal(Reason.APPROVAL_DENIED, answer.reason, rule=question.rule)
            refusal.approval, refusal.answered_by = entry, answer.by
            raise refusal
        if outcome.seconds_left is not None and entry not in self._expiring:
            self._expiring.add(entry)
            expiry = Answered((question.uid,), (entry,))
            asyncio.get_running_loop().call_later(outcome.seconds_left, self.hear, expiry)
        return Approval(entry, answer.by, question.intent, self._ended)

    def hear(self, news: Answered) -> None:
        self.wake(news.uids)
        if news.withdrawn:
            self._ended.update(news.withdrawn)
            self._review(news.uids)

    def wake(self, uids: Iterable[str]) -> None:
        """Has the questions of these sandboxes submitted again."""
        wanted = set(uids)
        for group in self._groups.values():
            if group.question.uid in wanted:
                group.wake.set()

    async def _wait(self, question: Question, is_needed: Callable[[], bool]) -> Outcome | None:
        if (group := self._groups.get(question.key)) is None:
            group = self._groups[question.key] = _LikeRequests(question)
            group.task = create_task(self._serve(group))
        settled = asyncio.Future[Outcome | None]()
        group.waiting[settled] = is_needed
        try:
            async with asyncio.timeout(self._timeout):
                return await settled
        except TimeoutError:
            raise _unanswered(Reason.APPROVAL_TIMEOUT, question, group.entry) from None
        finally:
            del group.waiting[settled]
            if not group.waiting:
                group.wake.set()

    async def _serve(self, group: _LikeRequests) -> None:
        question = group.question
        speaking = self._speaking.setdefault(question.uid, asyncio.Lock())
        try:
            while group.unsettled():
                async with speaking:
                    if not group.unsettled():
                        break
                    group.wake.clear()
                    outcome = await self.link(Submission(question, self._name, group.entry))
                if outcome is None or outcome.waits:
                    group.entry = outcome.entry if outcome else group.entry
                    with suppress(TimeoutError):
                        await asyncio.wait_for(group.wake.wait(), _REPEAT_SECONDS)
                else:
                    self._settle(group, outcome)
        finally:
            del self._groups[question.key]
        if group.entry:
            async with speaking:
                if question.key not in self._groups:  # A like request may be waiting by now.
                    await self.link(Withdrawal(question.uid, self._name, group.entry))

    def _settle(self, group: _LikeRequests, outcome: Outcome) -> None:
        answer, waiting = outcome.answer, group.unsettled()
        once = answer and answer.allowed and answer.scope is Scope.REQUEST
        for each in waiting[:1] if once else waiting:
            each.set_result(outcome)
        if not (once and waiting[1:]):
            group.entry = None


def _unanswered(
    reason: Reason, question: Question, entry: str | None, problem: str | None = None
) -> Refusal:
    refusal = Refusal(reason, problem and f"nobody was asked, as {problem}", rule=question.rule)
    refusal.approval = entry
    if question.rule == ASK_OPTION:
        refusal.fix = question.fix
    if entry and not question.repeatable:
        refusal.message += (
            f" Ask the user to run `gatekeeper approvals allow {entry} --for path` outside the"
            " sandbox. Then try again."
        )
    elif entry:
        refusal.message += (
            f" Ask the user to run `gatekeeper approvals allow {entry}` outside the sandbox,"
            " with `--for host` if more requests will follow. Then try again."
        )
    return refusal
