"""Finds what a policy says about a host, at a cost that does not depend on the policy's size."""

from collections.abc import Iterable, Iterator

from gatekeeper.policy.addresses import rank, span
from gatekeeper.policy.names import is_address
from gatekeeper.policy.targets import ANY_HOST, HostPattern


class HostIndex[T]:
    """Holds values by host pattern.

    A look-up probes once per label, or per prefix length in use.
    """

    def __init__(self) -> None:
        self.values: dict[HostPattern, list[T]] = {}
        self._names: dict[str, list[HostPattern]] = {}
        self._parents: dict[str, list[HostPattern]] = {}
        # The outer key is a network's size, and the inner its first rank.
        self._networks: dict[int, dict[int, HostPattern]] = {}

    def at(self, pattern: HostPattern) -> list[T]:
        """Returns the pattern's own list of values, to add to."""
        values = self.values.get(pattern)
        if values is None:
            values = self.values[pattern] = []
            kind, name = pattern
            if kind == "network":
                ranks = span(name)
                self._networks.setdefault(ranks.stop - ranks.start, {})[ranks.start] = pattern
            if kind in ("name", "domain"):
                self._names.setdefault(name, []).append(pattern)
            if kind in ("subdomains", "domain"):
                self._parents.setdefault(name, []).append(pattern)
        return values

    def copy_for(self, patterns: Iterable[HostPattern]) -> "HostIndex[T]":
        """Returns a copy in which these patterns can be changed. It shares the others' lists."""
        other = HostIndex[T]()
        other.values, other._names = self.values.copy(), self._names.copy()
        other._parents = self._parents.copy()
        other._networks = {size: known.copy() for size, known in self._networks.items()}
        for pattern in patterns:
            if pattern in self.values:
                other.values[pattern] = self.values[pattern].copy()
            for by_name in (other._names, other._parents):
                if pattern.name in by_name:
                    by_name[pattern.name] = by_name[pattern.name].copy()
        return other

    def matching(self, host: str) -> list[HostPattern]:
        """Returns the patterns that match a host, the narrowest first.

        "*" is among them for any host.
        """
        found: list[HostPattern]
        if is_address(host):
            number = rank(host)
            by_size = sorted(self._networks.items())
            found = [hit for size, known in by_size if (hit := known.get(number - number % size))]
        else:
            found = list(self._names.get(host, ()))
            while host := host.partition(".")[2]:
                found += self._parents.get(host, ())
        if ANY_HOST in self.values:
            found.append(ANY_HOST)
        return found

    def containing(self, pattern: HostPattern) -> Iterator[HostPattern]:
        """Yields the patterns that match every host which this one does, and "*" in any case."""
        # No name has the label "*", so it stands for any subdomain.
        probe = f"*.{pattern.name}" if pattern.kind == "subdomains" else pattern.name
        for other in self.matching(probe.partition("/")[0]):
            if other == ANY_HOST or other.contains(pattern):
                yield other
