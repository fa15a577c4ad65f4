"""The one normalisation of hosts, shared by rules, requests and DNS."""

import re
from ipaddress import IPv6Address, ip_address

from gatekeeper.policy.errors import Invalid

MAX_NAME = 253
IPV4 = re.compile(r"\.".join([r"(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"] * 4))

_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}+\.)*+[a-z0-9_-]{1,63}+")
# Resolvers read a name whose last label is a number as an address (the URL Standard's rule).
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")
_AUTHORITY = re.compile(r"(\[[^\]]*\]|[^:\[\]]*)(?::([^:]*))?")


class BadName(Invalid):
    """Not a host, or one that different programs would read differently."""


def normalise_host(text: str) -> str:
    """Returns a name in lower-case ASCII without its final dot, or an address in canonical form."""
    if len(text) > MAX_NAME + 1:
        raise BadName(f"a host name has at most {MAX_NAME} characters")
    if ":" in text:
        return _ipv6(text)
    name = (text.lower() if text.isascii() else _punycode(text)).removesuffix(".")
    if len(name) > MAX_NAME or not _NAME.fullmatch(name):
        raise BadName(f"{text!r} is not a host name")
    if _NUMBER.fullmatch(name, name.rfind(".") + 1) and not IPV4.fullmatch(text):
        raise BadName(f"{text!r} is neither a name nor an address in its usual form")
    return name


def _punycode(text: str) -> str:
    import idna

    try:
        return idna.encode(text, uts46=True).decode("ascii")
    except UnicodeError:
        raise BadName(f"{text!r} is not a valid international host name") from None


def _ipv6(text: str) -> str:
    try:
        address = IPv6Address(text[1:-1] if text[0] + text[-1] == "[]" else text)
    except ValueError:
        raise BadName(f"{text!r} is not a host name or an IPv6 address") from None
    if address.scope_id is not None:
        raise BadName(f"{text!r} names a zone, which only has meaning on one machine")
    return str(address.ipv4_mapped or address)


def is_address(host: str) -> bool:
    return ":" in host or (host[-1:].isdigit() and host.rpartition(".")[2].isdigit())


def parse_port(text: str) -> int:
    if len(text) <= 5 and text.isascii() and text.isdigit() and 0 < int(text) < 65536:
        return int(text)
    # The text is not repeated: what follows a colon in a URL may be a password.
    raise BadName("a port is a number from 1 to 65535")


def parse_authority(text: str, default_port: int | None) -> tuple[str, int]:
    match = _AUTHORITY.fullmatch(text)
    if match is None:
        raise BadName(f"{text[:MAX_NAME]!r} is not HOST:PORT")
    host = normalise_host(match[1])
    if match[2] is not None:
        return host, parse_port(match[2])
    if default_port is None:
        raise BadName(f"{text!r} needs a port")
    return host, default_port


def is_loopback(host: str) -> bool:
    return host == "localhost" or (is_address(host) and ip_address(host).is_loopback)


def format_authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
