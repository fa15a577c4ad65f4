"""What the connections of one process share, and the watch that is kept over them."""

import asyncio
import errno
import math
import time
import traceback
from collections.abc import Callable, Coroutine, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from gatekeeper.audit.event import Event, new_event_id
from gatekeeper.audit.recorder import Recorder
from gatekeeper.broker.store import SecretStore
from gatekeeper.console import say
from gatekeeper.exchange import caches
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.identity import Sandbox
from gatekeeper.limits import Limits
from gatekeeper.net.dialler import Dialler
from gatekeeper.net.stream import Stream, abort_unsent
from gatekeeper.net.tls import Leaves, OriginTls
from gatekeeper.policy import Site
from gatekeeper.quota import Exceeded, Meter
from gatekeeper.reasons import Reason

if TYPE_CHECKING:
    from gatekeeper.exchange.client_info import ClientInfo
    from gatekeeper.exchange.message import RequestHead
    from gatekeeper.proxy.accept import ClientConnection
    from gatekeeper.proxy.pool import UpstreamPool
    from gatekeeper.proxy.sides import ClientSide, RequestSink

NEVER = math.inf
MOVED = -math.inf  # as a deadline: the next sweep sets one, from the errand's patience
_LONGEST_TICK = 0.5
OPEN_LINE_SECONDS = 1.0


class Activity:
    """Something under way that a deadline, a new policy or a shutdown can end.

    Deadlines are plain attributes that the gate sweeps: a timer for each request costs more.
    """

    __slots__ = ("deadline", "sandbox")

    deadline: float
    sandbox: Sandbox | None
    open_line_at = NEVER

    def log_open(self) -> None:
        """Logs that it is still open."""

    def patience(self) -> float:
        """How long it may now be still."""
        raise NotImplementedError

    def stop(self, refusal: Refusal) -> None:
        """Ends it now."""
        raise NotImplementedError

    def expire(self) -> None:
        raise NotImplementedError

    def review(self) -> None:
        """Raises a Refusal if the sandbox's present policy forbids it."""

    def drain(self) -> None:
        """Lets what has begun finish, and begins nothing new."""

    def crashed(self, error: Exception) -> None:
        self.stop(refusal_for(error))


def open_line(event: Event, event_id: str | None) -> Event:
    event.id, event.count = event_id or new_event_id(), 0
    event.bytes_sent = event.bytes_received = event.duration_ms = None
    return event


def review(activity: Activity) -> None:
    try:
        activity.review()
    except Refusal as refusal:
        cause = refusal.detail if refusal.reason == Reason.REVOKED else refusal.reason
        raise Refusal(Reason.REVOKED, cause, rule=refusal.rule) from None


def _overdue(activity: Activity) -> None:
    if activity.deadline == MOVED:
        activity.deadline = time.monotonic() + activity.patience()
    elif activity.deadline < time.monotonic():  # the sweep itself may have changed it
        activity.expire()


def refusal_for(error: Exception) -> Refusal:
    """Whatever went wrong, the answer is no."""
    if isinstance(error, Refusal):
        # Its traceback leads back to itself, and would keep a held body until the next collection.
        return error.with_traceback(None)
    if isinstance(error, Exceeded):
        refusal = Refusal(Reason.QUOTA_EXCEEDED, error.what)
        refusal.headers.append((b"Retry-After", b"%d" % math.ceil(error.retry_seconds)))
        return refusal
    if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
        return Refusal(Reason.TOO_MANY_CONNECTIONS, "it is out of file descriptors")
    report(error)
    return Refusal(Reason.INTERNAL_ERROR)


def report(error: BaseException) -> None:
    # An exception's own text may quote a secret, so only its type and place are shown.
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    places = " < ".join(f"{frame.filename}:{frame.lineno}" for frame in reversed(frames))
    say(f"internal error: {type(error).__name__} at {places}")


@dataclass(eq=False, slots=True)
class Gate:
    limits: Limits
    recorder: Recorder
    vault: SecretStore
    dialler: Dialler
    leaves: Leaves
    origin_tls: OriginTls
    express: bool = True
    observe: bool = False
    # Makes the trip for a request, where addons are loaded.
    detour: "Callable[[UpstreamPool, ClientInfo, ClientSide, RequestHead], RequestSink] | None" = (
        None
    )
    before_relay: Callable[[Site], None] | None = None  # may refuse, where addons are loaded

    activities: set[Activity] = field(default_factory=set)
    # On a gateway, the connections that count against no sandbox yet; oldest first.
    unclaimed: "dict[ClientConnection, None]" = field(default_factory=dict)
    # All that have yet to get past the door, and since when.
    arrivals: "dict[ClientConnection, float]" = field(default_factory=dict)
    _held: dict[Sandbox | None, int] = field(default_factory=dict)
    held_in_all: int = 0
    draining: bool = False
    unavailable: Reason | None = None  # a reason to refuse all new traffic
    _tasks: set[asyncio.Task[None]] = field(default_factory=set)

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)  # the loop alone would let it be collected
        task.add_done_callback(self._tasks.discard)
        return task

    @property
    def connections(self) -> int:
        return self.recorder.metrics.connections

    def hold(self, sandbox: Sandbox | None, growth: int) -> None:
        """Counts bytes that are held in memory for a sandbox, or no longer are."""
        own = self._held.get(sandbox, 0) + growth
        free = self.limits.held_total_bytes - self.held_in_all - growth
        # On a gateway, a sandbox must leave the others as much as it takes.
        if growth > 0 and free < (own if sandbox and sandbox.meter else 0):
            raise Refusal(Reason.OVERLOADED)
        self.held_in_all += growth
        if own:
            self._held[sandbox] = own
        else:
            self._held.pop(sandbox, None)

    def close_origin(self, stream: Stream, linger: bool) -> None:
        """What it has yet to send counts as held, until it is gone."""
        if not stream.closed:
            stream.close(linger=linger)
            if size := stream.unsent():
                self.held_in_all += size
                stream.on_lost = lambda _: self._let_go(size)

    def _let_go(self, size: int) -> None:
        self.held_in_all -= size

    def require_ready(self) -> None:
        if self.unavailable:
            raise Refusal(self.unavailable)
        if not self.recorder.healthy:
            raise Refusal(Reason.AUDIT_UNAVAILABLE)

    async def keep_deadlines(self) -> None:
        limits = self.limits
        shortest = min(
            limits.handshake_timeout,
            limits.head_timeout,
            limits.connect_timeout,
            limits.first_byte_timeout,
            limits.idle_timeout,
        )
        while True:
            await asyncio.sleep(max(0.01, min(_LONGEST_TICK, shortest / 4)))
            now = time.monotonic()
            self._each([e for e in self.activities if e.deadline < now], _overdue)
            for activity in [e for e in self.activities if e.open_line_at < now + _LONGEST_TICK]:
                delay = activity.open_line_at - now
                activity.open_line_at = NEVER  # type: ignore[misc]
                loop = asyncio.get_running_loop()
                loop.call_later(delay, self._each, [activity], lambda each: each.log_open())

    def _activities_of(self, sandboxes: Iterable[Sandbox]) -> list[Activity]:
        caches.clear()
        wanted = set(sandboxes)
        return [activity for activity in self.activities if activity.sandbox in wanted]

    def review(self, *sandboxes: Sandbox) -> None:
        """Ends whatever their new policies forbid."""
        self._each(self._activities_of(sandboxes), review)

    def end(self, sandboxes: Iterable[Sandbox], reason: Reason) -> None:
        """Ends all that is open for these sandboxes."""
        self._each(self._activities_of(sandboxes), lambda activity: activity.stop(Refusal(reason)))

    def drain(self) -> None:
        self.draining = True
        self._each(list(self.activities), lambda activity: activity.drain())

    def stop(self) -> None:
        self._each(list(self.activities), lambda activity: activity.stop(Refusal(Reason.SHUTDOWN)))
        abort_unsent()

    def _each(self, activities: list[Activity], act: Callable[[Activity], None]) -> None:
        for activity in activities:
            if activity in self.activities:  # an earlier one may have ended it
                try:
                    act(activity)
                except Exception as error:
                    try:
                        activity.crashed(error)
                    except Exception as second:  # the others must still be reached
                        self.activities.discard(activity)
                        report(second)


class ConnectionSlot:
    """One client connection's place in the counts. Calling it gives the place up."""

    __slots__ = ("_meter", "_metrics")

    def __init__(self, gate: Gate) -> None:
        self._metrics = gate.recorder.metrics
        self._metrics.connections += 1
        self._meter: Meter | None = None

    def claim(self, meter: Meter | None) -> None:
        if meter is not None and meter is not self._meter:
            meter.connect()
            if self._meter is not None:
                self._meter.disconnect()
            self._meter = meter

    def __call__(self, aborted: bool) -> None:
        self._metrics.connections -= 1
        if self._meter is not None:
            self._meter.disconnect()
