"""One account for each sandbox, and the scheduler that shares the event loop between them.

Whatever a sandbox causes runs as a step of its account, and is timed. Once the steps have used up
a turn of the loop, further steps wait in their accounts' queues, and their sockets are not read.
Each later turn serves the accounts that have used least (start-time fair queueing). An account
that has used less than the others skips the queue, so a quiet sandbox hardly waits at all.

The one sandbox of a gate has nobody to wait for, so its input and its tasks are not timed.

An account also lists the holders of its memory and descriptors, for `proxy.capacity`.
"""

import asyncio
import heapq
import types
from collections import deque
from collections.abc import Callable, Coroutine, Generator
from contextvars import ContextVar
from itertools import count
from time import perf_counter
from typing import Any, Protocol
from weakref import WeakValueDictionary

from gatekeeper.limits import KIB, MIB

SHARED_TURN = 0.001
LONE_TURN = 0.005  # No account skips the queue in a turn that has lasted longer than this.
CREDIT = 0.010  # An idle account saves up this many seconds, which is enough for a new connection.
_LONGEST_REST = 0.05
_SHARED_SECONDS = 10  # The loop counts as shared for this long after two sandboxes have used it.
# A step handles this much input. A peer chooses what its bytes cost, as with tiny frames.
_SHARED_PIECE, _LONE_PIECE, _UNSHARED_PIECE = 16 * KIB, 64 * KIB, MIB

type Step = Callable[[], object]  # It must not raise.


class Holder(Protocol):
    """A stream, a relay or a dial."""

    def memory(self) -> int:
        """Estimates the bytes that ending it would free."""

    def evict(self, error: Exception) -> None:
        """Ends it at once, and takes it out of its account."""


class Account:
    __slots__ = (
        *("__weakref__", "descriptors", "has_neighbours", "holders", "is_anonymous", "queue"),
        *("scheduler", "used"),
    )

    def __init__(self, scheduler: "Scheduler", has_neighbours: bool, is_anonymous: bool) -> None:
        self.scheduler = scheduler
        self.has_neighbours, self.is_anonymous = has_neighbours, is_anonymous
        self.used = 0.0  # These are seconds on the scheduler's virtual clock.
        self.queue: deque[Step | asyncio.Future[None]] = deque()
        self.holders: dict[Holder, int] = {}  # The value is its number of descriptors.
        self.descriptors = 0

    @property
    def account(self) -> "Account":
        """An account is its own `Payer`."""
        return self

    def hold(self, holder: Holder, descriptors: int) -> None:
        self.holders[holder] = descriptors
        self.descriptors += descriptors
        self.scheduler.descriptors += descriptors

    def release(self, holder: Holder) -> None:
        descriptors = self.holders.pop(holder, 0)
        self.descriptors -= descriptors
        self.scheduler.descriptors -= descriptors

    def must_wait(self) -> bool:
        scheduler = self.scheduler
        return scheduler.busy and (
            bool(self.queue) or self.used >= scheduler.clock or scheduler.turn > LONE_TURN
        )

    def piece_size(self) -> int:
        if not self.has_neighbours:
            return _UNSHARED_PIECE
        return _SHARED_PIECE if self.scheduler.is_shared else _LONE_PIECE

    def spend(self, seconds: float) -> None:
        """Charges for time on the event loop."""
        scheduler = self.scheduler
        self.used = (self.used if self.used > scheduler.floor else scheduler.floor) + seconds
        scheduler.turn += seconds
        if self is not scheduler.latest:
            scheduler.note_change(self)
        if scheduler.turn > scheduler.turn_limit and not scheduler.busy:
            scheduler.end_turn(self.used)

    def run(self, step: Step) -> None:
        """Takes the step now, or else in the account's turn."""
        if self.must_wait():
            self.enqueue(step)
        else:
            began = perf_counter()
            step()
            self.spend(perf_counter() - began)

    def run_soon(self, step: Step) -> None:
        asyncio.get_running_loop().call_soon(self.run, step)

    def enqueue(self, step: Step | asyncio.Future[None]) -> None:
        self.queue.append(step)
        if len(self.queue) == 1:
            self.scheduler.add(self)


class Scheduler:
    def __init__(self) -> None:
        # An account lasts for as long as anything refers to it, such as an open connection.
        self.accounts: WeakValueDictionary[object, Account] = WeakValueDictionary()
        self.descriptors = 0
        self.busy = False  # If true, the turn has been used up, or steps are waiting.
        self.turn = 0.0  # The steps have taken this long since the last round.
        self.turn_limit = LONE_TURN
        self.clock, self.floor = CREDIT, 0.0
        self.latest: Account | None = None
        self.on_round: Callable[[float], None] = lambda seconds: None
        self._latest_sandbox: Account | None = None
        self._shared_until = 0.0
        self._waiting: list[tuple[float, int, Account]] = []
        self._order = count()

    def account(self, owner: object, has_neighbours: bool = True) -> Account:
        """`owner` is a sandbox, or the address of a client that has not been identified."""
        account = self.accounts.get(owner)
        if account is None:
            account = self.accounts[owner] = Account(self, has_neighbours, isinstance(owner, str))
        return account

    @property
    def is_shared(self) -> bool:
        return perf_counter() < self._shared_until

    def note_change(self, account: Account) -> None:
        self.latest = account
        if not account.is_anonymous:
            if self._latest_sandbox not in (account, None):
                self._shared_until, self.turn_limit = perf_counter() + _SHARED_SECONDS, SHARED_TURN
            self._latest_sandbox = account

    def end_turn(self, used: float) -> None:
        """Nobody is waiting yet, so the account that has used up the turn owes nothing for it."""
        self._advance(used)
        self.busy = True
        asyncio.get_running_loop().call_soon(self._begin_round)

    def add(self, account: Account) -> None:
        heapq.heappush(self._waiting, (max(account.used, self.floor), next(self._order), account))
        if not self.busy:
            self.end_turn(account.used)

    def _advance(self, used: float) -> None:
        if used > self.clock:
            self.clock, self.floor = used, used - CREDIT

    def _begin_round(self) -> None:
        spent, self.turn = self.turn, 0.0
        shared = self.is_shared or (self.latest is not None and self.latest.is_anonymous)
        self.turn_limit = SHARED_TURN if shared else LONE_TURN
        loop = asyncio.get_running_loop()
        try:
            self.on_round(spent)
        finally:
            if not self._waiting:
                self.busy = False
            elif shared and spent > LONE_TURN:
                # A step cannot be interrupted, so a long one is followed by a pause of the same
                # length, in which the accounts that use little can finish their work.
                loop.call_later(min(spent, _LONGEST_REST), self._begin_round)
            else:
                try:
                    self._serve()
                finally:
                    loop.call_soon(self._begin_round)

    def _serve(self) -> None:
        waiting = self._waiting
        while waiting and self.turn < self.turn_limit:
            used, _, account = heapq.heappop(waiting)
            self._advance(used)
            step, began = account.queue[0], perf_counter()
            try:
                if not isinstance(step, asyncio.Future):
                    step()
                elif not step.done():
                    step.set_result(None)
                    return  # The task's step comes after this call, and its cost is not known.
            finally:
                account.spend(perf_counter() - began)
                account.queue.popleft()
                if account.queue:
                    self.add(account)


class Payer(Protocol):
    """Its account may change, as a connection's does when its client logs in."""

    @property
    def account(self) -> Account: ...


# This is the account of the task that is running, if `create_task` started it with one.
current_account: ContextVar[Account | None] = ContextVar("current_account", default=None)


def create_task[T](work: Coroutine[Any, Any, T], payer: Payer | None = None) -> asyncio.Task[T]:
    """Starts a task whose steps are those of `payer`'s account, or else of the present task's."""
    payer = payer or current_account.get()
    if payer is None or not payer.account.has_neighbours:
        return asyncio.create_task(work)

    async def run() -> T:
        return await _take_steps(work, payer)

    task = asyncio.create_task(run())
    task.add_done_callback(lambda _: work.close())  # It may be cancelled before it has begun.
    return task


@types.coroutine
def _take_steps[T](work: Coroutine[Any, Any, T], payer: Payer) -> Generator[Any, None, T]:
    """Drives `work` as `await` would, but times each step and waits for the account's turn."""
    awaited: list[object] = []
    error: BaseException | None = None
    while True:
        try:
            if awaited:
                yield awaited.pop()
            if (account := payer.account).must_wait():
                account.enqueue(turn := asyncio.get_running_loop().create_future())
                yield from turn
        except GeneratorExit:
            work.close()
            raise
        except BaseException as thrown:
            error = thrown
        current_account.set(payer.account)
        began = perf_counter()
        try:
            awaited.append(work.send(None) if error is None else work.throw(error))
        except StopIteration as stop:
            result: T = stop.value
            return result
        finally:
            error = None
            payer.account.spend(perf_counter() - began)
