"""A prompt's JSON, opened one level at a time.

Building every value of a large prompt would cost too much time and memory, and would hide a
repeated key. So msgspec checks each message against a type that has no place for a URL or a tool,
and only what does not fit that type is opened.
"""

import random
import re
from collections import deque
from collections.abc import Callable, Iterator
from functools import cache
from io import BytesIO
from itertools import islice
from operator import length_hint
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Raw

from gatekeeper.exchange.protocols.llm.vocabulary import VOCABULARIES
from gatekeeper.exchange.protocols.strict import MAX_NAME, Unreadable
from gatekeeper.limits import KIB, MIB

MAX_VALUES = 1_000_000
MAX_PASSES = 24  # over the bytes of a document, in all

# The quick check builds an object for each `{`. Past this many, it takes only small parts.
_QUICK_OBJECTS, _SMALL_PART = 200_000, 256 * KIB
_WINDOW, _SAMPLING = 4 * KIB, 32
_SLICE = 64 * KIB
_BATCH = 1024
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_ABSENT = Raw()
_items = msgspec.json.Decoder(list[Raw]).decode
_string = msgspec.json.Decoder(str).decode


class _Key:
    """Two keys are never equal, so a dict keeps a key that is repeated."""

    __slots__ = ("text",)

    def __init__(self, text: str) -> None:
        self.text = text


# The first pass opens the request's own members too, which saves a pass over its messages.
type _Opened = list[Raw] | dict[_Key, Raw] | str | float | bool | None
type Value = Raw | _Opened

_TYPES: dict[int, type] = {ord("{"): dict, ord("["): list, ord('"'): str, ord("n"): type(None)}


def _type(value: Value) -> type | None:
    return _TYPES.get(memoryview(value)[0]) if isinstance(value, Raw) else type(value)


def is_object(value: Value) -> bool:
    return _type(value) is dict


def is_array(value: Value) -> bool:
    return _type(value) is list


def is_string(value: Value) -> bool:
    return _type(value) is str


def is_null(value: Value) -> bool:
    return _type(value) is type(None)


def string(value: Value, what: str) -> str:
    if not is_string(value):
        raise Unreadable(f"its {what} is not a string")
    return _string(value) if isinstance(value, Raw) else str(value)


def without_surrogates(text: bytes) -> bytes:
    """JavaScript writes half of a pair where it cuts a string, and msgspec refuses that."""
    # In slices, this makes one copy rather than two, and lets the event loop run between them.
    copy, start = BytesIO(), 0
    while start < len(text):
        end = start + _SLICE
        if (escape := text.find(b"\\u", end - 3, end + 1)) >= 0:
            end = escape
        copy.write(_SURROGATE.sub(rb"\\uf8", text[start:end]))
        start = end
    return copy.getvalue()


@cache
def _quick_check(api: str) -> msgspec.json.Decoder[Any]:
    """msgspec checks each occurrence of a repeated key, so this holds whichever one counts."""
    vocabulary = VOCABULARIES[api]
    inline = Annotated[str, msgspec.Meta(pattern="^data:")]

    def level(inner: Any) -> Any:
        fields: dict[str, Any] = dict.fromkeys(vocabulary.usual.split(), Raw)
        fields["url"] = inline
        if inner:
            fields |= dict.fromkeys(vocabulary.containers.split(), inner | list[inner] | str | None)
            fields["image_url"] = inner | inline
        listed = [(key, kind, None) for key, kind in fields.items()]
        return msgspec.defstruct("Inert", listed, forbid_unknown_fields=True, gc=False)

    # A message, a block, a block in a tool's result, and the source of its image.
    return msgspec.json.Decoder(level(level(level(level(None)))))


class _ClientTool(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    type: Literal["function", "custom"] = "custom"
    name: str = ""
    description: Raw = _ABSENT
    parameters: Raw = _ABSENT
    input_schema: Raw = _ABSENT
    strict: bool | None = None


class Document:
    def __init__(self, api: str, text: bytes) -> None:
        if _about(text, b",") > 2 * MAX_VALUES and _separators(text) > 2 * MAX_VALUES:
            raise _too_many_values()
        self._quick_check = _quick_check(api).decode
        self._has_few_objects = _about(text, b"{") <= _QUICK_OBJECTS
        self._values_left = MAX_VALUES
        self._bytes_left = MAX_PASSES * len(text) + MIB
        self.root = _decode_root(text)

    def not_inert(self, items: list[Raw]) -> Iterator[Raw]:
        """Leaves out the objects of which no reading has a URL or a tool."""
        if not self._has_few_objects:
            yield from (item for item in items if len(item) > _SMALL_PART)
            items = [item for item in items if len(item) <= _SMALL_PART]
        yield from _failing(self._quick_check, items)

    def not_client_tools(self, items: list[Raw]) -> Iterator[Raw]:
        """Leaves out the tools that every reading takes for functions of the client's."""
        return _failing(_decode_client_tool, items)

    def members(self, value: Value) -> list[tuple[str, Value]]:
        opened = _decode_members(self._spend(value)) if isinstance(value, Raw) else value
        assert isinstance(opened, dict)
        self._count(len(opened))
        return [(key.text, member) for key, member in opened.items()]

    def items(self, value: Value) -> list[Raw]:
        opened = _items(self._spend(value)) if isinstance(value, Raw) else value
        assert isinstance(opened, list)
        self._count(len(opened))
        return opened

    def _spend(self, value: Raw) -> Raw:
        self._bytes_left -= len(value)
        if self._bytes_left < 0:
            raise Unreadable("its JSON is nested too deeply")
        return value

    def _count(self, values: int) -> None:
        self._values_left -= values
        if self._values_left < 0:
            raise _too_many_values()


def _failing(decode: Callable[[Raw], object], items: list[Raw]) -> Iterator[Raw]:
    """The loop over the items that fit runs in C, and keeps nothing that it decodes."""
    rest = iter(items)
    while length_hint(rest):
        try:  # Other threads can run only between two batches.
            deque(map(decode, islice(rest, _BATCH)), maxlen=0)
        except msgspec.ValidationError:
            pass
        else:
            continue
        yield items[-1 - length_hint(rest)]


def _key(_: type, text: str) -> _Key:
    if len(text) > MAX_NAME:
        raise Unreadable(f"its JSON has a key of more than {MAX_NAME:,} characters")
    return _Key(text)


_decode_root: Any = msgspec.json.Decoder(dict[_Key, _Opened], dec_hook=_key).decode
_decode_client_tool = msgspec.json.Decoder(_ClientTool).decode
_decode_members = msgspec.json.Decoder(dict[_Key, Raw], dec_hook=_key).decode


def _about(text: bytes, byte: bytes) -> int:
    """Estimates how often a byte occurs, to bound memory. Counting all would cost another pass.

    The windows are chosen at random, so a client cannot keep its bytes out of them.
    """
    stretches = range(0, len(text), _WINDOW * _SAMPLING)
    draws = random.randbytes(len(stretches))
    starts = (at + draw % _SAMPLING * _WINDOW for at, draw in zip(stretches, draws, strict=True))
    return _SAMPLING * sum(text.count(byte, start, start + _WINDOW) for start in starts)


def _separators(text: bytes) -> int:
    """Counts the commas and colons outside strings. The wider format adds a space to each."""
    return len(msgspec.json.format(text, indent=0)) - len(msgspec.json.format(text, indent=-1))


def _too_many_values() -> Unreadable:
    return Unreadable(f"its JSON has more than {MAX_VALUES:,} values")
