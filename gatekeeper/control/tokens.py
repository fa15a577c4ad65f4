"""Scoped control tokens. Every call blocks, and may raise StoreError."""

import hmac
import re
import secrets
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import msgspec
from sqlalchemy import bindparam, delete, insert, or_, select

from gatekeeper.control import checks
from gatekeeper.control.callers import OPERATOR, PREVIOUS_OPERATOR, Caller
from gatekeeper.control.catalog import Catalog
from gatekeeper.control.messages import CreateToken, NewToken, Token, TokenScope
from gatekeeper.control.records import Conflict, NoSuchRecord, Rejected, token_hash
from gatekeeper.control.store import Store
from gatekeeper.control.tables import tokens

_PREFIX = "gkc_"
_SHAPE = re.compile(_PREFIX + "([0-9a-f]{64})[0-9a-f]{32}")
_MAX_TTL = 3650 * checks.DAY


def _token(row: Any) -> Token:
    return Token(
        name=row.name,
        scope=msgspec.json.decode(row.scope, type=TokenScope),
        created=datetime.fromtimestamp(row.created, UTC),
        expires=row.expires and datetime.fromtimestamp(row.expires, UTC),
    )


class TokenRegistry:
    def __init__(self, store: Store, catalog: Catalog) -> None:
        self._store, self._catalog = store, catalog
        unexpired = or_(tokens.c.expires.is_(None), tokens.c.expires > store.database.clock)
        self._live = select(tokens).where(unexpired)
        self._by_hash = self._live.where(tokens.c.token_hash == bindparam("hash"))

    def _signed(self, random: str) -> str:
        return _PREFIX + random + self._store.key.digest(f"control token {random}".encode())[:32]

    def is_signed(self, token: str) -> bool:
        """This needs no store, so a stranger's guesses cost the database nothing."""
        found = _SHAPE.fullmatch(token)
        return found is not None and hmac.compare_digest(token, self._signed(found[1]))

    def caller(self, token: str) -> Caller | None:
        """Nothing is cached, so a revocation holds at once on every replica."""
        with self._store.database.connect() as connection:
            row = connection.execute(self._by_hash, {"hash": token_hash(token)}).first()
        return Caller(row.name, _token(row).scope) if row else None

    def create(self, name: str, call: CreateToken) -> NewToken:
        if checks.name(name) in (OPERATOR.name, PREVIOUS_OPERATOR.name):
            raise Rejected(f"the audit log keeps the name {name} for the operator's own token")
        if call.ttl is not None:
            checks.ttl(call.ttl, _MAX_TTL)
        scope, secret = self._checked(call.scope), self._signed(secrets.token_hex(32))
        with self._store.change() as change:
            change.require_upgraded_replicas()
            execute = change.connection.execute
            execute(delete(tokens).where(tokens.c.expires <= change.now))
            if execute(select(tokens.c.name).where(tokens.c.name == name)).first():
                raise Conflict(f"the token {name} exists. Choose another name, or revoke it.")
            values = {
                "name": name,
                "token_hash": token_hash(secret),
                "scope": msgspec.json.encode(scope).decode(),
                "created": change.now,
                "expires": call.ttl and change.now + call.ttl,
            }
            row = execute(insert(tokens).values(values).returning(tokens)).one()
        return NewToken(**vars(_token(row)), token=secret)

    def _checked(self, scope: TokenScope) -> TokenScope:
        if scope.read_only and (scope.add_rules or scope.approve):
            raise Rejected("a read-only token can neither add rules nor approve")
        if scope.params and (scope.add_rules or scope.read_only):
            raise Rejected("--param has no effect beside --add-rules or --read-only")
        entries = [self._catalog.find(policy) for policy in scope.policies]
        for param in scope.params.keys() - {p for each in entries for p in each.template.params}:
            raise Rejected(f"none of the token's policies has the param {param[:128]!r}")
        return replace(
            scope,
            policies=sorted(set(scope.policies)),
            labels=checks.labels(scope.labels),
            sources=checks.networks(scope.sources),
            params=checks.param_patterns(scope.params),
        )

    def live(self) -> list[Token]:
        with self._store.database.connect() as connection:
            return [_token(row) for row in connection.execute(self._live.order_by(tokens.c.name))]

    def revoke(self, name: str) -> Token:
        statement = delete(tokens).where(tokens.c.name == checks.name(name)).returning(tokens)
        with self._store.change(adds_data=False) as change:
            if (row := change.connection.execute(statement).first()) is None:
                raise NoSuchRecord(f"there is no live token {name}")
        return _token(row)
