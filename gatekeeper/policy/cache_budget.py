"""One bound in bytes for all of a process's caches whose keys a sandbox can choose.

A cache is charged when it misses, so a hit costs nothing. When the budget is used up, the largest
caches are emptied. An entry that is replaced stays charged, which only makes that come sooner.
"""

from collections.abc import Callable
from operator import attrgetter
from weakref import ref

BUDGET_BYTES = 32 * 2**20


class CacheShare:
    """The bytes in the caches of one owner, such as a policy. It goes when its owner does."""

    __slots__ = ("__weakref__", "_clear", "size")

    def __init__(self, clear: Callable[[], None]) -> None:
        self._clear = clear
        self.size = 0

    def charge(self, size: int) -> None:
        """Takes the estimated size of an entry that is about to be added."""
        if _budget.used > BUDGET_BYTES:
            _budget.make_room()
        if not self.size:
            _budget.shares.add(ref(self, _budget.shares.discard))
        self.size += size
        _budget.used += size

    def clear(self) -> None:
        self.size = 0
        self._clear()


class _Budget:
    def __init__(self) -> None:
        # Parser threads charge too, and unlike a WeakSet this can be copied in one step.
        self.shares: set[ref[CacheShare]] = set()
        self.used = 0  # Until the next count, it includes what has been freed.

    def make_room(self) -> None:
        """Frees a quarter, so that counting is rare."""
        shares = [share for each in self.shares.copy() if (share := each())]
        shares.sort(key=attrgetter("size"))
        self.used = sum(share.size for share in shares)
        while shares and self.used > BUDGET_BYTES * 3 // 4:
            self.used -= shares[-1].size
            shares.pop().clear()


_budget = _Budget()
