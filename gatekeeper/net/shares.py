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
from collections import deque
from collections.abc import Callable, Coroutine, Generator
from contextvars import ContextVar
from itertools import count
from time import perf_counter
from typing import Any, Protocol
from weakref import WeakValueDictionary

from gatekeeper.limits import KIB, MIB

SHARED_TURN, LONE_TURN = 0.001, 0.010
_LONG_TURN = 0.005  # No account skips the queue in a turn that has lasted longer than this.
CREDIT = 0.010  # An idle account saves up this many seconds, which is enough for a new connection.
_LONGEST_REST = 0.05
_MOST_KEPT = 1024
_SHARED_SECONDS = 10  # The loop counts as shared for this long after two sandboxes have used it.
# A step handles this much input. A peer chooses what its bytes cost, as with tiny frames.
_SHARED_PIECE, _SLOW_PIECE, _WHOLE_READ = 16 * KIB, 64 * KIB, MIB
# A sandbox that is alone gets whole reads. After a slow step it gets pieces, for so many times as
# long as that step took, so slow steps can fill only a small part of the time.
_SLOW_STEP, _SLOW_FACTOR = 0.050, 200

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
        *("_slow_until", "scheduler", "used"),
    )

    def __init__(self, scheduler: "Scheduler", has_neighbours: bool, is_anonymous: bool) -> None:
        self.scheduler = scheduler
        self.has_neighbours, self.is_anonymous = has_neighbours, is_anonymous
        self.used = 0.0  # These are seconds on the scheduler's virtual clock.
        self.queue: deque[Step | asyncio.Future[None]] = deque()
        self.holders: dict[Holder, int] = {}  # The value is its number of descriptors.
        self.descriptors = 0
        self._slow_until = 0.0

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
            bool(self.queue) or self.used >= scheduler.clock or scheduler.turn > _LONG_TURN
        )

    @property
    def has_active_neighbours(self) -> bool:
        return self.has_neighbours and self.scheduler.is_shared

    def piece_size(self) -> int:
        if self.has_active_neighbours:
            return _SHARED_PIECE
        is_slow = self.has_neighbours and perf_counter() < self._slow_until
        return _SLOW_PIECE if is_slow else _WHOLE_READ

    def spend(self, seconds: float) -> None:
        """Charges for time on the event loop."""
        scheduler = self.scheduler
        if self is not scheduler.latest:
            scheduler.note_change(self)
        self.used += seconds
        scheduler.turn += seconds
        if scheduler.turn > scheduler.half_turn:
            if seconds > _SLOW_STEP:
                self._slow_until = perf_counter() + seconds * _SLOW_FACTOR
            if not scheduler.busy:
                scheduler.plan_round(self.used, busy=scheduler.turn > scheduler.turn_limit)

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
        self._limit_turn(LONE_TURN)
        self.clock, self.floor = CREDIT, 0.0
        self.latest: Account | None = None
        self.on_round: Callable[[float], None] = lambda seconds: None
        self._latest_sandbox: Account | None = None
        self._shared_until = 0.0
        self._round_is_planned = False
        self._waiting: list[tuple[float, int, Account]] = []
        self._order = count()
        # While steps wait, a sandbox must not shed its debt by closing all its connections.
        self._kept: deque[Account] = deque(maxlen=_MOST_KEPT)

    def account(self, owner: object, has_neighbours: bool = True) -> Account:
        """`owner` is a sandbox, or the address of a client that has not been identified."""
        account = self.accounts.get(owner)
        if account is None:
            account = self.accounts[owner] = Account(self, has_neighbours, isinstance(owner, str))
            if self.busy and not account.is_anonymous:
                self._kept.append(account)
        return account

    @property
    def is_shared(self) -> bool:
        return perf_counter() < self._shared_until

    def note_change(self, account: Account) -> None:
        self.latest, account.used = account, max(account.used, self.floor)
        if not account.is_anonymous:
            if self._latest_sandbox not in (account, None):
                self.begin_sharing()
            self._latest_sandbox = account

    def begin_sharing(self) -> None:
        self._shared_until = perf_counter() + _SHARED_SECONDS
        self._limit_turn(SHARED_TURN)

    def _limit_turn(self, seconds: float) -> None:
        self.turn_limit, self.half_turn = seconds, seconds / 2

    def plan_round(self, used: float, busy: bool) -> None:
        """Nobody is waiting yet, so the account that has used the turn owes nothing for it.

        A round is planned halfway through a turn. If the loop gets to it in time, no step waits.
        """
        self._advance(used)
        self.busy = busy
        if not self._round_is_planned:
            self._round_is_planned = True
            asyncio.get_running_loop().call_soon(self._begin_round)

    def add(self, account: Account) -> None:
        heapq.heappush(self._waiting, (max(account.used, self.floor), next(self._order), account))
        if not self.busy:
            self.plan_round(account.used, busy=True)

    def _advance(self, used: float) -> None:
        if used > self.clock:
            self.clock, self.floor = used, used - CREDIT

    def _begin_round(self, has_rested: bool = False) -> None:
        spent, self.turn = self.turn, 0.0
        shared = self.is_shared or (self.latest is not None and self.latest.is_anonymous)
        self._limit_turn(SHARED_TURN if shared else LONE_TURN)
        loop = asyncio.get_running_loop()
        try:
            self.on_round(spent)
        finally:
            if not self._waiting:
                self.busy = self._round_is_planned = False
                self._kept.clear()
            elif shared and spent > _LONG_TURN and not has_rested:
                # A step cannot be interrupted, so a long one is followed by a pause of the same
                # length, in which the accounts that use little can finish their work. No
                # second pause follows, or they could keep the queues waiting for ever.
                loop.call_later(min(spent, _LONGEST_REST), self._begin_round, True)
            else:
                try:
                    self._serve()
                finally:
                    self.busy = bool(self._waiting) or self.turn > self.turn_limit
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
    return asyncio.create_task(_Steps(work, payer))


class _Steps[T](Coroutine[Any, Any, T]):
    """Passes a task's steps on to `work`, but times each and waits for the account's turn."""

    __slots__ = ("_has_waited", "_payer", "_work")

    def __init__(self, work: Coroutine[Any, Any, T], payer: Payer) -> None:
        self._work, self._payer, self._has_waited = work, payer, False

    def send(self, value: None) -> Any:
        account = self._payer.account
        if account.scheduler.busy and not self._has_waited and account.must_wait():
            self._has_waited = True
            account.enqueue(turn := asyncio.get_running_loop().create_future())
            return next(turn.__await__())  # This is what `await turn` gives the task.
        return self._take(account, self._work.send, None)

    def throw(self, error: Any, *_: Any) -> Any:
        try:
            return self._take(self._payer.account, self._work.throw, error)
        finally:
            del error  # Its traceback has this frame, so that would be a reference cycle.

    def _take(self, account: Account, step: Callable[[Any], Any], argument: object) -> Any:
        self._has_waited = False
        if current_account.get() is not account:
            current_account.set(account)
        began = perf_counter()
        try:
            return step(argument)
        finally:
            del argument  # It may be an error, and would form the same cycle as in `throw`.
            self._payer.account.spend(perf_counter() - began)

    def close(self) -> None:
        self._work.close()

    def __await__(self) -> Generator[Any, None, T]:
        raise TypeError("only its task drives it")
