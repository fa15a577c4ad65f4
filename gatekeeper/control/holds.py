"""A hold refuses new sandboxes, so that a retried `create` cannot undo the answer to an incident.

Suspending by label holds every name. Revoking by label holds each revoked name, until that sandbox
would have expired. Resuming lifts both.
"""

import secrets
from collections import defaultdict
from collections.abc import Iterable, Mapping

import msgspec
from sqlalchemy import Connection, bindparam, delete, insert, select

from gatekeeper.control.messages import Hold
from gatekeeper.control.records import Conflict, Forbidden, Role, SandboxRecord
from gatekeeper.control.store import StoreTransaction
from gatekeeper.control.tables import holds

_EVERY_NAME = ""
_ON_NAME = select(holds).where(
    (holds.c.name == _EVERY_NAME) | (holds.c.name == bindparam("sandbox"))
)
_decode = msgspec.json.Decoder(dict[str, str]).decode


def _encode(labels: Mapping[str, str]) -> str:
    return msgspec.json.encode(labels, order="sorted").decode()


def require_none(change: StoreTransaction, record: SandboxRecord) -> None:
    for row in change.connection.execute(_ON_NAME, {"sandbox": record.name}).all():
        labels, unexpired = _decode(row.labels), row.expires is None or row.expires > change.now
        if unexpired and labels.items() <= record.spec.labels.items():
            flags = " ".join(f"--label {key}={value}" for key, value in labels.items())
            what = f"{record.name} was revoked" if row.name else "sandboxes are suspended"
            raise Conflict(f"{what} by label. `gatekeeper sandbox resume {flags}` lifts that.")


def hold_every_name(change: StoreTransaction, labels: Mapping[str, str], role: Role) -> None:
    row = {"name": _EVERY_NAME, "labels": _encode(labels), "held_by": role.value}
    change.connection.execute(delete(holds).filter_by(**row))
    change.connection.execute(insert(holds), row | {"id": secrets.token_hex(16)})


def hold_names(
    change: StoreTransaction,
    records: Iterable[SandboxRecord],
    labels: Mapping[str, str],
    role: Role,
) -> None:
    same = {"labels": _encode(labels), "held_by": role.value}
    if rows := [{"id": r.uid, "name": r.name, "expires": r.expires, **same} for r in records]:
        change.connection.execute(insert(holds), rows)


def in_force(connection: Connection, now: float) -> list[Hold]:
    groups = defaultdict[tuple[str, str, bool], set[str]](set)
    unexpired = holds.c.expires.is_(None) | (holds.c.expires > now)
    for row in connection.execute(select(holds).where(unexpired)):
        groups[row.labels, row.held_by, row.name == _EVERY_NAME].add(row.name)
    return [
        Hold(_decode(labels), None if every_name else sorted(names), role)
        for (labels, role, every_name), names in sorted(groups.items())
    ]


def lift(change: StoreTransaction, labels: Mapping[str, str], role: Role) -> int:
    """Lift the holds that are on these labels or narrower ones, and return how many."""
    execute, lifted = change.connection.execute, 0
    execute(delete(holds).where(holds.c.expires <= change.now))
    for row in execute(select(holds.c.labels, holds.c.held_by).distinct()).all():
        if labels.items() <= _decode(row.labels).items():
            if row.held_by == Role.OPERATOR and role is not Role.OPERATOR:
                raise Forbidden("the operator stopped these sandboxes, and has to resume them")
            lifted += execute(delete(holds).filter_by(**row._asdict())).rowcount
    return lifted
