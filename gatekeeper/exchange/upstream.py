"""Builds what goes to the origin. Only this step puts secret values into a head or a body."""

from typing import Protocol

from msgspec import Struct

from gatekeeper.exchange import mirror
from gatekeeper.exchange.credentials import SecretValues
from gatekeeper.exchange.headers import PARSED_IN_REQUESTS, Edits
from gatekeeper.exchange.message import Fields, RequestHead, pack, unpack, without
from gatekeeper.exchange.offers import OFFER_HEADERS
from gatekeeper.exchange.request import RequestVerdict
from gatekeeper.exchange.request_credentials import SUBPROTOCOL_HEADER
from gatekeeper.exchange.scrub import Matcher
from gatekeeper.exchange.sigv4 import COPY_HEADERS, SigningKey

_METHODS_WITH_BODY = frozenset({b"POST", b"PUT", b"PATCH"})
_JUDGED_HEADERS = PARSED_IN_REQUESTS.union(
    OFFER_HEADERS,
    COPY_HEADERS,
    (b"content-length", b"content-type", b"cookie", b"mcp-method", b"mcp-name", SUBPROTOCOL_HEADER),
)


class Certificate(Protocol):
    """A client certificate, which the driver presents."""

    chain_pem: bytes
    key_pem: bytes
    fingerprint: bytes


class FetchedSecrets(Struct, frozen=True):
    """What the driver has fetched for an allowed request.

    If its values never change, a sandbox's requests with the same RequestCredentials share it.
    """

    values: SecretValues  # These are for the verdict's credentials and `message_secrets`.
    matcher: Matcher | None = None  # It finds every value that the response must not show.
    signing_key: SigningKey | None = None  # It is needed when the verdict has a `signing`.
    certificate: Certificate | None = None  # The request's connection must present it.
    # They put the values into the head, and are made on first use. The key is `keeps_cookies`.
    edits: dict[bool, Edits] = {}


NO_SECRETS = FetchedSecrets({})  # It is for a host that is not guarded, so it gets no edits.


def build_upstream_request(
    verdict: RequestVerdict, secrets: FetchedSecrets, body: bytes | None, has_trailers: bool
) -> tuple[RequestHead, bytes | None]:
    """Returns copies of the head and of a held body. The verdict keeps only placeholders."""
    request, site, credentials = verdict.request, verdict.site, verdict.credentials
    target, length, held = request.target, request.length, body
    if credentials and site.guarded:
        values, keeps_cookies = secrets.values, verdict.keeps_cookies
        if (edits := secrets.edits.get(keeps_cookies)) is None:
            edits = secrets.edits[keeps_cookies] = credentials.head_edits(values, keeps_cookies)
        fields = edits.apply(request.fields)
        if credentials.cookies and credentials.has_sealed:
            fields = credentials.swap_cookies(fields, values, keeps_cookies)
        if credentials.in_target:
            target = credentials.swap_target(target, values)
        body = body and credentials.swap_body(body, values)
    else:
        fields = verdict.headers.edits.apply(request.fields)
    if request.websocket and verdict.prompt_reader:  # Its messages must stay readable.
        fields = without(fields, b"sec-websocket-extensions")
    if has_trailers and length is None and body == held:
        # Only a body without a length has room for trailers.
        fields = fields if body is None else without(fields, b"expect")
    elif body is not None:
        if len(body) != length or verdict.headers.expects_continue:
            fields = without(fields, b"content-length", b"expect")
            fields += b"Content-Length: %d\r\n" % len(body)
        length = len(body)
    # An origin that ignores such a body would take it for a request that nobody judged.
    close = length != 0 and request.method not in _METHODS_WITH_BODY
    upstream = RequestHead(request.method, target, request.version, fields, length, close)
    if site.forward:
        mirror.readdress(upstream, site.forward)
    if signing := verdict.signing:
        assert secrets.signing_key is not None
        upstream.fields = signing.sign(upstream, body, secrets.signing_key)
    return upstream, body


def upstream_trailers(verdict: RequestVerdict, trailers: Fields) -> Fields | None:
    """Returns a request's trailers without any that could have changed its verdict.

    Some origins merge trailers into the head, which has been judged without them.
    """
    judged = _JUDGED_HEADERS | verdict.sandbox.keyring.credential_headers
    dropped = judged.union(verdict.headers.edits.names)
    kept = [pair for pair in unpack(trailers) if pair[0].lower().replace(b"_", b"-") not in dropped]
    return pack(kept) if kept else None
