"""Keeps this replica's workers in step with the store, and knows how far the other replicas are."""

import asyncio
import math
import secrets
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from gatekeeper.control.deltas import DeltaPublisher
from gatekeeper.control.metrics import ControlMetrics
from gatekeeper.control.protected import ProtectedAddresses
from gatekeeper.control.records import StateDelta, StoreError
from gatekeeper.control.store import REMEMBER_SECONDS, RUNNING_SECONDS, ReplicaInfo, Store

POLL_SECONDS = 0.2
HEARTBEAT_SECONDS = 0.5
# A replica that has not reported for this long is dead or cut off. Nobody can tell which.
SILENT_SECONDS = 3.0
CONFIRM_SECONDS = 10.0
PURGE_SECONDS = 60.0
STORE_SECONDS = 15.0


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    event.clear()


def _name(replica: ReplicaInfo) -> str:
    return replica.id.partition("/")[0]


class Replica:
    def __init__(
        self,
        store: Store,
        publisher: DeltaPublisher,
        protected: ProtectedAddresses,
        trusted: Callable[[], list[str]],
        say: Callable[[str], None],
        metrics: ControlMetrics,
        name: str,
        grace: float,
    ) -> None:
        self._store, self._publisher, self._protected = store, publisher, protected
        self._trusted, self._say, self._metrics = trusted, say, metrics
        # It gets each read's revision and delta, before the other replicas are told of them.
        self.after_read: Callable[[int, StateDelta], Awaitable[None]] | None = None
        self._id, self._grace = f"{name}/{secrets.token_hex(8)}", grace
        self._revision = 0  # This replica has read the store up to here.
        self._confirmed = 0  # Its workers have applied the changes up to here.
        self._last_read = -math.inf  # This is by the wall clock, which also counts a suspend.
        self._store_lost = False
        # Each replica comes with the time, by our own clock, at which it last reported.
        self._peers: dict[str, tuple[ReplicaInfo, float]] = {}
        self._wake, self._advanced, self._polled = (asyncio.Event() for _ in range(3))
        # The pool is separate, so that a flood of API calls cannot delay a revocation.
        self._threads = ThreadPoolExecutor(4)

    async def call[*A, T](self, function: Callable[[*A], T], *args: *A) -> T:
        call = asyncio.get_running_loop().run_in_executor(self._threads, function, *args)
        try:
            return await asyncio.wait_for(call, STORE_SECONDS)
        except TimeoutError:
            raise StoreError(f"the store has not answered for {STORE_SECONDS:g} s") from None

    def _describe(self, revision: int) -> ReplicaInfo:
        now = self._store.now()
        return ReplicaInfo(
            self._id, revision, now, self._protected.own, self._trusted(), self._grace
        )

    async def join(self) -> None:
        """Register before the first read, so that each change is read here or waits for us."""
        await self.call(self._store.join, self._describe(0))
        await self._read()

    async def run(self) -> None:
        loop = asyncio.get_running_loop()

        def on_notification(payload: str) -> None:
            with suppress(RuntimeError):  # The loop may have closed.
                loop.call_soon_threadsafe(self._on_notification, payload)

        threading.Thread(
            target=self._store.database.listen, args=(on_notification,), daemon=True
        ).start()
        await asyncio.gather(
            self._follow(), self._notify_peers(), self._send_heartbeats(), self._purge()
        )

    async def leave(self) -> None:
        # A late heartbeat would register this replica again.
        await asyncio.to_thread(self._threads.shutdown)
        with suppress(StoreError):
            await asyncio.to_thread(self._store.leave, self._id)

    def read_soon(self) -> None:
        """Passes on a change that nobody waits for."""
        self._wake.set()

    async def wait_in_force(self, revision: int) -> None:
        """Returns once that change is in force on every worker of every replica."""
        self._wake.set()
        try:
            async with asyncio.timeout(CONFIRM_SECONDS):
                while self._revision < revision or self._awaits_peer(revision):
                    await self._polled.wait()
                await self._publisher.confirmed()
        except TimeoutError:
            raise StoreError("the change is stored, but not yet in force everywhere") from None

    async def wait_ended(self, revision: int) -> None:
        """Like `wait_in_force`, for a change that takes something away.

        A replica that is cut off goes on serving what it knows, so it leaves this unconfirmed.
        """
        await self.wait_in_force(revision)
        for peer, _ in self._peers.values():
            grace = peer.grace or self._grace
            left = peer.seen + SILENT_SECONDS + grace - self._store.now()
            if peer.revision < revision and left > 0 and not self._is_replaced(peer):
                raise StoreError(
                    f"the change is stored, but not yet in force on the replica {_name(peer)}, "
                    f"which has died or lost the store. Repeat the call in {math.ceil(left)} s."
                )

    def _is_replaced(self, silent: ReplicaInfo) -> bool:
        """After a restart, a later control process has the same machine and listeners."""
        others = (self._describe(0), *(peer for peer, _ in self._peers.values()))
        return any(
            (_name(each), each.listeners) == (_name(silent), silent.listeners)
            and each.seen > silent.seen
            for each in others
        )

    def _awaits_peer(self, revision: int) -> bool:
        recently = time.monotonic() - SILENT_SECONDS
        return any(
            peer.revision < revision and reported > recently
            for peer, reported in self._peers.values()
        )

    async def _follow(self) -> None:
        while True:
            await _wait(self._wake, POLL_SECONDS)
            try:
                await self._read()
            except StoreError as error:
                if not self._store_lost:
                    self._say(f"store lost: {error}")
                self._store_lost = True
                self._metrics.store_failed()
            self._wake_waiters()

    async def _read(self) -> None:
        # After a gap, the endings that we missed may be gone, or it may be another database.
        read_all = self._store_lost or abs(time.time() - self._last_read) > REMEMBER_SECONDS / 10
        began = time.time()
        revision, delta, peers = await self.call(
            self._store.since, None if read_all else self._revision
        )
        self._note_peers([peer for peer in peers if peer.id != self._id], delta.is_snapshot)
        delta.protected = self._protected.changes(self._store.database.addresses, peers)
        self._publisher.publish(delta)
        recently = time.monotonic() - SILENT_SECONDS
        self._metrics.store_read(delta, 1 + sum(at > recently for _, at in self._peers.values()))
        if self.after_read:
            await self.after_read(revision, delta)
        if revision != self._revision:
            self._advanced.set()
        if self._store_lost:
            self._say("store found again")
        self._revision, self._last_read, self._store_lost = revision, began, False

    def _note_peers(self, peers: list[ReplicaInfo], read_all: bool) -> None:
        now, before, self._peers = time.monotonic(), self._peers, {}
        for peer in peers:
            last, reported = before.get(peer.id, (None, -math.inf))
            if last is None:
                if peer.seen > self._store.now() - RUNNING_SECONDS or not read_all:
                    reported = now
            # After an outage, the others get time to find the store as well.
            elif peer.seen != last.seen or read_all:
                reported = now
            if last and not read_all:  # Its notifications can be ahead of its row.
                peer = peer._replace(revision=max(peer.revision, last.revision))
            self._peers[peer.id] = peer, reported

    async def _notify_peers(self) -> None:
        """Tell the other replicas which revision our workers have applied.

        A replica that is behind then reads the store, and one that was waiting for us stops
        waiting.
        """
        while True:
            await self._advanced.wait()
            self._advanced.clear()
            revision = self._revision
            await self._publisher.confirmed()
            self._confirmed = revision
            if self._peers:
                with suppress(StoreError):
                    await self.call(self._store.database.notify, f"{self._id} {revision}")

    def _on_notification(self, payload: str) -> None:
        sender, _, number = payload.rpartition(" ")
        if sender == self._id or not number.isdecimal():
            return
        if int(number) > self._revision:
            self._wake.set()
        if sender in self._peers:
            self._peers[sender] = (
                self._peers[sender][0]._replace(revision=int(number)),
                time.monotonic(),
            )
            self._wake_waiters()

    def _wake_waiters(self) -> None:
        self._polled.set()
        self._polled.clear()

    async def _send_heartbeats(self) -> None:
        while True:
            with suppress(StoreError):
                await self.call(self._store.heartbeat, self._describe(self._confirmed))
            await asyncio.sleep(HEARTBEAT_SECONDS)

    async def _purge(self) -> None:
        """Delete old rows. Workers end expired sandboxes themselves."""
        while True:
            await asyncio.sleep(PURGE_SECONDS)
            with suppress(StoreError):
                await self.call(self._store.purge)
