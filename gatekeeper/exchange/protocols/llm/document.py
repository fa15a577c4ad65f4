"""A prompt's JSON, opened one level at a time.

Building every value of a large prompt would cost too much time and memory, and would hide a
repeated key. So msgspec checks whole runs of messages against a type that has no place for a URL
or a tool, and only what does not fit that type is opened.
"""

import re
from functools import cache
from typing import Annotated, Any

import msgspec
from msgspec import Raw

from gatekeeper.exchange.protocols.llm.vocabulary import VOCABULARIES
from gatekeeper.exchange.protocols.strict import MAX_NAME, Unreadable
from gatekeeper.limits import KIB, MIB

MAX_VALUES = 1_000_000  # in the objects and arrays that are opened
MAX_PASSES = 24  # over the bytes of a document, in all

# The quick check builds an object for each `{`. Past this many, it takes only small parts.
_QUICK_OBJECTS, _SMALL_PART = 200_000, 256 * KIB
_OBJECT, _ARRAY, _STRING, _NULL = b'{["n'
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_items = msgspec.json.Decoder(list[Raw]).decode
_string = msgspec.json.Decoder(str).decode


class _Key:
    """Two keys are never equal, so a dict keeps a key that is repeated."""

    __slots__ = ("text",)

    def __init__(self, text: str) -> None:
        self.text = text


def is_object(value: Raw) -> bool:
    return memoryview(value)[0] == _OBJECT


def is_array(value: Raw) -> bool:
    return memoryview(value)[0] == _ARRAY


def is_string(value: Raw) -> bool:
    return memoryview(value)[0] == _STRING


def is_null(value: Raw) -> bool:
    return memoryview(value)[0] == _NULL


def string(value: Raw, what: str) -> str:
    if not is_string(value):
        raise Unreadable(f"its {what} is not a string")
    return _string(value)


def without_surrogates(text: bytes) -> bytes:
    """JavaScript writes half of a pair where it cuts a string, and msgspec refuses that."""
    return _SURROGATE.sub(rb"\\uf8", text)


@cache
def _quick_check(api: str) -> msgspec.json.Decoder[Any]:
    """msgspec checks each occurrence of a repeated key, so this holds whichever one counts."""
    vocabulary = VOCABULARIES[api]
    inline = Annotated[str, msgspec.Meta(pattern="^data:")]

    def level(inner: Any) -> Any:
        fields: dict[str, Any] = dict.fromkeys(vocabulary.inert.split(), Raw)
        fields |= dict.fromkeys(vocabulary.containers.split(), inner and inner | list[inner] | str)
        fields |= {"url": inline, "image_url": inner and inner | inline}
        given = ((key, kind) for key, kind in fields.items() if kind)
        listed = [(key, kind if kind is Raw else kind | None, None) for key, kind in given]
        return msgspec.defstruct("Inert", listed, forbid_unknown_fields=True, gc=False)

    # A message, a block, a block in a tool's result, and the source of its image.
    message = level(level(level(level(None))))
    return msgspec.json.Decoder(message | list[message])  # type: ignore[valid-type]


class Document:
    def __init__(self, api: str, text: bytes) -> None:
        self._quick_check = _quick_check(api).decode
        self._few_objects = len(text) <= _SMALL_PART or text.count(b"{") <= _QUICK_OBJECTS
        self._values_left = MAX_VALUES
        self._bytes_left = MAX_PASSES * len(text) + MIB
        # The decoder's hook is a closure, since a method would make a cycle.
        keys_left = iter(range(MAX_VALUES, -1, -1))

        def key(_: type, text: str) -> _Key:
            if not next(keys_left) or len(text) > MAX_NAME:
                raise Unreadable(f"its JSON has too many keys, or one over {MAX_NAME:,} characters")
            return _Key(text)

        self._members = msgspec.json.Decoder(dict[_Key, Raw], dec_hook=key).decode

    def is_inert(self, value: Raw) -> bool:
        """True only if no reading of the value has a URL or a tool."""
        if not self._few_objects and len(value) > _SMALL_PART:
            return False
        self._spend(len(value))
        try:
            self._quick_check(value)
        except msgspec.ValidationError:
            return False
        return True

    def members(self, value: Raw | bytes) -> list[tuple[str, Raw]]:
        self._spend(len(value))
        return [(key.text, member) for key, member in self._members(value).items()]

    def items(self, value: Raw) -> list[Raw]:
        self._spend(len(value))
        if len(value) > MAX_VALUES and _separators(value) > MAX_VALUES:
            raise _too_many_values()
        items = _items(value)
        self._values_left -= len(items)
        if self._values_left < 0:
            raise _too_many_values()
        return items

    def _spend(self, size: int) -> None:
        self._bytes_left -= size
        if self._bytes_left < 0:
            raise Unreadable("its JSON is nested too deeply")


def _separators(value: Raw) -> int:
    """At least as many as the value has items, counted without building them."""
    if (commas := bytes(value).count(b",")) <= MAX_VALUES:
        return commas
    # The wider format adds a space to each comma and colon that is not in a string.
    return len(msgspec.json.format(value, indent=0)) - len(msgspec.json.format(value, indent=-1))


def _too_many_values() -> Unreadable:
    return Unreadable(f"its JSON has more than {MAX_VALUES:,} values")
