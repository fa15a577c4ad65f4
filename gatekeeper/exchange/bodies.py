"""Reads the fields of a held form or JSON body. Its limits keep the slowest body cheap."""

import json
import re
from collections.abc import Iterator
from itertools import islice

from gatekeeper.broker.placeholders import Keyring
from gatekeeper.broker.sealing import sealed_values
from gatekeeper.exchange import multipart
from gatekeeper.exchange.credentials import pairs
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.exchange.shallow import JsonDocument, JsonValue, TooManyMembers
from gatekeeper.reasons import Reason

Span = tuple[int, int]
# A field has a name, a value, and perhaps a span in which a secret may be swapped.
FormField = tuple[bytes, bytes, Span | None]

MAX_FIELDS = 10_000
MAX_PERCENTS = 100_000  # This bounds a form with a stray percent sign, which is slow to decode.
MAX_MEMBERS = 100_000  # This counts the JSON members on the way to a field.
MAX_ARRAYS = 4  # So many arrays may be nested around one field.

_JSON_TYPE = re.compile(rb"application/([\w.-]+\+|x-amz-)?json(-[\d.]+)?").fullmatch
_OPENS_JSON = re.compile(rb"(?:\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[\s\0]*+[{\[]").match
_STRAY_PERCENT = re.compile(rb"%(?![0-9a-fA-F]{2})").search
_MAY_BE_ESCAPED = re.compile(rb"[/+=]").search


def is_kind(content_type: bytes, kind: str) -> bool:
    """Says whether the type says plainly that the body is a "form", or "json"."""
    media = content_type.partition(b";")[0].strip().lower()
    if kind == "form":
        return media == b"application/x-www-form-urlencoded"
    return _JSON_TYPE(media) is not None


def _too_many(limit: int, what: str) -> Refusal:
    return Refusal(Reason.BODY_UNREADABLE, f"it has more than {limit:,} {what}")


def form_fields(body: bytes, content_type: bytes) -> Iterator[FormField]:
    if multipart.is_multipart(content_type):
        yield from multipart.fields(body, content_type)
    elif not _OPENS_JSON(body) or b"urlencoded" in content_type.lower() or not content_type:
        if body.count(b"=") > MAX_FIELDS:
            raise _too_many(MAX_FIELDS, "fields")
        if body.count(b"%") > MAX_PERCENTS and _STRAY_PERCENT(body):
            raise _too_many(MAX_PERCENTS, "percent signs, and not all are escapes")
        yield from pairs(body)


def json_fields(
    body: bytes, content_type: bytes, keyring: Keyring, names: set[str]
) -> Iterator[tuple[str, bytes, Span | None]]:
    """Yields the values at the dotted `names`, with a span for each that can be swapped."""
    if not _OPENS_JSON(body) and b"json" not in content_type.lower():
        return
    try:
        encoding = json.detect_encoding(body)
        text = body if encoding == "utf-8" else body.decode(encoding).encode()
        root = JsonDocument(text, MAX_MEMBERS).root
        found = _at(root, [(name, name.casefold().split(".")) for name in names], 0)
        values = list(islice(found, MAX_FIELDS + 1))
    except TooManyMembers as error:
        raise Refusal(Reason.BODY_UNREADABLE, f"it has {error}") from None
    except ValueError:
        raise Refusal(Reason.BODY_UNREADABLE, "it is not valid JSON") from None
    if len(values) > MAX_FIELDS:
        raise _too_many(MAX_FIELDS, "fields")
    shift = len(body) - len(text)  # Decoding has removed any byte order mark.
    for name, value in values:
        if not value.is_string:
            yield name, value.raw, None
            continue
        inner = value.string().encode(errors="replace")
        can_swap = encoding.startswith("utf-8") and is_ours(keyring, inner, value.raw[1:-1])
        yield name, inner, (shift + value.start + 1, shift + value.end - 1) if can_swap else None


def is_ours(keyring: Keyring, text: bytes, as_sent: bytes) -> bool:
    """Says whether it is one placeholder or sealed value alone. Only a mark may come escaped."""
    if text != as_sent and not _MAY_BE_ESCAPED(text):
        return False
    return text in keyring.secrets or next(sealed_values(text), None) == text


def _at(
    value: JsonValue, paths: list[tuple[str, list[str]]], arrays: int
) -> Iterator[tuple[str, JsonValue]]:
    """Yields the values at `paths`, which pairs each name with the keys that remain of it."""
    ended = [name for name, keys in paths if not keys]
    if value.is_array:
        if ended or value.may_hold_objects:
            if arrays == MAX_ARRAYS:
                raise _too_many(MAX_ARRAYS, "arrays around a place where the gate has to look")
            for item in value.items():
                yield from _at(item, paths, arrays + 1)
        return
    if ended and value.raw != b"null":
        yield from ((name, value) for name in ended)
    if value.is_object and (wanted := {keys[0] for _, keys in paths if keys}):
        for key, member in value.members():
            if (key := key.casefold()) in wanted:  # Go matches keys whatever their case.
                rest = [(name, keys[1:]) for name, keys in paths if keys[:1] == [key]]
                yield from _at(member, rest, arrays)
