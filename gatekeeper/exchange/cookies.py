"""Seals the cookies that a secret's host sets, and opens them when they come back."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from urllib.parse import unquote_to_bytes

from gatekeeper.broker.sealing import MARK
from gatekeeper.exchange.message import Fields, find_control, pack, split, unpack
from gatekeeper.policy import Secret

# Pages repeat such a cookie in their forms, and scripts copy it into a header of a similar name.
is_csrf_name = re.compile(rb"(?i)[cx]srf").search

_SET_COOKIE = re.compile(rb"(?i)(\nset-cookie:[ \t]*+)(?:([^=;\r]*+)(=[ \t]*+))?([^;\r]*)")


def sets_cookie(fields: Fields) -> bool:
    return fields.lower().find(b"\nset-cookie:") >= 0  # For bytes, `in` is slower.


def seal_cookies(fields: Fields, seal: Callable[[bytes, bytes], bytes]) -> Fields:
    """`seal` takes a cookie's name and value. The attributes stay (RFC 6265 section 5.2)."""

    def sealed(found: re.Match[bytes]) -> bytes:
        start, name, equals, value = found.groups(b"")
        value = value.strip(b" \t")
        if value in (b"", b'""'):  # This is how a cookie is deleted.
            return found[0]
        return start + name + equals + seal(name.strip(b" \t"), value)

    return _SET_COOKIE.sub(sealed, fields)


def cookies_in(lines: Iterable[bytes]) -> Iterator[tuple[bytes, bytes, bytes]]:
    """Yields each cookie of some Cookie lines as its name, its value, and both as they came."""
    for line in lines:
        for pair in filter(None, (part.strip(b" \t") for part in split(line)[1].split(b";"))):
            name, equals, value = pair.partition(b"=")
            yield (name.strip(), value.strip(b' \t"'), pair) if equals else (b"", name, pair)


def is_for_login(secret: Secret) -> bool:
    """Says whether the secret's scope is only the place to log in, so that its cookies go further.

    Otherwise they keep its scope, or a session would lift the limits on a narrowed key.
    """
    in_body = any(place.kind in ("form", "json") for place in secret.positions)
    return in_body or bool(secret.paths and not any("*" in path for path in secret.paths))


def as_scripts_read(value: bytes) -> bytes:
    """A script decodes a cookie before it copies it, which it cannot do to a sealed one."""
    decoded = unquote_to_bytes(value.strip(b'"'))
    return value if find_control(decoded) else decoded


def open_cookies(
    fields: Fields, opened: Mapping[tuple[bytes, bytes], bytes], keep_unsealed: bool
) -> Fields:
    """Joins the Cookie lines into one. `opened` has the real value for a name and a sealed one."""
    headers = unpack(fields)
    lines = [b"cookie:" + value for name, value in headers if name.lower() == b"cookie"]
    kept = []
    for name, value, pair in cookies_in(lines):
        if real := opened.get((name, value)):
            kept.append(b"%b=%b" % (name, real) if name else real)
        elif keep_unsealed and MARK not in value:
            kept.append(pair)
    copies = {
        text: as_scripts_read(real) for (name, text), real in opened.items() if is_csrf_name(name)
    }
    others = [
        (name, copies.get(value, value) if is_csrf_name(name) else value)
        for name, value in headers
        if name.lower() != b"cookie"
    ]
    return pack([*others, (b"Cookie", b"; ".join(kept))] if kept else others)
