"""Shares out a worker's memory and descriptors, by one rule.

A sandbox may take all that is free. When nothing is, the sandbox that holds most gives way. A gate
that serves one sandbox has nobody to share with, so only its other limits apply.
"""

from functools import partial
from time import perf_counter

from gatekeeper.exchange.refusal import Refusal
from gatekeeper.limits import MIB, Limits
from gatekeeper.net.descriptors import room_for_traffic
from gatekeeper.net.shares import Account, Holder, Scheduler
from gatekeeper.proxy.budgets import MemoryBudget
from gatekeeper.reasons import Reason

_FASTEST_GROWTH = 2048 * MIB  # No second of work can buffer more bytes than this.
_WORK_PER_COUNT = 10  # Counting may take at most a tenth as long as the work between two counts.


def _high_water(limit: int) -> int:
    """Leaves some free for clients that are not known yet, and so that evictions come in bulk."""
    return limit - limit // 8


class Capacity:
    """Memory is counted now and then, because a charge for each write would slow every request."""

    def __init__(self, scheduler: Scheduler, limits: Limits, budget: MemoryBudget) -> None:
        self._budget = budget
        self._scheduler = scheduler
        # Held bodies count here too, and must fit if their own limit has been raised.
        self._memory = max(limits.memory_bytes, limits.held_total_bytes * 5 // 4)
        self._connections = _high_water(limits.connections)
        self._descriptors = _high_water(room_for_traffic())
        self._seconds_to_count = 0.0
        self._to_evict: set[Holder] = set()
        scheduler.on_round = self._note_work

    def _note_work(self, seconds: float) -> None:
        self._seconds_to_count -= seconds
        if self._seconds_to_count <= 0:
            began = perf_counter()
            free = self.reclaim_memory()
            took = perf_counter() - began
            self._scheduler.turn += took  # After a long count, quiet sandboxes go first.
            self._seconds_to_count = max(free / _FASTEST_GROWTH, took * _WORK_PER_COUNT)

    def reclaim_memory(self) -> int:
        """Ends the largest connections of the largest accounts if need be. Returns what is free."""
        sizes = {
            account: {each: each.memory() for each in account.holders if each not in self._to_evict}
            for account in list(self._scheduler.accounts.values())
            if account.has_neighbours
        }
        totals = {account: sum(own.values()) for account, own in sizes.items()}
        # One body is parsed at a time, and that may take a copy of it.
        total = sum(totals.values()) + min(self._budget.largest_body(), self._memory // 2)
        if total > self._memory:
            ranked = {each: sorted(own, key=own.__getitem__) for each, own in sizes.items()}
            while total > _high_water(self._memory):
                account = max(totals, key=totals.__getitem__)
                holder = ranked[account].pop()
                totals[account] -= sizes[account][holder]
                total -= sizes[account][holder]
                self._to_evict.add(holder)
                # Ending a hundred streams takes time too, so it is the account's next step.
                account.enqueue(partial(self._evict, account, holder))
                account.queue.rotate()
        return self._memory - total

    def _evict(self, account: Account, holder: Holder) -> None:
        self._to_evict.discard(holder)
        if holder in account.holders:
            holder.evict(Refusal(Reason.OVERLOADED, "this sandbox holds the most memory"))

    def require_descriptor(self, account: Account, connections: int = 0) -> None:
        """Makes room for a connection or a dial, or refuses it. `connections` counts clients."""
        scheduler = self._scheduler
        is_full = scheduler.descriptors > self._descriptors or connections > self._connections
        if not (is_full and account.has_neighbours):
            return
        refusal = Refusal(Reason.TOO_MANY_CONNECTIONS, "this sandbox holds more than its share")
        largest = max(scheduler.accounts.values(), key=lambda each: each.descriptors)
        # Without the margin, sandboxes of about one size would end each other's connections.
        if largest.descriptors <= 2 * account.descriptors + 1:
            raise refusal
        next(each for each, held in reversed(largest.holders.items()) if held).evict(refusal)
