"""Reads a multipart body that every origin would read alike, and no other.

Parsers differ on nearly all that RFC 2046 and RFC 7578 leave open or forbid, so a library's reading
proves nothing. What clients really write is a small part of the grammar, and only that passes.
"""

import re
from collections.abc import Iterator

from gatekeeper.exchange.credentials import plain_key
from gatekeeper.exchange.message import TOKEN
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.reasons import Reason

MAX_PARTS = 10_000
MAX_HEAD = 8 * 1024
_LONG_DELIMITER = 18  # Real clients write longer ones.

type _Span = tuple[int, int]

_TYPE = re.compile(
    rb'(?i)multipart/([\w.+-]+)(?:[ \t]*+;[ \t]*+[\w-]+=(?:"[^"\\;,]*"|[^\s"\\;,]++))*+[ \t;]*+'
).fullmatch
_BOUNDARY = re.compile(rb'(?i);[ \t]*+(boundary)=(?:"([^"]+)"|([^\s";]+))').search
_HEAD = re.compile(rb"(?:\n%b:[\t -~\x80-\xff]*+)++" % TOKEN).fullmatch
_NAMED = re.compile(
    rb"""\ncontent-disposition:[^\n]*?;[ \t]*+name=(?:"([^"\\;\n]*)"|([\w.\[\]-]+))(?=[;\n]|\Z)"""
).search
_ANY_NAME = re.compile(rb"(?<![a-z])name[ \t]*+[*=]").findall
_QUOTED = re.compile(rb'"[^"]*"')
_CONTENT_ID = re.compile(rb"content-id:([^\n]*)").findall
_ENCODED = re.compile(rb"content-transfer-encoding:(?![ \t]*+(?:binary|[78]bit)(?:\n|\Z))").search
_LIKE_A_HEAD = re.compile(rb"(?i)content-(?:disposition|id)").search
# With any other line in its head, an origin might store the part as a file, or recode it.
_PLAIN_FIELD = re.compile(
    rb'(?i)(?:\ncontent-(?:disposition: *form-data; *name=(?:"[^"\n]*"|[\w.\[\]-]+)'
    rb'|type: *text/plain(?:; *charset="?(?:utf-8|us-ascii|iso-8859-1)"?)?'
    rb"|transfer-encoding: *(?:binary|[78]bit)|length: *\d+))++"
).fullmatch
_LENGTH = re.compile(rb"(?i)\ncontent-length: *(\d+)").finditer


def _unreadable(cause: str) -> Refusal:
    return Refusal(Reason.BODY_UNREADABLE, f"it is not plain multipart: {cause}")


def is_multipart(content_type: bytes) -> bool:
    return content_type.lower().startswith(b"multipart/")


def fields(body: bytes, content_type: bytes) -> Iterator[tuple[bytes, bytes, _Span | None]]:
    """Yields each part's name and content, with the content's span if it is a plain form field."""
    subtype, delimiter = _read_type(content_type)
    if body.count(delimiter) > MAX_PARTS + 1:
        raise _unreadable(f"it has more than {MAX_PARTS:,} parts")
    before, *parts = body.split(delimiter)
    after = parts.pop() if parts else b""
    # Google's libraries end lines with LF alone, though not in forms.
    eol = b"\n" if subtype != b"form-data" and parts and parts[0][:1] == b"\n" else b"\r\n"
    framed = all(part.startswith(eol) and part.endswith(eol) for part in parts)
    if not (framed and after.startswith(b"--") and (not before or before.endswith(eol))):
        raise _unreadable("each boundary needs a line of its own with CRLF, and the last one --")
    if _LIKE_A_HEAD(before) or _LIKE_A_HEAD(after):  # Django reads them as parts.
        raise _unreadable("it has a part outside its boundaries")
    stop = len(before)
    for part in parts:
        stop += len(delimiter) + len(part)
        end = part.find(eol * 2, 0, MAX_HEAD)
        if end < 0 and len(part) > MAX_HEAD:
            raise _unreadable(f"it has more than {MAX_HEAD:,} bytes in the head of a part")
        head = part[: max(end, 0)]
        if head.count(eol) != head.count(b"\n") or not _HEAD(head := head.replace(eol, b"\n")):
            raise _unreadable("the head of a part is missing, folded or malformed")
        content, span = part[end + 2 * len(eol) : -len(eol)], None
        if subtype == b"form-data" and _PLAIN_FIELD(head):
            span = (stop - len(eol) - len(content), stop - len(eol))
        for name in _names(head):
            if plain_key(name) == b"_method" and _ENCODED(head.lower()):
                raise _unreadable("its _method is encoded")
            yield name, content, span


def edits(body: bytes, content_type: bytes, span: _Span, value: bytes) -> list[tuple[_Span, bytes]]:
    """Returns the edits that put `value` into the field at `span`."""
    delimiter = _read_type(content_type)[1]
    # Whether a short boundary is in the value would tell the client a part of that value.
    if b"--" in value and (len(delimiter) < _LONG_DELIMITER or delimiter in value):
        raise _unreadable("its boundary is too short to enclose this secret")
    lengths = _LENGTH(body, body.rindex(delimiter, 0, span[0]), span[0])
    return [(span, value), *((each.span(1), b"%d" % len(value)) for each in lengths)]


def _read_type(text: bytes) -> tuple[bytes, bytes]:
    """Returns the subtype and the delimiter."""
    kind, found, lower = _TYPE(text), _BOUNDARY(text), text.lower()
    # PHP goes by the first "boundary" anywhere, in lower case if it can; Rack by the last with "=".
    first = found and lower.find(b"boundary") == found.start(1) >= text.find(b"boundary")
    if kind and found and first and len(re.findall(rb"boundary\s*+=", lower)) == 1:
        return kind[1].lower(), b"--" + (found[2] or found[3])
    raise _unreadable("its Content-Type needs one plain boundary")


def _names(head: bytes) -> list[bytes]:
    """Returns every name that an origin may give the part. Rack also uses its Content-ID."""
    lower = head.lower()
    named = _NAMED(lower)
    names = [head[slice(*named.span(named.lastindex or 0))]] if named else []
    # Some parsers take a name from anywhere in a disposition, even from inside a file's name.
    start = lower.find(b"content-disposition:")
    line = lower[start:].partition(b"\n")[0] if start >= 0 else b""
    # Some parsers skip Unicode's spaces between "name" and "=".
    others = len(_ANY_NAME(line)) > len(names) or not _QUOTED.sub(b"", line).isascii()
    repeats = lower.count(b"content-disposition:") > 1 or lower.count(b"content-id:") > 1
    if others or repeats or (names and b"=?" in names[0]):
        raise _unreadable("a part needs one plain name")
    return names + [each.strip() for each in _CONTENT_ID(lower)]
