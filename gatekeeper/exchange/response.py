"""Keeps secrets out of the response to one request."""

from gatekeeper.exchange.codings import GrpcMessages, Inflating, WebSocketFrames
from gatekeeper.exchange.headers import ParsedResponseHeaders
from gatekeeper.exchange.message import ResponseHead
from gatekeeper.exchange.offers import INFLATABLE
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.exchange.scrub import Matcher, Scrubber
from gatekeeper.limits import Limits
from gatekeeper.reasons import Reason

BodyScrubber = Scrubber | Inflating | WebSocketFrames | GrpcMessages


def body_scrubber(
    matcher: Matcher, response: ResponseHead, headers: ParsedResponseHeaders, limits: Limits
) -> BodyScrubber:
    """Chooses the scrubber that can read this body, or refuses a body that none can."""
    if response.status == 101:
        return WebSocketFrames(matcher)
    if headers.codings and response.length != 0:
        if len(headers.codings) > 1 or headers.codings[0] not in INFLATABLE:
            raise Refusal(Reason.UNREADABLE_RESPONSE, "its Content-Encoding was not offered")
        content_range = b"".join(headers.values(b"content-range"))
        if response.status == 206 and not content_range.startswith(b"bytes 0-"):
            raise Refusal(Reason.UNREADABLE_RESPONSE, "it is a later part of a compressed body")
        return Inflating(matcher, limits)
    return GrpcMessages(matcher) if headers.is_enveloped else Scrubber(matcher)
