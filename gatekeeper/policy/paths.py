"""Path patterns, and the ways in which an origin may read a path.

An origin, or a chain of proxies before it, applies some of `_STEPS` in some order. The readings
of a path are all that those can produce. A reading is compared by its percent-decoded segments.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache, partial, reduce
from urllib.parse import quote, unquote

from gatekeeper.policy.errors import Invalid

# These bound the work that one request can cause. The last two count all the readings together.
MAX_READINGS = 64
MAX_READING_CHARS = 64 * 1024
MAX_READING_SEGMENTS = 2048
MAX_PATTERN_SEGMENTS = 64
_MOST_POSITIONS = 64  # Patterns with ** can have exponentially many.
_LONGEST_OFFER = 2048
_MOST_READINGS_OFFERED = 16

type Reading = list[str]
# A segment is the literal pieces around its stars, so "a*b" is ("a", "b"). None is "**".
type Segment = tuple[str, ...] | None

_UNUSUAL = re.compile(r"[%;\\#?\0]|/[/.]")
_AMBIGUOUS = re.compile(r"[;\\#?\x00-\x1f\x7f]|//|/\.\.?(?:/|$)|%[0-9a-fA-F]{2}")
_UNNAMEABLE = re.compile(r"[/%;\\#?\x00-\x1f\x7f]+")
_PLAIN_PATTERN = re.compile(r"(?:/(?:\*\*|\*|[\w@~-][\w@~.-]*+))++", re.ASCII)
# Taken for literals, these would make a deny that matches nothing.
_SEVERAL = re.compile(r"[\s,]/|\s-/|,$")
_STRAY = re.compile(r'["\u201c\u201d]|[\u2019`\]]$|^[^{]*\}$')
_TEMPLATE = re.compile(r"(?<!\$)\{|\[")
_ENCODED_SLASH = re.compile("%2f", re.IGNORECASE)

_decode = partial(unquote, errors="surrogateescape")


def _resolve_dots(path: str) -> str:
    """Resolves dot segments as RFC 3986 section 5.2.4 does."""
    if "/." not in path:
        return path
    kept: list[str] = []
    segments = path.split("/")[1:]
    for segment in segments:
        if segment == "..":
            del kept[-1:]
        elif segment != ".":
            kept.append(segment)
    if segments[-1] in (".", ".."):
        kept.append("")
    return "/" + "/".join(kept)


_STEPS: tuple[Callable[[str], str], ...] = (
    _decode,
    _resolve_dots,
    partial(re.compile("%2[eE]").sub, "."),
    partial(_ENCODED_SLASH.sub, "/"),
    partial(re.compile(r"\\").sub, "/"),
    partial(re.compile("//+").sub, "/"),
    partial(re.compile(";[^/]*").sub, ""),  # Some origins drop each segment's parameters.
    partial(re.compile(";.*", re.DOTALL).sub, ""),  # Some drop all that follows the first.
    # Some parse the path again, or read it as a C string.
    partial(re.compile("[#?\0].*", re.DOTALL).sub, ""),
    partial(re.compile("^//[^/]*/?").sub, "/"),  # Some take it for //host/path.
)


def has_one_reading(path: str) -> bool:
    return not _UNUSUAL.search(path)


def readings(path: str) -> list[Reading] | None:
    """Returns every reading, with the one as sent first, or None if there are too many to judge."""
    if not path.startswith("/"):
        return [] if path == "*" else None
    if len(path) > MAX_READING_SEGMENTS and path.count("/") > MAX_READING_SEGMENTS:
        return None
    return _unusual_readings(path) if _UNUSUAL.search(path) else [path[1:].split("/")]


@lru_cache(2)  # The rules, the secrets and a refusal's hint all ask about the same path.
def _unusual_readings(path: str) -> list[Reading] | None:
    found, seen, size, segments = [path], {path}, len(path), path.count("/")
    for text in found:
        for step in _STEPS:
            if (other := step(text)) not in seen:
                seen.add(other)
                found.append(other)
                size += len(other)
                segments += other.count("/")
                too_large = size > MAX_READING_CHARS or segments > MAX_READING_SEGMENTS
                if len(found) > MAX_READINGS or too_large:
                    return None
    return [[_decode(segment) for segment in text[1:].split("/")] for text in found]


def literal(text: str) -> str:
    """Returns decoded text as it is written in a pattern or a request."""
    quoted = quote(text, safe="@:+,=!&'()", errors="surrogateescape")
    return quoted[:-1] + "%2C" if quoted.endswith(",") else quoted


def parse_pattern(text: str) -> str:
    """Returns a path pattern in its canonical spelling."""
    if not text.startswith("/"):
        raise Invalid(f"the path {text!r} does not start with a slash", f"Write '/{text}'.")
    if text.count("/") > MAX_PATTERN_SEGMENTS:
        raise Invalid(f"a path pattern has at most {MAX_PATTERN_SEGMENTS} segments")
    if _PLAIN_PATTERN.fullmatch(text):
        return text
    if "?" in text or "#" in text:
        raise Invalid(f"{text!r} has a query or fragment", "Rules match the path alone.")
    if _SEVERAL.search(text):
        fix = "Write several as a list: [/a, /b]. %20 and %2C are a space and a comma."
        raise Invalid(f"{text!r} is not one path", fix)
    if _TEMPLATE.search(text):
        fix = "Write * for any segment, or %7B and %5B for the brackets themselves."
        raise Invalid(f"the brackets in {text!r} are no pattern here", fix)
    if (stray := _STRAY.search(text)) or not text.isprintable():
        what = f"a stray {stray[0][-1]}" if stray else "an invisible character"
        raise Invalid(f"{text!r} has {what}", "Remove it, or percent-encode it.")
    if _AMBIGUOUS.search(_decode(text)):
        raise Invalid(
            f"origins read the path {text!r} in several ways",
            "Write it without dot segments, '//', ';', backslashes and double encoding.",
        )
    segments = text.split("/")
    if any("**" in segment and segment != "**" for segment in segments):
        raise Invalid(f"'**' in {text!r} is not a whole segment", "Write '/**/', or one '*'.")
    return "/".join(
        "*".join(literal(_decode(piece)) for piece in segment.split("*")) for segment in segments
    )


def spellings(pattern: str, loose: bool = False) -> list[tuple[Segment, ...]]:
    """Returns a pattern's segments. One with %2F has two spellings, or no request could pass it.

    `loose` is for denies, which ignore letter case and a final slash.
    """
    found = []
    for text in dict.fromkeys((pattern, pattern.replace("%2F", "/"))):
        segments = text[1:].split("/")
        if loose and len(segments) > 1 and not segments[-1]:
            segments.pop()
        found.append(tuple(_segment(segment, loose) for segment in segments))
    return found


def _segment(text: str, loose: bool) -> Segment:
    if text == "**":
        return None
    if not loose and "%" not in text:
        return tuple(text.split("*"))
    pieces = map(_decode, text.split("*"))
    return tuple(map(fold, pieces) if loose else pieces)


def fold(text: str) -> str:
    # Some origins compare in upper case, which turns a dotless i into an i.
    return text.lower() if text.isascii() else text.replace("İ", "i").upper().casefold()


def fits(pieces: Sequence[str], segment: str) -> bool:
    """Says whether a segment fits a glob with at least one star.

    The leftmost fit never backtracks.
    """
    start, end = len(pieces[0]), len(segment) - len(pieces[-1])
    if start > end or not segment.startswith(pieces[0]) or not segment.endswith(pieces[-1]):
        return False
    for piece in pieces[1:-1]:
        start = segment.find(piece, start, end)
        if start < 0:
            return False
        start += len(piece)
    return True


def narrowest_patterns(path: str) -> tuple[str, ...]:
    """Returns the patterns that let this path pass, and as little else as possible.

    The result is empty if the path is too long or too ambiguous to name.
    """
    found = readings(path)
    if not found or len(path) > _LONGEST_OFFER or len(found) > _MOST_READINGS_OFFERED:
        return ()
    plain = "*" not in path and _PLAIN_PATTERN.fullmatch(path)
    with suppress(Invalid):
        return (parse_pattern(path if plain else "/" + "/".join(map(literal, found[0]))),)
    with suppress(Invalid):
        return tuple(sorted({parse_pattern(_reading_pattern(reading)) for reading in found}))
    return ()


def _reading_pattern(reading: Reading) -> str:
    """Writes one reading as a pattern, with a star wherever a pattern may not hold its text."""
    segments = []
    for number, segment in enumerate(reading, 1):
        if segment in (".", "..") or (not segment and number < len(reading)):
            segments.append(f"{segment}*")
        else:
            segments.append("*".join(map(literal, _UNNAMEABLE.split(segment))))
    return "/" + "/".join(segments)


class PathState:
    """A state of a PathIndex, which stands for the patterns that begin in one way."""

    __slots__ = ("deep", "globs", "keys", "literals", "loops")

    def __init__(self, loops: bool = False) -> None:
        self.literals: dict[str, PathState] = {}
        self.globs: dict[tuple[str, ...], PathState] = {}
        self.deep: PathState | None = None  # This state follows "**".
        self.loops = loops
        self.keys: list[int] = []  # The patterns with these keys end here.

    @property
    def is_final(self) -> bool:
        """Says whether it matches all that can follow, and leads nowhere else."""
        return self.loops and not self.literals and not self.globs

    def _extend(self, segment: Segment) -> "PathState":
        if segment is None:
            if self.loops:
                return self
            self.deep = self.deep or PathState(loops=True)
            return self.deep
        if len(segment) == 1:
            return self.literals.get(segment[0]) or self.literals.setdefault(
                segment[0], PathState()
            )
        return self.globs.get(segment) or self.globs.setdefault(segment, PathState())


class _Position:
    """The states to which a path's first segments lead, and the steps known from there."""

    __slots__ = ("after", "after_any", "keys", "states")

    def __init__(self, states: frozenset[PathState]) -> None:
        self.states = states
        self.keys = frozenset([key for state in states for key in state.keys])
        self.after: dict[str, _Position] = {}  # It has only segments that a pattern names.
        self.after_any: _Position | None = None  # It is set if no state tells segments apart.


class PathIndex:
    """Many patterns as one automaton, so a match is one pass over the path."""

    __slots__ = ("_first", "_positions", "loose", "start")

    def __init__(self, patterns: Iterable[tuple[int, Iterable[str]]], loose: bool = False) -> None:
        root = PathState()
        for key, group in patterns:
            for pattern in group:
                for segments in spellings(pattern, loose):
                    state = root
                    for segment in segments:
                        state = state._extend(segment)
                    state.keys.append(key)
        self.loose = loose
        self.start = {root, root.deep} if root.deep else {root}
        self._first = _Position(frozenset(self.start))
        self._positions: dict[frozenset[PathState], _Position] = {}

    @staticmethod
    def step(states: Iterable[PathState], segment: str) -> set[PathState]:
        after = set()
        for state in states:
            if state.loops:
                after.add(state)
            if child := state.literals.get(segment):
                after.add(child)
                if child.deep:
                    after.add(child.deep)
            if state.globs:
                for pieces, child in state.globs.items():
                    if segment.endswith(pieces[-1]) and fits(pieces, segment):
                        after.add(child)
                        if child.deep:
                            after.add(child.deep)
        return after

    def _advance(self, at: _Position, segment: str) -> _Position:
        states = frozenset(self.step(at.states, segment))
        after = self._positions.get(states)
        if after is None:
            after = _Position(states)
            if len(self._positions) >= _MOST_POSITIONS:
                return after
            self._positions[states] = after
        tells_apart = False
        for state in at.states:
            if segment in state.literals:
                at.after[segment] = after
            if state.literals or state.globs:
                tells_apart = True
        if not tells_apart:
            at.after_any = after
        return after

    def match(self, reading: Reading) -> frozenset[int]:
        """Returns the keys of the patterns that match one reading."""
        at = before = self._first
        for segment in map(fold, reading) if self.loose else reading:
            before, at = at, at.after_any or at.after.get(segment) or self._advance(at, segment)
        if self.loose and not reading[-1] and len(reading) > 1:
            return at.keys | before.keys
        return at.keys

    def match_all(self, found: list[Reading]) -> frozenset[int]:
        if len(found) == 1:
            return self.match(found[0])
        return reduce(frozenset.intersection, map(self.match, found)) if found else frozenset()

    def match_any(self, found: list[Reading]) -> frozenset[int]:
        return reduce(frozenset.union, map(self.match, found)) if found else frozenset()
