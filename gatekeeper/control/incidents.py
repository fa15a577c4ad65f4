"""The calls for an incident. Each blocks, and returns the revision that holds its change."""

from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import delete, insert

from gatekeeper.control import checks, holds
from gatekeeper.control.callers import Caller
from gatekeeper.control.catalog import Catalog
from gatekeeper.control.messages import Hold
from gatekeeper.control.records import (
    EVERY_SECRET,
    Forbidden,
    Rejected,
    Role,
    SandboxRecord,
)
from gatekeeper.control.registry import existing
from gatekeeper.control.store import Store, StoreTransaction
from gatekeeper.control.tables import refreshes
from gatekeeper.policy.errors import did_you_mean


class IncidentOutcome(NamedTuple):
    revision: int
    records: list[SandboxRecord]
    holds_lifted: int = 0


def _selector(caller: Caller, name: str | None, labels: Mapping[str, str]) -> dict[str, str]:
    """An empty selector would match everyone, so a slip must never give one."""
    if (name is None) == (not labels):
        raise Rejected("name one sandbox, or give at least one label")
    return caller.with_forced(checks.labels(labels))


def _chosen(
    change: StoreTransaction, caller: Caller, name: str | None, labels: Mapping[str, str]
) -> list[SandboxRecord]:
    return change.labelled(labels) if name is None else [existing(change, caller, name)]


class Incidents:
    def __init__(self, store: Store, catalog: Catalog) -> None:
        self._store, self._catalog = store, catalog

    def revoke(self, caller: Caller, labels: Mapping[str, str]) -> IncidentOutcome:
        labels = _selector(caller, None, labels)
        with self._store.change(adds_data=False) as change:
            records = change.labelled(labels)
            change.revoke(*records)
            holds.hold_names(change, records, labels, caller.role)
        return IncidentOutcome(change.revision, records)

    def suspend(
        self, caller: Caller, name: str | None, labels: Mapping[str, str]
    ) -> IncidentOutcome:
        labels = _selector(caller, name, labels)
        with self._store.change(adds_data=False) as change:
            change.require_upgraded_replicas()
            records = _chosen(change, caller, name, labels)
            # A token must not take over the operator's suspension, which it could then lift.
            change.suspend([r for r in records if r.suspended_by is not Role.OPERATOR], caller.role)
            if name is None:
                holds.hold_every_name(change, labels, caller.role)
        return IncidentOutcome(change.revision, records)

    def resume(
        self, caller: Caller, name: str | None, labels: Mapping[str, str]
    ) -> IncidentOutcome:
        labels = _selector(caller, name, labels)
        with self._store.change(adds_data=False) as change:
            records = [r for r in _chosen(change, caller, name, labels) if r.suspended_by]
            by_operator = any(record.suspended_by is Role.OPERATOR for record in records)
            if by_operator and caller.role is not Role.OPERATOR:
                raise Forbidden("the operator suspended these sandboxes, and has to resume them")
            change.suspend(records, None)
            lifted = holds.lift(change, labels, caller.role) if name is None else 0
        return IncidentOutcome(change.revision, records, lifted)

    def holds(self, caller: Caller) -> list[Hold]:
        with self._store.database.connect() as connection:
            found = holds.in_force(connection, self._store.now())
        return [hold for hold in found if caller.sees(hold.labels)]

    def refresh(self, secret: str) -> int:
        """Have every worker drop what it has cached for a secret, or for EVERY_SECRET."""
        known = {name for entry in self._catalog.entries.values() for name in entry.sample.secrets}
        if secret != EVERY_SECRET and secret not in known:
            raise Rejected(f"no policy has that secret. {did_you_mean(secret, known)}".strip())
        with self._store.change(adds_data=False) as change:
            change.require_upgraded_replicas()
            execute = change.connection.execute
            execute(delete(refreshes).where(refreshes.c.secret == secret))
            execute(insert(refreshes), {"secret": secret, "revision": change.revision})
        return change.revision
