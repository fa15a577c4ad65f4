"""Gives each sandbox of a gateway a share of the log, so that none can fill or block it.

A sandbox is over its share when it has used up its bytes, or when it has added much to a backlog.
Bytes count only where they could push another sandbox's history out of the gate's own files.
Its traffic carries on, and its events are shortened and summed up. Counts stay exact.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from time import monotonic

from msgspec.structs import replace

from gatekeeper.audit.event import Event
from gatekeeper.audit.summaries import Allowance, allowance_of
from gatekeeper.limits import KIB, MIB

# A sandbox starts with this part of the log's files, and can save up as much again.
PART_OF_FILES = 1 / 4
# Past this backlog the log is slow. The sandboxes that write to it then divide the next amount.
SLOW_BYTES = MIB
_SLOW_SHARES_BYTES = 2 * MIB
_LARGEST_SLOW_SHARE = 256 * KIB
# In a second, an allowance that is over its share keeps so many requests, and so many more hosts.
# When many are over theirs, they divide the second number.
KEPT, KEPT_IN_ALL = 8, 128
TEXT_CHARS = 128
_ACTIONS = 2
_FORGET_SECONDS = 60


@dataclass(slots=True)
class _Account:
    used: float
    as_of: float


class LogShares:
    def __init__(self, bytes_per_second: int, room: float) -> None:
        """`room` is this worker's part of the log's files. It is infinite for a stream."""
        self._rate, self._burst = bytes_per_second, room * PART_OF_FILES
        self._known: set[str] = set()  # It has the uids of the gateway's first two sandboxes.
        self.exempt = ""  # A lone sandbox gets everything, unless the log is slow. This is its uid.
        self._accounts: dict[str | None, _Account] = {}
        self._forgot_at = monotonic()
        self._added_while_slow: Counter[str | None] | None = None
        self._requests: defaultdict[Allowance, set[object]] = defaultdict(set)
        self._destinations: defaultdict[Allowance, set[object]] = defaultdict(set)

    def note_sandboxes(self, uids: Iterable[str]) -> None:
        """These may have written through any worker, and their history outlasts them."""
        for uid in uids:
            if len(self._known) > 1:
                break
            self._known.add(uid)
        self._note_exemption()

    def _note_exemption(self) -> None:
        is_alone = len(self._known) == 1 and self._added_while_slow is None
        self.exempt = min(self._known) if is_alone else ""

    def charge(self, sandbox: str | None, size: int) -> None:
        if (account := self._accounts.get(sandbox)) is None:
            self._forget_idle()
            account = self._accounts[sandbox] = _Account(0, monotonic())
        if len(self._known) != 1 or sandbox not in self._known:
            account.used += size
        if self._added_while_slow is not None:
            self._added_while_slow[sandbox] += size

    def is_over(self, sandbox: str | None) -> bool:
        added = self._added_while_slow
        if added and added[sandbox] > min(_LARGEST_SLOW_SHARE, _SLOW_SHARES_BYTES / len(added)):
            return True
        account = self._accounts.get(sandbox)
        if account is None:
            return False
        self._refill(account)
        return account.used > self._burst

    def note_backlog(self, size: int) -> None:
        if size <= SLOW_BYTES:
            self._added_while_slow = None
        elif self._added_while_slow is None:
            self._added_while_slow = Counter()
        self._note_exemption()

    def coarsen(self, event: Event) -> Event:
        """Return as much of a shortened event as its summary may keep."""
        allowance, destination = allowance_of(event), (event.reason, event.host, event.port)
        request = (destination, event.method, event.path, event.actions)
        requests = self._requests[allowance]
        most = min(KEPT, KEPT_IN_ALL // len(self._requests))
        if _admits(requests, request, most):
            return event
        event = replace(event, method=None, path=None, actions=(), detail=None)
        # Where a secret went stays on record. The policy bounds the number of such places.
        if event.secrets_sent or _admits(self._destinations[allowance], destination, most):
            return event
        return replace(event, host=None, port=None)

    def end_second(self) -> None:
        self._requests.clear()
        self._destinations.clear()

    def _refill(self, account: _Account) -> None:
        now = monotonic()
        account.used = max(0, account.used - (now - account.as_of) * self._rate)
        account.as_of = now

    def _forget_idle(self) -> None:
        if monotonic() > self._forgot_at + _FORGET_SECONDS:
            self._forgot_at = monotonic()
            for account in self._accounts.values():
                self._refill(account)
            self._accounts = {name: each for name, each in self._accounts.items() if each.used}


def _admits(kept: set[object], key: object, most: int) -> bool:
    if len(kept) < most:
        kept.add(key)
    return key in kept


def shorten(event: Event) -> Event:
    """Cut the texts whose length the sandbox chooses."""
    actions = tuple(map(_cut, event.actions[:_ACTIONS]))
    return replace(
        event,
        path=event.path and _cut(event.path),
        detail=event.detail and _cut(event.detail),
        actions=(*actions, "...") if len(event.actions) > _ACTIONS else actions,
    )


def _cut(text: str) -> str:
    return text if len(text) <= TEXT_CHARS else text[: TEXT_CHARS - 3] + "..."
