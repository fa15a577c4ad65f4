"""Searches a body that is too large to keep for a field that could log in to an account."""

import re
from functools import cache
from typing import TYPE_CHECKING

from gatekeeper.exchange.headers import find_content_type
from gatekeeper.exchange.message import Fields, split
from gatekeeper.exchange.token_requests import LOGIN_ENDINGS, LOGIN_NAMES
from gatekeeper.limits import KIB

if TYPE_CHECKING:
    import hyperscan

# Few responses issue anything, so this much is searched only if one does.
_PUT_OFF_BYTES = 512 * KIB
_PIECE_OVERHEAD = 64
_OVERLAP = 512  # A field's name may be split between two pieces.
_LETTER = rb"([46][1-9a-f]|[57][0-9a]|5f)"  # No ordinary client escapes one.
_KEY = rb"[\w.%+\[\]-]*"
_JSON = (
    rb'("(%b)|%b)"(\s*:\s*"[^"]|\s*:?\s{64})' % (LOGIN_NAMES, LOGIN_ENDINGS),
    rb"\\u00%b|\x00" % _LETTER,
)
_FORM = (
    rb"([&;](%b)|%b)(\]|%%5d)?=[^&]" % (LOGIN_NAMES, LOGIN_ENDINGS),
    rb"[&;]%b%%%b%b=" % (_KEY, _LETTER, _KEY),
)
_MULTIPART = (rb'[; ]name="?(%b|%b(%b))\]?"?\r\n' % (LOGIN_NAMES, _KEY, LOGIN_ENDINGS),)
_may_be_json = re.compile(rb"[\s\0\xef\xbb\xbf\xfe\xff]*+(?:[{\[]|\Z)").match


@cache
def _compiled(patterns: tuple[bytes, ...]) -> "hyperscan.Database":
    import hyperscan  # Many gates never need it, so it is not imported at the start.

    database = hyperscan.Database()
    flags = hyperscan.HS_FLAG_CASELESS | hyperscan.HS_FLAG_SINGLEMATCH
    database.compile(list(patterns), ids=list(range(len(patterns))), flags=flags)
    return database


def _syntaxes_of(fields: Fields, start: bytes) -> list[tuple[bytes, ...]]:
    kind = b" ".join(split(line)[1] for line in find_content_type(fields)).lower()
    syntaxes: list[tuple[bytes, ...]] = []
    if kind.startswith(b"multipart/"):
        syntaxes.append(_MULTIPART)
    elif not kind or b"urlencoded" in kind:
        syntaxes.append(_FORM)
    if _may_be_json(start):  # Many origins ignore the type.
        syntaxes.append(_JSON)
    return syntaxes


class UploadSearch:
    """A file that is neither a form nor JSON cannot log in, so it is not read."""

    def __init__(self, fields: Fields, pieces: list[bytes]) -> None:
        """`fields` are those of the request's head."""
        self._fields = fields
        self._unsearched = [*pieces]
        self.buffered = sum(map(len, pieces))
        self._found = False
        self._tail = b"&"
        self._syntaxes: list[tuple[bytes, ...]] | None = None  # The body's first bytes decide.

    @property
    def found(self) -> bool:
        self._catch_up()
        return self._found

    def feed(self, data: bytes) -> None:
        if self._found or self._syntaxes == []:
            return
        self._unsearched.append(data)
        self.buffered += len(data) + _PIECE_OVERHEAD
        if self.buffered > _PUT_OFF_BYTES:
            self._catch_up()

    def _catch_up(self) -> None:
        pieces, self._unsearched, self.buffered = self._unsearched, [], 0
        for piece in filter(None, pieces):
            if self._syntaxes is None:
                self._syntaxes = _syntaxes_of(self._fields, piece)
            self._search(self._syntaxes, piece)

    def _search(self, syntaxes: list[tuple[bytes, ...]], data: bytes) -> None:
        for patterns in syntaxes:
            for text in (self._tail + data[:_OVERLAP], data):
                _compiled(patterns).scan(text, self._on_match)
        self._tail = (self._tail + data[-_OVERLAP:])[-_OVERLAP:]

    def _on_match(self, *_: object) -> None:
        self._found = True
