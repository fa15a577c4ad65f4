"""Parses queries and serialises replies. Only a standard query with one question is accepted."""

import struct
from collections.abc import Iterable
from contextlib import suppress

import dns.exception
import dns.flags
import dns.message
import dns.opcode
import dns.rdataclass
import dns.rdatatype
import dns.rrset
import dns.wire
from dns.rcode import Rcode

# This size crosses any path without fragmentation, so it also bounds a UDP reply.
QUERY_BYTES = 1232
_CLASSIC_UDP_BYTES = 512
_TCP_BYTES = 65535

# A header has an id, flags, and the sizes of four sections (RFC 1035, 4.1.1).
_HEADER = struct.Struct("!6H")
_ECHOED_FLAGS = 0x7800 | dns.flags.RD  # The mask covers the opcode.
_OPT = struct.pack("!BHHIH", 0, dns.rdatatype.OPT, QUERY_BYTES, 0, 0)  # See RFC 6891, 6.1.2.


class BadQuery(Exception):
    def __init__(self, detail: str, reply: bytes | None) -> None:
        super().__init__(detail)
        self.reply = reply


def parse(data: bytes) -> dns.message.Message:
    """Returns a standard query with one question. Raises BadQuery for anything else."""
    if len(data) < _HEADER.size:
        raise BadQuery("shorter than a DNS header", None)
    ident, flags, questions, answers, authorities, extras = _HEADER.unpack_from(data)
    if flags & dns.flags.QR:
        # Replying to replies could keep two servers talking for ever.
        raise BadQuery("a response, not a query", None)

    def refusal(detail: str, rcode: Rcode = Rcode.FORMERR) -> BadQuery:
        reply_flags = dns.flags.QR | dns.flags.RA | flags & _ECHOED_FLAGS | rcode
        question = _edns_question(data, questions, answers + authorities + extras)
        if question is None:
            return BadQuery(detail, _HEADER.pack(ident, reply_flags, 0, 0, 0, 0))
        # Without an OPT record, the client would take it that we lack EDNS (RFC 6891, 7).
        header = _HEADER.pack(ident, reply_flags, bool(question), 0, 0, 1)
        return BadQuery(detail, header + question + _OPT)

    if (opcode := dns.opcode.from_flags(flags)) != dns.opcode.QUERY:
        raise refusal(f"opcode {dns.opcode.to_text(opcode)}", Rcode.NOTIMP)
    if questions != 1:
        raise refusal(f"{questions} questions")
    if answers or authorities or extras > 1:
        raise refusal("records in a query")
    if len(data) > QUERY_BYTES:
        raise refusal(f"longer than {QUERY_BYTES} bytes")
    try:
        return dns.message.from_wire(data)
    except Exception as error:  # The parsers of records and options raise many types.
        raise refusal("malformed") from error


def _edns_question(data: bytes, questions: int, records: int) -> bytes | None:
    """Returns the question to repeat in a refusal, or None if the query has no OPT record.

    The result is empty unless the query has exactly one question.
    """
    parser = dns.wire.Parser(data, _HEADER.size)
    with suppress(dns.exception.DNSException):
        asked = [(parser.get_name(), parser.get_bytes(4)) for _ in range(questions)]
        for _ in range(records):
            parser.get_name()
            if parser.get_struct("!HHI")[0] == dns.rdatatype.OPT:
                return (asked[0][0].to_wire() or b"") + asked[0][1] if questions == 1 else b""
            parser.get_counted_bytes(2)
    return None


def unsupported(query: dns.message.Message) -> tuple[str, Rcode] | None:
    """Returns the reason and the response code if a well-formed query is not served."""
    question = query.question[0]
    if query.edns > 0:
        return f"EDNS version {query.edns}", Rcode.BADVERS
    if question.rdclass != dns.rdataclass.IN:
        return f"class {dns.rdataclass.to_text(question.rdclass)}", Rcode.REFUSED
    if question.rdtype in (dns.rdatatype.AXFR, dns.rdatatype.IXFR):
        return "zone transfer", Rcode.REFUSED
    return None


def reply(
    query: dns.message.Message, rcode: Rcode, records: Iterable[dns.rrset.RRset], udp: bool
) -> bytes:
    response = dns.message.make_response(
        query, recursion_available=True, our_payload=QUERY_BYTES, pad=0
    )
    response.set_rcode(rcode)
    response.answer.extend(records)
    size = min(max(query.payload, _CLASSIC_UDP_BYTES), QUERY_BYTES) if udp else _TCP_BYTES
    return response.to_wire(max_size=size, prefer_truncation=True)
