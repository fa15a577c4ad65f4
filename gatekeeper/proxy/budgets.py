"""Bounds the bytes that the gate holds in memory on behalf of sandboxes."""

from gatekeeper.exchange.refusal import Refusal
from gatekeeper.identity import Sandbox
from gatekeeper.net.stream import Stream
from gatekeeper.reasons import Reason


class MemoryBudget:
    __slots__ = ("_by_sandbox", "_limit", "total")

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._by_sandbox: dict[Sandbox | None, int] = {}
        self.total = 0

    def charge(self, sandbox: Sandbox | None, growth: int) -> None:
        """Counts bytes that are now held, or gives them back if `growth` is negative."""
        own = self._by_sandbox.get(sandbox, 0) + growth
        free = self._limit - self.total - growth
        # On a gateway, one sandbox can use at most half of the memory that the others have left.
        if growth > 0 and free < (own if sandbox and sandbox.meter else 0):
            raise Refusal(Reason.OVERLOADED)
        self.total += growth
        if own:
            self._by_sandbox[sandbox] = own
        else:
            self._by_sandbox.pop(sandbox, None)

    def close_and_charge(self, stream: Stream, linger: bool) -> None:
        """Closes a stream to an origin, and counts its unsent bytes until they are gone."""
        if not stream.closed:
            stream.close(linger=linger)
            if size := stream.unsent():
                self.total += size
                stream.on_lost = lambda _: self._refund(size)

    def _refund(self, size: int) -> None:
        self.total -= size
