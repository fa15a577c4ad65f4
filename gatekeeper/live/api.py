"""The calls that every gate serves, whatever carries them."""

import asyncio
import json
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack
from datetime import UTC, datetime
from time import monotonic
from typing import Annotated, Any, NamedTuple

import msgspec

from gatekeeper.approvals.entries import Entry
from gatekeeper.approvals.messages import Answer, Scope
from gatekeeper.approvals.queue import ApprovalQueue, CannotAnswer, NoSuchEntry
from gatekeeper.audit.event import Event, new_event_id
from gatekeeper.live.feed import Feed
from gatekeeper.live.workers import MAX_CONNECTIONS, ListConnections, Workers
from gatekeeper.policy import Policy

STREAM_TYPE = "application/x-ndjson"
_TICK_SECONDS = 0.1
_KEEP_ALIVE_SECONDS = 5
_YEAR = 365 * 24 * 3600


class ApiError(Exception):
    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail)
        self.status = status


class LiveCaller(NamedTuple):
    name: str  # The audit log gives this as the one who answered.
    labels: dict[str, str]  # It sees only the sandboxes that have these.
    may_answer: bool


class AnswerCall(msgspec.Struct, forbid_unknown_fields=True):
    scope: Scope = msgspec.field(name="for", default=Scope.REQUEST)
    ttl: Annotated[float, msgspec.Meta(gt=0, le=_YEAR)] | None = None
    reason: Annotated[str, msgspec.Meta(max_length=500)] | None = None
    via: Annotated[str, msgspec.Meta(pattern=r"\A[\w -]{1,32}\Z")] | None = None


def decode[T](body: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(body or b"{}", type=kind)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise ApiError(422, str(error)) from None


def encode(value: object) -> bytes:
    """Gives one line of ASCII, whatever a sandbox has put into the texts."""
    return json.dumps(msgspec.to_builtins(value), separators=(",", ":")).encode() + b"\n"


class LiveApi:
    def __init__(self, queue: ApprovalQueue, workers: Workers) -> None:
        self._queue, self._workers, self._feed = queue, workers, Feed(workers)
        self._streaming = True

    def end_streams(self) -> None:
        self._streaming = False

    async def record(self, event: Event) -> None:
        """Puts an event of the control plane into the audit log, and shows it to readers."""
        event.id = new_event_id()
        await self._workers.record(event)
        self.show(event)

    def show(self, event: Event) -> None:
        """What concerns no sandbox, such as a new token, is not for every reader."""
        if event.sandbox is not None:
            self._feed.add([event], 0)

    def approvals(self, caller: LiveCaller, answered_too: bool = False) -> list[dict[str, Any]]:
        now, entries = self._queue.now(), self._queue.entries(caller.labels)
        wanted = (entry for entry in entries if answered_too or entry.answer is None)
        oldest_first = sorted(wanted, key=lambda entry: entry.time)
        return [entry.shown(now, with_headers=True) for entry in oldest_first]

    async def answer(
        self, caller: LiveCaller, entry_id: str, allowed: bool, body: bytes
    ) -> dict[str, Any]:
        if not caller.may_answer:
            raise ApiError(403, "this token may not answer; that needs one made with --approve")
        call, now = decode(body, AnswerCall), self._queue.now()
        by = f"{caller.name} via {call.via}" if call.via else caller.name
        reason = " ".join((call.reason or "").split()).removesuffix(".") or None
        answer = Answer(allowed, call.scope, by, reason, call.ttl and now + call.ttl)
        try:
            entry = await self._queue.answer(self._queue.find(entry_id, caller.labels), answer)
        except NoSuchEntry as error:
            raise ApiError(404, str(error)) from None
        except CannotAnswer as error:
            raise ApiError(409, str(error)) from None
        await self.record(_answer_event(entry, caller, answer, call.ttl))
        await self._queue.spread(entry)
        return entry.shown(now, with_headers=True)

    async def forget_allowed(self, policy: Policy) -> None:
        """Drops the entries whose requests now pass without an answer."""
        await self._queue.forget(lambda question: policy.decide(question.request).allowed)

    async def connections(self, caller: LiveCaller) -> list[Event]:
        lists = await self._workers.tell_all(ListConnections(caller.labels))
        events = [event for each in lists for event in each or ()]
        return sorted(events, key=lambda event: -(event.duration_ms or 0))[:MAX_CONNECTIONS]

    async def stream(self, caller: LiveCaller, passive: bool) -> AsyncGenerator[bytes]:
        """Yields lines until it is closed. While the reader is slow, its events are summed."""
        async with AsyncExitStack() as stack:
            reader = await stack.enter_async_context(self._feed.reading(caller.labels))
            if caller.may_answer and not passive:
                await stack.enter_async_context(self._queue.watching(caller.labels))
            version, shown, sent_at = None, None, monotonic()
            while self._streaming:
                message = reader.take()
                if version != self._queue.version:
                    version = self._queue.version
                    if (approvals := self.approvals(caller)) != shown:
                        message["approvals"] = shown = approvals
                if message or monotonic() > sent_at + _KEEP_ALIVE_SECONDS:
                    yield encode(message)
                    sent_at = monotonic()
                await asyncio.sleep(_TICK_SECONDS)


def _answer_event(entry: Entry, caller: LiveCaller, answer: Answer, ttl: float | None) -> Event:
    question = entry.question
    detail = f"for this {answer.scope}" + (f", for {ttl:g} s" if ttl else "")
    return Event(
        datetime.now(UTC),
        question.sandbox,
        question.client,
        "control",
        "allow" if answer.allowed else "deny",
        "approval_given" if answer.allowed else "approval_refused",
        question.rule,
        question.policy,
        question.host,
        question.port,
        question.method,
        question.path,
        labels=question.labels,
        detail=f"{detail}: {answer.reason}" if answer.reason else detail,
        actions=question.actions,
        caller=caller.name,
        approval=entry.id,
        answered_by=answer.by,
    )
