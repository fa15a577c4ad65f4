"""A request passes when no deny matches and one allow permits all of it."""

from collections.abc import Sequence, Set
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from gatekeeper.policy.actions import Actions
from gatekeeper.policy.llm import api_of
from gatekeeper.policy.model import Rule
from gatekeeper.policy.paths import PathIndex, readings
from gatekeeper.reasons import Reason

# These are the positions of the allows and of the denies whose patterns match.
type Hits = tuple[frozenset[int], frozenset[int]]

_NONE: frozenset[int] = frozenset()
_NO_PROTOCOLS: frozenset[str] = frozenset()
_RECENT_PATHS, _RECENT_PATH_CHARS = 16, 200
_RECENT_BYTES, _SEGMENT_BYTES = 12_000, 1024
_MOST_INDEX_BYTES = 2**21  # A larger charge would have a vast index built again and again.
NO_HITS: Hits = (_NONE, _NONE)


class RuleMatch(NamedTuple):
    reason: Reason
    rule: Rule | None  # This rule decides, or is the nearest.
    permits: tuple[Rule, ...] = ()  # A refusal has none.


class Rules:
    """The rules that apply at one scheme, host and port. Hosts under a wildcard can share them."""

    def __init__(self, allow: Sequence[Rule], deny: Sequence[Rule], nearest: Rule | None) -> None:
        self.allow, self.deny = _in_force(allow, deny), deny
        self.nearest = nearest  # This allows the same host, perhaps at another port or scheme.
        self.forward = self.allow[0].forward if self.allow else None
        self.closed_by: Rule | None = None
        self.protocols = _NO_PROTOCOLS
        self.ech = self.http2 = self.denies_foreign = self.allows_foreign = False
        self._any_path_allow: list[int] = []
        self._any_path_deny: list[int] = []
        self._caches_paths = False
        # Each new host comes here, and one loop costs much less than a search for each property.
        for rule in allow:
            self.http2 |= rule.http2
        for number, rule in enumerate(self.allow):
            self.ech |= rule.ech
            self.denies_foreign |= rule.foreign_credentials is False
            self.allows_foreign |= rule.foreign_credentials is True
            # Under a wildcard the client chooses the hosts, and so how many of these there are.
            self._caches_paths |= rule.target.host.kind == "name"
            if rule.protocol:
                self.protocols |= {rule.protocol.name}
            if rule.paths is None:
                self._any_path_allow.append(number)
        for number, rule in enumerate(deny):
            if not (self.closed_by or rule.limits_requests):
                self.closed_by = rule
            if rule.paths is None:
                self._any_path_deny.append(number)
        self._reads_differ = "llm" in self.protocols and len(_read_as(self.allow)) > 1
        self._allows_by_path = len(self._any_path_allow) < len(self.allow)
        self._denies_by_path = len(self._any_path_deny) < len(deny)
        self.by_path = self._allows_by_path or self._denies_by_path
        self.cache_bytes = self._estimate_cache_bytes() if self.by_path else 0
        self.is_charged = False  # Many sites may share it, and only the first pays for it.
        self._recent: dict[str, Hits] = {}

    def _estimate_cache_bytes(self) -> int:
        """Estimates what it may come to keep, apart from the index of a host and port that the
        policy names. A client cannot make more of those."""
        vague = (rule for rule in (*self.allow, *self.deny) if not _is_exact(rule))
        segments = sum(path.count("/") + 1 for rule in vague for path in rule.paths or ())
        index = min(_SEGMENT_BYTES * segments, _MOST_INDEX_BYTES)
        return index + (_RECENT_BYTES if self._caches_paths else 0)

    @cached_property
    def _allow_paths(self) -> PathIndex:
        return PathIndex((n, rule.paths or ()) for n, rule in enumerate(self.allow))

    @cached_property
    def _deny_paths(self) -> PathIndex:
        return PathIndex(((n, rule.paths or ()) for n, rule in enumerate(self.deny)), loose=True)

    def hits(self, path: str) -> Hits:
        if not self.by_path:
            return NO_HITS
        hits = self._recent.get(path)
        if hits is None:
            hits = self._match(path)
            # An API's clients ask for the same few paths. The path is a complete key, since the
            # rules never change.
            if self._caches_paths and len(path) <= _RECENT_PATH_CHARS:
                if len(self._recent) >= _RECENT_PATHS:
                    self._recent.clear()
                self._recent[path] = hits
        return hits

    def _match(self, path: str) -> Hits:
        found = readings(path)
        if found is None:  # The path is too ambiguous to judge, so it could be any path.
            return _NONE, frozenset(n for n, rule in enumerate(self.deny) if rule.paths)
        return (
            self._allow_paths.match_all(found) if self._allows_by_path else _NONE,
            self._deny_paths.match_any(found) if self._denies_by_path else _NONE,
        )

    def on_path(self, hits: Hits) -> tuple[list[Rule], list[Rule]]:
        """Returns the allows and the denies that apply to a path, whatever the method."""
        allows = [self.allow[n] for n in sorted((*self._any_path_allow, *hits[0]))]
        return (
            _one_reading(allows) if self._reads_differ else allows,
            [self.deny[n] for n in sorted((*self._any_path_deny, *hits[1]))],
        )

    def judge(
        self,
        on_path: tuple[list[Rule], list[Rule]],
        methods: Set[str],
        websocket: bool,
        foreign: bool,
        actions: Actions,
        at_secrets_host: bool,
    ) -> RuleMatch:
        allows, denies = on_path
        for rule in denies:
            if rule.denies(methods, websocket):
                return RuleMatch(Reason.DENIED, rule)
        if not self.allow:
            return RuleMatch(Reason.HOST_NOT_ALLOWED, self.nearest)
        if not allows:
            return RuleMatch(Reason.PATH_NOT_ALLOWED, self.allow[0])
        by_method = [rule for rule in allows if rule.methods is None or methods <= rule.methods]
        if not by_method:
            return RuleMatch(Reason.METHOD_NOT_ALLOWED, allows[0])
        by_kind = [rule for rule in by_method if rule.websocket] if websocket else by_method
        if not by_kind:
            return RuleMatch(Reason.WEBSOCKET_NOT_ALLOWED, by_method[0])
        if self.protocols:
            lacks = [_lacking(rule, actions) for rule in by_kind]
            if all(lacks):
                return RuleMatch(Reason.ACTION_NOT_ALLOWED, by_kind[lacks.index(min(lacks))])
            by_kind = [rule for rule, count in zip(by_kind, lacks, strict=True) if not count]
        permits = [r for r in by_kind if r.admits_foreign(at_secrets_host)] if foreign else by_kind
        if not permits:
            return RuleMatch(Reason.FOREIGN_CREDENTIAL, by_kind[0])
        return RuleMatch(Reason.ALLOWED, permits[0], tuple(permits))


def _in_force(allow: Sequence[Rule], deny: Sequence[Rule]) -> tuple[Rule, ...]:
    # A passthrough rule wins, since a client that pins its certificates cannot be inspected.
    allow = [rule for rule in allow if rule.passthrough] or allow
    # A rule with a mirror wins too, so that no other rule leads round the mirror.
    allow = [rule for rule in allow if rule.forward] or allow
    # Deny beats allow, and the gate has to see a request to deny it.
    if allow and allow[0].passthrough and any(rule.limits_requests for rule in deny):
        return tuple(replace(rule, passthrough=False, ech=False) for rule in allow)
    return tuple(allow)


def _read_as(rules: Sequence[Rule]) -> set[str]:
    limits = (rule.protocol for rule in rules if rule.protocol)
    return {api_of(limit.grants) or limit.name for limit in limits}


def _one_reading(allows: list[Rule]) -> list[Rule]:
    """An `llm:` rule takes nearly any JSON, so it gives way to every other reading of a path."""
    if len(_read_as(allows)) < 2:
        return allows
    return [rule for rule in allows if not (rule.protocol and rule.protocol.name == "llm")]


def _lacking(rule: Rule, actions: Actions) -> int:
    if rule.protocol is None:
        return 0
    return len(rule.protocol.lacks(actions)) if actions else 1


def _is_exact(rule: Rule) -> bool:
    return rule.target.host.kind == "name" and all(low == high for low, high in rule.target.ports)
