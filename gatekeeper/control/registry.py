"""Carries out the API's calls. Each blocks, and a change returns the revision that holds it."""

import secrets
from collections.abc import Collection, Iterable

import msgspec
from msgspec.structs import replace

from gatekeeper.control import checks, holds
from gatekeeper.control.callers import Caller
from gatekeeper.control.catalog import Catalog, CatalogEntry
from gatekeeper.control.grants import Grants, describe
from gatekeeper.control.messages import Create, Grant, NamedPolicy, Sandbox, Update
from gatekeeper.control.records import (
    Conflict,
    Forbidden,
    NoSuchSandbox,
    PolicyInputs,
    Rejected,
    Role,
    SandboxRecord,
    SandboxSpec,
    token_hash,
)
from gatekeeper.control.store import Store, StoreTransaction
from gatekeeper.control.values import bindings
from gatekeeper.policy import Policy
from gatekeeper.quota import Quota

# By default, no sandbox can take all of a worker's connections.
DEFAULT_QUOTA = Quota(connections=1000)
_SHOWN_UIDS = 10


def _not_found(name: str) -> NoSuchSandbox:
    return NoSuchSandbox(f"there is no live sandbox {name}")


def _meant(
    records: list[SandboxRecord], caller: Caller, name: str, uid: str | None = None
) -> SandboxRecord | None:
    """Teams can use the same name. To the operator it first means the operator's own sandbox."""
    seen = [r for r in records if caller.sees(r.spec.labels) and uid in (None, r.uid)]
    found = (
        [record for record in seen if record.uid == name]
        or [record for record in seen if record.spec.created_by is caller.role]
        or seen
    )
    if len(found) > 1:
        uids = "; ".join(f"{r.uid} has the labels {r.spec.labels}" for r in found[:_SHOWN_UIDS])
        raise Conflict(f"several sandboxes are named {name}. Give a uid as the name: {uids}")
    return found[0] if found else None


def existing(
    change: StoreTransaction, caller: Caller, name: str, uid: str | None = None
) -> SandboxRecord:
    record = _meant(change.named(checks.name(name)), caller, name, uid)
    if record is None:
        error = _not_found(name)
        error.revision = change.revision - 1  # This transaction's own revision is rolled back.
        raise error
    return record


def _takes_name(record: SandboxRecord, fresh: SandboxRecord) -> bool:
    """What a team has made keeps the operator from a name only under the same labels."""
    operator_over_team = (fresh.spec.created_by, record.spec.created_by) == (
        Role.OPERATOR,
        Role.TOKEN,
    )
    return record.name == fresh.name and (
        not operator_over_team or record.spec.labels == fresh.spec.labels
    )


def _without[T](items: Iterable[T], removed: Collection[T], problem: str) -> list[T]:
    """A removal that finds nothing is an error, since its caller would take it for done."""
    if not set(removed) <= set(items):
        raise Rejected(problem)
    return [item for item in items if item not in removed]


class SandboxRegistry:
    def __init__(self, store: Store, catalog: Catalog, grants: Grants) -> None:
        self._store, self._catalog, self.grants = store, catalog, grants

    def _entry(self, caller: Caller, policy: str) -> CatalogEntry:
        caller.require_policy(policy)
        # The catalog's own error suggests names, which may be those of other teams.
        if caller.scope and policy not in self._catalog.entries:
            raise Rejected(f"there is no policy {policy!r}, or it has not loaded")
        return self._catalog.find(policy)

    def _require_could_create(
        self, caller: Caller, spec: SandboxSpec, values: Iterable[str] = ()
    ) -> None:
        """Whoever gets a sandbox's credentials can do all that the sandbox can."""
        if caller.scope is None:
            return
        entry = self._entry(caller, spec.terms.policy)
        if spec.terms.allow:
            caller.require_add_rules("have a sandbox with added allow rules")
        for param, value in spec.terms.params:
            caller.require_param(param, value)
        if checks.raises_quota(spec.quota, DEFAULT_QUOTA):
            caller.require_add_rules("have a sandbox with a raised quota")
        if not set(values) <= set(spec.token_values):
            raise Forbidden("the operator handed values over to this sandbox, and has to update it")
        for address in spec.sources:
            caller.require_source(address)
        for label in caller.unforced(dict.fromkeys(entry.labels, "")):
            raise Forbidden(
                f"the label {label} chooses a secret, and the token {caller.name} does not force it"
            )

    def _policy(self, spec: SandboxSpec) -> Policy:
        return self._catalog.policy(spec.terms, spec.trusted_labels)

    def create(self, caller: Caller, name: str, call: Create) -> tuple[int, Grant, bool]:
        """Return the revision, the grant, and whether the sandbox is new."""
        fresh = self._draft(caller, checks.name(name), call)
        with self._store.change() as change:
            record = (
                _meant([r for r in change.named(name) if _takes_name(r, fresh)], caller, name)
                or fresh
            )
            if record is fresh:
                holds.require_none(change, record)
                change.add(record, caller.sees)
            elif record.spec.request != fresh.spec.request:
                raise Conflict(f"the sandbox {name} exists on other terms. Update or revoke it.")
            else:  # It may have been widened since.
                self._require_could_create(caller, record.spec, record.values)
            # The grant is made before the commit, so that no sandbox is created without one.
            grant = self.grants.grant(record, self._policy(record.spec), call)
        return change.revision, grant, record is fresh

    def _draft(self, caller: Caller, name: str, call: Create) -> SandboxRecord:
        entry = self._entry(caller, call.policy)
        params = checks.params(call.params)
        terms = PolicyInputs(call.policy, params, checks.rules(call.allow), checks.rules(call.deny))
        labels, sources = (
            checks.labels(caller.with_forced(call.labels)),
            checks.sources(call.sources),
        )
        quota, ttl = checks.quota(call.quota, DEFAULT_QUOTA), checks.ttl(call.ttl)
        values = checks.values(call.values, entry.handed_over)
        key, uid, now = self._store.key, secrets.token_hex(16), self._store.now()
        request = key.digest(msgspec.json.encode([terms, labels, sources, quota, ttl, values]))
        unforced = tuple(sorted(caller.unforced(labels)))
        spec = SandboxSpec(
            terms,
            labels,
            sources,
            quota,
            now,
            request,
            unforced,
            created_by=caller.role,
            token_values=tuple(values) if caller.scope else (),
        )
        self._require_could_create(caller, spec)
        # The policy is parsed now, while no lock is held.
        spec = replace(spec, value_hosts=bindings(self._policy(spec), values))
        return SandboxRecord(uid, name, token_hash(key.token(uid)), now + ttl, spec, values)

    def update(self, caller: Caller, name: str, uid: str | None, call: Update) -> tuple[int, Grant]:
        with self._store.change() as change:
            record = existing(change, caller, name, uid)
            self._require_could_create(caller, record.spec, record.values)
            spec = self._updated_spec(caller, record.spec, call)
            self._require_could_create(caller, spec)
            if spec.labels != record.spec.labels:
                holds.require_none(change, replace(record, spec=spec))
            record = self._with_values(caller, record, spec, call)
            if call.ttl is not None:
                record = replace(record, expires=self._store.now() + checks.ttl(call.ttl))
            grant = self.grants.grant(record, self._policy(spec), call)
            change.replace(record)
        return change.revision, grant

    def _updated_spec(self, caller: Caller, spec: SandboxSpec, call: Update) -> SandboxSpec:
        old = spec.terms
        policy = old.policy if call.policy is None else call.policy
        entry = self._entry(caller, policy)
        kept = {name: value for name, value in old.params if name in entry.template.params}
        params = checks.params(kept | call.params)
        # What was opened for one phase must not stay open in the next. What was denied stays so.
        allow = old.allow if call.policy is None else ()
        unknown = "only a deny rule that was added can be removed, written as `show` prints it"
        deny = _without(old.deny, checks.rules(call.remove_deny), unknown)
        terms = PolicyInputs(
            policy, params, checks.rules([*allow, *call.allow]), checks.rules([*deny, *call.deny])
        )
        quota = checks.quota(call.quota, spec.quota)
        if call.remove_deny:
            caller.require_add_rules("remove a deny rule")
        if not kept.items() <= set(params):
            caller.require_add_rules("change a param")
        if checks.raises_quota(quota, spec.quota):
            caller.require_add_rules("raise a quota")
        given = caller.with_forced(call.labels)
        unforced = {*spec.unforced_labels} - given.keys() | caller.unforced(given)
        return replace(
            spec,
            terms=terms,
            labels=checks.labels(spec.labels | given),
            quota=quota,
            unforced_labels=tuple(sorted(unforced)),
        )

    def _with_values(
        self, caller: Caller, old: SandboxRecord, spec: SandboxSpec, call: Update
    ) -> SandboxRecord:
        hosts = dict(old.spec.value_hosts)
        # Schema 1 bound no value, so these are bound now, before the policy can change.
        if unbound := old.values.keys() - hosts.keys():
            entry = self._catalog.entries.get(old.spec.terms.policy)
            hosts |= bindings(entry.sample if entry else Policy(), unbound)
        kept = _without(old.values, call.withdraw, "withdraw takes the names of handed-over values")
        given = checks.values(call.values, self._catalog.find(spec.terms.policy).handed_over)
        values = {name: old.values[name] for name in kept} | given
        hosts |= bindings(self._policy(spec), given)
        of_tokens = values.keys() if caller.scope else {*spec.token_values} & {*kept} - given.keys()
        hosts = {name: hosts[name] for name in values}
        spec = replace(spec, value_hosts=hosts, token_values=tuple(sorted(of_tokens)))
        return replace(old, spec=spec, values=values)

    def revoke(self, caller: Caller, name: str, uid: str | None) -> tuple[int, Sandbox]:
        with self._store.change(adds_data=False) as change:
            record = existing(change, caller, name, uid)
            change.revoke(record)
        return change.revision, describe(record)

    def show(self, caller: Caller, name: str) -> Sandbox:
        if record := _meant(self._store.live(checks.name(name)), caller, name):
            return describe(record)
        raise _not_found(name)

    def labelled(self, caller: Caller, labels: dict[str, str]) -> list[Sandbox]:
        visible = (record for record in self._store.live() if caller.sees(record.spec.labels))
        return [describe(r) for r in visible if labels.items() <= r.spec.labels.items()]

    def policies(self, caller: Caller) -> list[NamedPolicy]:
        return [
            NamedPolicy(
                name, list(entry.template.params), entry.handed_over, [*entry.sample.secrets]
            )
            for name, entry in sorted(self._catalog.entries.items())
            if caller.uses(name)
        ]
