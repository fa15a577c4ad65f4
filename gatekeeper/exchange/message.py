"""The heads of HTTP messages, in one shape for every version and parser.

A head's fields stay one block of validated bytes, with CRLF before and after every line. Few of
them matter to the gate, and searching a block costs far less than taking it apart.
"""

import re
from collections.abc import Callable, Iterable
from typing import Literal

from msgspec import Struct

Fields = bytes
Headers = list[tuple[bytes, bytes]]
Version = Literal["1.0", "1.1", "2"]

NO_FIELDS = b"\r\n"
TOKEN = rb"[!#-'*+\-.^-`|~0-9A-Za-z]+"  # RFC 9110 section 5.6.2
# No field's value may hold these (RFC 9110 section 5.5).
find_control = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]").search


class RequestHead(Struct, gc=False):
    method: bytes
    target: bytes
    version: Version
    fields: Fields
    # The length is None if only the body's end will tell. `heads.read_request` fills these in.
    length: int | None = 0
    close: bool = False
    expects_continue: bool = False
    websocket: bool = False


class ResponseHead(Struct, gc=False):
    status: int
    reason: bytes
    version: Version
    fields: Fields
    length: int | None = None
    until_close: bool = False
    trailers_may_follow: bool = False  # They may follow even an empty body.
    close: bool = False


def pack(headers: Iterable[tuple[bytes, bytes]]) -> Fields:
    lines = [b"", *map(b": ".join, headers), b""]
    fields = b"\r\n".join(lines)
    if not fields.count(b"\r") == fields.count(b"\n") == len(lines) - 1:
        raise ValueError("a field holds a line break")
    return fields


def unpack(fields: Fields) -> Headers:
    return [split(line) for line in fields.split(b"\r\n")[1:-1]]


def split(line: bytes) -> tuple[bytes, bytes]:
    name, _, value = line.partition(b":")
    return name, value.strip(b" \t")


def without(fields: Fields, *names: bytes) -> Fields:
    return pack(header for header in unpack(fields) if header[0].lower() not in names)


def without_length(fields: Fields) -> Fields:
    """Removes the digits of a plainly spelt Content-Length, so that a client's heads look alike."""
    before, name_end, value = fields.rpartition(b"ength: ")
    if before.endswith((b"\nContent-L", b"\ncontent-l")):
        return before + name_end + value.lstrip(b"0123456789")
    return fields


def tokens(lines: Iterable[bytes]) -> list[bytes]:
    """Returns the members of a comma-separated list that may be spread over several lines."""
    members = (part.strip() for line in lines for part in split(line)[1].lower().split(b","))
    return [member for member in members if member]


def line_finder(names: Iterable[bytes]) -> Callable[[Fields], list[bytes]]:
    """Finds the lines with these names, in any case and with `_` for `-`, as CGI reads them.

    Of Content-Length it gives the name alone, so that heads which differ only in that look alike.
    """
    rests = {name.lower().replace(b"_", b"-") + b":": rb"[^\r]*+" for name in names}
    return re.compile(b"(?i)\n(%b)" % _tree(rests | {b"content-length:": b""})).findall


def _tree(words: dict[bytes, bytes]) -> bytes:
    """Returns a pattern that looks at each character once, rather than once for each word.

    Each word comes with the pattern for what follows it.
    """
    if b"" in words:
        return words[b""]
    rests: dict[bytes, dict[bytes, bytes]] = {}
    for word in sorted(words):
        rests.setdefault(word[:1], {})[word[1:]] = words[word]
    branches = [_character(first, len(rests) > 1) + _tree(rest) for first, rest in rests.items()]
    return b"(?:%b)" % b"|".join(branches)


def _character(char: bytes, starts_branch: bool) -> bytes:
    if char == b"-":
        return b"[-_]"
    # A branch is skipped fastest if it starts with a plain set. Elsewhere a literal is faster.
    return b"(?-i:[%b])" % re.escape(char + char.upper()) if starts_branch else re.escape(char)
