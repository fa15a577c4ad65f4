"""One worker's copy of the sandboxes. It identifies clients from memory, and obeys the delta."""

import asyncio
import heapq
import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping

from gatekeeper.control.catalog import Catalog
from gatekeeper.control.meters import QuotaTable, SharedMeter
from gatekeeper.control.records import Record, Rejected, StateDelta, token_hash
from gatekeeper.identity import Sandbox
from gatekeeper.policy import Policy, loads
from gatekeeper.proxy.gate import Gate
from gatekeeper.reasons import Reason

_SLICE_SECONDS = 0.02
REST_SECONDS = 30.0
_CLOSED = loads('deny: [{host: "*", reason: Its policy cannot be loaded.}]', "gateway")


class _Member:
    __slots__ = ("meter", "record", "sandbox", "stale", "used")

    def __init__(self, record: Record, meter: SharedMeter) -> None:
        self.record, self.meter = record, meter
        # Made when it first connects: a sandbox that only waits costs no parsing.
        self.sandbox: Sandbox | None = None
        self.stale = True
        self.used = False  # since the last rest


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
        self._members: dict[str, _Member] = {}
        self._by_token: dict[bytes, _Member] = {}
        self._by_source: dict[str, _Member] = {}
        self._expiries: list[tuple[float, str]] = []  # a heap
        self._due: set[_Member] = set()  # stale, with connections open
        self._rested = time.monotonic()
        self.read_at = -math.inf

    def by_address(self, client_ip: str) -> Sandbox | None:
        return self._admit(self._by_source.get(client_ip.removeprefix("::ffff:").partition("%")[0]))

    def by_token(self, user: str, password: str) -> Sandbox | None:
        member = self._by_token.get(token_hash(password))
        return self._admit(member) if member and member.record.name == user else None

    def _admit(self, member: _Member | None) -> Sandbox | None:
        if member is None or member.record.expires <= time.time():
            return None
        member.used = True
        return self._refresh(member) if member.stale else member.sandbox

    def _refresh(self, member: _Member) -> Sandbox:
        record, sandbox = member.record, member.sandbox
        policy = self._policy(record)
        if sandbox is None:
            sandbox = member.sandbox = Sandbox(record.name, policy, self._key, uid=record.uid)
        elif sandbox.policy is not policy:
            sandbox.adopt(policy)
        sandbox.labels, sandbox.values = record.spec.labels or None, record.values
        sandbox.meter, member.meter.quota = member.meter, record.spec.quota
        member.stale = False
        return sandbox

    def _policy(self, record: Record) -> Policy:
        try:
            return self._catalog.policy(record.spec.terms)
        except Rejected as error:
            self._say(f"sandbox {record.name} is refused everything: {error}")
            return _CLOSED

    def apply(self, delta: StateDelta) -> None:
        ended = delta.ended
        if delta.is_snapshot:
            ended = dict.fromkeys(
                self._members.keys() - {r.uid for r in delta.records}, Reason.REVOKED
            )
        self._end(ended)
        reloaded = self._catalog.replace_all(delta.policies) if delta.policies is not None else ()
        updated = [member for member in map(self._put, delta.records) if member and member.sandbox]
        if updated:
            self._gate.activities.review(*map(self._refresh, updated))
        if reloaded:
            self._outdate(reloaded)
            self._gate.secret_store.keep(named.sample for named in self._catalog.named.values())
        if delta.read_at is not None:
            self.read_at = delta.read_at
        self.tick()

    async def caught_up(self) -> None:
        """Return once every connected sandbox is under the latest version of its policy."""
        while self._due:
            await asyncio.sleep(0)

    def _put(self, record: Record) -> _Member | None:
        """Returns the member, unless nothing about it is new."""
        uid, member = record.uid, self._members.get(record.uid)
        if member is not None and member.record == record:
            return None
        if member is not None and member.record.row != record.row:  # it has ended, unseen by us
            self._end({uid: Reason.REVOKED})
            member = None
        if member is None:
            meter = SharedMeter(self._quota_table, self._worker, record.row, uid, record.spec.quota)
            member = self._members[uid] = self._by_token[record.token_hash] = _Member(record, meter)
            self._by_source.update(dict.fromkeys(record.spec.sources, member))
        member.record, member.stale = record, True
        heapq.heappush(self._expiries, (record.expires, record.uid))
        return member

    def _end(self, reasons: Mapping[str, Reason]) -> None:
        gone = defaultdict[Reason, list[Sandbox]](list)
        for uid, reason in reasons.items():
            if member := self._members.pop(uid, None):
                del self._by_token[member.record.token_hash]
                for address in member.record.spec.sources:
                    if self._by_source.get(address) is member:
                        del self._by_source[address]
                self._due.discard(member)
                member.meter.close()
                if member.sandbox:
                    gone[reason].append(member.sandbox)
        for reason, sandboxes in gone.items():
            self._gate.activities.end(sandboxes, reason)
            for sandbox in sandboxes:
                self._gate.secret_store.forget(sandbox)

    def _outdate(self, policies: Collection[str]) -> None:
        connected = {activity.sandbox for activity in self._gate.activities}
        for member in self._members.values():
            if member.sandbox and member.record.spec.terms.policy in policies:
                member.stale = True
                if member.sandbox in connected:
                    self._due.add(member)
        self._catch_up()

    def _catch_up(self) -> None:
        """In slices: with params of their own, sandboxes each need their policy parsed again."""
        deadline, done = time.monotonic() + _SLICE_SECONDS, []
        while self._due and time.monotonic() < deadline:
            done.append(self._refresh(self._due.pop()))
        self._gate.activities.review(*done)
        if self._due:
            asyncio.get_running_loop().call_soon(self._catch_up)

    def _rest(self) -> None:
        """Lets go of the policies that were parsed for sandboxes that have fallen idle."""
        self._rested = time.monotonic()
        connected = {activity.sandbox for activity in self._gate.activities}
        for member in self._members.values():
            sandbox, terms = member.sandbox, member.record.spec.terms
            idle = sandbox and not member.used and sandbox not in connected
            member.used = False
            own = terms.params or terms.allow or terms.deny
            if sandbox and idle and own and sandbox.policy is not _CLOSED:
                sandbox.adopt(_CLOSED)
                member.stale = True

    def tick(self) -> None:
        """Ends what has expired, and everything once a revocation could have been missed."""
        now, expired = time.time(), {}
        while self._expiries and self._expiries[0][0] <= now:
            uid = heapq.heappop(self._expiries)[1]
            if uid in self._members and self._members[uid].record.expires <= now:
                expired[uid] = Reason.EXPIRED
        self._end(expired)
        if len(self._expiries) > 2 * len(self._members) + 1000:  # mostly of revoked ones
            self._expiries = sorted((m.record.expires, uid) for uid, m in self._members.items())
        if time.monotonic() > self._rested + REST_SECONDS:
            self._rest()
        gate = self._gate
        if time.monotonic() - self.read_at <= self._grace:
            gate.admission.unavailable = None
        elif gate.admission.unavailable is None:
            gate.admission.unavailable = Reason.STORE_UNAVAILABLE
            gate.activities.end(
                [m.sandbox for m in self._members.values() if m.sandbox], gate.admission.unavailable
            )
