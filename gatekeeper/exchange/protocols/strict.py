"""What the protocols' readers share."""

import json
import re
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from gatekeeper.exchange.message import line_finder, tokens
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.exchange.shallow import JsonDocument, JsonValue, TooManyMembers
from gatekeeper.policy.actions import Actions
from gatekeeper.policy.paths import fold

MAX_KEYS = 10_000  # This counts the keys of all the objects that are opened.
MAX_BATCH = 100
MAX_NAME = 1024  # This bounds the name of a ref, a tool or a method.

_UTF8 = re.compile(rb'(?i)([^;\s]*)(?: *; *charset="?utf-8"?)?').fullmatch
_IGNORED_IN_KEYS = r"[\ud800-\udfff_-]*+"
_LONGEST_NUMBER = 100
_find_accept = line_finder([b"accept"])


class Unreadable(Exception):
    """Its text completes "Policy must read this, and cannot". It never quotes the request."""


class Found(NamedTuple):
    """Holds a request's actions. It lasts as long as the response, so it must not keep the body."""

    actions: Actions
    explain: Callable[[Refusal], None] | None = None  # It words a refusal as the protocol would.


class Head(NamedTuple):
    method: str
    path: str
    query: bytes
    fields: bytes
    content_type: bytes
    codings: list[bytes]
    has_body: bool

    def accepts(self, media_type: str) -> bool:
        """Says whether the client's Accept names this type."""
        offers = tokens(_find_accept(self.fields))
        return any(offer.partition(b";")[0].strip() == media_type.encode() for offer in offers)

    def require_type(self, wanted: str) -> None:
        found = _UTF8(self.content_type)
        if not found or found[1].lower() != wanted.encode():
            raise Unreadable(f"its Content-Type is not {wanted}")

    def require_json(self, content_type: str = "application/json") -> None:
        self.require_type(content_type)
        if self.codings:
            raise Unreadable("it is compressed")

    def require_no_body(self) -> None:
        if self.has_body:
            raise Unreadable(f"it is a {self.method} with a body")


def load_json(text: bytes, *inner: str) -> Any:
    """Opens the document, each message of a batch, and the objects at the path of keys `inner`.

    Any other object or array stays a `JsonValue`: nothing in it is judged.
    """
    try:
        root = JsonDocument(text, MAX_KEYS).root
        if root.is_array:
            return [_opened(item, inner) for item in root.items()]
        return _opened(root, inner)
    except TooManyMembers as error:
        raise Unreadable(f"its JSON has {error}") from None
    except ValueError:
        raise Unreadable("it is not valid JSON in UTF-8") from None


def _opened(value: JsonValue, inner: tuple[str, ...]) -> Any:
    if not value.is_object:
        return _scalar(value)
    found = {}
    for key, member in value.members():
        if key in found:
            raise Unreadable("its JSON repeats a key")
        found[key] = _opened(member, inner[1:]) if (key,) == inner[:1] else _scalar(member)
    return found


def _scalar(value: JsonValue) -> Any:
    if value.is_string:
        return value.string()
    if value.is_array and value.end - value.start == len(b"[]"):
        return []  # PHP writes an empty map in this way.
    if value.is_object or value.is_array or value.end - value.start > _LONGEST_NUMBER:
        return value
    return json.loads(value.raw)


def messages(document: Any) -> list[dict[str, Any]]:
    """Returns the messages of a document that is one object or a batch of them."""
    found = document if isinstance(document, list) else [document]
    if not 0 < len(found) <= MAX_BATCH or not all(isinstance(each, dict) for each in found):
        raise Unreadable(f"it is neither a JSON object nor a list of 1 to {MAX_BATCH}")
    return found


@cache
def _spellings(key: str) -> re.Pattern[str]:
    """Matches each key that some parser takes for `key`.

    Go's can ignore case, `_` and `-`, C's stop at a NUL, and some drop a lone surrogate.
    """
    return re.compile(_IGNORED_IN_KEYS.join(["", *key, r"(?:\0|\Z)"]))


def text_at(mapping: Any, key: str) -> str:
    """Returns the text at `key`, provided that no parser could take another key for it."""
    if isinstance(mapping, dict) and isinstance(value := mapping.get(key), str) and value:
        if sum(bool(_spellings(key).match(fold(each))) for each in mapping) > 1:
            raise Unreadable("its JSON repeats a key")
        if len(value) <= MAX_NAME and value.isprintable():
            return value
    raise Unreadable(f'its "{key}" is not plain text of at most {MAX_NAME:,} characters')
