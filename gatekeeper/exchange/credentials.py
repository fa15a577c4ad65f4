"""Finds the credentials in a request, says whose they are, and swaps ours."""

import re
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import NamedTuple
from urllib.parse import quote_from_bytes, unquote_to_bytes

from gatekeeper.broker.placeholders import Keyring
from gatekeeper.broker.sealing import MARK, Seal, Standing, sealed_values
from gatekeeper.exchange.message import find_control
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.policy import Secret
from gatekeeper.policy.positions import CREDENTIAL_KEYS, DEFAULT_HEADERS
from gatekeeper.reasons import Reason

# With NUL for each placeholder, this matches "Bearer \0", 'Token token="\0"' or "Key \0:\0".
_ALONE = re.compile(rb'(?:[A-Za-z_-]{1,20}\d? +)?(?:[a-z]{1,16}=)?"?\0(?::\0)?"?').fullmatch
_BASIC = re.compile(rb"(?i)(basic +)(\S+)").fullmatch
# The other half of a Basic login may be a user's name or address, but not a key.
_NAME = re.compile(rb"\0|[^\0]{0,19}|[a-z._+$/@-]+\d{0,10}|[^\0@]{1,64}@[\w.-]{1,255}").fullmatch
_PERCENT, _PLUS, _BRACKET = b"%+]"  # `in` finds a number far sooner than a string of one byte.

SecretValues = Mapping[str, bytes]  # The key is a secret's name, or a sealed value.
MAX_SEALED = 100  # So many sealed values may be in one field, or among a request's cookies.


class Credential(NamedTuple):
    """The value in one credential position."""

    kind: str
    name: str
    text: bytes
    ours: tuple[tuple[bytes, Secret], ...]  # These are the placeholders in it.
    swapped: tuple[tuple[bytes, Secret], ...]  # Their secrets declare this position.
    foreign: bool  # It holds something that is not ours.
    basic: bytes = b""  # This is the scheme, if `text` came in base64.
    sealed: tuple[tuple[bytes, Seal | None], ...] = ()  # None is for one that does not open.

    def swap(self, values: SecretValues, multipart: bool = False) -> bytes:
        """Returns the text with the real values in it, encoded for its position."""
        text = self.text
        for placeholder, secret in self.swapped:
            real = values[secret.name]
            if self.kind == "path" or _PERCENT in placeholder:
                real = quote_from_bytes(real, _left_unescaped(placeholder)).encode()
            elif self.kind == "header" and not self.basic:
                real = fit_for_header(real, secret)
            text = text.replace(placeholder, real)
        for sealed, _ in self.sealed:
            text = text.replace(sealed, values[sealed.decode()])
        if self.kind in ("query", "form") and not multipart:
            return quote_from_bytes(text, "").encode()
        return self.basic + b64encode(text) if self.basic else text


def _left_unescaped(placeholder: bytes) -> str:
    """The value is spelled as the client has spelled the placeholder."""
    return ("" if _PERCENT in placeholder else ":@") + ("/" if b"/" in placeholder else "")


def fit_for_header(value: bytes, secret: Secret) -> bytes:
    if find_control(value):
        raise Refusal(
            Reason.SECRET_UNAVAILABLE, f"{secret.name} has a line break or a control byte"
        )
    return value


def _declares(secret: Secret, kind: str, name: str) -> bool:
    if not secret.positions:
        return kind == "header" and name.encode() in DEFAULT_HEADERS
    return any(place.kind == kind and place.name == name for place in secret.positions)


def read(keyring: Keyring, kind: str, name: str, text: bytes, basic: bytes = b"") -> Credential:
    ours = tuple(
        (found, keyring.secret_of(found)) for found in dict.fromkeys(keyring.pattern.findall(text))
    )
    swapped = tuple(pair for pair in ours if _declares(pair[1], kind, name))
    sealed = seals_in(keyring, text) if kind != "path" and MARK in text else ()
    if kind == "path" or not (ours or sealed):
        foreign = kind != "path" and bool(text)
    elif b"\0" in text or any(seal and seal.standing is Standing.FOREIGN for _, seal in sealed):
        foreign = True
    else:
        rest = text
        for found, _ in sealed:
            rest = rest.replace(found, b"\0")
        rest = keyring.pattern.sub(b"\0", rest)
        foreign = not (all(map(_NAME, rest.split(b":", 1))) if basic else _ALONE(rest))
    return Credential(kind, name, text, ours, swapped, foreign, basic, sealed)


def seals_in(keyring: Keyring, text: bytes) -> tuple[tuple[bytes, Seal | None], ...]:
    """Says what each sealed value stands for. A verdict keeps this, and never the real value."""
    found = dict.fromkeys(islice(sealed_values(text), MAX_SEALED))
    return tuple(
        (each, opened[0] if (opened := keyring.sealer.open(each)) else None) for each in found
    )


def _basic(value: bytes) -> tuple[bytes, bytes]:
    """Returns the scheme and the decoded login, or two empty strings."""
    if login := _BASIC(value):
        with suppress(ValueError):
            return login[1], b64decode(login[2] + b"=" * (-len(login[2]) % 4), validate=True)
    return b"", b""


def is_name_alone(value: bytes) -> bool:
    """Says whether it is a Basic login with a user's name and no password."""
    user, colon, password = _basic(value)[1].partition(b":")
    return bool(colon and not password and _NAME(user))


def in_header(keyring: Keyring, name: bytes, value: bytes) -> Credential:
    scheme, login = _basic(value)
    if keyring.pattern.search(login) or MARK in login:
        return read(keyring, "header", name.decode(), login, scheme)
    return read(keyring, "header", name.decode(), value)


def unescape(text: bytes) -> bytes:
    if _PLUS in text:
        text = text.replace(b"+", b" ")
    if _PERCENT not in text:
        return text
    try:  # The codec is ten times as fast as urllib, but fails on a "%" that begins no escape.
        escaped = text.replace(b"\\", b"\\\\").replace(b"%", b"\\x")
        return escaped.decode("unicode_escape").encode("latin-1")
    except UnicodeDecodeError:
        return unquote_to_bytes(text)


def plain_key(key: bytes) -> bytes:
    """Returns the key as the most lenient origin reads it: PHP takes ` Api.Key[]` for `api_key`."""
    key = key.strip().lower().partition(b"\0")[0]
    return (key.partition(b"[")[0] if _BRACKET in key else key).translate(_UNDERSCORES)


_UNDERSCORES = bytes.maketrans(b". [", b"___")


def pairs(text: bytes, start: int = 0) -> Iterator[tuple[bytes, bytes, tuple[int, int] | None]]:
    """Yields the key, the value and its span for each pair of a query or a form.

    Some origins split at `;` too. To the others such a pair is part of another field's value, so
    it is judged, but no secret goes into it.
    """
    joined, last = text.replace(b";", b"&") + b"&", start
    # Jumping from one "=" to the next keeps a long run of separators cheap.
    while (middle := text.find(b"=", last)) >= 0:
        first = joined.rfind(b"&", last, middle) + 1 or start
        last = joined.index(b"&", middle)
        if first < middle:
            certain = b";" not in (text[max(first - 1, start) : first], text[last : last + 1])
            span = (middle + 1, last) if certain else None
            yield unescape(text[first:middle]), unescape(text[middle + 1 : last]), span


def credential_keys(keyring: Keyring) -> frozenset[bytes]:
    """Returns `watched_keys` for all of a sandbox's secrets."""
    if not keyring.query_keys:
        return CREDENTIAL_KEYS
    return CREDENTIAL_KEYS.union(map(plain_key, keyring.query_keys))


def watched_keys(secrets: Iterable[Secret]) -> frozenset[bytes]:
    """Returns the keys of a query that hold a credential, as `plain_key` gives them."""
    places = (place for secret in secrets for place in secret.positions if place.kind == "query")
    return CREDENTIAL_KEYS.union(plain_key(place.name.encode()) for place in places)


def method_overrides(
    named: list[bytes], fields: Iterable[tuple[bytes, bytes, object]]
) -> Iterator[str]:
    """Yields the methods that headers have `named`, and those in a query or a form."""
    named = named + [value for key, value, _ in fields if plain_key(key) == b"_method"]
    return filter(None, (method.strip().upper().decode(errors="replace")[:32] for method in named))


def splice(text: bytes, edits: list[tuple[tuple[int, int], bytes]]) -> bytes:
    """Returns `text` with each span replaced, and every other byte as it was."""
    pieces, position = [], 0
    for (start, end), replacement in sorted(edits):
        pieces += [text[position:start], replacement]
        position = end
    return b"".join([*pieces, text[position:]])
