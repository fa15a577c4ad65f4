"""One request and its response, as the steps that a driver calls in order.

    NEW ──build_upstream_request──> BUILT ──mark_sent──> SENT
     judge, judge_replacement                             read_response, seal_tokens, read_trailers
     read_body

`review` and `event` may be called at any stage. `verdict` holds what the judge has found out.
"""

from enum import Enum, auto
from typing import TYPE_CHECKING

from gatekeeper.audit.event import Event
from gatekeeper.exchange import heads
from gatekeeper.exchange.attempts import secrets_in, secrets_in_head
from gatekeeper.exchange.client_info import ClientInfo
from gatekeeper.exchange.codings import WebSocketFrames
from gatekeeper.exchange.cookies import sets_cookie
from gatekeeper.exchange.events import conclude, monotonic, request_event
from gatekeeper.exchange.headers import ParsedResponseHeaders
from gatekeeper.exchange.issued import IssuedValues, expected_tokens
from gatekeeper.exchange.message import Fields, RequestHead, ResponseHead
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.exchange.request import BodyUse, RequestVerdict
from gatekeeper.exchange.response import BodyScrubber, body_scrubber
from gatekeeper.exchange.review_work import review_work
from gatekeeper.exchange.scrub import Matcher, SecretMatcher, mask
from gatekeeper.exchange.token_responses import TokenResponse
from gatekeeper.exchange.upload_logins import UploadSearch
from gatekeeper.exchange.upstream import (
    Certificate,
    FetchedSecrets,
    build_upstream_request,
    upstream_trailers,
)
from gatekeeper.identity import SandboxIdentity
from gatekeeper.limits import Limits
from gatekeeper.policy import Site
from gatekeeper.reasons import Reason

if TYPE_CHECKING:
    from gatekeeper.exchange.websocket import Swapper

_STRING_BYTES = 56  # Python takes this many bytes to keep a string in a tuple.


class RequestStage(Enum):
    NEW = auto()
    BUILT = auto()  # The secrets are in the upstream request, which has not left.
    SENT = auto()


class Exchange:
    __slots__ = (
        *("_head_scrubbed", "_limits", "_matcher", "_observe", "_response_headers", "started"),
        *("_secrets_in_body", "client_info", "original", "received", "request", "sandbox"),
        *("request_trailers", "scrubber", "sent", "stage", "status", "swapper", "verdict"),
        *("_issued", "certificate", "token_response", "upload_search"),
    )

    _response_headers: ParsedResponseHeaders

    def __init__(
        self,
        client_info: ClientInfo,
        sandbox: SandboxIdentity,
        request: RequestHead,
        limits: Limits,
        observe: bool,
    ) -> None:
        self.client_info = client_info
        self.sandbox = sandbox
        self.request = request
        self.verdict = RequestVerdict(sandbox, request, limits, observe)
        self.original: RequestVerdict | None = None  # It is set once the request is replaced.
        self.stage = RequestStage.NEW
        self.certificate: Certificate | None = None  # It is known from BUILT on.
        self.request_trailers: Fields | None = None  # These go on at the end of the body.
        self.scrubber: BodyScrubber | None = None  # If set, the response's body goes through it.
        self.token_response: TokenResponse | None = None  # If set, `seal_tokens` comes first.
        self.swapper: Swapper | None = None  # If set, the client's frames go through it.
        self.upload_search: UploadSearch | None = None  # If set, the body's rest goes through it.
        # The driver keeps these three up to date, for the audit event.
        self.status: int | None = None
        self.sent = self.received = 0
        self._limits = limits
        self._observe = observe
        self.started = monotonic()
        self._matcher: Matcher | None = None
        self._issued: IssuedValues | None = None
        self._head_scrubbed = False
        self._secrets_in_body: tuple[str, ...] = ()  # They are named only when it is refused.

    @property
    def inflates(self) -> bool:
        """Says whether `read_body` may have far more to read than it is given."""
        return bool((reader := self.verdict.prompt_reader) and reader.is_compressed)

    @property
    def action_bytes(self) -> int:
        """Estimates the memory of the actions, such as a prompt's URLs, which outlast the body."""
        readers = (each.action_reader for each in (self.verdict, self.original) if each)
        kept = [reader.actions for reader in readers if reader and reader.actions]
        return sum(sum(map(len, actions)) + _STRING_BYTES * len(actions) for actions in kept)

    @property
    def _judges_messages(self) -> bool:
        return self.request.websocket and self.verdict.prompt_reader is not None

    # The request.

    def judge(self) -> None:
        self.verdict.judge_head(self.client_info)

    def judge_replacement(
        self, request: RequestHead, client_info: ClientInfo | None = None
    ) -> None:
        """Judges what an addon has made of the request. The first verdict stays in force too.

        `client_info` is for a request that no longer goes where its connection said.
        """
        self.original, self.request = self.verdict, request
        self.verdict = RequestVerdict(self.sandbox, request, self._limits, self._observe)
        self.verdict.judge_head(client_info or self.client_info)

    def read_body(self, body: bytes) -> None:
        try:
            self.verdict.judge_body(body)
        except Refusal:
            self._secrets_in_body = secrets_in(self.sandbox.keyring, body)
            raise

    def read_request_trailers(self, trailers: Fields) -> None:
        self.request_trailers = upstream_trailers(self.verdict, trailers)

    def build_upstream_request(
        self, secrets: FetchedSecrets, body: bytes | None
    ) -> tuple[RequestHead, bytes | None]:
        built = build_upstream_request(self.verdict, secrets, body, bool(self.request_trailers))
        if self.request_trailers and built[0].length is not None:
            self.request_trailers = None  # A checksum in them is not that of the swapped body.
        if self.request.websocket:
            self.swapper = self._swapper(secrets)
        self._matcher, self.certificate = secrets.matcher, secrets.certificate
        self.stage = RequestStage.BUILT
        return built

    def _swapper(self, secrets: FetchedSecrets) -> "Swapper | None":
        from gatekeeper.exchange.websocket import Swapper  # Many gates never need wsproto.

        swaps = {
            secret.name: (placeholder, secrets.values[secret.name])
            for placeholder, secret in self.sandbox.keyring.secrets.items()
            if secret in self.verdict.message_secrets
        }
        if self._judges_messages:
            return Swapper(swaps, self._limits.prompt_bytes)
        return Swapper(swaps, self._limits.held_body_bytes) if swaps else None

    def forget_body(self, pieces: list[bytes]) -> None:
        """Takes what has been sent of a body that the driver will not keep for `read_response`."""
        verdict = self.verdict
        if verdict.site.secrets and self.request.length != 0 and not verdict.prompt_reader:
            self.upload_search = UploadSearch(self.request.fields, pieces)

    def mark_sent(self) -> None:
        self.stage = RequestStage.SENT

    def review_work(self, most: int) -> int:
        return sum(review_work(each, most) for each in (self.verdict, self.original) if each)

    def review(self, address: str | None) -> None:
        """Raises a Refusal unless the exchange may go on under the sandbox's present policy."""
        verdict, request, old = self.verdict, self.request, self.verdict.site
        if self.original:
            self.original.judge_again()
        verdict.judge_again()
        new, unsent = verdict.site, self.stage is not RequestStage.SENT
        # The old policy chose the secrets that are still to be sent.
        if new.secrets != old.secrets and (verdict.message_secrets or unsent):
            raise Refusal(Reason.SECRET_OUT_OF_SCOPE)
        # The matcher knows no new source, and the store forgets the values of one that is gone.
        before, now = _sources(old), _sources(new)
        if now - before or (before - now and old.secrets_rotate and self._matcher):
            raise Refusal(Reason.REVOKED, "its response could show a secret that is new or gone")
        if new.guarded and not old.guarded and (request.websocket or unsent):
            raise Refusal(Reason.REVOKED, "its credentials were not checked")
        uploading = request.length not in (0, self.sent) and not self.status
        unread = uploading and BodyUse.FIELDS not in verdict.body_uses
        if unread and verdict.decision.method_bound and verdict.needs_body_fields():
            raise Refusal(Reason.BODY_UNREADABLE)
        if address is not None:
            verdict.check_address(address)

    # The response.

    def read_response(self, response: ResponseHead, sent_body: list[bytes] | None = None) -> None:
        """Makes a head, final or interim, fit for the client. It changes the head in place.

        `sent_body` has the pieces of the request's body, if the driver still has them all.
        """
        verdict = self.verdict
        site = verdict.site
        if site.secrets and (site.issues or response.status > 300 or sets_cookie(response.fields)):
            response.fields = self._seal_fields(response.fields, sent_body)
        matcher = self._matcher
        if matcher and verdict.signing and response.status >= 400:
            # When S3 rejects a signature it dumps the request, with the session token, in hex.
            matcher = self._matcher = matcher.with_hex_dumps()
        shows_secret = matcher is not None and bool(matcher.find(response.reason + response.fields))
        headers = heads.read_response(response, self.request.method, verdict.headers, shows_secret)
        self._response_headers = headers
        if shows_secret:
            response.reason = self._mask(response.reason)
            response.fields = self._mask(response.fields)
        if matcher:
            self.scrubber = body_scrubber(matcher, response, headers, self._limits)
        elif response.status == 101 and self._judges_messages:
            self.scrubber = WebSocketFrames(SecretMatcher(()))  # It only follows the frames.
        if site.secrets and (expected := expected_tokens(verdict, sent_body, response, headers)):
            seal = self._issued_values(sent_body).seal_token
            self.token_response = TokenResponse(response, bool(headers.codings), *expected, seal)
            self.scrubber = self.scrubber or self._scrubber_for(response)

    def seal_tokens(self, data: bytes, last: bool) -> bytes | None:
        """Takes a piece of the `token_response`. Returns None, or all that may now go on."""
        held = self.token_response
        assert held is not None and self._issued is not None
        if (body := held.feed(data, last)) is None:
            return None
        self.token_response = None
        if self._issued.to_scrub:
            self._matcher = self._issued.take_matcher(self._matcher)
            self.scrubber = self._scrubber_for(held.head)
            if held.holds_head:
                held.head.fields = self._mask(held.head.fields)
        return body

    def _scrubber_for(self, response: ResponseHead) -> BodyScrubber:
        matcher = self._matcher or SecretMatcher(())
        return body_scrubber(matcher, response, self._response_headers, self._limits)

    def _issued_values(self, sent_body: list[bytes] | None) -> IssuedValues:
        if self._issued is None:
            self._issued = IssuedValues(self.verdict, sent_body, self.upload_search, self._matcher)
        return self._issued

    def _seal_fields(self, fields: Fields, sent_body: list[bytes] | None) -> Fields:
        issued = self._issued_values(sent_body)
        fields = issued.seal_fields(fields)
        self._matcher = issued.take_matcher(self._matcher)
        return fields

    def closing_frames(self, refusal: Refusal) -> bytes:
        """Tells a model API's client why its WebSocket ends, unless a message is under way."""
        reader, frames = self.verdict.prompt_reader, self.scrubber
        if reader and isinstance(frames, WebSocketFrames) and frames.is_between_messages:
            return reader.closing_frames(refusal) if refusal.verdict == "deny" else b""
        return b""

    def read_trailers(self, trailers: Fields) -> Fields:
        if self.verdict.site.secrets:
            trailers = self._seal_fields(trailers, None)
        return self._mask(heads.read_trailers(trailers, self._response_headers))

    def _mask(self, text: bytes) -> bytes:
        spans = self._matcher.find(text) if self._matcher else []
        self._head_scrubbed |= bool(spans)
        return mask(text, spans)

    # The record.

    def event(self, refusal: Refusal | None) -> Event:
        verdict = self.verdict
        event = request_event(
            self.client_info, verdict, self.started, self.status, self.sent, self.received
        )
        if self._head_scrubbed or (self.scrubber is not None and self.scrubber.found):
            event.scrubbed = True
        if self.stage is not RequestStage.SENT:
            event.secrets = self._attempted_secrets()
            event.secrets_sent = () if event.secrets else None
        elif credentials := verdict.credentials:
            used = credentials.own_secrets() if credentials.has_sealed else credentials.used
            if names := tuple(used | self.swapper.used if self.swapper else used):
                event.secrets = event.secrets_sent = names
            if credentials.cookies:
                event.cookies_dropped = credentials.drops_cookies(verdict.keeps_cookies)
            if self._issued:
                event.sealed = tuple(self._issued.names)
        waived = (self.original and self.original.waived) or verdict.waived
        return conclude(event, refusal, waived) if refusal or waived else event

    def _attempted_secrets(self) -> tuple[str, ...]:
        """Names the secrets of a request that has not left."""
        request, credentials = self.request, self.verdict.credentials
        in_head = secrets_in_head(self.sandbox.keyring, request.target + request.fields)
        # An injected secret has no placeholder, and is at stake only in an allowed request.
        planned = credentials.own_secrets() if credentials and self.verdict.decision.allowed else ()
        return tuple(dict.fromkeys((*in_head, *self._secrets_in_body, *planned)))


def _sources(site: Site) -> set[tuple[str, str]]:
    return {(secret.name, secret.source) for secret in site.secrets}
