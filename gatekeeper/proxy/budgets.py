"""Bounds the bodies that the gate holds whole on behalf of sandboxes."""

from typing import Protocol

from gatekeeper.exchange.refusal import Refusal
from gatekeeper.identity import SandboxIdentity
from gatekeeper.reasons import Reason


class BodyHolder(Protocol):
    def stop(self, refusal: Refusal) -> None:
        """Ends it, and gives back all that it has been charged."""


class MemoryBudget:
    """A body grows by steps that can be refused, so it is charged before it is kept."""

    __slots__ = ("_by_holder", "_by_sandbox", "_limit", "total")

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._by_sandbox: dict[SandboxIdentity, int] = {}
        self._by_holder: dict[BodyHolder, tuple[SandboxIdentity, int]] = {}
        self.total = 0

    def charge(self, sandbox: SandboxIdentity, holder: BodyHolder, growth: int) -> None:
        """Counts bytes that are now held, or gives them back if `growth` is negative."""
        if growth > 0:
            own = self._by_sandbox.get(sandbox, 0) + growth
            # On a gateway, one sandbox can use at most half of what the others have left.
            while self._limit - self.total - growth < (own if sandbox.meter else 0):
                self._evict_for(own)
        self.add(sandbox, holder, growth)

    def add(self, sandbox: SandboxIdentity, holder: BodyHolder, growth: int) -> None:
        """Counts bytes that can no longer be refused."""
        self.total += growth
        if own := self._by_sandbox.pop(sandbox, 0) + growth:
            self._by_sandbox[sandbox] = own
        if size := self.held_by(holder) + growth:
            self._by_holder[holder] = sandbox, size
        else:
            self._by_holder.pop(holder, None)

    def held_by(self, holder: BodyHolder) -> int:
        entry = self._by_holder.get(holder)
        return entry[1] if entry else 0

    def largest_body(self) -> int:
        return max((size for _, size in self._by_holder.values()), default=0)

    def _evict_for(self, own: int) -> None:
        """Ends the largest body of the largest sandbox, if that holds over twice `own`."""
        largest = max(self._by_sandbox, key=self._by_sandbox.__getitem__, default=None)
        before = self.total
        if largest is not None and self._by_sandbox[largest] > 2 * own:
            holders = (each for each, entry in self._by_holder.items() if entry[0] is largest)
            refusal = Refusal(Reason.OVERLOADED, "this sandbox holds the most memory")
            max(holders, key=self.held_by).stop(refusal)
        if self.total == before:
            raise Refusal(Reason.OVERLOADED)
