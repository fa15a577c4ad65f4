"""Decides what a response from a secret's host issues, and for whom. It then seals that."""

from functools import cached_property

from gatekeeper.broker.sealing import MARK, Seal, Standing
from gatekeeper.exchange.cookies import is_csrf_name, seal_cookies
from gatekeeper.exchange.credentials import unescape
from gatekeeper.exchange.headers import ParsedResponseHeaders
from gatekeeper.exchange.message import Fields, ResponseHead, find_control, pack, unpack
from gatekeeper.exchange.request import RequestVerdict
from gatekeeper.exchange.scrub import Matcher, SecretMatcher, Span, Values
from gatekeeper.exchange.token_requests import (
    REGISTRY_KEYS,
    is_token_path,
    login_values,
    named_values,
)
from gatekeeper.exchange.token_responses import (
    MAX_POSSIBLE_BYTES,
    OAUTH_FIELDS,
    Expectation,
    cannot_seal,
)
from gatekeeper.limits import KIB, MIB
from gatekeeper.policy import Site

_SHORTEST_SCRUBBED = 16  # A shorter value, such as a cookie's "en-US", would match innocent text.
_MAX_SCRUBBED = 16
_MAX_SEARCHED_BYTES = 64 * KIB
# Some issuers wrap their answer, or add a second token for the user.
_NESTED_FIELDS = tuple(depth + name for depth in ("", "*.", "*.*.") for name in OAUTH_FIELDS)
_POSSIBLE = Expectation.POSSIBLE, OAUTH_FIELDS


def worth_scrubbing(label: bytes, value: bytes) -> bool:
    return len(value) >= _SHORTEST_SCRUBBED and not is_csrf_name(label)


def expected_tokens(
    verdict: RequestVerdict, response: ResponseHead, headers: ParsedResponseHeaders
) -> tuple[Expectation, tuple[str, ...]] | None:
    """Returns the fields to seal, or None for a response that cannot be a token response."""
    if not 200 <= response.status < 400 or response.length == 0:
        return None
    is_post, length = verdict.request.method == b"POST", response.length or 0
    declared = declared_fields(verdict, "json") if verdict.site.issues else ()
    at_endpoint = is_token_path(verdict.path) and (is_post or _asks_registry(verdict))
    if at_endpoint or (declared and _may_be_json(headers)):
        if response.status == 206:
            raise cannot_seal("it is only a part of the body")
        usual = (*_NESTED_FIELDS, "token") if at_endpoint else OAUTH_FIELDS
        return Expectation.CERTAIN, (*usual, *declared)
    # A model's answer is never a token response, and most requests at a secret's host ask for one.
    if not is_post or length > MAX_POSSIBLE_BYTES or verdict.prompt_reader:
        return None
    return _POSSIBLE if headers.is_json_or_form else None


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
    is_near_root = verdict.path.strip("/").count("/") <= 1
    return is_near_root or not keys.isdisjoint((*REGISTRY_KEYS, b"grant_type"))


class IssuedValues:
    """The cookies and tokens of one response."""

    def __init__(
        self, verdict: RequestVerdict, body: list[bytes] | None, sent: Matcher | None
    ) -> None:
        """`body` is the request's as it was sent, or None if it was too large to keep.

        `sent` finds the real values that the gate put into that request.
        """
        self.names: list[str] = []  # These go into the audit event.
        self.to_scrub: list[bytes] = []
        self._verdict, self._sent = verdict, sent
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
        """Seals the cookies and the declared headers of a head, or of trailers."""
        fields = seal_cookies(fields, lambda name, value: self._sealed("cookie", name, value))
        if names := declared_fields(self._verdict, "header"):
            fields = pack(
                (name, self._sealed(key, b"", value) if value and key in names else value)
                for name, value in unpack(fields)
                for key in [name.lower().decode()]
            )
        return fields

    def seal_token(self, field: str, value: bytes) -> bytes:
        client = dict(named_values(self._body or b"")).get(b"client_id", b"")
        is_needed = field == "refresh_token" and not find_control(client)
        return self._sealed(field, client[:256] if is_needed else b"", value)

    def _sealed(self, field: str, label: bytes, value: bytes) -> bytes:
        seal = self._seal = self._seal or self._whose()
        if field != "cookie" and seal.standing is Standing.ANONYMOUS:
            keys = {name for name, _ in named_values(_query(self._verdict))}
            if self._body != b"" or not keys <= REGISTRY_KEYS:
                seal = seal._replace(standing=Standing.FOREIGN)
        # The origin chooses the keys around a field, so only the last goes into the log.
        if (name := field.rpartition(".")[2]) not in self.names:
            self.names.append(name)
        if worth_scrubbing(label, value) and len(self.to_scrub) < _MAX_SCRUBBED:
            self.to_scrub.append(value.strip(b'"'))
        return self._verdict.sandbox.keyring.sealer.seal(seal._replace(label=label), value)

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
        if body is None or (body and verdict.headers.tokens(b"content-encoding")):
            return True

        keyring = verdict.sandbox.keyring

        def is_ours(text: bytes) -> bool:
            stands_in = text in keyring.secrets or (
                MARK in text and keyring.sealer.open(text) is not None
            )
            return stands_in or bool(sent and (sent.find(text) or sent.find(unescape(text))))

        return not all(map(is_ours, login_values(_query(verdict)) + login_values(body)))


class JoinedMatcher(SecretMatcher):
    """Finds values that matter to one response only, beside those that another matcher finds."""

    def __init__(self, values: Values, other: Matcher | None) -> None:
        super().__init__(values)
        self._other = other or SecretMatcher(())
        self._searched = 0

    def find(self, data: bytes) -> list[Span]:
        """Compiling a search takes milliseconds, which only a long response repays."""
        self._searched += len(data)
        own = super().find(data) if self._searched > MIB else self._find_each(data)
        return own + self._other.find(data)

    def undecided(self, data: bytes) -> int:
        return max(super().undecided(data), self._other.undecided(data))

    def with_hex_dumps(self) -> SecretMatcher:
        return JoinedMatcher(self._values, self._other.with_hex_dumps())


def sealed_fields(site: Site, method: str, path: str) -> list[str]:
    """Says for `policy explain` what would be sealed in the response, beside cookies."""
    in_scope = site.secrets_for((method,), path)
    declared = [str(place) for s in site.secrets if s.name in in_scope for place in s.issues]
    return ["OAuth tokens", *declared] if site.secrets and is_token_path(path) else declared
