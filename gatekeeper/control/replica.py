"""Keeps this replica's workers in step with the store, and knows how far the other replicas are."""

import asyncio
import math
import secrets
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from gatekeeper.control.deltas import DeltaPublisher
from gatekeeper.control.guard import Guard
from gatekeeper.control.records import StoreError
from gatekeeper.control.store import REMEMBER_SECONDS, RUNNING_SECONDS, Peer, Store

POLL_SECONDS = 0.2
BEAT_SECONDS = 0.5
# A replica that has not reported for this long is dead or cut off, and is not waited for.
SILENT_SECONDS = 3.0
SETTLE_SECONDS = 10.0
TIDY_SECONDS = 60.0


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    event.clear()


class Replica:
    def __init__(
        self,
        store: Store,
        publisher: DeltaPublisher,
        guard: Guard,
        trusted: Callable[[], list[str]],
        say: Callable[[str], None],
    ) -> None:
        self._store, self._publisher, self._guard = store, publisher, guard
        self._trusted, self._say = trusted, say
        self._id = secrets.token_hex(8)
        self._revision = 0  # This replica has read the store up to here.
        self._confirmed = 0  # Its workers have applied the changes up to here.
        self._read_at = -math.inf  # by the wall clock, which also counts a suspend
        self._lost = False
        # Each with the time by our own clock at which it last reported.
        self._peers: dict[str, tuple[Peer, float]] = {}
        self._wake, self._advanced, self._polled = (asyncio.Event() for _ in range(3))
        # Threads of our own: a flood of API calls must not delay a revocation.
        self._threads = ThreadPoolExecutor(4)

    async def _call[*A, T](self, function: Callable[[*A], T], *args: *A) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, function, *args)

    def _describe(self, revision: int) -> Peer:
        return Peer(self._id, revision, time.time(), self._guard.own, self._trusted())

    async def join(self) -> None:
        """Known to the others first: then each change is either read here or waits for us."""
        await self._call(self._store.join, self._describe(0))
        await self._read()

    async def run(self) -> None:
        loop = asyncio.get_running_loop()

        def hear(words: str) -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(self._hear, words)

        threading.Thread(target=self._store.database.listen, args=(hear,), daemon=True).start()
        await asyncio.gather(self._follow(), self._announce(), self._report(), self._tidy())

    async def leave(self) -> None:
        await asyncio.to_thread(self._threads.shutdown)  # a late report would bring us back
        with suppress(StoreError):
            await asyncio.to_thread(self._store.leave, self._id)

    async def settle(self, revision: int) -> None:
        """Returns once that change is in force on every worker of every replica."""
        self._wake.set()
        try:
            async with asyncio.timeout(SETTLE_SECONDS):
                while self._revision < revision or self._awaits_peer(revision):
                    await self._polled.wait()
                await self._publisher.confirmed()
        except TimeoutError:
            raise StoreError("the change is stored, but not yet in force everywhere") from None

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
                if not self._lost:
                    self._say(f"store lost: {error}")
                self._lost = True
            self._pulse()

    async def _read(self) -> None:
        # After a gap, the endings that we missed may be gone, or the database be another.
        afresh = self._lost or abs(time.time() - self._read_at) > REMEMBER_SECONDS / 10
        began = time.time()
        revision, delta, peers = await self._call(
            self._store.since, None if afresh else self._revision
        )
        self._note([peer for peer in peers if peer.id != self._id], delta.is_snapshot)
        delta.protected = self._guard.changes(self._store.database.addresses, peers)
        self._publisher.publish(delta)
        if revision != self._revision:
            self._advanced.set()
        if self._lost:
            self._say("store found again")
        self._revision, self._read_at, self._lost = revision, began, False

    def _note(self, peers: list[Peer], afresh: bool) -> None:
        now, before, self._peers = time.monotonic(), self._peers, {}
        for peer in peers:
            last, reported = before.get(peer.id, (None, -math.inf))
            if last is None:
                if peer.seen > time.time() - RUNNING_SECONDS or not afresh:
                    reported = now
            # After an outage, the others get time to find the store as well.
            elif peer.seen != last.seen or afresh:
                reported = now
            if last and not afresh:  # its announcements are ahead of its row
                peer = peer._replace(revision=max(peer.revision, last.revision))
            self._peers[peer.id] = peer, reported

    async def _announce(self) -> None:
        """Says how far our workers are. A replica that is behind reads; one that waits, stops."""
        while True:
            await self._advanced.wait()
            self._advanced.clear()
            revision = self._revision
            await self._publisher.confirmed()
            self._confirmed = revision
            if self._peers:
                await self._call(self._store.database.announce, f"{self._id} {revision}")

    def _hear(self, words: str) -> None:
        sender, _, number = words.partition(" ")
        if sender == self._id or not number.isdecimal():
            return
        if int(number) > self._revision:
            self._wake.set()
        if sender in self._peers:
            self._peers[sender] = (
                self._peers[sender][0]._replace(revision=int(number)),
                time.monotonic(),
            )
            self._pulse()

    def _pulse(self) -> None:
        self._polled.set()
        self._polled.clear()

    async def _report(self) -> None:
        while True:
            with suppress(StoreError):
                await self._call(self._store.report, self._describe(self._confirmed))
            await asyncio.sleep(BEAT_SECONDS)

    async def _tidy(self) -> None:
        """Workers end expired sandboxes by their own clocks. This only clears the rows away."""
        while True:
            await asyncio.sleep(TIDY_SECONDS)
            with suppress(StoreError):
                await self._call(self._store.tidy)
