"""The steps of one exchange, in the order in which a driver must call them."""

import string
from collections.abc import Callable
from datetime import UTC, datetime
from functools import lru_cache
from time import monotonic
from urllib.parse import quote_from_bytes

from gatekeeper.audit.event import Event
from gatekeeper.broker.placeholders import Keyring
from gatekeeper.broker.sources import Unavailable
from gatekeeper.broker.store import SecretStore
from gatekeeper.exchange import heads, mirror, shield, sigv4
from gatekeeper.exchange.attempts import secrets_in, secrets_in_head
from gatekeeper.exchange.bodies import FormField, form_fields
from gatekeeper.exchange.caller import Caller, conclude
from gatekeeper.exchange.credentials import is_name_alone, overrides, pairs
from gatekeeper.exchange.message import Fields, Request, Response, line_finder, without
from gatekeeper.exchange.protocols.reading import Reading
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.exchange.request_credentials import (
    SUBPROTOCOLS,
    RequestCredentials,
    credential_headers,
    credential_keys,
    out_of_scope,
    remembered_wallet,
)
from gatekeeper.exchange.scrub import Growing, SecretMatcher, mask, needles_for
from gatekeeper.exchange.websocket import Swapper
from gatekeeper.identity import Sandbox
from gatekeeper.limits import Limits
from gatekeeper.policy import Decision, Secret, Site
from gatekeeper.reasons import Reason

_FORMS = (b"application/x-www-form-urlencoded", b"multipart/")
_MAX_METHODS = 8
_UPLOAD_HINT = (
    " A form could override its method. For large uploads, allow this path in a rule without"
    " `methods`, and let no deny or secret limit its methods."
)
_WITH_BODY = frozenset({b"POST", b"PUT", b"PATCH"})

_shared_finder = lru_cache(256)(line_finder)


@lru_cache(heads.REMEMBERED)
def _finder(ring: Keyring, guarded: bool = False) -> Callable[[Fields], list[bytes]]:
    more = credential_headers(ring) | shield.OFFERS | {b"cookie", SUBPROTOCOLS}
    return _shared_finder(heads.NOTED_IN_REQUESTS.union(more if ring.secrets or guarded else ()))


def forget_remembered() -> None:
    """Lets go of old policies, and of the secrets of sandboxes that are gone."""
    for cache in (remembered_wallet, needles_for, _finder, credential_headers, credential_keys):
        cache.cache_clear()
    heads.forget_requests()


class Exchange:
    __slots__ = (
        *("_answer", "_in_body", "_left", "_reading", "_reads", "_signing", "_whole"),
        *("_limits", "_methods", "_needles", "_notes", "_observe", "_path", "_scrubbed"),
        *("_started", "_waived", "_wallet", "caller", "decision", "holds", "received", "request"),
        *("sandbox", "scrubber", "sent", "site", "status", "swapper", "used"),
    )

    # Known once the destination is.
    site: Site
    _notes: heads.ParsedRequestHeaders
    _answer: heads.ParsedResponseHeaders  # once there is a response
    _whole: bool  # with a reading: the start of a push is not enough

    def __init__(
        self, caller: Caller, sandbox: Sandbox, request: Request, limits: Limits, observe: bool
    ) -> None:
        self.request = request
        self.caller = caller
        self.sandbox = sandbox
        self._limits = limits
        self._observe = observe
        self._started = monotonic()
        self._methods: tuple[str, ...] = ()
        self._path = ""
        self._wallet: RequestCredentials | None = None
        self._signing: sigv4.Signing | None = None
        self._reads = False  # policy needs the body; a signature needs only its hash
        self._reading: Reading | None = None
        self._needles: SecretMatcher | None = None
        self._waived: Refusal | None = None
        self._scrubbed = self._left = False
        self._in_body: tuple[str, ...] = ()  # the secrets that a refused body names
        self.decision = _UNDECIDED
        self.holds = False  # the body must go through `read_start` and `read_body` first
        self.scrubber: shield.BodyScrubber | None = None  # if set, the response's body must too
        self.swapper: Swapper | None = None  # and the client's frames through this
        self.status: int | None = None
        self.sent = self.received = 0
        self.used: tuple[str, ...] = ()  # the secrets that went out; the driver knows when

    def judge(self) -> None:
        request, sandbox = self.request, self.sandbox
        ring = sandbox.keyring
        notes = self._notes = heads.read_request(request, _finder(ring))
        self._methods = (request.method.decode(),)
        site = self.site = sandbox.policy.site(*self.caller.destination(request, notes.host))
        if site.mirror:
            mirror.drop_credentials(request, ring, site)
            notes = self._notes = heads.read_request(request, _finder(ring))
        elif not ring.secrets and site.rules.denies_foreign:
            notes = self._notes = heads.read_request(request, _finder(ring, guarded=True))
        path, _, query = request.target.partition(b"?")
        self._path = path.decode() if path.isascii() else quote_from_bytes(path, string.punctuation)
        keys: list[FormField] = [*pairs(request.target, len(path) + 1)] if query else []
        if notes.overrides or keys:
            self._override(notes.overrides, keys)
        if ring.secrets or site.rules.denies_foreign:
            if ring.signers:
                logins = notes.values(b"authorization")
                self._signing = sigv4.recognise(ring, site, request, logins, keys)
            make = remembered_wallet if notes.remembered else RequestCredentials
            wallet = make(ring, site, notes, *self._in_scope())
            self._wallet = wallet.with_target(path, keys) if keys or ring.in_path else wallet
        if site.rules.protocols:
            foreign = bool(self._wallet and self._wallet.foreign)
            self._reading = Reading.begin(
                site, request, notes, self._methods, self._path, foreign, self._limits
            )
        self._decide()
        if request.length != 0 and (ring.in_body or self.decision.method_bound):
            self.holds = self._reads = self._must_read_body()
        if self._signing and self._signing.payload is None and request.length != 0:
            self.holds = True
        if self.holds:
            self.check_held(request.length or 0)
        if self._reading and self._reading.actions is None:
            self._whole, self.holds = self.holds, True

    def _override(self, methods: list[bytes], fields: list[FormField]) -> None:
        self._methods = tuple(dict.fromkeys((*self._methods, *overrides(methods, fields))))
        if len(self._methods) > _MAX_METHODS:
            raise Refusal(Reason.BAD_REQUEST, "it overrides its method too often")

    def _in_scope(self) -> list[str]:
        path = self.site.base + self._path
        return [each.name for each in self.site.secrets if each.covers(self._methods, path)]

    def _decide(self) -> None:
        foreign = self._wallet.foreign if self._wallet else None
        site, websocket, reading = self.site, self.request.websocket, self._reading
        if reading is None:
            decision = site.decide(self._methods, self._path, websocket, foreign is not None)
        elif actions := reading.actions:
            decision = site.decide_actions(
                self._methods, self._path, websocket, foreign is not None, actions
            )
        else:
            return  # the body will tell, and is held until then
        self.decision = decision
        if decision.allowed:
            return
        refusal = reading.refusal(decision) if reading else Refusal.of(decision)
        if refusal.flagged:
            refusal.detail = foreign
            refusal.message += f" It is in the {foreign}."
            # Given user@host, git tries the name alone before it asks for a password.
            logins = self._notes.values(b"authorization")
            if logins and self._path.endswith("/info/refs") and is_name_alone(logins[0]):
                refusal.challenge(401)
        if not self._observe:
            raise refusal
        self._waived = refusal

    def _decide_again(self) -> None:
        if self._signing:
            self._signing.check(self.site)
        if self._wallet:
            for name in self._wallet.used.keys() - self._in_scope():
                raise out_of_scope(self._wallet.used[name])
        if self.swapper and self.swapper.secrets.keys() - self._in_scope():
            raise Refusal(Reason.SECRET_OUT_OF_SCOPE)
        self._decide()

    def _must_read_body(self) -> bool:
        kind = heads.content_type(self.request).lower()
        # Rack takes a body without a type for a form.
        is_form = not kind or kind.startswith(_FORMS)
        for secret in self.site.secrets:
            if kinds := {place.kind for place in secret.positions} & {"form", "json"}:
                typed = "form" in kinds if is_form else "json" in kinds and b"json" in kind
                # Many origins ignore the type, so within the secret's scope it counts for nothing.
                if typed or secret.covers(self._methods, self.site.base + self._path):
                    return True
        may_override = self._methods[0] == "POST" and self.decision.method_bound
        return may_override and is_form and not self._observe

    def check_held(self, size: int) -> None:
        if size > (limit := self._limits.held_body_bytes):
            refusal = Refusal(Reason.BODY_TOO_LARGE, f"{limit:,} bytes", rule=self.decision.rule)
            if self._reads and self.decision.method_bound:
                refusal.message += _UPLOAD_HINT
            raise refusal

    def read_start(self, data: bytes, last: bool) -> bool:
        """Takes each piece of a held body. True when the rest need not be held."""
        reading = self._reading
        if not (reading and reading.push and reading.feed(data, last)):
            return False
        self._decide()
        return not self._whole

    def read_body(self, body: bytes) -> None:
        try:
            self._judge_body(body)
        except Refusal:
            self._in_body = secrets_in(self.sandbox.keyring, body)
            raise

    def _judge_body(self, body: bytes) -> None:
        if self._reading and self._reading.feed(body, True):
            self._decide()
        if not (body and self._reads):
            return
        if self._notes.tokens(b"content-encoding") not in ([], [b"identity"]):
            raise Refusal(Reason.BODY_UNREADABLE, "it is compressed")
        content_type = heads.content_type(self.request)
        form = list(form_fields(body, content_type))
        self._override([], form)
        if self._wallet:
            self._wallet = self._wallet.with_body(body, content_type, form)
        self._decide_again()

    def seal(self, vault: SecretStore, body: bytes | None) -> tuple[Request, bytes | None]:
        """The copy that goes on the wire: the only place where secrets stand."""
        asked, wallet, secrets = self.request, self._wallet, self.site.secrets
        target, length, edits = asked.target, asked.length, self._notes.edits
        if wallet and self.site.guarded:
            values = self._values(vault, wallet.used)
            if asked.websocket:
                self.swapper = self._swapper(vault)
            edits = wallet.edits(values, self.decision.foreign_ok or self._waived is not None)
            target = wallet.swap_target(target, values)
            body = body and wallet.swap_body(body, values)
            self._needles = shield.needles_at(vault, self.sandbox, secrets)
        fields = edits.apply(asked.fields)
        if body is not None:
            if len(body) != length or self._notes.expects_continue:
                fields = without(fields, b"content-length", b"expect")
                fields += b"Content-Length: %d\r\n" % len(body)
            length = len(body)
        # An origin that ignores such a body would take it for a request that nobody judged.
        close = length != 0 and asked.method not in _WITH_BODY
        sealed = Request(asked.method, target, asked.version, fields, length, close)
        if self.site.forward:
            mirror.readdress(sealed, self.site.forward)
        if signing := self._signing:
            sealed.fields = signing.sign(
                sealed, body, values[signing.secret.name], datetime.now(UTC)
            )
        return sealed, body

    def _swapper(self, vault: SecretStore) -> Swapper | None:
        in_scope = self._in_scope()
        own = {
            secret.name: (placeholder, self._values(vault, {secret.name: secret})[secret.name])
            for placeholder, secret in self.sandbox.keyring.secrets.items()
            if secret.name in in_scope and any(p.kind == "websocket" for p in secret.positions)
        }
        return Swapper(own, self._limits.held_body_bytes) if own else None

    def _values(self, vault: SecretStore, secrets: dict[str, Secret]) -> dict[str, bytes]:
        values = {}
        for name, secret in secrets.items():
            try:
                values[name] = vault.value(self.sandbox, secret)
            except Unavailable as error:
                refusal = Refusal(Reason.SECRET_UNAVAILABLE, name, rule=secret.where)
                # The cause names the operator's files, so only the log gets it.
                refusal.detail = f"{name}: {error}"
                raise refusal from None
        return values

    @property
    def dialled(self) -> Site:
        return self.site.mirror or self.site

    def left(self) -> None:
        """The sealed request is on its way."""
        self._left = True
        if self._wallet:
            self.used = tuple(self._wallet.used)

    def review(self, address: str | None) -> None:
        """Judges again, under the sandbox's present policy."""
        old = self.site
        self.site = self.sandbox.policy.site(old.scheme, old.host, old.port)
        if self.site.forward != old.forward:
            self.site = old  # for the log
            raise Refusal(Reason.REVOKED, "the host's mirror has changed")
        self._decide_again()
        # What it may carry was worked out under the old policy, and is still to be sent.
        if self.site.secrets != old.secrets and (self.swapper or not self._left):
            raise Refusal(Reason.SECRET_OUT_OF_SCOPE)
        before, now = _sources(old), _sources(self.site)
        # The vault forgets the later values of a source that has gone.
        if now - before or (before - now and isinstance(self._needles, Growing)):
            raise Refusal(Reason.REVOKED, "its response could show a secret that is new or gone")
        if self.site.guarded > old.guarded and (self.request.websocket or not self._left):
            raise Refusal(Reason.REVOKED, "its credentials were not checked")
        unread = not self._reads and self.request.length not in (0, self.sent) and not self.status
        if unread and self.decision.method_bound and self._must_read_body():
            raise Refusal(Reason.BODY_UNREADABLE)
        if address is not None:
            self.check_address(address)

    def check_address(self, address: str) -> None:
        verdict = self.site.check_address(self.decision, address)
        if verdict is not self.decision:
            raise Refusal.of(verdict)

    def read_response(self, response: Response) -> None:
        """Makes the head fit for the client, in place. Interim heads come here too."""
        notes = self._answer = heads.read_response(response, self.request.method, self._notes)
        if needles := self._needles:
            if self._signing and response.status >= 400:
                needles = self._needles = needles.respelled(sigv4.with_dumps)
            if needles.find(response.reason + response.fields):
                response.reason = self._mask(response.reason)
                response.fields = self._mask(response.fields)
            self.scrubber = shield.body_scrubber(needles, response, notes, self._limits)

    def read_trailers(self, trailers: Fields) -> Fields:
        return self._mask(heads.read_trailers(trailers, self._answer))

    def _mask(self, text: bytes) -> bytes:
        spans = self._needles.find(text) if self._needles else []
        self._scrubbed |= bool(spans)
        return mask(text, spans)

    def is_grpc(self) -> bool:
        request = self.request
        return request.version == "2" and b"\ncontent-type: application/grpc" in request.fields

    def event(self, refusal: Refusal | None) -> Event:
        sandbox, caller = self.sandbox, self.caller
        where = (self.site.host, self.site.port) if self._path else (caller.host, caller.port)
        event = Event(
            datetime.now(UTC),
            sandbox.name,
            caller.address,
            self.site.scheme if self._path else caller.protocol,
            "allow",
            Reason.ALLOWED,
            self.decision.rule,
            sandbox.policy.digest,
            *where,
            self._methods[0] if self._methods else None,
            self._path or None,
            self.status,
            tuple(dict.fromkeys(self.used) | self.swapper.used) if self.swapper else self.used,
            sandbox.labels,
            self.sent,
            self.received,
            int((monotonic() - self._started) * 1e5) / 100,
            self.request.websocket,
            False,
            self._scrubbed or (self.scrubber is not None and self.scrubber.found),
        )
        if not self._left:
            event.secrets = self._attempted_secrets()
            event.secrets_sent = () if event.secrets else None
        elif event.secrets:
            event.secrets_sent = event.secrets
        if self._reading:
            event.actions = self._reading.logged
        if self._path and self.site.forward:
            event.forwarded_to = str(self.site.forward)
        return conclude(event, refusal, self._waived) if refusal or self._waived else event

    def _attempted_secrets(self) -> tuple[str, ...]:
        """Name the secrets of a request that has not left."""
        request = self.request
        in_head = secrets_in_head(self.sandbox.keyring, request.target + request.fields)
        # An injected secret has no placeholder, and is at stake only in an allowed request.
        planned = self._wallet.used if self._wallet and self.decision.allowed else ()
        return tuple(dict.fromkeys((*in_head, *self._in_body, *planned)))


def _sources(site: Site) -> set[tuple[str, str]]:
    return {(secret.name, secret.source) for secret in site.secrets}


_UNDECIDED = Decision(False, Reason.HOST_NOT_ALLOWED)
