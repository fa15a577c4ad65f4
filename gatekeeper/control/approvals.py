"""A gateway's approval queue. Its entries are in the store, so that every replica can answer.

The table has a row for each sandbox that has entries, and one that lists who is watching. Each
replica keeps a copy, which `refresh` updates. A change is first tried on that copy, so a question
that is repeated, or that a lasting answer covers, costs the store nothing.
"""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from copy import deepcopy
from typing import Any

import msgspec
from sqlalchemy import delete, insert, select

from gatekeeper.approvals.entries import Entry
from gatekeeper.approvals.messages import Answered, Outcome, Submission, Withdrawal
from gatekeeper.approvals.queue import ApprovalQueue, Labels, has_labels
from gatekeeper.control.records import StateDelta, StoreError
from gatekeeper.control.replica import Replica
from gatekeeper.control.store import Store
from gatekeeper.control.tables import approvals, sandboxes

_WATCHERS = "watchers"  # This is a key that no uid equals.
_WATCH_SECONDS = 30  # A replica that has not renewed its watchers for this long has none.
_STORE_SECONDS = 10
_IS_LIVE = (approvals.c.key == _WATCHERS) | approvals.c.key.in_(select(sandboxes.c.uid))


class _Watcher(msgspec.Struct):
    replica: str
    labels: dict[str, str]
    until: float


class StoredQueue(ApprovalQueue):
    def __init__(
        self,
        store: Store,
        replica: Replica,
        tell_workers: Callable[[Answered], Awaitable[object]],
        on_new: Callable[[Entry], None] | None,
    ) -> None:
        super().__init__(tell_workers, on_new)
        self._store, self._replica, self._name = store, replica, os.urandom(8).hex()
        self._all_watchers: list[_Watcher] = []
        self._revisions: dict[str, int] = {}  # The copy of each row is as of this revision.
        self._read_up_to = self._written = -1
        self._writing, self._watchers_changed = asyncio.Lock(), asyncio.Event()
        self._waking: set[asyncio.Future[object]] = set()

    def now(self) -> float:
        return self._store.now()

    async def handle(self, message: Submission | Withdrawal) -> Outcome | None:
        """While the store is lost it returns None, and the worker submits again."""
        with suppress(StoreError):
            return await super().handle(message)
        return None

    async def refresh(self, revision: int, delta: StateDelta) -> None:
        """Follows a read of the store that has reached `revision`. Raises StoreError."""
        if revision == self._read_up_to and not delta.is_snapshot:
            return
        since = -1 if delta.is_snapshot else self._read_up_to
        rows = await self._replica.call(self._read, since)
        gone = [*self._revisions] if delta.is_snapshot else delta.ended
        for key in gone:
            self._entries.pop(key, None)
            self._revisions.pop(key, None)
        for key, changed_at, data in rows:
            self._keep(key, changed_at, self._decode(key, data))
        self._read_up_to, self.version = revision, self.version + bool(gone)

    async def keep_watching(self) -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._watchers_changed.wait(), _WATCH_SECONDS / 3)
            if self._watchers or self._watchers_changed.is_set():
                self._watchers_changed.clear()
                with suppress(StoreError):
                    await self._store_watchers()

    async def _change[T](self, uid: str, change: Callable[[list[Entry]], T]) -> T:
        trial = deepcopy(before := self._entries.get(uid, []))
        result = change(trial)
        return result if trial == before else await self._write(uid, change)

    async def spread(self, answered: Entry) -> None:
        # A denial may withdraw an approval, which a replica that is cut off would still honour.
        replica, allowed = self._replica, answered.answer and answered.answer.allowed
        await (replica.wait_in_force if allowed else replica.wait_ended)(self._written)
        if self._waking:
            await asyncio.wait(self._waking)

    def _is_watched(self, labels: Labels | None) -> bool:
        others = (each for each in self._all_watchers if each.replica != self._name)
        return super()._is_watched(labels) or any(
            each.until > self.now() and has_labels(labels, each.labels) for each in others
        )

    async def _watcher_came(self) -> None:
        with suppress(StoreError):  # Events are worth seeing without the store, too.
            await self._store_watchers()
            await self._replica.wait_in_force(self._written)

    def _watcher_left(self) -> None:
        self._watchers_changed.set()

    async def _store_watchers(self) -> None:
        def replace_own(watchers: list[_Watcher]) -> None:
            now, own = self.now(), list(self._watchers)
            watchers[:] = [w for w in watchers if w.replica != self._name and w.until > now]
            watchers += (_Watcher(self._name, dict(each), now + _WATCH_SECONDS) for each in own)

        await self._write(_WATCHERS, replace_own)

    async def _write[T](self, key: str, change: Callable[[list[Any]], T]) -> T:
        # One write runs at a time, so that questions cannot crowd out a revocation.
        try:
            async with asyncio.timeout(_STORE_SECONDS), self._writing:
                revision, items, result = await asyncio.to_thread(self._transact, key, change)
        except TimeoutError:
            raise StoreError("the store does not answer; a change may still be made") from None
        self._written = revision
        self._keep(key, revision, items)
        self._replica.read_soon()
        return result

    def _keep(self, key: str, revision: int, items: list[Any]) -> None:
        if revision <= self._revisions.get(key, -1):
            return
        self._revisions[key] = revision
        if key == _WATCHERS:
            self._all_watchers = items
            return
        before = {e.id: e.answer for e in self._entries.get(key, ()) if e.answer}
        self._entries[key], self.version = items, self.version + 1
        if answered := [e.id for e in items if e.answer and e.answer != before.get(e.id)]:
            # Only a withdrawal replaces an answer.
            news = Answered((key,), tuple(before.keys() & answered))
            self._waking.add(waking := asyncio.ensure_future(self._tell_workers(news)))
            waking.add_done_callback(self._waking.discard)

    # These block.

    def _transact[T](self, key: str, change: Callable[[list[Any]], T]) -> tuple[int, list[Any], T]:
        with self._store.change() as transaction:
            execute, this_row = transaction.connection.execute, approvals.c.key == key
            stored = execute(select(approvals.c.data).where(this_row)).scalar()
            result = change(items := self._decode(key, stored or b""))
            execute(delete(approvals).where(this_row | ~_IS_LIVE))
            # A query may hold a token, so the row is encrypted as handed-over values are.
            data = self._store.key.seal(f"approvals {key}", {"": msgspec.json.encode(items)})
            execute(insert(approvals), {"key": key, "revision": transaction.revision, "data": data})
        return transaction.revision, items, result

    def _read(self, since: int) -> list[Any]:
        with self._store.database.connect(quick=True) as connection:
            changed = select(approvals).where(approvals.c.revision > since, _IS_LIVE)
            return list(connection.execute(changed))

    def _decode(self, key: str, data: bytes) -> list[Any]:
        text = self._store.key.unseal(f"approvals {key}", data).get("", b"[]")
        return msgspec.json.decode(text, type=list[_Watcher] if key == _WATCHERS else list[Entry])
