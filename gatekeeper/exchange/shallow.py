"""JSON that is validated whole, but parsed only where the gate looks into it.

The gate needs a few keys near the top. Building all the rest would hold the interpreter's lock
for up to a second, where skipping it takes a twentieth of that.
"""

import json
import re
from collections.abc import Iterator
from functools import cache

import msgspec
from msgspec import Raw

MAX_WIDTH = 10_000  # No object or array that is looked into may have more members.

_SHORT_ARRAY_BYTES = 20 * MAX_WIDTH
_SEPARATOR = re.compile(rb"[\s,:]*+")
_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"')
_OBJECT, _ARRAY, _QUOTE = b'{["'
_decode_short_array = msgspec.json.Decoder(list[Raw]).decode


class TooManyMembers(Exception):
    """Its text names the limit."""


class _DistinctKey:
    """Stands for one key of an object. No two are equal, so a repeated key is not lost."""


@cache
def _long_array_decoder() -> msgspec.json.Decoder[msgspec.Struct]:
    """A list would grow with the input, but a struct stops at one item past the limit."""
    fields = [(f"_{number}", Raw, None) for number in range(MAX_WIDTH + 1)]
    return msgspec.json.Decoder(msgspec.defstruct("Items", fields, array_like=True))


def _without_surrogates(text: bytes) -> bytes:
    """msgspec refuses a lone surrogate, which JavaScript writes when it cuts an emoji in two."""
    return text.replace(b"\\ud", b"\\u0").replace(b"\\uD", b"\\u0")


class JsonDocument:
    def __init__(self, text: bytes, max_members: int) -> None:
        """Raises ValueError unless `text` is JSON in UTF-8. `max_members` is for all objects and
        arrays together."""
        text.decode()
        self.text = text
        # msgspec only measures the values in this copy. Their content is read from `text`.
        self._measured = memoryview(_without_surrogates(text))
        self._max_members = max_members
        self._members = 0
        try:
            self._size = len(msgspec.json.decode(self._measured, type=Raw))
        except (msgspec.DecodeError, RecursionError):
            raise ValueError("not JSON") from None

    @property
    def root(self) -> "JsonValue":
        return self._value_after(0, self._size)

    def items(self, array: "JsonValue") -> Iterator["JsonValue"]:
        piece = self._measured[array.start : array.end]
        if len(piece) <= _SHORT_ARRAY_BYTES:
            items = _decode_short_array(piece)
        else:
            slots = msgspec.structs.astuple(_long_array_decoder().decode(piece))
            items = [item for item in slots if item is not None]
        self._count(len(items), width=len(items))
        position = array.start + 1
        for item in items:
            value = self._value_after(position, len(item))
            position = value.end
            yield value

    def members(self, mapping: "JsonValue") -> Iterator[tuple[str, "JsonValue"]]:
        before = self._members

        def new_key(_type: type, _text: str) -> _DistinctKey:
            self._count(1, width=self._members - before + 1)
            return _DistinctKey()

        piece = self._measured[mapping.start : mapping.end]
        position = mapping.start + 1
        for item in msgspec.json.decode(
            piece, type=dict[_DistinctKey, Raw], dec_hook=new_key
        ).values():
            key = _STRING.search(self.text, position)
            assert key is not None
            value = self._value_after(key.end(), len(item))
            position = value.end
            yield _string(key[0]), value

    def _count(self, members: int, width: int) -> None:
        self._members += members
        if self._members > self._max_members or width > MAX_WIDTH:
            limit = self._max_members if self._members > self._max_members else MAX_WIDTH
            raise TooManyMembers(f"more than {limit:,} keys and items where the gate has to look")

    def _value_after(self, position: int, size: int) -> "JsonValue":
        separator = _SEPARATOR.match(self.text, position)
        assert separator is not None
        return JsonValue(self, separator.end(), separator.end() + size)


class JsonValue:
    """One value, as the place where it stands in its document."""

    __slots__ = ("_document", "end", "is_array", "is_object", "is_string", "start")

    def __init__(self, document: JsonDocument, start: int, end: int) -> None:
        self._document, self.start, self.end = document, start, end
        first = document.text[start]
        self.is_object, self.is_array = first == _OBJECT, first == _ARRAY
        self.is_string = first == _QUOTE

    @property
    def raw(self) -> bytes:
        return self._document.text[self.start : self.end]

    @property
    def may_hold_objects(self) -> bool:
        return self._document.text.find(_OBJECT, self.start, self.end) >= 0

    def string(self) -> str:
        return _string(self.raw)

    def items(self) -> Iterator["JsonValue"]:
        return self._document.items(self)

    def members(self) -> Iterator[tuple[str, "JsonValue"]]:
        """Keeps repeated keys, because origins differ on which one counts."""
        return self._document.members(self)


def _string(raw: bytes) -> str:
    text = raw.decode()
    return str(json.loads(text)) if "\\" in text else text[1:-1]
