"""The one judge of HTTP requests. The gate, `policy test` and `policy explain` all call it.

    judge_head ──> no `body_uses` ────────────────────────────────> allowed
        │                                                            ^  ^
        └──> the driver holds the body ──> judge_body_start ─────────┘  │  (a git push)
                                                 └──> judge_body ───────┘

Each step either returns or raises a Refusal. A step that finds no allow rule may turn to the rules
of `policy.asking` instead. It then sets `uncovered`, and the driver must get a person's approval.

`judge_again` follows a change of policy, and
`check_address` a look-up. No step does I/O, reads a clock or sees a secret's value.
"""

import string
from enum import Enum, auto
from urllib.parse import quote_from_bytes

from gatekeeper.exchange import caches, heads, mirror, sigv4
from gatekeeper.exchange.bodies import FormField, form_fields, is_kind
from gatekeeper.exchange.client_info import ClientInfo
from gatekeeper.exchange.credentials import is_name_alone, method_overrides, pairs, watched_keys
from gatekeeper.exchange.headers import ParsedRequestHeaders
from gatekeeper.exchange.message import RequestHead
from gatekeeper.exchange.protocols.llm.reader import PromptReader
from gatekeeper.exchange.protocols.reading import READERS, ActionReader, head_of
from gatekeeper.exchange.refusal import Approval, Refusal
from gatekeeper.exchange.request_credentials import RequestCredentials, out_of_scope
from gatekeeper.exchange.token_requests import is_token_path
from gatekeeper.identity import SandboxIdentity
from gatekeeper.limits import KIB, Limits
from gatekeeper.policy import Decision, Policy, Secret, Site
from gatekeeper.policy.actions import likely_protocol
from gatekeeper.policy.asking import UNCOVERED
from gatekeeper.policy.contacts import judge_contacts
from gatekeeper.policy.positions import CREDENTIAL_HEADERS
from gatekeeper.reasons import Reason

_FORM_TYPES = (b"application/x-www-form-urlencoded", b"multipart/")
_MAX_METHODS = 8
_MAX_CSRF_FORM = 64 * KIB
_UPLOAD_HINT = (
    " A form could override its method. For large uploads, allow this path in a rule without"
    " `methods`, and let no deny or secret limit its methods."
)
_PATH_OVERRIDDEN = "X-Original-URL or X-Rewrite-URL overrides its path"
UNDECIDED = Decision(False, Reason.HOST_NOT_ALLOWED)


class BodyUse(Enum):
    """Why a request's body must be held before the request may leave."""

    ACTIONS = auto()  # A rule limits what the request may do inside its protocol.
    FIELDS = auto()  # A field could override the method, or hold a credential.
    HASH = auto()  # An AWS signature covers the body.
    APPROVAL = auto()  # A person's approval covers this body and no other.


class RequestVerdict:
    """What the judge has found out about one request. It stays readable after a refusal."""

    __slots__ = (
        *("_limits", "_observe", "action_reader", "approval", "body_uses", "credentials"),
        *("decision", "dialled", "headers", "message_secrets", "methods", "path", "request"),
        *("sandbox", "signing", "site", "uncovered", "waived"),
    )

    # These are set once the destination is known, which is when `path` is not empty.
    headers: ParsedRequestHeaders
    site: Site
    dialled: Site  # This is the site's mirror, if it has one.

    def __init__(
        self, sandbox: SandboxIdentity, request: RequestHead, limits: Limits, observe: bool
    ) -> None:
        self.sandbox = sandbox
        self.request = request
        self._limits = limits
        self._observe = observe
        self.methods: tuple[str, ...] = ()  # The method on the wire comes before its overrides.
        self.path = ""
        self.decision = UNDECIDED
        self.waived: Refusal | None = None  # `--observe` let the request through in spite of this.
        self.uncovered: Decision | None = None  # The allow rules' refusal, if a person decides.
        self.approval: Approval | None = None  # The driver sets it.
        self.body_uses: tuple[BodyUse, ...] = ()
        self.credentials: RequestCredentials | None = None
        self.message_secrets: tuple[Secret, ...] = ()  # These may go into WebSocket messages.
        self.signing: sigv4.Signing | None = None
        self.action_reader: ActionReader | None = None

    def judge_head(self, client_info: ClientInfo) -> None:
        """Judges all that the head shows, and leaves the request in origin form."""
        request, keyring = self.request, self.sandbox.keyring
        watched = keyring.credential_headers if keyring.secrets else None
        headers = heads.read_request(request, watched)
        self.methods = (request.method.decode(),)
        site = self.sandbox.policy.site(*client_info.destination(request, headers.host))
        self.site, self.dialled = site, site.mirror or site
        if site.mirror:
            mirror.drop_credentials(request, keyring, site)
            headers = heads.read_request(request, watched)
        self._read_head(headers, watched)
        if self._decide(may_ask=True):
            self._read_head(self.headers, watched)
            self._decide()
        if request.length != 0:
            self._plan_body()

    def _read_head(self, headers: ParsedRequestHeaders, watched: frozenset[bytes] | None) -> None:
        """Finds out as much as the rules of `site` need to know."""
        request, keyring, site = self.request, self.sandbox.keyring, self.site
        if site.rules.denies_foreign and not (watched or site.mirror):
            headers = heads.read_request(request, CREDENTIAL_HEADERS)
        self.headers = headers
        if headers.overrides_path and (site.rules.by_path or any(s.paths for s in site.secrets)):
            raise Refusal(Reason.BAD_REQUEST, _PATH_OVERRIDDEN)

        path, _, query = request.target.partition(b"?")
        self.path = path.decode() if path.isascii() else quote_from_bytes(path, string.punctuation)
        fields: list[FormField] = [*pairs(request.target, len(path) + 1)] if query else []
        if headers.overrides or fields:
            self._add_overrides(headers.overrides, fields)
        # At other hosts only a stray placeholder matters, and most requests have no place for one.
        if site.guarded or (
            watched and (fields or keyring.in_path or not watched.isdisjoint(headers.by_cgi_name))
        ):
            self._find_credentials(path, fields)
        if site.rules.protocols or self.uncovered:
            self.action_reader = self._read_actions()

    def judge_body_start(self, data: bytes, last: bool) -> bool:
        """Takes each piece of a held body. Returns True when the rest need not be held."""
        reader = self.action_reader
        if not (reader and reader.push and reader.feed(data, last)):
            return False
        self._decide_with_body()
        return self.body_uses == (BodyUse.ACTIONS,)

    def judge_body(self, body: bytes) -> None:
        """Judges a held body, once all of it has arrived."""
        if self.action_reader and self.action_reader.feed(body, True):
            self._decide_with_body()
        if BodyUse.APPROVAL in self.body_uses and self.has_unread_form:
            self.body_uses += (BodyUse.FIELDS,)
        if not body or BodyUse.FIELDS not in self.body_uses:
            return
        if self.headers.tokens(b"content-encoding") not in ([], [b"identity"]):
            raise Refusal(Reason.BODY_UNREADABLE, "it is compressed")
        content_type = heads.content_type(self.request)
        form = list(form_fields(body, content_type))
        self._add_overrides([], form)
        if self.credentials:
            self.credentials = self.credentials.with_body(
                body, content_type, form, self._asks_for_token()
            )
        self._check_scope()
        self._decide_with_body()

    @property
    def may_stop_holding(self) -> bool:
        """Says whether a held body that proves too large or too slow may be asked about unread."""
        return self.request.length is None and self.body_uses == (BodyUse.APPROVAL,)

    @property
    def prompt_reader(self) -> PromptReader | None:
        return self.action_reader if isinstance(self.action_reader, PromptReader) else None

    def judge_messages(self) -> None:
        """Judges what the `prompt_reader` has found in a WebSocket's messages."""
        self._decide()

    def judge_again(self) -> None:
        """Judges what is known of the request by the sandbox's present policy."""
        old = self.site
        site = self.sandbox.policy.site(old.scheme, old.host, old.port)
        if site.forward != old.forward:
            raise Refusal(Reason.REVOKED, "the host's mirror has changed")
        self.site, self.dialled = site, site.mirror or site
        self._check_scope()
        was_uncovered, self.uncovered = self.uncovered, None
        if self._decide(may_ask=was_uncovered is not None):
            self._decide()
        if self.uncovered and self.approval:
            self.approval.require_in_force()

    def check_address(self, address: str) -> None:
        if denial := self.site.address_denial(address, self.decision):
            raise Refusal.of(denial)

    def check_body_size(self, size: int) -> None:
        """Refuses a held body that is, or will be, larger than the limit."""
        if (reader := self.prompt_reader) and self.body_uses == (BodyUse.ACTIONS,):
            if size > (limit := self._limits.prompt_bytes):
                refusal = Refusal(Reason.BODY_TOO_LARGE, rule=self.decision.rule)
                refusal.message = f"A prompt may have at most prompt_bytes: {limit:,} bytes."
                reader.explain(refusal)
                raise refusal
        elif size > (limit := self._limits.held_body_bytes):
            refusal = Refusal(Reason.BODY_TOO_LARGE, f"{limit:,} bytes", rule=self.decision.rule)
            if BodyUse.FIELDS in self.body_uses and self.decision.method_bound:
                refusal.message += _UPLOAD_HINT
            raise refusal

    def secrets_in_scope(self) -> tuple[str, ...]:
        """Names the secrets that may go with this request, whether or not it asks for them."""
        return self.site.secrets_for(self.methods, self.path)

    @property
    def keeps_cookies(self) -> bool:
        """Says whether cookies go on that are not known to be the sandbox's own."""
        return self.decision.foreign_ok or self.waived is not None

    def _asks_for_token(self) -> bool:
        return bool(self.site.secrets) and self.methods[0] == "POST" and is_token_path(self.path)

    def _may_copy_csrf_cookie(self) -> bool:
        credentials, request = self.credentials, self.request
        if not (credentials and credentials.cookies and credentials.csrf_cookies):
            return False
        is_small = 0 < (request.length or 0) <= min(_MAX_CSRF_FORM, self._limits.held_body_bytes)
        is_plain = not self.headers.tokens(b"content-encoding")
        return is_small and is_plain and is_kind(heads.content_type(request), "form")

    def needs_body_fields(self) -> bool:
        """Says whether a form's or a JSON body's fields could change the verdict."""
        content_type = heads.content_type(self.request).lower()
        is_form = _is_form(content_type)
        for secret in self.site.secrets:
            if kinds := {place.kind for place in secret.positions} & {"form", "json"}:
                typed = "form" in kinds if is_form else "json" in kinds and b"json" in content_type
                # Many origins ignore the type, so within the secret's scope every body is read.
                if typed or secret.covers(self.methods, self.site.base + self.path):
                    return True
        may_override = self.methods[0] == "POST" and self.decision.method_bound
        return may_override and is_form and not self._observe

    @property
    def has_unread_form(self) -> bool:
        unread = self.request.length != 0 and BodyUse.FIELDS not in self.body_uses
        is_form = _is_form(heads.content_type(self.request).lower())
        return unread and is_form and self.methods[0] == "POST"

    def _add_overrides(self, in_headers: list[bytes], fields: list[FormField]) -> None:
        self.methods = tuple(dict.fromkeys((*self.methods, *method_overrides(in_headers, fields))))
        if len(self.methods) > _MAX_METHODS:
            raise Refusal(Reason.BAD_REQUEST, "it overrides its method too often")

    def _find_credentials(self, path: bytes, query: list[FormField]) -> None:
        keyring, site, headers = self.sandbox.keyring, self.site, self.headers
        if keyring.signers:
            logins = headers.values(b"authorization")
            self.signing = sigv4.recognise(keyring, site, self.request, logins, query)
        in_scope = self.site.secrets_for(self.methods, self.path)
        find = caches.request_credentials if headers.cacheable else RequestCredentials
        keeps_foreign = site.rules.allows_foreign and site.expects_foreign(self.methods, self.path)
        found = find(keyring, site, headers, keeps_foreign, *in_scope)
        self.credentials = found.with_target(path, query) if query or keyring.in_path else found
        if self.request.websocket:
            self.message_secrets = tuple(
                secret
                for secret in site.secrets
                if secret.name in in_scope and any(p.kind == "websocket" for p in secret.positions)
            )

    def _read_actions(self) -> ActionReader | None:
        foreign = bool(self.credentials and self.credentials.foreign)
        if "llm" in self.site.rules.protocols and (api := self.site.api_at(self.path)):
            return self._read_prompt(api, foreign)
        protocols = self.site.protocols_for(self.methods, self.path, foreign)
        if self.uncovered and not protocols:  # No rule needs the actions, but the person does.
            rules = self.site.rules.on_path(self.site.rules.hits(self.path))[0]
            named = {rule.protocol.name for rule in rules if rule.protocol}
            named.add(likely_protocol(self.methods[0], self.path) or "")
            protocols = sorted(named & READERS.keys())
        return ActionReader.begin(
            protocols, self.request, self.headers, self.methods, self.path, self._limits
        )

    def _read_prompt(self, api: str, foreign: bool) -> PromptReader | None:
        request, headers = self.request, self.headers
        if not self.site.protocols_for(self.methods, self.path, foreign, request.websocket):
            return None  # A rule that reads nothing permits it.
        keys = watched_keys(self.sandbox.policy.secrets.values())
        reader = PromptReader(api, head_of(request, headers, self.path), keys, self._limits)
        overridden = len(self.methods) > 1 or b"content_encoding" in headers.lines
        reader.read_head(request.websocket, overridden)
        return reader

    def _plan_body(self) -> None:
        may_have_fields = self.sandbox.keyring.in_body or self.decision.method_bound
        reads_fields = may_have_fields and self.needs_body_fields()
        if reads_fields or self._asks_for_token() or self._may_copy_csrf_cookie():
            self.body_uses += (BodyUse.FIELDS,)
        if self.signing and self.signing.payload is None:
            self.body_uses += (BodyUse.HASH,)
        if self.body_uses:
            self.check_body_size(self.request.length or 0)
        if self.action_reader and self.action_reader.actions is None:
            self.body_uses += (BodyUse.ACTIONS,)
            if self.prompt_reader:
                self.check_body_size(self.request.length or 0)
        if self.uncovered:
            self._plan_approved_body()

    def _plan_approved_body(self) -> None:
        """A larger body waits unread in the client's socket."""
        length = self.request.length
        if 0 < (length or 0) <= self._limits.held_body_bytes or (
            length is None and not self.body_uses
        ):
            self.body_uses += (BodyUse.APPROVAL,)

    def _check_scope(self) -> None:
        """An override in the body, or a new policy, can put a secret out of scope."""
        if self.signing:
            self.signing.check(self.site)
        if self.credentials:
            in_scope = self.secrets_in_scope()
            for name in self.credentials.used.keys() - in_scope:
                raise out_of_scope(self.credentials.used[name])
            if self.credentials.has_sealed:
                self.credentials.check_sealed(self.site, in_scope)
            if any(secret.name not in in_scope for secret in self.message_secrets):
                raise Refusal(Reason.SECRET_OUT_OF_SCOPE)

    def _decide_with_body(self) -> None:
        if self._decide(may_ask=True):
            self._decide()
            self._plan_approved_body()

    def _turn_to_asking(self, refused: Decision) -> bool:
        """Puts the request under the rules that a person could approve, if there are any here."""
        if self.uncovered or self._observe or refused.reason not in UNCOVERED:
            return False
        policy, old = self.sandbox.approvable, self.site
        site = policy and policy.site(old.scheme, old.host, old.port)
        if not (site and site.decision.allowed):
            return False
        if self.headers.overrides_path:  # The person would be shown the wrong path.
            raise Refusal(Reason.BAD_REQUEST, _PATH_OVERRIDDEN)
        self.site, self.dialled = site, site.mirror or site
        self.uncovered, self.decision = refused, UNDECIDED
        return True

    @property
    def _policy(self) -> Policy:
        return (self.uncovered and self.sandbox.approvable) or self.sandbox.policy

    def _decide(self, may_ask: bool = False) -> bool:
        """Returns True if it has turned to asking, and so has yet to decide."""
        foreign = self.credentials.foreign if self.credentials else None
        site, websocket, reader = self.site, self.request.websocket, self.action_reader
        if reader is None:
            decision = site.decide(self.methods, self.path, websocket, foreign is not None)
        elif reader.actions is not None:
            decision = site.decide_actions(
                self.methods, self.path, websocket, foreign is not None, reader.actions
            )
            decision = judge_contacts(self._policy, decision, reader.actions)
        else:
            return False  # Only the body can tell, and the request is held until it has.
        self.decision = decision
        if decision.allowed:
            return False
        if may_ask and self._turn_to_asking(decision):
            return True
        refusal = reader.refusal(decision) if reader else Refusal.of(decision)
        if refusal.flagged:
            refusal.detail = foreign
            refusal.message += f" It is in the {foreign}."
            # Given user@host, git tries the name alone before it asks for a password.
            logins = self.headers.values(b"authorization")
            if logins and self.path.endswith("/info/refs") and is_name_alone(logins[0]):
                refusal.challenge(401)
        if prompt_reader := self.prompt_reader:
            prompt_reader.explain(refusal)
        if not self._observe:
            raise refusal
        self.waived = refusal
        return False


def _is_form(content_type: bytes) -> bool:
    """Rack takes a body without a type for a form."""
    return not content_type or content_type.startswith(_FORM_TYPES)
