"""Keeps secrets out of the response to one request."""

import re

from gatekeeper.exchange.codings import GrpcMessages, Inflating, WebSocketFrames
from gatekeeper.exchange.headers import ParsedResponseHeaders
from gatekeeper.exchange.message import ResponseHead
from gatekeeper.exchange.offers import INFLATABLE
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.exchange.scrub import Matcher, Scrubber
from gatekeeper.limits import Limits
from gatekeeper.reasons import Reason

BodyScrubber = Scrubber | Inflating | WebSocketFrames | GrpcMessages

# It promises the same bytes each time (RFC 9110 section 8.8.1), as for a file.
_STRONG_ETAG = re.compile(rb"(?i)\netag:[ \t]*(?!W/)[^\s]").search
# These come from S3 and its imitators, Google Cloud Storage, Azure Blob Storage and Backblaze.
_FROM_OBJECT_STORE = re.compile(
    rb"(?i)\nx-(?:(?:amz|oss)-request-id|goog-generation|ms-blob-type|bz-file-id):"
).search


def body_scrubber(
    matcher: Matcher, response: ResponseHead, headers: ParsedResponseHeaders, limits: Limits
) -> BodyScrubber:
    """Chooses the scrubber that can read this body, or refuses a body that none can."""
    if response.status == 101:
        return WebSocketFrames(matcher)
    if headers.codings and response.length != 0:
        if not (obstacle := why_not_inflatable(response, headers)):
            return Inflating(matcher, limits)
        is_file = _STRONG_ETAG(response.fields)
        if is_file and headers.codings in ([b"br"], [b"zstd"]) and _has_start(response, headers):
            from gatekeeper.exchange.stored_codings import Decoding  # Few gates need its libraries.

            return Decoding(headers.codings[0], matcher, limits)
        # A stored object is no echo of a request, and would pass as well without its label.
        if not (is_file and _FROM_OBJECT_STORE(response.fields)):
            raise Refusal(Reason.UNREADABLE_RESPONSE, obstacle)
    return GrpcMessages(matcher) if headers.is_enveloped else Scrubber(matcher)


def why_not_inflatable(response: ResponseHead, headers: ParsedResponseHeaders) -> str | None:
    if len(headers.codings) > 1 or headers.codings[0] not in INFLATABLE:
        return "its Content-Encoding was not offered"
    return None if _has_start(response, headers) else "it is a later part of a compressed body"


def _has_start(response: ResponseHead, headers: ParsedResponseHeaders) -> bool:
    content_range = b"".join(headers.values(b"content-range"))
    return response.status != 206 or content_range.startswith(b"bytes 0-")
