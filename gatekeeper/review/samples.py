"""Picks samples that represent all hosts, addresses, ports and paths.

Patterns cut each of these spaces into classes whose members no rule can tell apart. Each function
here gives at least one member of every class, so what holds for the samples holds for all.
"""

from collections import deque
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address
from itertools import count, pairwise
from string import ascii_lowercase

from gatekeeper.policy.addresses import FORBIDDEN, NON_PUBLIC, classify
from gatekeeper.policy.names import MAX_NAME
from gatekeeper.policy.paths import PathIndex, PathState, fold, literal, readings
from gatekeeper.policy.targets import HostPattern, Ports

MAX_STATES = 100_000  # This bounds the search through one host's paths.

_PUBLIC_BITS = int.from_bytes(b"\x08" * 16)

# A glob is the pieces around its stars, and whether it ignores letter case.
type _Glob = tuple[tuple[str, ...], bool]
type _Place = tuple[int, int]  # This is a glob's number and a position in that glob.


class TooComplex(Exception):
    """The patterns combine in too many ways to try them all."""


def name_sample(pattern: HostPattern, taken: Collection[str]) -> list[str]:
    """Returns the pattern's own name, and a subdomain that is not among the `taken` names."""
    found = [pattern.name] if pattern.kind in ("name", "domain") else []
    if pattern.kind != "name":
        parent = pattern.name or "example"
        names = (f"{label}.{parent}" for label in _unused_labels())
        free = next(name for name in names if name not in taken)
        if len(free) <= MAX_NAME:
            found.append(free)
    return found


def _unused_labels() -> Iterator[str]:
    yield from "xyz" + ascii_lowercase
    yield from (f"x{number}" for number in count(2))


def address_samples(patterns: Iterable[HostPattern]) -> list[str]:
    """Returns an address from each interval between the ranges' edges, unless it is forbidden."""
    networks = [*NON_PUBLIC, *FORBIDDEN, *(pattern.network for pattern in patterns)]
    found = []
    for kind, version, size in ((IPv4Address, 4, 32), (IPv6Address, 6, 128)):
        edges = {0, 1 << size}
        for network in networks:
            if network.version == version:
                first = int(network.network_address)
                edges |= {first, first + (1 << size - network.prefixlen)}
        for low, end in pairwise(sorted(edges)):
            # The first addresses may embed a forbidden IPv4 address, so several are tried.
            inside = low | _PUBLIC_BITS & ((1 << (end - low).bit_length() - 1) - 1)
            for number in (low + 1, low, inside, end - 1):
                text = str(kind(number)) if low <= number < end else None
                if text and (sort := classify(text)).spellings[0] == text and not sort.forbidden:
                    found.append(text)
                    break
    return found


def port_samples(ports: Iterable[Ports]) -> list[int]:
    edges = {edge for ranges in ports for low, high in ranges for edge in (low, high + 1)}
    return sorted(edges - {65536})


def path_samples(
    exact: Sequence[str],
    loose: Sequence[tuple[str, Hashable]],
    focus: Collection[str],
    final_slashes: bool = True,
) -> list[str]:
    """Returns a path for every set of the patterns that some path matches, short ones first.

    `exact` are the patterns of allows and secrets. `loose` are those of denies, each with its
    effect: once all that follows is denied, it matters what is denied but not by which pattern.
    Paths that no pattern in `focus` could match may be left out.
    """
    allows = PathIndex(enumerate([pattern] for pattern in exact))
    denies = PathIndex(enumerate([pattern] for pattern, _ in loose), loose=True)
    wanted = PathIndex([(0, focus)], loose=True)

    def onward(states: set[PathState]) -> set[PathState]:
        return {state for state in states if state.loops or state.literals or state.globs}

    def effects(states: set[PathState]) -> Iterator[Hashable]:
        for state in states:
            yield frozenset(loose[key][1] for key in state.keys) if state.is_final else state

    found = ["/"] if final_slashes else []
    arrived: set[Hashable] = set()
    seen: set[Hashable] = set()
    queue = deque([("", allows.start, denies.start, wanted.start)])
    while queue:
        path, allowing, denying, wanting = queue.popleft()
        for segment in _segments(_globs(allowing, False) | _globs(denying, True)):
            if not (in_focus := wanted.step(wanting, fold(segment))):
                continue
            after = allows.step(allowing, segment), denies.step(denying, fold(segment))
            longer = f"{path}/{literal(segment)}"
            if (arrival := (frozenset(after[0]), frozenset(after[1]))) not in arrived:
                arrived.add(arrival)
                found += (longer, longer + "/") if final_slashes else (longer,)
                after = onward(after[0]), onward(after[1])
                if (place := (frozenset(after[0]), frozenset(effects(after[1])))) not in seen:
                    seen.add(place)
                    queue.append((longer, *after, in_focus))
        _check_size(arrived)
    distinct: dict[Hashable, str] = {}
    for path in found:
        matched = ((allows.match(each), denies.match(each)) for each in readings(path) or ())
        distinct.setdefault(frozenset(matched), path)
    return list(distinct.values())


def _globs(states: Iterable[PathState], loose: bool) -> frozenset[_Glob]:
    return frozenset(
        (pieces, loose)
        for state in states
        for pieces in (*((text,) for text in state.literals), *state.globs)
        # A lone star tells no segments apart, and an empty segment can only be the last one.
        if any(pieces)
    )


@lru_cache(1024)
def _segments(globs: frozenset[_Glob]) -> list[str]:
    """Returns a segment for every set of the globs that some segment fits."""
    if not any(loose or len(pieces) > 1 for pieces, loose in globs):
        names = {pieces[0] for pieces, _ in globs}
        return [*sorted(names), next(name for name in _unused_labels() if name not in names)]
    # Dot segments are ambiguous. Giving them globs keeps them from representing other segments.
    ordered = sorted(globs | {((".",), False), (("..",), False)})
    # A NUL marks each star, since no pattern holds a NUL.
    texts = ["\0".join(pieces) for pieces, _ in ordered]
    found: dict[frozenset[int], str] = {}
    for text, places in _shortest_texts(texts, lambda number: ordered[number][1]):
        if text not in (".", ".."):
            found.setdefault(frozenset(n for n, at in places if at == len(texts[n])), text)
    return list(found.values())


def _shortest_texts(
    texts: list[str], ignores_case: Callable[[int], bool]
) -> Iterator[tuple[str, frozenset[_Place]]]:
    """Runs the subset construction, and yields the shortest text that leads to each state."""

    def arrive(number: int, at: int) -> list[_Place]:
        return [
            (number, at),
            *(arrive(number, at + 1) if texts[number][at : at + 1] == "\0" else ()),
        ]

    def consume(places: Iterable[_Place], char: str) -> list[_Place]:
        return [
            place
            for number, at in places
            if (wanted := texts[number][at : at + 1]) in (char, "\0")
            for place in arrive(number, at + (wanted != "\0"))
        ]

    cased = {char for text in texts for char in text if not char.isascii()}
    seen: set[frozenset[_Place]] = set()
    queue = deque([("", frozenset(place for n in range(len(texts)) for place in arrive(n, 0)))])
    while queue:
        text, places = queue.popleft()
        loose = [place for place in places if ignores_case(place[0])]
        exact = places.difference(loose)
        chars = {texts[number][at : at + 1] for number, at in places} - {"", "\0"}
        wanted = {texts[number][at : at + 1] for number, at in loose}
        chars |= {char.upper() for char in wanted if len(char.upper()) == 1} - {"\0"}
        chars |= {char for char in cased if fold(char)[0] in wanted}
        other = next(
            char for char in map(chr, count(ord("x"))) if char.isalpha() and char not in chars
        )
        for char in (other, *sorted(chars, key=str.swapcase)):
            folded = loose
            for each in fold(char):
                folded = consume(folded, each)
            after = frozenset((*consume(exact, char), *folded))
            if after not in seen:
                seen.add(after)
                queue.append((text + char, after))
                yield text + char, after
        _check_size(seen)


def _check_size(states: Collection[Hashable]) -> None:
    if len(states) > MAX_STATES:
        raise TooComplex(f"its path patterns combine in more than {MAX_STATES:,} ways")
