"""Finds all the credentials that one request presents, and swaps ours for their values."""

import json
from collections.abc import Iterable, Iterator
from copy import copy
from functools import partial
from typing import Self
from urllib.parse import quote_from_bytes

from gatekeeper.broker.placeholders import Keyring
from gatekeeper.broker.sealing import MARK, Seal, Standing, binding
from gatekeeper.exchange import credentials, multipart, sigv4
from gatekeeper.exchange.bodies import FormField, Span, is_kind, is_ours, json_fields
from gatekeeper.exchange.cookies import (
    as_scripts_read,
    cookies_in,
    is_csrf_name,
    is_for_login,
    open_cookies,
)
from gatekeeper.exchange.credentials import (
    MAX_SEALED,
    Credential,
    SecretValues,
    fit_for_header,
    plain_key,
    splice,
)
from gatekeeper.exchange.headers import Edits, ParsedRequestHeaders
from gatekeeper.exchange.message import Fields, split
from gatekeeper.exchange.offers import narrow_offers
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.exchange.token_requests import grant_fields
from gatekeeper.policy import Secret, Site
from gatekeeper.policy.positions import CREDENTIAL_HEADERS, CREDENTIAL_SUBPROTOCOLS, cgi_name
from gatekeeper.reasons import Reason

SUBPROTOCOL_HEADER = b"sec-websocket-protocol"


def declared(site: Site, kind: str) -> set[str]:
    return {
        place.name for secret in site.secrets for place in secret.positions if place.kind == kind
    }


def _is_taken(keyring: Keyring, headers: ParsedRequestHeaders, secret: Secret) -> bool:
    """Tells whether the header that a secret injects holds a credential that is not ours."""
    assert secret.inject is not None
    lines = headers.by_cgi_name.get(cgi_name(secret.inject.header), ())
    found = (credentials.in_header(keyring, name.lower(), text) for name, text in map(split, lines))
    return any(each.foreign and not each.ours for each in found)


class RequestCredentials:
    """Requests whose heads read alike share one of these, so `with_...` returns a changed copy."""

    def __init__(
        self,
        keyring: Keyring,
        site: Site,
        headers: ParsedRequestHeaders,
        keeps_foreign: bool,
        *in_scope: str,
    ) -> None:
        """`in_scope` names the secrets that may go with the request.

        With `keeps_foreign`, no secret is injected over someone else's credential.
        """
        self._keyring, self._site, self._parsed, self._in_scope = keyring, site, headers, in_scope
        self._injected = [s for s in site.secrets if s.inject and s.name in in_scope]
        if keeps_foreign:
            self._injected = [s for s in self._injected if not _is_taken(keyring, headers, s)]
        self._headers: list[tuple[bytes, bytes, Credential]] = []  # Each has its line and name.
        self.in_target: tuple[tuple[Span, Credential], ...] = ()
        self._body: tuple[tuple[Span, Credential], ...] = ()
        self._csrf_copies: tuple[tuple[Span, bytes], ...] = ()  # These stand in a form.
        self._multipart_type = b""  # It is set if the body is multipart.
        self._edits: dict[bool, Edits] = {}  # The key says whether cookies are kept.
        # These secrets will go on the wire.
        self.used = {secret.name: secret for secret in self._injected}
        self.used |= {s.name: s for s in site.secrets if s.is_certificate and s.name in in_scope}
        self.foreign: str | None = None  # This says where someone else's credential stands.
        self.sealed: dict[bytes, Seal] = {}  # These stand outside cookies, and will be opened.
        # Each cookie has its name and value, with a seal if it may go with this request.
        self.cookies: list[tuple[bytes, bytes, Seal | None]] = []
        self.has_sealed = False

        self._replaced = {
            cgi_name(secret.inject.header) for secret in self._injected if secret.inject
        }
        for header in sorted(headers.by_cgi_name.keys() & keyring.credential_headers):
            for line in headers.by_cgi_name[header]:
                name, value = split(line)
                if name.lower() == b"authorization" and (signer := sigv4.signer(keyring, value)):
                    if signer.name not in in_scope:
                        raise out_of_scope(signer)
                    self.used[signer.name] = signer
                    continue
                found = credentials.in_header(keyring, name.lower(), value)
                if header == b"cookie" and found.sealed:  # `_read_cookies` judges those.
                    rest = b"; ".join(
                        pair for _, text, pair in cookies_in([line]) if MARK not in text
                    )
                    found = credentials.read(keyring, "header", "cookie", rest)._replace(text=value)
                if header in self._replaced:
                    found = found._replace(foreign=False, swapped=(), sealed=())
                if self._take(found):
                    self._headers.append((b"\n%b\r" % line, name, found))
        if site.guarded and b"cookie" in headers.lines and b"cookie" not in self._replaced:
            self._read_cookies(headers.lines[b"cookie"])
        offers = b",".join(headers.by_cgi_name.get(SUBPROTOCOL_HEADER, ())).lower()
        if site.guarded and any(prefix in offers for prefix in CREDENTIAL_SUBPROTOCOLS):
            self.foreign = f"header {SUBPROTOCOL_HEADER.decode()}"

    def _read_cookies(self, lines: list[bytes]) -> None:
        """Clients send cookies unasked, so one that is out of its scope is dropped, not refused."""
        sealed = 0
        for name, value, _ in cookies_in(lines):
            seal = None
            if MARK in value and (sealed := sealed + 1) <= MAX_SEALED:
                seal = self._seal_of_cookie(name, value)
            self.cookies.append((name, value, seal))
        self.has_sealed |= sealed > 0

    def _seal_of_cookie(self, name: bytes, value: bytes) -> Seal | None:
        opened = self._keyring.sealer.open(value)
        if opened is None and self._keyring.sealer.is_authentic(value):
            return None  # Its secret has changed, which must not lock the client out.
        # Under another name, the origin might store the real value and show it later.
        if opened is None or not opened[0].is_cookie or opened[0].label != name:
            raise Refusal(Reason.SEAL_INVALID, "it is a cookie")
        secret = opened[0].secret
        in_scope = secret.name in self._in_scope or is_for_login(secret)
        return opened[0] if in_scope and secret in self._site.secrets else None

    @property
    def csrf_cookies(self) -> set[bytes]:
        """Returns the sealed values that a script may also have copied into a form."""
        return {value for name, value, seal in self.cookies if seal and is_csrf_name(name)}

    def own_secrets(self) -> dict[str, Secret]:
        """Returns each secret that the request presents, itself or in a sealed value."""
        seals = (*self.sealed.values(), *(seal for _, _, seal in self.cookies if seal))
        own = (seal.secret for seal in seals if seal.standing is Standing.OWN)
        return self.used | {secret.name: secret for secret in own}

    def _cookies_to_open(self, keep_cookies: bool) -> dict[tuple[bytes, bytes], Seal]:
        """An anonymous cookie may come from a stranger's link, so it goes only beside a secret."""
        beside = (Standing.OWN, Standing.ANONYMOUS) if self.own_secrets() else ()
        return {
            (name, value): seal
            for name, value, seal in self.cookies
            if seal and (keep_cookies or seal.standing in beside)
        }

    def to_open(self, keep_cookies: bool) -> dict[bytes, Seal]:
        cookies = self._cookies_to_open(keep_cookies)
        return self.sealed | {value: seal for (_, value), seal in cookies.items()}

    def drops_cookies(self, keep_cookies: bool) -> bool:
        opened, keeps = self._cookies_to_open(keep_cookies), self._keeps_unsealed(keep_cookies)
        return any(
            (name, value) not in opened and (MARK in value or not keeps)
            for name, value, _ in self.cookies
        )

    def _keeps_unsealed(self, keep_cookies: bool) -> bool:
        """A cookie that is a declared position has been judged as a credential."""
        return keep_cookies or "cookie" in declared(self._site, "header")

    def may_be_foreign(self, keep_cookies: bool) -> bool:
        """Says whether the origin gets anything that could be someone else's login."""
        strange = (not seal or seal.standing is Standing.FOREIGN for _, _, seal in self.cookies)
        return self.foreign is not None or (keep_cookies and any(strange))

    def check_sealed(self, site: Site, in_scope: tuple[str, ...]) -> None:
        """A new policy revokes what was sealed for a secret that it drops or changes."""
        secrets = {binding(secret): secret for secret in site.secrets}
        for seal in self.sealed.values():
            if binding(seal.secret) not in secrets:
                raise out_of_scope(seal.secret)
        seals = (*self.sealed.values(), *(seal for _, _, seal in self.cookies))
        for seal in (seal for seal in seals if seal and seal.is_cookie):
            now = secrets.get(binding(seal.secret))
            if now is None or not (now.name in in_scope or is_for_login(now)):
                raise out_of_scope(seal.secret)

    def _copy(self) -> Self:
        changed = copy(self)
        changed.used, changed.sealed = dict(self.used), dict(self.sealed)
        return changed

    def with_target(self, path: bytes, query: list[FormField]) -> Self:
        keyring, keys = self._keyring, credentials.credential_keys(self._keyring)
        found = [
            (span, credentials.read(keyring, "query", key.decode(errors="replace"), value))
            for key, value, span in query
            if plain_key(key) in keys
        ]
        if keyring.in_path and (in_path := credentials.read(keyring, "path", "", path)).swapped:
            # In a path, only a secret that declares it is a credential.
            found.append(((0, len(path)), in_path._replace(ours=in_path.swapped)))
        if not found:
            return self
        changed = self._copy()
        changed.in_target = changed._take_all(found)
        return changed

    def with_body(
        self, body: bytes, content_type: bytes, form: list[FormField], asks_for_token: bool
    ) -> Self:
        changed = self._copy()
        fields = list(self._in_body(body, content_type, form))
        if asks_for_token:
            seen = {span for *_, span in fields if span}
            grant = grant_fields(body, content_type, form, self._keyring)
            fields += [field for field in grant if field[3] not in seen]
        read = partial(credentials.read, self._keyring)
        changed._multipart_type = content_type if multipart.is_multipart(content_type) else b""

        def is_field(kind: str, value: bytes) -> bool:
            if changed._multipart_type:
                return kind == "form" and is_ours(self._keyring, value, value)
            # In a body of another type, what looks like the field is just content.
            return is_kind(content_type, kind)

        changed._body = changed._take_all(
            (span if is_field(kind, value) else None, read(kind, name, value))
            for kind, name, value, span in fields
        )
        if (csrf := self.csrf_cookies) and is_kind(content_type, "form"):
            taken = {span for span, _ in changed._body}
            copies = ((span, value) for key, value, span in form if is_csrf_name(key))
            changed._csrf_copies = tuple(
                (span, value)
                for span, value in copies
                if value in csrf and span and span not in taken
            )
        return changed

    def _take_all(
        self, found: Iterable[tuple[Span | None, Credential]]
    ) -> tuple[tuple[Span, Credential], ...]:
        """Returns the credentials to swap. One without a span is only judged."""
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
            for name, value, span in json_fields(body, content_type, self._keyring, names):
                yield "json", name, value, span

    def _take(self, found: Credential) -> bool:
        """Records whose credential this is. Returns True if it has something to swap."""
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
        for text, seal in found.sealed:
            if seal and seal.secret not in site.secrets:
                raise out_of_scope(seal.secret)
            if seal and seal.is_cookie:  # It has the same limits here as in a Cookie header.
                if not (seal.secret.name in self._in_scope or is_for_login(seal.secret)):
                    raise out_of_scope(seal.secret)
                if seal.standing is not Standing.OWN:
                    self.foreign = f"{found.kind} {found.name}"
            if seal:
                self.sealed[text], self.has_sealed = seal, True
            elif site.guarded:
                raise Refusal(Reason.SEAL_INVALID, f"it is in the {found.kind} {found.name}")
        return bool(found.swapped or (found.sealed and site.guarded))

    def _counts(self, found: Credential) -> bool:
        """A position that is declared only for other hosts means nothing at this one."""
        site = self._site
        if found.kind == "header":
            injected = (secret.inject.header for secret in site.secrets if secret.inject)
            names = map(cgi_name, (*declared(site, "header"), *injected))
            return cgi_name(found.name) in CREDENTIAL_HEADERS.union(names)
        if found.kind == "query":
            return plain_key(found.name.encode()) in credentials.watched_keys(site.secrets)
        return True

    def head_edits(self, values: SecretValues, keep_cookies: bool) -> Edits:
        """Returns the edits for a guarded host. This object is cached, so it keeps no value."""
        if keep_cookies not in self._edits:
            self._edits[keep_cookies] = self._edits_without_values(keep_cookies)
        edits = self._edits[keep_cookies].copy()
        for line, name, found in self._headers:
            edits.swaps.append((line, b"\n%b: %b\r" % (name, found.swap(values))))
        for secret in self._injected:
            assert secret.inject is not None
            text = secret.inject.value.encode().replace(b"{secret}", values[secret.name])
            edits.add(secret.inject.header.encode(), fit_for_header(text, secret))
        return edits

    def swap_cookies(self, fields: Fields, values: SecretValues, keep_cookies: bool) -> Fields:
        opened = {key: values[key[1].decode()] for key in self._cookies_to_open(keep_cookies)}
        return open_cookies(fields, opened, self._keeps_unsealed(keep_cookies))

    def _edits_without_values(self, keep_cookies: bool) -> Edits:
        headers = self._parsed
        edits = headers.edits.copy()
        narrow_offers(headers, edits)
        any_sealed = any(MARK in value for _, value, _ in self.cookies)
        cookies = () if any_sealed or self._keeps_unsealed(keep_cookies) else (b"cookie",)
        for name in self._replaced.union(cookies):
            edits.drop(headers.by_cgi_name.get(name, []))
        return edits

    def swap_target(self, target: bytes, values: SecretValues) -> bytes:
        return splice(target, [(span, found.swap(values)) for span, found in self.in_target])

    def swap_body(self, body: bytes, values: SecretValues) -> bytes:
        if kind := self._multipart_type:
            swaps = ((span, found.swap(values, multipart=True)) for span, found in self._body)
            return splice(body, [e for swap in swaps for e in multipart.edits(body, kind, *swap)])
        edits = [(span, _for_body(found, values)) for span, found in self._body]
        for span, text in self._csrf_copies:
            if real := values.get(text.decode()):
                edits.append((span, quote_from_bytes(as_scripts_read(real), "").encode()))
        return splice(body, edits)


def _for_body(found: Credential, values: SecretValues) -> bytes:
    text = found.swap(values)
    if found.kind != "json":
        return text
    try:
        return json.dumps(text.decode())[1:-1].encode()
    except UnicodeDecodeError:
        name = found.swapped[0][1].name if found.swapped else "a sealed value"
        raise Refusal(Reason.SECRET_UNAVAILABLE, f"{name} is not UTF-8") from None


def out_of_scope(secret: Secret) -> Refusal:
    return Refusal(Reason.SECRET_OUT_OF_SCOPE, f"{secret.name} may not go here", rule=secret.where)
