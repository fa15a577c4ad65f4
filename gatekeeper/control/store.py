"""Sandboxes and replicas in the database. Every call blocks, and may raise StoreError.

Every stored time is by the store's clock, so that a replica's wrong clock ends no sandbox.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import ColumnElement, Connection, bindparam, delete, insert, literal, select, update

from gatekeeper.control.database import Database
from gatekeeper.control.keys import StoreKey
from gatekeeper.control.records import (
    Address,
    Conflict,
    SandboxRecord,
    SandboxSpec,
    StateDelta,
    StoreError,
)
from gatekeeper.control.tables import endings, head, replicas, sandboxes, sources
from gatekeeper.reasons import Reason

REMEMBER_SECONDS = 600  # Endings, and replicas that have fallen silent, are kept this long.
RUNNING_SECONDS = 30  # A replica that has reported this recently counts as running.
MAX_SKEW_SECONDS = 60

_OTHER_KEYS = (
    "the store is in use with other keys. Give every replica the same store.key and "
    "placeholder.key, or name an empty store."
)
_SPEC = msgspec.json.Decoder(SandboxSpec)

# These statements are built once, because they run for every `create`.
_ADVANCE = update(head).values(revision=head.c.revision + 1)
_NAMED = select(sandboxes).where(sandboxes.c.name == bindparam("name"))
_CHANGED = select(sandboxes).where(sandboxes.c.revision > bindparam("since"))
_ENDED = select(endings.c.uid, endings.c.reason).where(endings.c.revision > bindparam("since"))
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

    def row(self) -> dict[str, Any]:
        listeners = msgspec.json.encode(self.listeners).decode()
        return self._asdict() | {"listeners": listeners, "trusted": " ".join(self.trusted)}


def _replica_info(row: Any) -> ReplicaInfo:
    listeners = msgspec.json.decode(row.listeners, type=list[Address])
    return ReplicaInfo(row.id, row.revision, row.seen, listeners, row.trusted.split())


def _record(row: Any, key: StoreKey) -> SandboxRecord:
    values = key.unseal(row.uid, row.sealed_values)
    return SandboxRecord(
        row.uid, row.name, row.token_hash, row.expires, _SPEC.decode(row.spec), values
    )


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

    def find(self, name: str) -> SandboxRecord | None:
        """Return the live sandbox of this name."""
        row = self.connection.execute(_NAMED, {"name": name}).first()
        if row and row.expires <= self.now:
            self.end_expired()
            return None
        return _record(row, self._key) if row else None

    def add(self, record: SandboxRecord) -> None:
        if addresses := record.spec.sources:
            self.end_expired()
            holders = select(sources.c.address, sandboxes.c.name).where(
                sources.c.address.in_(addresses), sources.c.uid == sandboxes.c.uid
            )
            if taken := self.connection.execute(holders).first():
                raise Conflict(f"{taken.address} belongs to the sandbox {taken.name}")
            rows = [{"address": address, "uid": record.uid} for address in addresses]
            self.connection.execute(insert(sources), rows)
        self.connection.execute(insert(sandboxes), self._row(record))

    def replace(self, record: SandboxRecord) -> None:
        statement = update(sandboxes).where(sandboxes.c.uid == record.uid)
        self.connection.execute(statement, self._row(record))

    def revoke(self, record: SandboxRecord) -> None:
        self._end(sandboxes.c.uid == record.uid, Reason.REVOKED)

    def end_expired(self) -> None:
        self._end(sandboxes.c.expires <= self.now, Reason.EXPIRED)

    def _end(self, which: ColumnElement[bool], reason: Reason) -> None:
        execute, uids = self.connection.execute, select(sandboxes.c.uid).where(which)
        rows = uids.add_columns(literal(self.revision), literal(reason.value), literal(self.now))
        execute(insert(endings).from_select(["uid", "revision", "reason", "time"], rows))
        execute(delete(sources).where(sources.c.uid.in_(uids)))
        execute(delete(sandboxes).where(which))

    def _row(self, record: SandboxRecord) -> dict[str, Any]:
        return {
            "uid": record.uid,
            "name": record.name,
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
                yield StoreTransaction(connection, self.key, revision, now)
        finally:
            self._write_lock.release()

    def live(self, name: str | None = None) -> list[SandboxRecord]:
        query = select(sandboxes).where(sandboxes.c.expires > self.database.clock)
        if name is not None:
            query = query.where(sandboxes.c.name == name)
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
                delta.records = [_record(r, self.key) for r in rows if r.uid not in delta.ended]
        return present, delta, [_replica_info(row) for row in state if row.id is not None]

    def purge(self) -> None:
        with self.change(adds_data=False) as change:
            cutoff = change.now - REMEMBER_SECONDS
            change.end_expired()
            change.connection.execute(delete(endings).where(endings.c.time < cutoff))
            change.connection.execute(delete(replicas).where(replicas.c.seen < cutoff))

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
