"""Carries out the API's calls. Each blocks, and a change returns the revision that holds it."""

import secrets

import msgspec
from msgspec.structs import replace

from gatekeeper.control import checks
from gatekeeper.control.catalog import Catalog
from gatekeeper.control.grants import Grants, describe
from gatekeeper.control.messages import Create, Grant, NamedPolicy, Sandbox, Update
from gatekeeper.control.records import (
    Conflict,
    NoSuchSandbox,
    PolicyInputs,
    SandboxRecord,
    SandboxSpec,
    token_hash,
)
from gatekeeper.control.store import Store, StoreTransaction
from gatekeeper.quota import Quota

# By default, no sandbox can take all of a worker's connections.
DEFAULT_QUOTA = Quota(connections=1000)


def _not_found(name: str) -> NoSuchSandbox:
    return NoSuchSandbox(f"there is no live sandbox {name}")


def _existing(change: StoreTransaction, name: str, uid: str | None) -> SandboxRecord:
    record = change.find(checks.name(name))
    if record is None or uid not in (None, record.uid):
        error = _not_found(name)
        error.revision = change.revision - 1  # This transaction's own revision is rolled back.
        raise error
    return record


class SandboxRegistry:
    def __init__(self, store: Store, catalog: Catalog, grants: Grants) -> None:
        self._store, self._catalog, self.grants = store, catalog, grants

    def create(self, name: str, call: Create) -> tuple[int, Grant, bool]:
        """Return the revision, the grant, and whether the sandbox is new."""
        fresh = self._draft(checks.name(name), call)
        with self._store.change() as change:
            record = change.find(name) or fresh
            if record.spec.request != fresh.spec.request:
                raise Conflict(f"the sandbox {name} exists on other terms. Update or revoke it.")
            if record is fresh:
                change.add(record)
            # The grant is made before the commit, so that no sandbox is created without one.
            grant = self.grants.grant(record, self._catalog.policy(record.spec.terms), call)
        return change.revision, grant, record is fresh

    def _draft(self, name: str, call: Create) -> SandboxRecord:
        entry = self._catalog.find(call.policy)
        params = checks.params(call.params)
        terms = PolicyInputs(call.policy, params, checks.rules(call.allow), checks.rules(call.deny))
        self._catalog.policy(terms)  # The policy is parsed now, while no lock is held.
        labels, sources = checks.labels(call.labels), checks.sources(call.sources)
        quota, ttl = checks.quota(call.quota, DEFAULT_QUOTA), checks.ttl(call.ttl)
        values = checks.values(call.values, entry.handed_over)
        key, uid, now = self._store.key, secrets.token_hex(16), self._store.now()
        request = key.digest(msgspec.json.encode([terms, labels, sources, quota, ttl, values]))
        spec = SandboxSpec(terms, labels, sources, quota, now, request)
        return SandboxRecord(uid, name, token_hash(key.token(uid)), now + ttl, spec, values)

    def update(self, name: str, uid: str | None, call: Update) -> tuple[int, Grant]:
        with self._store.change() as change:
            record = self._updated(_existing(change, name, uid), call)
            grant = self.grants.grant(record, self._catalog.policy(record.spec.terms), call)
            change.replace(record)
        return change.revision, grant

    def _updated(self, record: SandboxRecord, call: Update) -> SandboxRecord:
        spec, old = record.spec, record.spec.terms
        policy = old.policy if call.policy is None else call.policy
        entry = self._catalog.find(policy)
        kept = {name: value for name, value in old.params if name in entry.template.params}
        # What was opened for one phase must not stay open in the next. What was denied stays so.
        allow = old.allow if call.policy is None else ()
        terms = PolicyInputs(
            policy,
            checks.params(kept | call.params),
            checks.rules([*allow, *call.allow]),
            checks.rules([*old.deny, *call.deny]),
        )
        labels = checks.labels(spec.labels | call.labels)
        quota = checks.quota(call.quota, spec.quota)
        return replace(
            record,
            spec=replace(spec, terms=terms, labels=labels, quota=quota),
            values=record.values | checks.values(call.values, entry.handed_over),
            expires=record.expires
            if call.ttl is None
            else self._store.now() + checks.ttl(call.ttl),
        )

    def revoke(self, name: str, uid: str | None) -> tuple[int, Sandbox]:
        with self._store.change(adds_data=False) as change:
            record = _existing(change, name, uid)
            change.revoke(record)
        return change.revision, describe(record)

    def show(self, name: str) -> Sandbox:
        for record in self._store.live(checks.name(name)):
            return describe(record)
        raise _not_found(name)

    def labelled(self, labels: dict[str, str]) -> list[Sandbox]:
        return [describe(r) for r in self._store.live() if labels.items() <= r.spec.labels.items()]

    def policies(self) -> list[NamedPolicy]:
        return [
            NamedPolicy(name, list(entry.template.params), entry.handed_over)
            for name, entry in sorted(self._catalog.entries.items())
        ]
