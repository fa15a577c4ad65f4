"""`forward:`, which sends a host's requests to a mirror."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple
from urllib.parse import unquote

from gatekeeper.policy.errors import Invalid
from gatekeeper.policy.names import format_authority
from gatekeeper.policy.paths import Reading, fits, fold, parse_pattern, readings, spellings
from gatekeeper.policy.targets import DEFAULT_PORT, Scheme, parse_target


class Forward(NamedTuple):
    scheme: Scheme
    host: str
    port: int
    base: str  # This goes before each path, and is "" or like "/npm".

    @property
    def authority(self) -> str:
        return format_authority(self.host, self.port).removesuffix(f":{DEFAULT_PORT[self.scheme]}")

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}{self.base}"

    def keeps(self, path: str) -> bool:
        """Says whether every reading of the path stays below the base."""
        if not self.base:
            return True
        # Two different bases are tried, because a path can climb out of one and back in.
        return path.startswith("/") and all(
            each[0] == top for top in "ab" for each in readings(f"/{top}{path}") or [[""]]
        )

    def below(self, patterns: Iterable[str], loose: bool = False) -> tuple[str, ...]:
        """Turns patterns for the mirror's paths into patterns for the paths that clients ask
        for."""
        base = [unquote(each) for each in self.base.split("/")[1:]]
        base = [*map(fold, base)] if loose else base
        return tuple(
            sorted(
                {
                    "/" + "/".join(rest)
                    for pattern in patterns
                    for text in (pattern, pattern.replace("%2F", "/"))
                    for rest in _after(text[1:].split("/"), base, loose)
                    if rest or loose
                }
            )
        )


def _after(pattern: list[str], base: Reading, loose: bool) -> Iterator[list[str]]:
    """Yields what can remain of a pattern once it has matched `base`."""
    rests = {0}
    for segment in base:
        for at in range(len(pattern)):
            if at in rests and pattern[at] == "**":
                rests.add(at + 1)
        stay = {at for at in rests if pattern[at : at + 1] == ["**"]}
        rests = stay | {
            at + 1
            for at in rests - stay
            if at < len(pattern) and _fits(pattern[at], segment, loose)
        }
    return (pattern[at:] for at in rests)


def _fits(glob: str, segment: str, loose: bool) -> bool:
    pieces = spellings("/" + glob, loose)[0][0] or ()
    return fits(pieces, segment) if len(pieces) > 1 else pieces == (segment,)


def parse_forward(text: str) -> Forward:
    scheme, host, ports, path = parse_target(text)
    scheme = scheme or "https"
    is_web = scheme in ("http", "https")
    if not (is_web and host.is_single) or "*" in path or (ports and len({*ports[0]}) > 1):
        raise Invalid(f"{text!r} is not one URL", "Write https://mirror.example/path.")
    if "%2f" in path.lower():
        raise Invalid(f"origins read the path {path!r} in several ways", "Write '/' for %2F.")
    port = ports[0][0] if ports else DEFAULT_PORT[scheme]
    return Forward(scheme, host.name, port, path and parse_pattern(path))
