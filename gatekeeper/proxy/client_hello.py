"""Reads the server name from a TLS ClientHello."""

import re
from struct import Struct, error

from gatekeeper.exchange.connection import ClientHello
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.policy import BadName, is_address, normalise_host
from gatekeeper.proxy import mitm
from gatekeeper.reasons import Reason

_SERVER_NAME = 0
_ENCRYPTED = frozenset({0xFE0D, 0xFFCE})  # These are ECH and its forerunner, ESNI.
_SESSION_ID_AT = 43  # It follows both headers, the version and the random bytes.

_two_numbers = Struct("!HH").unpack_from
_name_header = Struct("!HBH").unpack_from
_plain_name = re.compile(rb"(?:(?!xn--)[a-z0-9-]{1,63}\.){1,3}(?!xn--)[a-z]{1,20}").fullmatch


def read_hello(data: bytes, express: bool) -> ClientHello | None:
    """Returns None until all of it has arrived."""
    found = (express and _read_express(data)) or _read_any(data)
    if found is None:
        return None
    name, kinds = found
    # An origin might pick another of several names than the one that we judged.
    if kinds.count(_SERVER_NAME) != (name is not None):
        raise Refusal(Reason.BAD_HELLO, "it must name one valid server")
    # An address is not a name (RFC 6066 section 3), though some clients send one.
    return ClientHello(
        None if name and is_address(name) else name, not _ENCRYPTED.isdisjoint(kinds)
    )


def _read_any(data: bytes) -> tuple[str | None, list[int]] | None:
    """Returns the name in its normal form, and the types of the extensions."""
    try:
        if (found := mitm.hello.read(data)) is None:
            return None
        name, kinds = found
        return name and normalise_host(name), kinds
    except (ValueError, BadName):
        raise Refusal(Reason.BAD_HELLO) from None


def _read_express(data: bytes) -> tuple[str | None, list[int]] | None:
    """Reads one whole record with one name in normal form. Anything else is left to mitmproxy."""
    end = 5 + int.from_bytes(data[3:5])
    start = b"\x01" + max(end - 9, 0).to_bytes(3)
    if end > len(data) or data[:3] not in (b"\x16\x03\x01", b"\x16\x03\x03") or data[5:9] != start:
        return None
    name, kinds = None, []
    try:
        at = _SESSION_ID_AT + 1 + data[_SESSION_ID_AT]
        suites = int.from_bytes(data[at : at + 2])
        at += 2 + suites
        at += 1 + data[at] + 2  # Skip compression and the extensions' length.
        if suites % 2 or int.from_bytes(data[at - 2 : at]) != end - at:
            return None
        while at < end:
            kind, size = _two_numbers(data, at)
            kinds.append(kind)
            at += 4 + size
            if kind == _SERVER_NAME and _name_header(data, at - size) == (size - 2, 0, size - 5):
                name = _plain_name(data[at - size + 5 : at])
    except (IndexError, error):
        return None
    return (name[0].decode(), kinds) if name and at == end else None
