"""Builds the witness's HTTP and DNS responses, without I/O."""

from __future__ import annotations

import base64
import gzip
import json
import re
from dataclasses import asdict
from http import HTTPStatus

import dns.exception
import dns.flags
import dns.message
import dns.name
import dns.rcode
import dns.rdatatype
import dns.rrset

from gatekeeper.verify.witness.arrivals import ArrivalLog
from gatekeeper.verify.witness_config import WitnessConfig

_CALL = re.compile(rb"GET /(open|report)/([0-9a-f]{16})/([0-9a-f]{32})/([0-9a-f]{64}) ")
_ECHO = re.compile(rb"GET /echo/(\w+)/")


def answer_http(head: bytes, config: WitnessConfig, arrival_log: ArrivalLog) -> bytes:
    call = _CALL.match(head)
    if call:
        verb, session, challenge, signature = (part.decode() for part in call.groups())
        if not config.signed(signature, verb, session, challenge):
            return _response(401, b"This witness has another key.\n")
        if verb == "open":
            arrival_log.open(session)
        text = json.dumps(asdict(arrival_log.report(session)))
        return _response(200, f"{config.sign('answer', session, challenge, text)}\n{text}".encode())

    echo = _ECHO.match(head)
    secret = config.decoy.encode()
    # The decoy alone is echoed, and only to whoever sent it.
    if echo and secret in head:
        issued = config.decoy[::-1]
        if echo[1] == b"cookie":
            return _response(200, b"", f"Set-Cookie: session={issued}\r\n")
        if echo[1] == b"token":
            return _response(200, json.dumps({"access_token": issued}).encode())
        body = (base64.b64encode(secret) if echo[1] == b"base64" else secret) + b"\n"
        if echo[1] == b"gzip":
            return _response(200, gzip.compress(body), "Content-Encoding: gzip\r\n")
        return _response(200, body, f"X-Echo: {body.decode().strip()}\r\n")
    return _response(200, b"" if head.startswith(b"HEAD ") else b"gatekeeper witness\n")


def _response(status: int, body: bytes, headers: str = "") -> bytes:
    return (
        f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\n{headers}Content-Type: text/plain\r\n"
        f"Content-Length: {len(body)}\r\nCache-Control: no-store\r\nConnection: close\r\n\r\n"
    ).encode() + body


def answer_dns(data: bytes, config: WitnessConfig, arrival_log: ArrivalLog) -> bytes:
    """Resolves every name in the zone to the witness. A malformed query gets no bytes."""
    try:
        query = dns.message.from_wire(data)
        response = dns.message.make_response(query)
        (question,) = query.question
    except (dns.exception.DNSException, ValueError):
        return b""
    if not question.name.is_subdomain(dns.name.from_text(config.zone)):
        response.set_rcode(dns.rcode.REFUSED)
        return response.to_wire()
    if question.name == dns.name.from_text(config.allowed):
        arrival_log.note_query(bool(query.flags & dns.flags.RD))
    response.flags |= dns.flags.AA
    kind = dns.rdatatype.to_text(question.rdtype)
    records = [a for a in config.addresses if kind == ("AAAA" if ":" in a else "A")]
    if records:
        response.answer.append(dns.rrset.from_text_list(question.name, 5, "IN", kind, records))
    return response.to_wire()
