"""Writes a refusal as AWS would, since its SDKs show no other kind to their users."""

import json
import re
from html import escape

from gatekeeper.exchange.message import Fields, Headers

_SERVICE = re.compile(rb"\nauthorization: *aws4-[^\r]*?/([\w-]+)/aws4_request").search
_FORM = re.compile(rb"\ncontent-type: *application/x-www-form-urlencoded").search
_XML_PATHS = (b"route53", b"cloudfront")


def aws_error(asked: Fields, code: str, text: str) -> tuple[Headers, bytes] | None:
    """Returns headers and a body, or None unless the request (`asked`) is signed for AWS."""
    asked = asked.lower()
    if not (signed := _SERVICE(asked)):
        return None
    service, text = signed[1], " ".join(text.split())
    if service.startswith(b"s3") or service in _XML_PATHS or _FORM(asked):
        xml = f"<Error><Code>{code}</Code><Message>{escape(text)}</Message></Error>"
        if service == b"ec2":
            xml = f"<Response><Errors>{xml}</Errors></Response>"
        elif not service.startswith(b"s3"):
            xml = f"<ErrorResponse>{xml}</ErrorResponse>"
        return [(b"Content-Type", b"application/xml")], xml.encode()
    error = {"__type": code, "message": text}
    if b"\nsmithy-protocol: rpc-v2-cbor" in asked:
        # This is a CBOR map of two pairs, with each text after its length (RFC 8949 section 3).
        texts = (each.encode() for pair in error.items() for each in pair)
        body = b"\xa2" + b"".join(b"\x7a" + len(each).to_bytes(4) + each for each in texts)
        return [(b"Content-Type", b"application/cbor"), (b"Smithy-Protocol", b"rpc-v2-cbor")], body
    return [(b"Content-Type", b"application/json")], json.dumps(error).encode()
