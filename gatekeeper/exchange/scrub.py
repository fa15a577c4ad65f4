"""Masks secrets in a stream of bytes, however it is split."""

import json
import re
import string
from base64 import b64encode
from collections.abc import Callable, Iterator
from urllib.parse import quote_from_bytes, quote_plus

_TOKEN = (string.ascii_letters + string.digits + "-_.~+/=%\\:").encode()
_LINE = bytes(range(256)).translate(None, b"\r\n")
_URL_SAFE = bytes.maketrans(b"+/", b"-_")
_SHORTEST_FRAGMENT = 6  # A shorter one would match innocent data.
_REACH_STEP = 64
# Below both of these, a search for each spelling is cheaper than compiling one for all.
_FEW_TEXTS, _FEW_BYTES = 24, 4096
_LONG_RESPONSE_BYTES = 2**20
_ANCHOR_BYTES = 32
_SEARCH_BYTES, _BYTES_PER_TEXT = 8192, 768  # A compiled search takes about this much.

Span = tuple[int, int]
Values = tuple[bytes, ...]


def _base64(value: bytes) -> Iterator[bytes]:
    """Yields the base64 that `value` alone decides, at each offset in a longer text."""
    for offset in range(3):
        encoded = b64encode(bytes(offset) + value)
        core = encoded[(offset * 8 + 5) // 6 : (offset + len(value)) * 8 // 6]
        yield from (core, core.translate(_URL_SAFE), core.replace(b"/", b"\\/"))
        yield quote_from_bytes(core, "").encode()


def _percent(value: bytes) -> Iterator[bytes]:
    spellings = [quote_from_bytes(value, safe) for safe in ("", "/", ":@", "!*'()")]
    for text in (*spellings, quote_plus(value)):
        yield text.encode()
        yield re.sub("%..", lambda escape: escape[0].lower(), text).encode()


def _json(value: bytes) -> Iterator[bytes]:
    for ascii_only in (True, False):
        text = json.dumps(value.decode(errors="replace"), ensure_ascii=ascii_only)[1:-1]
        yield text.encode()
        yield text.replace("/", "\\/").encode()  # PHP escapes slashes.
        # Go, Gson and .NET, in that order, escape what matters in HTML.
        yield re.sub("[<>&]", lambda c: f"\\u{ord(c[0]):04x}", text).encode()
        yield re.sub("[<>&'=]", lambda c: f"\\u{ord(c[0]):04x}", text).encode()
        yield re.sub("[<>&'+`]", lambda c: f"\\u{ord(c[0]):04X}", text).encode()


def spellings(value: bytes) -> set[bytes]:
    # No spelling spans lines, so that a line's end never has to be held back.
    lines = value.splitlines()
    fragments = [*_base64(value), *lines] if len(lines) > 1 else _base64(value)
    whole = [*_percent(value), *_json(value), *(lines if len(lines) == 1 else ())]
    return {*whole, *(text for text in fragments if len(text) >= _SHORTEST_FRAGMENT)}


class _MultiSearch:
    """Finds any number of texts in one pass, so that its cost hardly grows with their number."""

    def __init__(self, texts: list[bytes]) -> None:
        import hyperscan  # Many gates never need it, so it is not imported at the start.

        # Hyperscan limits a pattern's length, so it looks only for the end of each text.
        by_anchor: dict[bytes, list[bytes]] = {}
        for text in texts:
            by_anchor.setdefault(text[-_ANCHOR_BYTES:], []).append(text)
        self._candidates = list(by_anchor.values())
        patterns = [b"\\x" + anchor.hex(" ").encode().replace(b" ", b"\\x") for anchor in by_anchor]
        self._database = hyperscan.Database()
        self._database.compile(patterns, ids=list(range(len(patterns))))

    def find(self, data: bytes) -> list[Span]:
        spans = []

        def on_anchor(number: int, start: int, end: int, flags: int, context: object) -> None:
            for text in self._candidates[number]:
                if data.endswith(text, 0, end):
                    spans.append((end - len(text), end))

        self._database.scan(data, on_anchor)
        return spans


class SecretMatcher:
    """Finds every spelling of some secrets."""

    buffered = 0  # It is shared, so it counts in no one response's memory.

    def __init__(self, values: Values) -> None:
        self._values = values
        self._with_hex_dumps: SecretMatcher | None = None
        self._texts = sorted({text for value in values for text in spellings(value)})
        self.size = _SEARCH_BYTES + sum(len(text) + _BYTES_PER_TEXT for text in self._texts)
        self._all_at_once: _MultiSearch | None = None
        # These two are coarse on purpose, because a client can measure them.
        self._reach = -(-max(map(len, self._texts), default=1) // _REACH_STEP) * _REACH_STEP
        self._run = _LINE if b"".join(self._texts).translate(None, _TOKEN) else _TOKEN

    def find(self, data: bytes) -> list[Span]:
        if self._texts and (len(data) > _FEW_BYTES or len(self._texts) > _FEW_TEXTS):
            self._all_at_once = self._all_at_once or _MultiSearch(self._texts)
            return self._all_at_once.find(data)
        # Nearly all data holds no secret, which this shows without a loop in Python.
        return self.find_each(data) if max(map(data.find, self._texts), default=-1) >= 0 else []

    def find_each(self, data: bytes) -> list[Span]:
        """Does without compiling a search."""
        spans = []
        for text in self._texts:
            start = data.find(text)
            while start >= 0:
                spans.append((start, start + len(text)))
                start = data.find(text, start + 1)
        return spans

    def undecided(self, data: bytes) -> int:
        """Returns how many last bytes could begin a secret, judged without looking at any
        secret."""
        tail = data[-self._reach :]
        return len(tail) - len(tail.rstrip(self._run))

    def with_hex_dumps(self) -> "SecretMatcher":
        """Returns a matcher that also finds each value as hex digits with spaces between bytes."""
        if self._with_hex_dumps is None:
            self._with_hex_dumps = SecretMatcher(_and_hex_dumps(self._values))
        return self._with_hex_dumps


class RotatingMatcher:
    """Also finds the values that other requests send while this response is open."""

    buffered = 0

    def __init__(
        self, known: Values, sent: Callable[[], Values], build: Callable[[Values], SecretMatcher]
    ) -> None:
        """`sent` gives the values that have lately been sent, and `build` a matcher for some."""
        self._known, self._sent, self._build = known, sent, build
        self._last_sent: Values | None = None

    def _current(self) -> SecretMatcher:
        if (sent := self._sent()) != self._last_sent:
            # Values that have rotated out since are dropped, or a long stream would pile them up.
            self._matcher = self._build(tuple(dict.fromkeys(self._known + sent)))
            self._last_sent = sent
        return self._matcher

    def find(self, data: bytes) -> list[Span]:
        return self._current().find(data)

    def undecided(self, data: bytes) -> int:
        return self._current().undecided(data)

    def with_hex_dumps(self) -> "RotatingMatcher":
        build = self._build
        return RotatingMatcher(
            self._known, self._sent, lambda values: build(values).with_hex_dumps()
        )


class JoinedMatcher:
    """Finds the sealed values of one exchange, beside those that another matcher finds.

    They are kept apart, or each new one would mean compiling all of the host's secrets again.
    """

    def __init__(
        self,
        values: Values,
        other: "Matcher | None",
        cached: Callable[[Values], SecretMatcher] | None = None,
    ) -> None:
        """`cached` gives a matcher for values that recur."""
        self._values, self._other, self._cached = values, other, cached
        self._own: SecretMatcher | None = None
        self._searched = 0

    def _build(self) -> SecretMatcher:
        """The spellings can be large, so they wait for the response, whose memory counts them."""
        self._own = (self._cached or SecretMatcher)(self._values)
        return self._own

    @property
    def buffered(self) -> int:
        return (self._own.size if self._own else 0) + (self._other.buffered if self._other else 0)

    def find(self, data: bytes) -> list[Span]:
        """Compiling a search takes milliseconds, which only a long response or reuse repays."""
        own = self._own or self._build()
        self._searched += len(data)
        compiles = self._cached is not None or self._searched > _LONG_RESPONSE_BYTES
        spans = own.find(data) if compiles else own.find_each(data)
        return spans + self._other.find(data) if self._other else spans

    def undecided(self, data: bytes) -> int:
        own = (self._own or self._build()).undecided(data)
        return max(own, self._other.undecided(data)) if self._other else own

    def with_hex_dumps(self) -> "JoinedMatcher":
        other = self._other and self._other.with_hex_dumps()
        return JoinedMatcher(_and_hex_dumps(self._values), other)


def _and_hex_dumps(values: Values) -> Values:
    return (*values, *(value.hex(" ").encode() for value in values))


Matcher = SecretMatcher | RotatingMatcher | JoinedMatcher


def mask(data: bytes, spans: list[Span]) -> bytes:
    """Puts stars over the spans. The length stays the same, and so does any framing around it."""
    masked = bytearray(data)
    for start, end in spans:
        masked[start:end] = b"*" * (end - start)
    return bytes(masked)


class Scrubber:
    __slots__ = ("_matcher", "_spans", "found", "held")

    def __init__(self, matcher: Matcher) -> None:
        self._matcher = matcher
        self._spans: list[Span] = []
        self.held = b""  # It is held unmasked, because a new match may overlap a known one.
        self.found = False

    @property
    def buffered(self) -> int:
        return len(self.held) + self._matcher.buffered

    def feed(self, data: bytes, last: bool) -> bytes:
        text = self.held + data
        spans = self._matcher.find(text)
        cut = len(text) if last else len(text) - self._matcher.undecided(text)
        self.held = text[cut:]
        if spans or self._spans:
            self.found = True
            spans = list({*spans, *self._spans})
            self._spans = [(max(start - cut, 0), end - cut) for start, end in spans if end > cut]
            text = mask(text, spans)
        return text[:cut]
