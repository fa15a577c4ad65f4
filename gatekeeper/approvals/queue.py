"""All entries of a gate. This class keeps them in memory, and a gateway's subclass in the store."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager
from functools import partial

import msgspec

from gatekeeper.approvals import entries
from gatekeeper.approvals.entries import RETRY_SECONDS, Entry
from gatekeeper.approvals.messages import Answer, Answered, Outcome, Scope, Submission, Withdrawal
from gatekeeper.exchange.questions import Question

type Labels = Mapping[str, str]


class NoSuchEntry(Exception):
    pass


class CannotAnswer(Exception):
    pass


def has_labels(labels: Labels | None, wanted: Labels) -> bool:
    return wanted.items() <= (labels or {}).items()


class ApprovalQueue:
    def __init__(
        self,
        tell_workers: Callable[[Answered], Awaitable[object]],
        on_new: Callable[[Entry], None] | None = None,
    ) -> None:
        self._tell_workers, self._on_new = tell_workers, on_new
        self._entries: dict[str, list[Entry]] = {}  # The key is a sandbox's uid.
        self._watchers: list[Labels] = []  # Each sees the sandboxes that have these labels.
        self.version = 0  # It grows whenever an entry may have changed.

    def now(self) -> float:
        return time.time()

    def entries(self, labels: Labels) -> Iterator[Entry]:
        now = self.now()
        for own in self._entries.values():
            for entry in own:
                if has_labels(entry.question.labels, labels) and not entry.has_expired(now):
                    yield entry

    async def handle(self, message: Submission | Withdrawal) -> Outcome | None:
        """Takes a worker's message."""
        if isinstance(message, Withdrawal):
            await self._change(message.uid, partial(entries.withdraw, withdrawal=message))
            return None
        watched = self._is_watched(message.question.labels)

        def submit(own: list[Entry]) -> tuple[Outcome, list[Entry]]:
            known = {entry.id for entry in own}
            outcome = entries.submit(own, message, self.now(), watched)
            return outcome, [entry for entry in own if entry.id not in known]

        outcome, new = await self._change(message.question.uid, submit)
        if new and self._on_new:
            self._on_new(new[0])
        return outcome

    def find(self, entry_id: str, labels: Labels) -> Entry:
        """Raises NoSuchEntry."""
        return _find(self.entries(labels), entry_id)

    async def answer(self, found: Entry, answer: Answer) -> Entry:
        """Call `spread` next. Raises NoSuchEntry and CannotAnswer."""
        if answer.scope is Scope.REQUEST and answer.expires is None:
            answer = msgspec.structs.replace(answer, expires=self.now() + RETRY_SECONDS)

        def give(own: list[Entry]) -> Entry:
            entry = _find(iter(own), found.id)
            # Only a denial may replace an answer, so that an approval can be withdrawn.
            if entry.answer and (answer.allowed or not entry.answer.allowed):
                raise CannotAnswer(f"{entry.answer.by} has already answered {entry.id}")
            once = answer.allowed and answer.scope is Scope.REQUEST
            if once and not (entry.question.repeatable or entry.is_waiting(self.now())):
                raise CannotAnswer(f"{entry.id} no longer waits. {entries.NOT_REPEATABLE}")
            entries.give_answer(own, entry, answer)
            return entry

        return await self._change(found.question.uid, give)

    async def forget(self, is_allowed: Callable[[Question], bool]) -> None:
        """Drops the unanswered entries that a new rule has made needless."""
        for uid in list(self._entries):
            await self._change(uid, partial(entries.forget, is_allowed=is_allowed))

    @asynccontextmanager
    async def watching(self, labels: Labels) -> AsyncIterator[None]:
        """Meanwhile, what only `--ask` covers waits for an answer too."""
        self._watchers.append(labels)
        try:
            await self._watcher_came()
            yield
        finally:
            self._watchers.remove(labels)
            self._watcher_left()

    # A gateway replaces the rest.

    async def _change[T](self, uid: str, change: Callable[[list[Entry]], T]) -> T:
        """Applies it to a sandbox's entries, while nothing else does."""
        self.version += 1
        return change(self._entries.setdefault(uid, []))

    async def spread(self, answered: Entry) -> None:
        """Returns once every worker knows of the answer."""
        withdrawn = () if answered.answer and answered.answer.allowed else (answered.id,)
        await self._tell_workers(Answered((answered.question.uid,), withdrawn))

    def _is_watched(self, labels: Labels | None) -> bool:
        return any(has_labels(labels, wanted) for wanted in self._watchers)

    async def _watcher_came(self) -> None:
        pass

    def _watcher_left(self) -> None:
        pass


def _find(among: Iterator[Entry], entry_id: str) -> Entry:
    for entry in among:
        if entry.id == entry_id:
            return entry
    raise NoSuchEntry("no request has that id. It may have been answered, or its sandbox has ended")
