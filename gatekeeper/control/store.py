"""Sandboxes and replicas in the database. Every call blocks, and may raise StoreError.

Every stored time is by the store's clock, so that a replica's wrong clock ends no sandbox.
"""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import batched
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import (
    ColumnElement,
    Connection,
    bindparam,
    delete,
    func,
    insert,
    literal,
    or_,
    select,
    update,
)

from gatekeeper.control.database import Database
from gatekeeper.control.keys import StoreKey
from gatekeeper.control.records import (
    Address,
    Conflict,
    Role,
    SandboxRecord,
    SandboxSpec,
    StateDelta,
    StoreError,
)
from gatekeeper.control.tables import (
    SCHEMA_VERSION,
    endings,
    head,
    holds,
    refreshes,
    replicas,
    sandboxes,
    sources,
)
from gatekeeper.reasons import Reason

REMEMBER_SECONDS = 600  # Endings, and replicas that have fallen silent, are kept this long.
RUNNING_SECONDS = 30  # A replica that has reported this recently counts as running.
MAX_SKEW_SECONDS = 60
_UIDS_IN_STATEMENT = 2000

_OTHER_KEYS = (
    "the store is in use with other keys. Give every replica the same store.key and "
    "placeholder.key, or name an empty store."
)
_SPEC = msgspec.json.Decoder(SandboxSpec)

# These statements are built once, because they run for every `create`.
_ADVANCE = update(head).values(revision=head.c.revision + 1)
_IS_NAMED = or_(*(sandboxes.c[key] == bindparam("name") for key in ("name", "given_name", "uid")))
_NAMED = select(sandboxes).where(_IS_NAMED)
_CHANGED = select(sandboxes).where(sandboxes.c.revision > bindparam("since"))
_ENDED = select(endings.c.uid, endings.c.reason).where(endings.c.revision > bindparam("since"))
_REFRESHED = select(refreshes).where(refreshes.c.revision > bindparam("since"))
_STATE = select(head.c.revision.label("head"), head.c.key_check, replicas).outerjoin_from(
    head, replicas, literal(True)
)


class ReplicaInfo(NamedTuple):
    """A replica, as it last described itself."""

    id: str
    revision: int
    seen: float
    listeners: list[Address]
    trusted: list[str]  # These are the fingerprints of its CAs.
    grace: float | None

    def row(self) -> dict[str, Any]:
        listeners = msgspec.json.encode(self.listeners).decode()
        texts = {"listeners": listeners, "trusted": " ".join(self.trusted)}
        return self._asdict() | texts | {"schema_version": SCHEMA_VERSION}


def _replica_info(row: Any) -> ReplicaInfo:
    listeners = msgspec.json.decode(row.listeners, type=list[Address])
    return ReplicaInfo(row.id, row.revision, row.seen, listeners, row.trusted.split(), row.grace)


def _record(row: Any, key: StoreKey) -> SandboxRecord:
    values = key.unseal(row.uid, row.sealed_values)
    spec, role = _SPEC.decode(row.spec), Role(row.suspended_by) if row.suspended_by else None
    name = row.given_name or row.name
    return SandboxRecord(
        row.uid, name, row.token_hash, row.expires, spec, values, suspended_by=role
    )


def _by_uid(records: Iterable[SandboxRecord]) -> Iterator[ColumnElement[bool]]:
    for uids in batched((record.uid for record in records), _UIDS_IN_STATEMENT):
        yield sandboxes.c.uid.in_(uids)


def _require_same_time(store_time: float) -> None:
    """A replica's clock still dates its certificates, its signatures and its log."""
    if abs(skew := time.time() - store_time) > MAX_SKEW_SECONDS:
        side = "ahead of" if skew > 0 else "behind"
        raise StoreError(
            f"this machine's clock is {abs(skew):.0f} s {side} the store's, so this replica does "
            f"not join. Set both clocks to within {MAX_SKEW_SECONDS} s."
        )


class StoreTransaction:
    """One transaction. No other runs meanwhile, on any replica."""

    def __init__(self, connection: Connection, key: StoreKey, revision: int, now: float) -> None:
        self.connection, self._key = connection, key
        self.revision, self.now = revision, now
        self.expired: list[SandboxRecord] = []

    def named(self, name: str) -> list[SandboxRecord]:
        """Return the live sandboxes that have this name, or this uid."""
        rows = self.connection.execute(_NAMED, {"name": name}).all()
        if any(row.expires <= self.now for row in rows):
            self.end_expired()
        return [_record(row, self._key) for row in rows if row.expires > self.now]

    def labelled(self, labels: Mapping[str, str]) -> list[SandboxRecord]:
        live = select(sandboxes).where(sandboxes.c.expires > self.now).order_by(sandboxes.c.name)
        records = (_record(row, self._key) for row in self.connection.execute(live).all())
        return [record for record in records if labels.items() <= record.spec.labels.items()]

    def require_upgraded_replicas(self) -> None:
        """A replica of an earlier release would ignore the change, and still confirm it."""
        running = replicas.c.seen > self.now - RUNNING_SECONDS
        earlier = select(replicas.c.id).where(running, replicas.c.schema_version.is_(None))
        if self.connection.execute(earlier).first():
            raise Conflict("a replica of an earlier release is running. Upgrade it first.")

    def add(self, record: SandboxRecord, may_name: Callable[[dict[str, str]], bool]) -> None:
        """`may_name` says, by a sandbox's labels, whether an error may give its name."""
        if addresses := record.spec.sources:
            self.end_expired()
            holders = select(sandboxes, sources.c.address).where(
                sources.c.address.in_(addresses), sources.c.uid == sandboxes.c.uid
            )
            if taken := self.connection.execute(holders).first():
                named = may_name(_SPEC.decode(taken.spec).labels)
                holder = f"the sandbox {taken.name}" if named else "another sandbox"
                raise Conflict(f"{taken.address} belongs to {holder}")
            rows = [{"address": address, "uid": record.uid} for address in addresses]
            self.connection.execute(insert(sources), rows)
        names = {"name": record.name}
        if record.spec.created_by is Role.TOKEN:
            names = {"name": f"{record.name}/{record.uid}", "given_name": record.name}
        self.connection.execute(insert(sandboxes), self._row(record) | names)

    def replace(self, record: SandboxRecord) -> None:
        statement = update(sandboxes).where(sandboxes.c.uid == record.uid)
        self.connection.execute(statement, self._row(record))

    def revoke(self, *records: SandboxRecord) -> None:
        for which in _by_uid(records):
            self._end(which, Reason.REVOKED)

    def suspend(self, records: Iterable[SandboxRecord], role: Role | None) -> None:
        """Without a role, the sandboxes are resumed."""
        values = {"suspended_by": role and role.value, "revision": self.revision}
        for which in _by_uid(records):
            self.connection.execute(update(sandboxes).where(which).values(values))

    def end_expired(self) -> None:
        which = sandboxes.c.expires <= self.now
        if rows := self.connection.execute(select(sandboxes).where(which)).all():
            self.expired += (_record(row, self._key) for row in rows)
            self._end(which, Reason.EXPIRED)

    def _end(self, which: ColumnElement[bool], reason: Reason) -> None:
        execute, uids = self.connection.execute, select(sandboxes.c.uid).where(which)
        rows = uids.add_columns(literal(self.revision), literal(reason.value), literal(self.now))
        execute(insert(endings).from_select(["uid", "revision", "reason", "time"], rows))
        execute(delete(sources).where(sources.c.uid.in_(uids)))
        execute(delete(sandboxes).where(which))

    def _row(self, record: SandboxRecord) -> dict[str, Any]:
        return {
            "uid": record.uid,
            "revision": self.revision,
            "expires": record.expires,
            "token_hash": record.token_hash,
            "spec": msgspec.json.encode(record.spec).decode(),
            "sealed_values": self._key.seal(record.uid, record.values),
        }


class Store:
    def __init__(self, database: Database, key: StoreKey, placeholder_key: bytes) -> None:
        self.database = database
        self.key = key
        # Of all replicas, the one that deletes an expired sandbox is told, in the change's thread.
        self.on_expired: Callable[[list[SandboxRecord]], object] = lambda records: None
        self._key_check = key.digest(placeholder_key)
        # Our own writers queue on this lock, because SQLite would have them sleep and retry.
        self._write_lock = threading.Lock()
        self._advance = _ADVANCE.returning(head.c.revision, database.clock)
        self._state = _STATE.add_columns(database.clock.label("now"))
        self._clock_offset = time.time() - time.monotonic()

    def now(self) -> float:
        """Return the store's time, as carried on from the last read."""
        return time.monotonic() + self._clock_offset

    @contextmanager
    def change(self, *, adds_data: bool = True) -> Iterator[StoreTransaction]:
        """A change that adds no data may use the room that is kept for a full disk."""
        if not self._write_lock.acquire(timeout=10):
            raise StoreError("the store is not keeping up")
        try:
            if adds_data:
                self.database.keep_reserve()
            with self.database.transaction() as connection:
                revision, now = connection.execute(self._advance).one()
                yield (change := StoreTransaction(connection, self.key, revision, now))
            if change.expired:
                self.on_expired(change.expired)
        finally:
            self._write_lock.release()

    def live(self, name: str | None = None) -> list[SandboxRecord]:
        query = select(sandboxes).where(sandboxes.c.expires > self.database.clock)
        if name is not None:
            query = query.where(_IS_NAMED).params(name=name)
        with self.database.connect() as connection:
            rows = connection.execute(query).all()
        return sorted((_record(row, self.key) for row in rows), key=lambda record: record.name)

    def since(self, revision: int | None) -> tuple[int, StateDelta, list[ReplicaInfo]]:
        """Return the present revision, at least what has changed up to it, and the replicas."""
        delta = StateDelta(read_at=time.monotonic())
        with self.database.connect(quick=True) as connection:
            state = connection.execute(self._state).all()
            self._clock_offset = delta.clock_offset = state[0].now - time.monotonic()
            if state[0].key_check != self._key_check:
                raise StoreError(_OTHER_KEYS)
            present = state[0].head
            if present != revision:
                # If the revision has gone down, the database was restored from a backup.
                delta.is_snapshot = revision is None or present < revision
                since = {"since": -1 if delta.is_snapshot else revision}
                rows = connection.execute(_CHANGED, since).all()
                if not delta.is_snapshot:
                    delta.ended = {
                        r.uid: Reason(r.reason) for r in connection.execute(_ENDED, since)
                    }
                delta.refreshed = {
                    r.secret: r.revision for r in connection.execute(_REFRESHED, since)
                }
                delta.records = [_record(r, self.key) for r in rows if r.uid not in delta.ended]
        return present, delta, [_replica_info(row) for row in state if row.id is not None]

    def end_expired(self) -> None:
        due = select(sandboxes.c.uid).where(sandboxes.c.expires <= self.now()).limit(1)
        with self.database.connect(quick=True) as connection:
            if connection.execute(due).first() is None:
                return
        with self.change(adds_data=False) as change:
            change.end_expired()

    def purge(self) -> None:
        with self.change(adds_data=False) as change:
            cutoff = change.now - REMEMBER_SECONDS
            change.end_expired()
            change.connection.execute(delete(endings).where(endings.c.time < cutoff))
            change.connection.execute(delete(holds).where(holds.c.expires <= change.now))
            served_until = replicas.c.seen + func.coalesce(replicas.c.grace, 0)
            change.connection.execute(delete(replicas).where(served_until < cutoff))

    def join(self, own: ReplicaInfo) -> None:
        """Refuses a replica whose keys would not work for the sandboxes of the others."""
        with suppress(StoreError):  # On a full disk it still starts, so that it can revoke.
            self.database.keep_reserve()
        with self.change(adds_data=False) as change:
            _require_same_time(change.now)
            execute = change.connection.execute
            change.end_expired()
            recent = replicas.c.seen > change.now - RUNNING_SECONDS
            running = [_replica_info(row) for row in execute(select(replicas).where(recent))]
            if execute(select(head.c.key_check)).scalar_one() != self._key_check:
                if running or execute(select(sandboxes.c.uid).limit(1)).first():
                    raise StoreError(_OTHER_KEYS)
                execute(update(head).values(key_check=self._key_check))
            if any(set(own.trusted).isdisjoint(peer.trusted) for peer in running):
                raise StoreError("a running replica has another CA. Give all the same ca-key.pem.")
            execute(insert(replicas), own._replace(seen=change.now).row())

    def heartbeat(self, own: ReplicaInfo) -> None:
        with self.database.transaction(durable=False) as connection:
            row = own.row()
            if not connection.execute(
                update(replicas).where(replicas.c.id == own.id), row
            ).rowcount:
                connection.execute(insert(replicas), row)

    def leave(self, own_id: str) -> None:
        with self.database.transaction() as connection:
            connection.execute(delete(replicas).where(replicas.c.id == own_id))
