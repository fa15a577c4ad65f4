"""Decides what a response from a secret's host issues, and for whom. It then seals that."""

import re
from functools import cached_property
from urllib.parse import unquote_to_bytes

from gatekeeper.broker.sealing import MARK, Seal, Standing
from gatekeeper.exchange.cookies import as_scripts_read, is_csrf_name, seal_cookies
from gatekeeper.exchange.credentials import unescape
from gatekeeper.exchange.headers import ParsedResponseHeaders
from gatekeeper.exchange.message import (
    Fields,
    ResponseHead,
    find_control,
    pack,
    unpack,
)
from gatekeeper.exchange.request import RequestVerdict
from gatekeeper.exchange.response import why_not_inflatable
from gatekeeper.exchange.scrub import JoinedMatcher, Matcher, Values
from gatekeeper.exchange.token_requests import (
    REGISTRY_KEYS,
    is_token_path,
    login_values,
    named_values,
    names_a_grant,
    token_readings,
)
from gatekeeper.exchange.token_responses import (
    MAX_POSSIBLE_BYTES,
    OAUTH_FIELDS,
    TokenExpectation,
    cannot_seal,
)
from gatekeeper.exchange.upload_logins import UploadSearch
from gatekeeper.limits import KIB
from gatekeeper.policy import Site

_SHORTEST_SCRUBBED = 16  # A shorter value, such as a cookie's "en-US", would match innocent text.
_MAX_SCRUBBED = 16
_MAX_SEARCHED_BYTES = 64 * KIB
# Some issuers wrap their answer, or add a second token for the user.
_NESTED_FIELDS = tuple(depth + name for depth in ("", "*.", "*.*.") for name in OAUTH_FIELDS)
_POSSIBLE = TokenExpectation.POSSIBLE, OAUTH_FIELDS
_REDIRECT_LINE = re.compile(rb"(?i)\nlocation:[^\r]*")
_TOKEN_IN_URL = re.compile(rb"(?<=[?#&])(%b)=([^&#\s]+)" % "|".join(OAUTH_FIELDS).encode())


def to_scrub(seal: Seal, value: bytes) -> Values:
    """Returns the texts that would give a sealed value away."""
    if len(value) < _SHORTEST_SCRUBBED or (seal.is_cookie and is_csrf_name(seal.label)):
        return ()
    return tuple({value.strip(b'"'), as_scripts_read(value)}) if seal.is_cookie else (value,)


def expected_tokens(
    verdict: RequestVerdict,
    sent_body: list[bytes] | None,
    response: ResponseHead,
    headers: ParsedResponseHeaders,
) -> tuple[TokenExpectation, tuple[str, ...]] | None:
    """Returns the fields to seal, or None for a response that cannot be a token response."""
    if not 200 <= response.status < 400 or response.length == 0:
        return None
    is_post, length = verdict.request.method == b"POST", response.length or 0
    declared = declared_fields(verdict, "json") if verdict.site.issues else ()
    at_endpoint = is_token_path(verdict.path) and (is_post or _asks_registry(verdict))
    if at_endpoint or (declared and _may_be_json(headers)):
        _require_readable(response, headers)
        if response.status == 206:
            raise cannot_seal("it is only a part of the body")
        usual = (*_NESTED_FIELDS, "token") if at_endpoint else OAUTH_FIELDS
        return TokenExpectation.CERTAIN, (*usual, *declared)
    # A model's answer is never a token response, and most requests at a secret's host ask for one.
    if length > MAX_POSSIBLE_BYTES or verdict.prompt_reader:
        return None
    if not (is_post and headers.is_json_or_form):
        target = verdict.request.target
        may_ask = sent_body or target.find(b"grant_type") >= 0  # For bytes, `in` is slower.
        if not (may_ask and _answers_grant(target, sent_body, headers)):
            return None
    _require_readable(response, headers)
    return _POSSIBLE


def _answers_grant(target: bytes, body: list[bytes] | None, headers: ParsedResponseHeaders) -> bool:
    """An issuer may have any path, and give its answer any type but that of a stream."""
    kind = b"".join(headers.values(b"content-type")[:1]).lower()
    if b"event-stream" in kind or sum(map(len, body or ())) > _MAX_SEARCHED_BYTES:
        return False
    texts = (target, b"".join(body or ()))
    return any(b"grant_type" in text and names_a_grant(text) for text in texts)


def _require_readable(response: ResponseHead, headers: ParsedResponseHeaders) -> None:
    if headers.codings and (obstacle := why_not_inflatable(response, headers)):
        raise cannot_seal(obstacle)


def declared_fields(verdict: RequestVerdict, kind: str) -> tuple[str, ...]:
    """Returns what `issues:` lists, for the secrets whose scope covers the request."""
    in_scope = verdict.secrets_in_scope()
    secrets = (secret for secret in verdict.site.secrets if secret.name in in_scope)
    return tuple(place.name for each in secrets for place in each.issues if place.kind == kind)


def _may_be_json(headers: ParsedResponseHeaders) -> bool:
    kind = b"".join(headers.values(b"content-type")[:1]).lower()
    return not kind or b"json" in kind or kind.startswith((b"text/plain", b"application/x-www"))


def _query(verdict: RequestVerdict) -> bytes:
    return verdict.request.target.partition(b"?")[2]


def _asks_registry(verdict: RequestVerdict) -> bool:
    """Tells a GET for a token from one for a file of that name, such as in a repository."""
    keys = {name for name, _ in named_values(_query(verdict))}
    is_usual = any(len(each) <= 2 or each[-2] == "v2" for each in token_readings(verdict.path))
    return is_usual or not keys.isdisjoint((*REGISTRY_KEYS, b"grant_type"))


class IssuedValues:
    """The cookies and tokens of one response."""

    def __init__(
        self,
        verdict: RequestVerdict,
        body: list[bytes] | None,
        upload: UploadSearch | None,
        sent: Matcher | None,
    ) -> None:
        """`body` is the request's as it was sent. If that was not kept, `upload` has searched it.

        `sent` finds the real values that the gate put into that request.
        """
        self.names: list[str] = []  # These go into the audit event.
        self.to_scrub: list[bytes] = []
        self._verdict, self._upload, self._sent = verdict, upload, sent
        self._pieces = [] if verdict.request.length == 0 else body
        self._seal: Seal | None = None

    @cached_property
    def _body(self) -> bytes | None:
        pieces = self._pieces
        is_kept = pieces is not None and sum(map(len, pieces)) <= _MAX_SEARCHED_BYTES
        return b"".join(pieces or ()) if is_kept else None

    def take_matcher(self, other: Matcher | None) -> Matcher | None:
        """Returns a matcher that also finds what has been sealed since the last call."""
        values, self.to_scrub = tuple(self.to_scrub), []
        # A model's answer is long, and does not repeat the cookies of the network in front of it.
        if not values or self._verdict.prompt_reader:
            return other
        return JoinedMatcher(values, other)

    def seal_fields(self, fields: Fields) -> Fields:
        """Seals the cookies, a redirect's tokens and the declared headers of a head or trailers."""
        self._seal = None  # More of the request may have left since an interim response.
        if b"_token=" in fields:
            fields = _REDIRECT_LINE.sub(
                lambda line: _TOKEN_IN_URL.sub(self._in_url, line[0]), fields
            )
        fields = seal_cookies(fields, lambda name, value: self._sealed("cookie", name, value))
        if names := declared_fields(self._verdict, "header"):
            fields = pack(
                (name, self._sealed(key, b"", value) if value and key in names else value)
                for name, value in unpack(fields)
                for key in [name.lower().decode()]
            )
        return fields

    def _in_url(self, found: re.Match[bytes]) -> bytes:
        """An origin may repeat a URL that the sandbox gave it, with a stranger's token in it."""
        value, verdict = unquote_to_bytes(found[2]), self._verdict
        if not (verdict.credentials and verdict.credentials.own_secrets()):
            return found[0]  # No secret was traded for it.
        if self._sent and self._sent.find(value):
            return found[0]  # It is masked. Sealed, it would escape its secret's limits.
        if find_control(value):
            raise cannot_seal("a token in it has a line break or a control byte")
        asked = unescape(verdict.request.target + b" " + (self._body or b""))
        is_grant = b"response_type=" in asked and value not in asked
        return b"%b=%b" % (found[1], self._sealed(found[1].decode(), b"", value, not is_grant))

    def seal_token(self, field: str, value: bytes) -> bytes:
        client = dict(named_values(self._body or b"")).get(b"client_id", b"")
        is_needed = field == "refresh_token" and not find_control(client)
        return self._sealed(field, client[:256] if is_needed else b"", value)

    def _sealed(self, field: str, label: bytes, value: bytes, foreign: bool = False) -> bytes:
        self._seal = self._seal or self._whose()
        seal = self._seal._replace(label=label, is_cookie=field == "cookie")
        if foreign:
            seal = seal._replace(standing=Standing.FOREIGN)
        elif seal.is_cookie and seal.standing is not Standing.OWN:
            seal = self._seal_as_sent(label, value) or seal
        if field != "cookie" and seal.standing is Standing.ANONYMOUS:
            keys = {name for name, _ in named_values(_query(self._verdict))}
            if self._body != b"" or not keys <= REGISTRY_KEYS:
                seal = seal._replace(standing=Standing.FOREIGN)
        # The origin chooses the keys around a field, so only the last goes into the log.
        if (name := field.rpartition(".")[2]) not in self.names:
            self.names.append(name)
        if len(self.to_scrub) < _MAX_SCRUBBED:
            self.to_scrub += to_scrub(seal, value)
        return self._verdict.sandbox.keyring.sealer.seal(seal, value)

    def _seal_as_sent(self, name: bytes, value: bytes) -> Seal | None:
        """A cookie that is set to the value that it had is no new login, and keeps its standing."""
        verdict = self._verdict
        assert verdict.credentials is not None
        sent = (text for each, text, seal in verdict.credentials.cookies if seal and each == name)
        opened = verdict.sandbox.keyring.sealer.open(next(sent, b""))
        return opened[0] if opened and opened[1] == value else None

    def _whose(self) -> Seal:
        """Sealing must not turn a login to a stranger's account into one that the gate accepts."""
        verdict, credentials = self._verdict, self._verdict.credentials
        assert credentials is not None
        own = [*credentials.own_secrets().values()]
        standing = Standing.OWN if own else Standing.ANONYMOUS
        if credentials.may_be_foreign(verdict.keeps_cookies) or self._has_other_login():
            standing = Standing.FOREIGN
        return Seal((own or verdict.site.secrets)[0], standing, b"")

    def _has_other_login(self) -> bool:
        verdict, body, sent = self._verdict, self._body, self._sent
        if verdict.prompt_reader:
            return False
        if body != b"" and verdict.headers.tokens(b"content-encoding"):
            return True
        if body is None:
            fields = verdict.request.fields
            upload = UploadSearch(fields, self._pieces) if self._pieces else self._upload
            if upload is None or upload.found:
                return True

        keyring = verdict.sandbox.keyring

        def is_ours(text: bytes) -> bool:
            stands_in = text in keyring.secrets or (
                MARK in text and keyring.sealer.open(text) is not None
            )
            return stands_in or bool(sent and (sent.find(text) or sent.find(unescape(text))))

        return not all(map(is_ours, login_values(_query(verdict)) + login_values(body or b"")))


def sealed_fields(site: Site, method: str, path: str) -> list[str]:
    """Says for `policy explain` what would be sealed in the response, beside cookies."""
    in_scope = site.secrets_for((method,), path)
    declared = [str(place) for s in site.secrets if s.name in in_scope for place in s.issues]
    return ["OAuth tokens", *declared] if site.secrets and is_token_path(path) else declared
