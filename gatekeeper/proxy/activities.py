"""Tracks all that is under way, so that a deadline, a new policy or a shutdown can end it."""

import asyncio
import math
from collections import Counter
from collections.abc import Callable, Iterable
from time import monotonic

from gatekeeper.audit.event import Event, new_event_id
from gatekeeper.exchange import caches
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.identity import SandboxIdentity
from gatekeeper.limits import Limits
from gatekeeper.proxy.errors import refusal_for, report
from gatekeeper.reasons import Reason

# A deadline is a time on the monotonic clock, or one of these two.
NEVER = math.inf
RESTART = -math.inf  # The next sweep sets it to `timeout()` from then, which saves a clock read.

OPEN_LINE_SECONDS = 1.0
_LONGEST_SWEEP_INTERVAL = 0.5
_REVIEW_WORK = 30_000  # For each sandbox, this is about a thousand ordinary URLs.


class Activity:
    """A connection, a transaction or a relay.

    A deadline is a plain attribute that is swept, because a timer for each request costs more.
    """

    __slots__ = ("deadline", "sandbox")

    is_session = False

    deadline: float
    sandbox: SandboxIdentity | None

    def timeout(self) -> float:
        """Returns how long it may make no progress in its present state."""
        raise NotImplementedError

    def expire(self) -> None:
        """Is called when the deadline has passed."""
        raise NotImplementedError

    def stop(self, refusal: Refusal) -> None:
        """Ends it now."""
        raise NotImplementedError

    def review(self) -> None:
        """Raises a Refusal if the sandbox's present policy forbids it."""

    def review_work(self, most: int) -> int:
        """Estimates the work of `review` that the sandbox chose, as `exchange.review_work` does."""
        return 0

    def drain(self) -> None:
        """Lets what has begun finish, and begins nothing new."""

    def crashed(self, error: Exception) -> None:
        self.stop(refusal_for(error))


class AuditedActivity(Activity):
    """An activity that ends in an audit event, and gets an earlier line if it lasts."""

    __slots__ = ("event_id", "open_line_at")

    open_line_at: float
    event_id: str | None  # It is set once a line has been written.

    def log_open(self) -> None:
        """Records `open_line` of `event_so_far`."""
        raise NotImplementedError

    def event_so_far(self) -> Event:
        raise NotImplementedError

    def open_line(self, event: Event) -> Event:
        """Leaves out whatever a reader would add up, since the final event will have it."""
        self.event_id = event.id = self.event_id or new_event_id()
        event.count = 0
        event.bytes_sent = event.bytes_received = event.duration_ms = None
        return event


def revoke_if_forbidden(activity: Activity) -> None:
    """Reviews an activity that was once allowed, and so gives `revoked` as the reason."""
    try:
        activity.review()
    except Refusal as refusal:
        cause = refusal.detail if refusal.reason == Reason.REVOKED else refusal.reason
        raise Refusal(Reason.REVOKED, cause, rule=refusal.rule) from None


class Activities(set[Activity]):
    """Each activity adds itself when it begins, and discards itself when it ends."""

    __slots__ = ()

    def review(self, *sandboxes: SandboxIdentity) -> None:
        """Ends whatever the new policies of these sandboxes forbid.

        That cannot wait for their turns, so it also ends what would take too long to judge.
        """
        caches.clear()
        work = Counter[SandboxIdentity | None]()

        def review(activity: Activity) -> None:
            left = max(_REVIEW_WORK - work[activity.sandbox], 0)
            work[activity.sandbox] += (own := activity.review_work(left))
            if own > left:
                raise Refusal(Reason.REVOKED, "too many open URLs would have to be checked again")
            revoke_if_forbidden(activity)

        self._each_of(sandboxes, review)

    def review_uids(self, uids: Iterable[str]) -> None:
        wanted = set(uids)
        self.review(*{each.sandbox for each in self if each.sandbox and each.sandbox.uid in wanted})

    def end(self, sandboxes: Iterable[SandboxIdentity], reason: Reason) -> None:
        """Ends all that is open for these sandboxes."""
        caches.clear()
        ended = set(sandboxes)
        for sandbox in ended:
            sandbox.fetched_share.clear()
            sandbox.matchers_share.clear()

        def stop(activity: Activity) -> None:
            activity.stop(Refusal(reason))

        # Sessions go first, and end their transactions. A session whose transaction had just
        # ended would pass for an idle one, and add an event of its own.
        self._each([each for each in self if each.is_session and each.sandbox in ended], stop)
        self._each_of(ended, stop)

    def drain(self) -> None:
        self._each(list(self), lambda activity: activity.drain())

    def stop(self) -> None:
        self._each(list(self), lambda activity: activity.stop(Refusal(Reason.SHUTDOWN)))

    async def sweep_forever(self, limits: Limits) -> None:
        shortest = min(
            limits.handshake_timeout,
            limits.head_timeout,
            limits.connect_timeout,
            limits.first_byte_timeout,
            limits.idle_timeout,
        )
        while True:
            await asyncio.sleep(max(0.01, min(_LONGEST_SWEEP_INTERVAL, shortest / 4)))
            now = monotonic()
            self._each([each for each in self if each.deadline < now], _check_deadline)
            self._schedule_open_lines(now)

    def _schedule_open_lines(self, now: float) -> None:
        """Sets a timer for each line that is due before the next sweep."""
        loop, soon = asyncio.get_running_loop(), now + _LONGEST_SWEEP_INTERVAL
        for each in self:
            if isinstance(each, AuditedActivity) and each.open_line_at < soon:
                delay, each.open_line_at = each.open_line_at - now, NEVER
                loop.call_later(delay, self._each, [each], lambda due: due.log_open())

    def _each_of(
        self, sandboxes: Iterable[SandboxIdentity], act: Callable[[Activity], None]
    ) -> None:
        """Also covers what begins meanwhile: a transaction that ends can leave an upload's tail."""
        wanted, done = set(sandboxes), set[Activity]()
        while due := [each for each in self if each.sandbox in wanted and each not in done]:
            self._each(due, act)
            done.update(due)

    def _each[A: Activity](self, activities: list[A], act: Callable[[A], None]) -> None:
        for activity in activities:
            if activity not in self:
                continue  # It has ended since the list was made.
            try:
                act(activity)
            except Exception as error:
                try:
                    activity.crashed(error)
                except Exception as second:  # One fault must not keep the others from being ended.
                    self.discard(activity)
                    report(second)


def _check_deadline(activity: Activity) -> None:
    if activity.deadline == RESTART:
        activity.deadline = monotonic() + activity.timeout()
    elif activity.deadline < monotonic():  # Ending another activity may have changed it.
        activity.expire()
