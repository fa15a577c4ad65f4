"""One worker's copy of the sandboxes. It identifies clients from memory, and applies deltas."""

import asyncio
import heapq
import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping

from gatekeeper.control.catalog import Catalog
from gatekeeper.control.meters import QuotaTable, SharedMeter
from gatekeeper.control.records import (
    EVERY_SECRET,
    PolicySet,
    Rejected,
    SandboxRecord,
    StateDelta,
    token_hash,
)
from gatekeeper.control.values import usable_values
from gatekeeper.identity import SandboxIdentity
from gatekeeper.policy import Policy, loads
from gatekeeper.proxy.gate import Gate
from gatekeeper.reasons import Reason

_SLICE_SECONDS = 0.004
IDLE_SECONDS = 30.0
_CLOSED = loads('deny: [{host: "*", reason: Its policy cannot be loaded.}]', "gateway")


class _FleetEntry:
    __slots__ = ("meter", "record", "sandbox", "stale", "used")

    def __init__(self, record: SandboxRecord, meter: SharedMeter) -> None:
        self.record, self.meter = record, meter
        # This is made at the first connection, so a sandbox that only waits costs no parsing.
        self.sandbox: SandboxIdentity | None = None
        self.stale = True
        # This says whether it has connected since the last check for idle sandboxes.
        self.used = False


class Fleet:
    has_tokens = True

    def __init__(
        self,
        gate: Gate,
        placeholder_key: bytes,
        grace: float,
        say: Callable[[str], None],
        quota_table: QuotaTable,
        worker: int,
    ) -> None:
        self._quota_table, self._worker = quota_table, worker
        self._gate, self._key, self._grace, self._say = gate, placeholder_key, grace, say
        self._catalog = Catalog()
        self._entries: dict[str, _FleetEntry] = {}
        self._by_token: dict[bytes, _FleetEntry] = {}
        self._by_source: dict[str, _FleetEntry] = {}
        self._expiries: list[tuple[float, str]] = []  # This is a heap.
        self._to_refresh: set[_FleetEntry] = set()  # These are stale, and have connections open.
        self._refreshed: dict[str, int] = {}  # This is as in a StateDelta.
        self._checked_idle = time.monotonic()
        self.read_at = -math.inf
        self._clock_offset = time.time() - time.monotonic()
        self._ticked = time.monotonic()

    def _now(self) -> float:
        """Return the store's time, by which sandboxes expire."""
        return time.monotonic() + self._clock_offset

    def by_address(self, client_ip: str) -> SandboxIdentity | None:
        return self._admit(self._by_source.get(client_ip.removeprefix("::ffff:").partition("%")[0]))

    def by_token(self, user: str, password: str) -> SandboxIdentity | None:
        entry = self._by_token.get(token_hash(password))
        return self._admit(entry) if entry and entry.record.name == user else None

    def _admit(self, entry: _FleetEntry | None) -> SandboxIdentity | None:
        if entry is None or entry.record.expires <= self._now():
            return None
        entry.used = True
        return self._refresh(entry) if entry.stale else entry.sandbox

    def _refresh(self, entry: _FleetEntry) -> SandboxIdentity:
        record, sandbox = entry.record, entry.sandbox
        policy = self._policy(record)
        if sandbox is None:
            sandbox = entry.sandbox = SandboxIdentity(
                record.name, policy, self._key, uid=record.uid
            )
            sandbox.asks_all = self._gate.asks_all
        elif sandbox.policy is not policy:
            sandbox.adopt(policy)
        sandbox.labels, sandbox.policy_name = record.spec.labels or None, record.spec.terms.policy
        sandbox.values = usable_values(record, policy) if record.values else {}
        sandbox.suspended = record.suspended_by is not None
        sandbox.meter, entry.meter.quota = entry.meter, record.spec.quota
        entry.stale = False
        return sandbox

    def _policy(self, record: SandboxRecord) -> Policy:
        try:
            return self._catalog.policy(record.spec.terms, record.spec.trusted_labels)
        except Rejected as error:
            self._say(f"sandbox {record.name} is refused everything: {error}")
            return _CLOSED

    def apply(self, delta: StateDelta) -> None:
        ended = delta.ended
        if delta.is_snapshot:
            ended = dict.fromkeys(
                self._entries.keys() - {r.uid for r in delta.records}, Reason.REVOKED
            )
        self._end(ended)
        reloaded = self._catalog.replace_all(delta.policies) if delta.policies is not None else ()
        updated = [entry for entry in map(self._put, delta.records) if entry and entry.sandbox]
        if suspended := [self._refresh(e) for e in updated if e.record.suspended_by]:
            self._gate.activities.end(suspended, Reason.REVOKED)
        if running := [entry for entry in updated if not entry.record.suspended_by]:
            self._gate.activities.review(*map(self._refresh, running))
        self._refresh_secrets(delta.refreshed)
        if reloaded:
            self._mark_stale(reloaded)
            self._gate.secret_store.keep(self._samples())
        if delta.read_at is not None:
            self.read_at = delta.read_at
            if time.monotonic() - self.read_at <= self._grace:
                self._gate.admission.unavailable = None
        if delta.clock_offset is not None:
            self._clock_offset = delta.clock_offset
        self._end_expired()

    def _samples(self) -> list[Policy]:
        return self._catalog.samples(e.record.spec for e in self._entries.values())

    def _refresh_secrets(self, revisions: Mapping[str, int]) -> None:
        # A snapshot repeats the refreshes that were made long ago.
        names = {name for name, _ in revisions.items() - self._refreshed.items()}
        self._refreshed |= revisions
        if EVERY_SECRET in names:
            self._gate.secret_store.drop_stored_values()
        if names - {EVERY_SECRET}:
            secrets = (secret for each in self._samples() for secret in each.secrets.values())
            self._gate.secret_store.drop_values(each for each in secrets if each.name in names)

    async def prepare(self, policies: PolicySet) -> None:
        """Parse them in a thread, so that `apply` does not hold up the loop."""
        await asyncio.to_thread(self._catalog.prepare, policies)

    async def caught_up(self) -> None:
        """Return once every connected sandbox is under the latest version of its policy."""
        while self._to_refresh:
            await asyncio.sleep(0)

    def _put(self, record: SandboxRecord) -> _FleetEntry | None:
        """Add or update a sandbox, and return its entry unless nothing has changed."""
        uid, entry = record.uid, self._entries.get(record.uid)
        if entry is not None and entry.record == record:
            return None
        # A new row means that it ended while this worker was not told.
        if entry is not None and entry.record.row != record.row:
            self._end({uid: Reason.REVOKED})
            entry = None
        if entry is None:
            meter = SharedMeter(self._quota_table, self._worker, record.row, uid, record.spec.quota)
            entry = self._entries[uid] = self._by_token[record.token_hash] = _FleetEntry(
                record, meter
            )
            self._by_source.update(dict.fromkeys(record.spec.sources, entry))
        entry.record, entry.stale = record, True
        heapq.heappush(self._expiries, (record.expires, record.uid))
        return entry

    def _end(self, reasons: Mapping[str, Reason]) -> None:
        gone = defaultdict[Reason, list[SandboxIdentity]](list)
        for uid, reason in reasons.items():
            if entry := self._entries.pop(uid, None):
                del self._by_token[entry.record.token_hash]
                for address in entry.record.spec.sources:
                    if self._by_source.get(address) is entry:
                        del self._by_source[address]
                self._to_refresh.discard(entry)
                entry.meter.close()
                if entry.sandbox:
                    gone[reason].append(entry.sandbox)
        for reason, sandboxes in gone.items():
            self._gate.activities.end(sandboxes, reason)
            for sandbox in sandboxes:
                self._gate.secret_store.forget(sandbox)

    def _mark_stale(self, policies: Collection[str]) -> None:
        connected = {activity.sandbox for activity in self._gate.activities}
        for entry in self._entries.values():
            if entry.sandbox and entry.record.spec.terms.policy in policies:
                entry.stale = True
                if entry.sandbox in connected:
                    self._to_refresh.add(entry)
        self._catch_up()

    def _catch_up(self) -> None:
        """Refresh stale sandboxes in slices, so that traffic and orders get their turns."""
        deadline, done = time.monotonic() + _SLICE_SECONDS, []
        while self._to_refresh and time.monotonic() < deadline:
            done.append(self._refresh(self._to_refresh.pop()))
        self._gate.activities.review(*done)
        if self._to_refresh:
            asyncio.get_running_loop().call_soon(self._catch_up)

    def _unload_idle(self) -> None:
        """Lets go of the policies that were parsed for sandboxes that have fallen idle."""
        self._checked_idle = time.monotonic()
        connected = {activity.sandbox for activity in self._gate.activities}
        for entry in self._entries.values():
            sandbox, terms = entry.sandbox, entry.record.spec.terms
            idle = sandbox and not entry.used and sandbox not in connected
            entry.used = False
            own = terms.params or terms.allow or terms.deny
            if sandbox and idle and own and sandbox.policy is not _CLOSED:
                sandbox.adopt(_CLOSED)
                entry.stale = True

    def _end_expired(self) -> None:
        now, expired = self._now(), {}
        while self._expiries and self._expiries[0][0] <= now:
            uid = heapq.heappop(self._expiries)[1]
            if uid in self._entries and self._entries[uid].record.expires <= now:
                expired[uid] = Reason.EXPIRED
        self._end(expired)
        # Most entries then belong to revoked sandboxes.
        if len(self._expiries) > 2 * len(self._entries) + 1000:
            self._expiries = sorted(
                (each.record.expires, uid) for uid, each in self._entries.items()
            )

    def tick(self) -> None:
        """End what has expired. End everything once a revocation could have been missed."""
        self._end_expired()
        if time.monotonic() > self._checked_idle + IDLE_SECONDS:
            self._unload_idle()
        # After a stall, the store's changes are still unread on the channel. So this judges the
        # previous tick, since which the channel has been read.
        gate, previous, self._ticked = self._gate, self._ticked, time.monotonic()
        if previous - self.read_at > self._grace and gate.admission.unavailable is None:
            gate.admission.unavailable = Reason.STORE_UNAVAILABLE
            gate.activities.end(
                [each.sandbox for each in self._entries.values() if each.sandbox],
                gate.admission.unavailable,
            )
