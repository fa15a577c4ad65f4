"""Decides whether the gate takes new traffic, and which connection is closed when it is full."""

from itertools import chain, takewhile
from time import monotonic
from typing import Protocol

from gatekeeper.audit.recorder import Recorder
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.limits import Limits
from gatekeeper.net.descriptors import in_reserve
from gatekeeper.quota import Meter
from gatekeeper.reasons import Reason

_STALLED_SECONDS = 1.0
_MAX_LINGERING = 16


class Evictable(Protocol):
    def evict(self) -> None:
        """Closes the connection at once, to make room for another."""


class ConnectionSlot:
    """Counts one client connection against the gate's limit, and against its sandbox's quota."""

    __slots__ = ("_meter", "_metrics")

    def __init__(self, recorder: Recorder) -> None:
        self._metrics = recorder.metrics
        self._metrics.connections += 1
        self._meter: Meter | None = None

    def claim(self, meter: Meter | None) -> None:
        if meter is not None and meter is not self._meter:
            meter.connect()
            if self._meter is not None:
                self._meter.disconnect()
            self._meter = meter

    def release(self, aborted: bool) -> None:
        self._metrics.connections -= 1
        if self._meter is not None:
            self._meter.disconnect()


class Admission:
    __slots__ = ("_limits", "_recorder", "anonymous", "draining", "handshaking", "unavailable")

    def __init__(self, limits: Limits, recorder: Recorder) -> None:
        self._limits = limits
        self._recorder = recorder
        self.draining = False
        self.unavailable: Reason | None = None  # If set, all new traffic is refused for it.
        # These connections may be evicted. Both dictionaries have the oldest first.
        self.anonymous: dict[Evictable, None] = {}  # They count against no sandbox yet.
        self.handshaking: dict[Evictable, float] = {}  # The value is when it was accepted.

    @property
    def connections(self) -> int:
        return self._recorder.metrics.connections

    @property
    def may_linger(self) -> bool:
        """A refused connection that lingers takes a descriptor, which others need for dialling."""
        return self.connections <= self._limits.connections + _MAX_LINGERING

    def require_ready(self) -> None:
        if self.unavailable:
            raise Refusal(self.unavailable)
        if not self._recorder.healthy:
            raise Refusal(Reason.AUDIT_UNAVAILABLE)

    def admit(self, connection: Evictable, descriptor: int, anonymous: bool) -> bool:
        """Says whether there is room for a new connection, which already has its slot."""
        if in_reserve(descriptor):
            self._evict_one()  # This frees a descriptor for the next connection.
            return False
        if self.connections > self._limits.connections and not self._evict_one():
            return False
        self.handshaking[connection] = monotonic()
        if anonymous:
            self.anonymous[connection] = None
        return True

    def forget(self, connection: Evictable) -> None:
        self.anonymous.pop(connection, None)
        self.handshaking.pop(connection, None)

    def _evict_one(self) -> bool:
        """Closes the oldest anonymous or stalled connection, so that these lock nobody out."""
        accepted, long_ago = self.handshaking, monotonic() - _STALLED_SECONDS
        stalled = takewhile(lambda connection: accepted[connection] < long_ago, accepted)
        if oldest := next(chain(self.anonymous, stalled), None):
            oldest.evict()
        return oldest is not None
