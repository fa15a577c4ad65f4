"""Searches a body that is too large to keep for a field that could log in to an account."""

import re
from functools import cache
from typing import TYPE_CHECKING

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


class UploadSearch:
    """A file that is neither a form nor JSON cannot log in, so it is not read."""

    def __init__(self, content_type: bytes, pieces: list[bytes]) -> None:
        self.buffered = 0
        self._found = False
        self._unsearched: list[bytes] = []
        self._tail, kind = b"&", content_type.lower()
        self._syntaxes: list[tuple[bytes, ...]] = []
        if kind.startswith(b"multipart/"):
            self._syntaxes.append(_MULTIPART)
        elif not kind or b"urlencoded" in kind:
            self._syntaxes.append(_FORM)
        self._has_begun = False
        for piece in pieces:
            self.feed(piece)

    @property
    def found(self) -> bool:
        self._catch_up()
        return self._found

    def feed(self, data: bytes) -> None:
        if data and not self._has_begun:
            self._has_begun = True
            if _may_be_json(data):  # Many origins ignore the type.
                self._syntaxes.append(_JSON)
        if self._found or not self._syntaxes:
            return
        self._unsearched.append(data)
        self.buffered += len(data) + _PIECE_OVERHEAD
        if self.buffered > _PUT_OFF_BYTES:
            self._catch_up()

    def _catch_up(self) -> None:
        pieces, self._unsearched, self.buffered = self._unsearched, [], 0
        for piece in pieces:
            self._search(piece)

    def _search(self, data: bytes) -> None:
        for patterns in self._syntaxes:
            for text in (self._tail + data[:_OVERLAP], data):
                _compiled(patterns).scan(text, self._on_match)
        self._tail = (self._tail + data[-_OVERLAP:])[-_OVERLAP:]

    def _on_match(self, *_: object) -> None:
        self._found = True
