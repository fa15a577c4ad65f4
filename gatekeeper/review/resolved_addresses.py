"""Picks the addresses that a comparison of two policies lets a name resolve to."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable
from functools import cached_property

from gatekeeper.policy.addresses import classify, rank, span
from gatekeeper.policy.index import HostIndex
from gatekeeper.policy.policy import Policy
from gatekeeper.policy.site import Site
from gatekeeper.policy.targets import HostPattern
from gatekeeper.review.samples import address_samples, port_samples


class ResolvedAddresses:
    """An address can make a difference only within a `private:` range or a changed address rule."""

    def __init__(
        self,
        old: Policy,
        new: Policy,
        patterns: Iterable[HostPattern],
        changed: Collection[HostPattern],
    ) -> None:
        rules = (*old.allow, *old.deny, *new.allow, *new.deny)
        self.port_edges = port_samples(
            rule.target.ports for rule in rules if rule.target.host.kind == "network"
        )
        self._networks = {pattern for pattern in patterns if pattern.kind == "network"}
        self._changed = HostIndex[None]()
        for pattern in self._networks.intersection(changed):
            self._changed.at(pattern)
        self.differ = bool(self._changed.values)
        self._networks.update(*(rule.private for rule in rules))
        self._worth_trying: dict[Hashable, list[str]] = {}
        self._classes: dict[Hashable, list[list[str]]] = {}
        self._unreported: dict[Hashable, list[str]] = {}

    @cached_property
    def addresses(self) -> list[str]:
        return address_samples(self._networks)

    @cached_property
    def _order(self) -> list[int]:
        return list(map(rank, self.addresses))

    @cached_property
    def _touched(self) -> list[str]:
        """Returns the samples that a changed rule matches."""
        return [
            address
            for address in (self.addresses if self.differ else ())
            if any(map(self._changed.matching, classify(address).spellings))
        ]

    def _place(self, site: Site) -> Hashable:
        """Returns a key that is equal for the sites which all address rules treat alike."""
        dialled = site.mirror or site
        return dialled.scheme, bisect_right(self.port_edges, dialled.port), site.literal

    def worth_trying(self, old: Site, new: Site) -> list[str]:
        grants = {each for site in (old, new) for rule in site.rules.allow for each in rule.private}
        if (old.literal and new.literal) or not (grants or self.differ):
            return []
        key = (self._place(old), self._place(new), frozenset(grants))
        if key not in self._worth_trying:
            within: dict[str, list[HostPattern]] = defaultdict(list)
            for grant in sorted(grants):
                ranks = span(grant.name)
                first, end = (bisect_left(self._order, edge) for edge in (ranks.start, ranks.stop))
                for address in self.addresses[first:end]:
                    within[address].append(grant)
            distinct: dict[Hashable, str] = {}
            for address, ranges in within.items():
                verdicts = old.judge_address(address, ()), new.judge_address(address, ())
                distinct.setdefault((verdicts, *ranges), address)
            found = list(distinct.values())
            for members in self._changed_classes(old, new):
                if first_outside := next((each for each in members if each not in within), None):
                    found.append(first_outside)
            self._worth_trying[key] = found
        return self._worth_trying[key]

    def _changed_classes(self, old: Site, new: Site) -> list[list[str]]:
        """Returns the samples whose verdict changes, grouped by their old and new verdicts."""
        place = self._place(old), self._place(new)
        if place not in self._classes:
            classes: dict[Hashable, list[str]] = defaultdict(list)
            for address in self._touched:
                was, now = old.judge_address(address, ()), new.judge_address(address, ())
                if was.reason != now.reason:
                    members = self._unreported[place, address] = classes[was.reason, now.reason]
                    members.append(address)
            self._classes[place] = [list(members) for members in classes.values()]
        return self._classes[place]

    def take_alike(self, old: Site, new: Site, address: str) -> list[str]:
        """Returns the other samples that change as this one does, but only for the first name."""
        members = self._unreported.get(((self._place(old), self._place(new)), address), [])
        alike = [each for each in members if each != address]
        members.clear()
        return alike[::-1]
