"""All the credentials that one request presents, and the request with ours swapped in."""

import json
from collections.abc import Iterable, Iterator
from copy import copy
from functools import lru_cache, partial
from typing import Self

from gatekeeper.broker.placeholders import Keyring
from gatekeeper.exchange import credentials, sigv4
from gatekeeper.exchange.bodies import FormField, Span, is_kind, json_fields
from gatekeeper.exchange.credentials import Credential, Values, fit_for_header, plain_key, splice
from gatekeeper.exchange.heads import REMEMBERED, Edits, ParsedRequestHeaders
from gatekeeper.exchange.message import split
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.exchange.shield import narrow_offers
from gatekeeper.policy import Secret, Site
from gatekeeper.policy.positions import CREDENTIAL_HEADERS, CREDENTIAL_SUBPROTOCOLS
from gatekeeper.reasons import Reason

SUBPROTOCOLS = b"sec-websocket-protocol"


def declared(site: Site, kind: str) -> set[str]:
    return {
        place.name for secret in site.secrets for place in secret.positions if place.kind == kind
    }


def _loose(name: str) -> bytes:
    return name.encode().replace(b"_", b"-")


@lru_cache(REMEMBERED)
def credential_headers(ring: Keyring) -> frozenset[bytes]:
    injected = (secret.inject.header for secret in ring.secrets.values() if secret.inject)
    names = (*injected, *(name.decode() for name in ring.headers))
    return CREDENTIAL_HEADERS | frozenset(map(_loose, names))


@lru_cache(REMEMBERED)
def credential_keys(ring: Keyring) -> frozenset[bytes]:
    return credentials.watched_keys(ring.secrets.values())


class RequestCredentials:
    """A value: requests whose heads read alike share one, and `with_...` makes another."""

    def __init__(
        self, ring: Keyring, site: Site, notes: ParsedRequestHeaders, *in_scope: str
    ) -> None:
        """`in_scope` names the secrets that may go with the request."""
        self._ring, self._site, self._notes, self._in_scope = ring, site, notes, in_scope
        self._injected = [s for s in site.secrets if s.inject and s.name in in_scope]
        self._headers: list[tuple[bytes, Credential]] = []
        self._target: tuple[tuple[Span, Credential], ...] = ()
        self._body: tuple[tuple[Span, Credential], ...] = ()
        self._sealed: tuple[tuple[object, ...], Edits] | None = None
        self.used = {secret.name: secret for secret in self._injected}  # what goes on the wire
        self.foreign: str | None = None  # where someone else's credential stands

        self._replaced = {
            _loose(secret.inject.header) for secret in self._injected if secret.inject
        }
        for loose in sorted(notes.loose.keys() & credential_headers(ring)):
            for line in notes.loose[loose]:
                name, value = split(line)
                if name.lower() == b"authorization" and (signer := sigv4.signer(ring, value)):
                    if signer.name not in in_scope:
                        raise out_of_scope(signer)
                    self.used[signer.name] = signer
                    continue
                found = credentials.in_header(ring, name.lower(), value)
                if loose in self._replaced:
                    found = found._replace(foreign=False, swapped=())
                if self._take(found):
                    self._headers.append((line, found))
        offers = b",".join(notes.loose.get(SUBPROTOCOLS, ())).lower()
        if site.guarded and any(prefix in offers for prefix in CREDENTIAL_SUBPROTOCOLS):
            self.foreign = f"header {SUBPROTOCOLS.decode()}"

    def _copy(self) -> Self:
        wallet = copy(self)
        wallet.used = dict(self.used)
        return wallet

    def with_target(self, path: bytes, query: list[FormField]) -> Self:
        ring, keys = self._ring, credential_keys(self._ring)
        found = [
            (span, credentials.read(ring, "query", key.decode(errors="replace"), value))
            for key, value, span in query
            if plain_key(key) in keys
        ]
        if ring.in_path and (in_path := credentials.read(ring, "path", "", path)).swapped:
            # In a path, only a secret that declares it is a credential.
            found.append(((0, len(path)), in_path._replace(ours=in_path.swapped)))
        if not found:
            return self
        wallet = self._copy()
        wallet._target = wallet._take_all(found)
        return wallet

    def with_body(self, body: bytes, content_type: bytes, form: list[FormField]) -> Self:
        wallet = self._copy()
        read = partial(credentials.read, self._ring)
        wallet._body = wallet._take_all(
            # In a body of another type, what looks like the field is just content.
            (span if is_kind(content_type, kind) else None, read(kind, name, value))
            for kind, name, value, span in self._in_body(body, content_type, form)
        )
        return wallet

    def _take_all(
        self, found: Iterable[tuple[Span | None, Credential]]
    ) -> tuple[tuple[Span, Credential], ...]:
        """Those to swap. One without a span is only judged."""
        return tuple(
            (span, each)
            for span, each in found
            if self._take(each if span else each._replace(swapped=())) and span
        )

    def _in_body(
        self, body: bytes, content_type: bytes, form: list[FormField]
    ) -> Iterator[tuple[str, str, bytes, Span | None]]:
        if keys := {plain_key(name.encode()) for name in declared(self._site, "form")}:
            for key, value, span in form:
                if plain_key(key) in keys:
                    yield "form", key.decode(errors="replace"), value, span
        if names := declared(self._site, "json"):
            for name, value, span in json_fields(body, content_type, self._ring, names):
                yield "json", name, value, span

    def _take(self, found: Credential) -> bool:
        """Notes whose it is. True if there is something to swap."""
        site = self._site
        if found.foreign and site.guarded and self._counts(found):
            beside = ", beside the placeholder" if found.ours else ""
            self.foreign = f"{found.kind} {found.name}{beside}"
        for _, secret in found.ours:
            if secret not in site.secrets:
                raise out_of_scope(secret)
        for _, secret in found.swapped:
            if secret.name not in self._in_scope:
                raise out_of_scope(secret)
            self.used[secret.name] = secret
        return bool(found.swapped)

    def _counts(self, found: Credential) -> bool:
        """A position that is declared only for other hosts means nothing at this one."""
        site = self._site
        if found.kind == "header":
            injected = (secret.inject.header for secret in site.secrets if secret.inject)
            names = map(_loose, (*declared(site, "header"), *injected))
            return _loose(found.name) in CREDENTIAL_HEADERS.union(names)
        if found.kind == "query":
            return plain_key(found.name.encode()) in credentials.watched_keys(site.secrets)
        return True

    def edits(self, values: Values, keep_cookies: bool) -> Edits:
        """All that changes in the fields at a secret's host."""
        key = (keep_cookies, *values.values())
        if self._sealed is None or self._sealed[0] != key:
            self._sealed = (key, self._edits(values, keep_cookies))
        return self._sealed[1]

    def _edits(self, values: Values, keep_cookies: bool) -> Edits:
        notes = self._notes
        edits = notes.edits.copy()
        narrow_offers(notes, edits)
        for line, found in self._headers:
            edits.swap(line, found.swap(values))
        # A cookie that is a declared position has been judged as a credential.
        cookies = () if keep_cookies or "cookie" in declared(self._site, "header") else (b"cookie",)
        for name in self._replaced.union(cookies):
            edits.drop(notes.loose.get(name, []))
        for secret in self._injected:
            assert secret.inject is not None
            text = secret.inject.value.encode().replace(b"{secret}", values[secret.name])
            edits.add(secret.inject.header.encode(), fit_for_header(text, secret))
        return edits

    def swap_target(self, target: bytes, values: Values) -> bytes:
        if not self._target:
            return target
        return splice(target, [(span, found.swap(values)) for span, found in self._target])

    def swap_body(self, body: bytes, values: Values) -> bytes:
        return splice(body, [(span, _for_body(found, values)) for span, found in self._body])


remembered_wallet = lru_cache(REMEMBERED)(RequestCredentials)


def _for_body(found: Credential, values: Values) -> bytes:
    text = found.swap(values)
    if found.kind != "json":
        return text
    try:
        return json.dumps(text.decode())[1:-1].encode()
    except UnicodeDecodeError:
        raise Refusal(
            Reason.SECRET_UNAVAILABLE, f"{found.swapped[0][1].name} is not UTF-8"
        ) from None


def out_of_scope(secret: Secret) -> Refusal:
    return Refusal(Reason.SECRET_OUT_OF_SCOPE, f"{secret.name} may not go here", rule=secret.where)
