"""Sends a signed notice of each new entry to `--approval-webhook`."""

import asyncio
import hmac
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial

import msgspec

from gatekeeper.approvals.entries import Entry
from gatekeeper.audit.privacy import PathFilter
from gatekeeper.broker.service_client import ServiceClient
from gatekeeper.broker.sources import Unavailable
from gatekeeper.operator_output import say

_BACKLOG = 200
_SECONDS = 5

type InThread = Callable[[Callable[[], None]], Awaitable[None]]


class Webhook:
    """It sends one notice at a time, and never holds up a request.

    Sandboxes take turns. When the backlog is full, the one that has most loses its oldest notice.
    """

    def __init__(
        self,
        url: str,
        key: bytes,
        client: ServiceClient,
        omit_paths: PathFilter | None,
        in_thread: InThread = asyncio.to_thread,
    ) -> None:
        self._url, self._key, self._client = url, key, client
        self._omit_paths, self._in_thread = omit_paths, in_thread
        self._backlog: dict[str, deque[bytes]] = {}  # The first uid has the next turn.
        self._sending: asyncio.Task[None] | None = None
        self._last_problem: str | None = None

    def notify(self, entry: Entry) -> None:
        """A notice leaves the machine, so it holds no more than the audit log would."""
        notice = entry.shown(entry.time)
        del notice["url"], notice["fix"]
        if omitted := self._omit_paths:
            notice["actions"] = [*map(omitted.action, notice["actions"])]
            notice["path"] = None if omitted.hides(notice["host"]) else notice["path"]
        self._backlog.setdefault(entry.question.uid, deque()).append(msgspec.json.encode(notice))
        if sum(map(len, self._backlog.values())) > _BACKLOG:
            self._take(max(self._backlog, key=lambda uid: len(self._backlog[uid])))
        if self._sending is None or self._sending.done():
            self._sending = asyncio.create_task(self._send_all())

    async def _send_all(self) -> None:
        while self._backlog:
            uid = next(iter(self._backlog))
            await self._in_thread(partial(self._send, self._take(uid)))
            if uid in self._backlog:
                self._backlog[uid] = self._backlog.pop(uid)

    def _take(self, uid: str) -> bytes:
        notice = self._backlog[uid].popleft()
        if not self._backlog[uid]:
            del self._backlog[uid]
        return notice

    def _send(self, body: bytes) -> None:
        signature = "sha256=" + hmac.new(self._key, body, "sha256").hexdigest()
        headers = {"Content-Type": "application/json", "X-Gatekeeper-Signature": signature}
        try:
            status = self._client.send("POST", self._url, headers, body, _SECONDS).status
            problem = f"it answered with {status}" if status >= 300 else None
        except Unavailable as error:
            problem = str(error)
        if problem and problem != self._last_problem:
            say(f"--approval-webhook did not get a notice: {problem}")
        self._last_problem = problem
