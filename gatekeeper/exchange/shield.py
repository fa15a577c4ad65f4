"""Keeps secrets out of one response: asks for codings that we can read, then scrubs."""

import re
from functools import partial

from gatekeeper.broker.store import Holder, SecretStore
from gatekeeper.exchange.codings import GrpcMessages, Inflating, WebSocketFrames
from gatekeeper.exchange.heads import Edits, ParsedRequestHeaders, ParsedResponseHeaders
from gatekeeper.exchange.message import Response, split
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.exchange.scrub import Growing, Scrubber, SecretMatcher, needles_for
from gatekeeper.limits import Limits
from gatekeeper.policy import Secret
from gatekeeper.reasons import Reason

_WITHDRAWN = (b"sec-websocket-extensions", b"grpc-accept-encoding", b"connect-accept-encoding")
OFFERS = frozenset({b"accept-encoding", b"grpc-encoding", *_WITHDRAWN})

_INFLATABLE = (b"gzip", b"x-gzip", b"deflate")
_ENVELOPED = re.compile(rb"(?i)application/(grpc(-web)?|connect(?=\+))($|[+; ])").match

BodyScrubber = Scrubber | Inflating | WebSocketFrames | GrpcMessages


def narrow_offers(notes: ParsedRequestHeaders, edits: Edits) -> None:
    for line in notes.loose.get(b"accept-encoding", ()):
        members = [member.strip() for member in split(line)[1].split(b",")]
        readable = (*_INFLATABLE, b"identity")
        kept = [member for member in members if member.lower().split(b";")[0].strip() in readable]
        if kept != members:
            edits.swap(line, b", ".join(kept) or b"identity")
    for name in _WITHDRAWN:
        edits.drop(notes.loose.get(name, []))
    # Unless it is offered another, a gRPC server may answer in the request's own coding.
    if b"grpc-accept-encoding" in notes.lines or b"grpc-encoding" in notes.lines:
        edits.add(b"grpc-accept-encoding", b"identity")


def needles_at(
    vault: SecretStore, holder: Holder, secrets: tuple[Secret, ...]
) -> SecretMatcher | None:
    """What a response from the host of these secrets must not show. It may raise Pending."""
    known = vault.known(holder, secrets, fetch=True)
    for secret in secrets:
        if not secret.fixed:
            return Growing(known, partial(vault.sent, holder, secrets))
    return needles_for(known) if known else None


def body_scrubber(
    needles: SecretMatcher, response: Response, notes: ParsedResponseHeaders, limits: Limits
) -> BodyScrubber:
    if response.status == 101:
        return WebSocketFrames(needles)
    if notes.codings and response.length != 0:
        if len(notes.codings) > 1 or notes.codings[0] not in _INFLATABLE:
            raise Refusal(Reason.UNREADABLE_RESPONSE, "its Content-Encoding was not offered")
        if response.status == 206 and not b"".join(notes.values(b"content-range")).startswith(
            b"bytes 0-"
        ):
            raise Refusal(Reason.UNREADABLE_RESPONSE, "it is a later part of a compressed body")
        return Inflating(needles, limits)
    return GrpcMessages(needles) if _ENVELOPED(notes.content_type) else Scrubber(needles)
