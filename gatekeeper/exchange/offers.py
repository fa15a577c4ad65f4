"""Offers a secret's host only the compression that the scrubbers can read."""

from gatekeeper.exchange.headers import Edits, ParsedRequestHeaders
from gatekeeper.exchange.message import split

INFLATABLE = (b"gzip", b"x-gzip", b"deflate")
_WITHDRAWN = (b"sec-websocket-extensions", b"grpc-accept-encoding", b"connect-accept-encoding")
OFFER_HEADERS = frozenset({b"accept-encoding", b"grpc-encoding", *_WITHDRAWN})


def narrow_offers(headers: ParsedRequestHeaders, edits: Edits) -> None:
    readable = (*INFLATABLE, b"identity")
    for line in headers.by_cgi_name.get(b"accept-encoding", ()):
        members = [member.strip() for member in split(line)[1].split(b",")]
        kept = [member for member in members if member.lower().split(b";")[0].strip() in readable]
        if kept != members:
            edits.swap(line, b", ".join(kept) or b"identity")
    for name in _WITHDRAWN:
        edits.drop(headers.by_cgi_name.get(name, []))
    # Unless it is offered another, a gRPC server may answer in the request's own coding.
    if b"grpc-accept-encoding" in headers.lines or b"grpc-encoding" in headers.lines:
        edits.add(b"grpc-accept-encoding", b"identity")
