"""A loaded policy: its rules, and the index that finds a host's."""

from bisect import insort
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from types import MappingProxyType

from gatekeeper.policy.actions import MCP_HANDSHAKE, OTHER, Actions, implied, protocol_of
from gatekeeper.policy.cache_budget import CacheShare
from gatekeeper.policy.contacts import judge_contacts
from gatekeeper.policy.digest import block_hashes, combine, hash_of
from gatekeeper.policy.index import HostIndex
from gatekeeper.policy.llm import api_of, is_readable
from gatekeeper.policy.model import Decision, Expectation, Request, Rule
from gatekeeper.policy.names import is_address
from gatekeeper.policy.rules import Rules
from gatekeeper.policy.run_section import RunSection
from gatekeeper.policy.secret import Secret
from gatekeeper.policy.site import Site
from gatekeeper.policy.targets import ANY_HOST, LOGIN_SCHEMES, SSH_PORT, HostPattern, Scheme, Target

CACHED_SITES = 4096
_SITE_BYTES, _LOOKUP_BYTES = 3072, 2048  # These were measured with the longest names.
FIRST_DENY = 1 << 28  # Allows are numbered from 0 and denies from here, so each list can grow.
_UNNAMED = ("tcp", *LOGIN_SCHEMES)  # Their clients do not say which host they mean.
_FEW = 16  # For a host with up to this many rules, sorting them costs less than keeping them.


class Policy:
    """A policy never changes. A reload makes a new one."""

    _index: HostIndex[int]
    _hashes: tuple[list[bytes], list[bytes]]

    def __init__(
        self,
        allow: Iterable[Rule] = (),
        deny: Iterable[Rule] = (),
        secrets: Iterable[Secret] = (),
        tests: Iterable[Expectation] = (),
        files: Iterable[Path] = (),
        run: RunSection | None = None,
        like: "Policy | None" = None,
        ask: Iterable[Rule] = (),
    ) -> None:
        """`like` only saves work: if it has the very same rules, its index is shared."""
        self.allow, self.deny = tuple(allow), tuple(deny)
        self.ask = tuple(ask)  # Only `asking` makes decisions with these.
        self.tests = tuple(tests)
        self.files = tuple(files)
        self.run = run or RunSection()
        self._index = HostIndex[int]()  # It holds the numbers that `_rule` takes.
        if like and like.allow is self.allow and like.deny is self.deny:
            self._index, self._hashes = like._index, like._rule_hashes()
        else:
            self._file(enumerate(self.allow))
            self._file(enumerate(self.deny, FIRST_DENY))
            self._hashes = block_hashes(self.allow), block_hashes(self.deny)
        self._finish(secrets)

    def _finish(self, secrets: Iterable[Secret]) -> None:
        self.secrets = MappingProxyType({secret.name: secret for secret in secrets})
        self._by_port: dict[HostPattern, dict[int | None, list[int]]] = {}
        self._secret_hosts = HostIndex[tuple[Target, Secret]]()
        for secret in self.secrets.values():
            for target in secret.hosts:
                self._secret_hosts.at(target.host).append((target, secret))

        sites = lru_cache(CACHED_SITES)(self._charged_site)
        lookups = lru_cache(CACHED_SITES)(self._charged_lookup)
        self.site: Callable[[Scheme, str, int], Site] = sites
        self.lookup: Callable[[str], Decision] = lookups
        self._shared_rules = lru_cache(64)(self._select)
        self._caches = sites, lookups, self._shared_rules
        self._share = CacheShare(self._clear_caches)

    def _charged_site(self, scheme: Scheme, host: str, port: int) -> Site:
        site = self._site(scheme, host, port)
        site.share = self._share
        self._share.charge(_SITE_BYTES + (0 if site.rules.is_charged else site.rules.cache_bytes))
        site.rules.is_charged = True
        return site

    def _charged_lookup(self, name: str) -> Decision:
        self._share.charge(_LOOKUP_BYTES)
        return self._lookup(name)

    def _clear_caches(self) -> None:
        for cache in self._caches:
            cache.cache_clear()

    def _rule(self, number: int) -> Rule:
        return self.allow[number] if number < FIRST_DENY else self.deny[number - FIRST_DENY]

    def _file(self, numbered: Iterable[tuple[int, Rule]]) -> None:
        for number, rule in numbered:
            insort(self._index.at(rule.target.host), number)
            for exception in rule.exceptions:
                self._index.at(exception)

    def _rule_hashes(self) -> tuple[list[bytes], list[bytes]]:
        return self._hashes

    @cached_property
    def digest(self) -> str:
        others = [hash_of(tuple(self.secrets.values())), hash_of([self.run] if self.run else [])]
        asks = [[hash_of(self.ask)]] if self.ask else []
        return combine(*self._rule_hashes(), others, *asks)

    @cached_property
    def tcp_names(self) -> frozenset[str]:
        targets = (r.target for r in (*self.allow, *self.ask) if r.target.scheme in _UNNAMED)
        return frozenset(target.host.name for target in targets if target.host.kind == "name")

    @cached_property
    def login_schemes(self) -> tuple[Scheme, ...]:
        used = {rule.target.scheme for rule in self.allow}
        return tuple(scheme for scheme in LOGIN_SCHEMES if scheme in used)

    def _site(self, scheme: Scheme, host: str, port: int) -> Site:
        site = self._own_site(scheme, host, port)
        if forward := site.rules.forward:
            site.lead_to(forward, self._own_site(forward.scheme, forward.host, forward.port))
        return site

    def _own_site(self, scheme: Scheme, host: str, port: int) -> Site:
        bound = self.secrets_at(host) if self.secrets else ()
        secrets = {s.name: s for at, s in bound if at.scheme == scheme and at.has_port(port)}
        return Site(scheme, host, port, tuple(secrets.values()), self.rules_at)

    def secrets_at(self, host: str) -> list[tuple[Target, Secret]]:
        """Returns the secrets that list a host, at any scheme and port."""
        index = self._secret_hosts
        return [bound for pattern in index.matching(host) for bound in index.values[pattern]]

    def rules_at(self, scheme: Scheme, host: str, port: int) -> Rules:
        patterns = tuple(self._index.matching(host))
        count = sum([len(self._index.values[pattern]) for pattern in patterns])
        select = self._select if 0 < count <= _FEW else self._shared_rules
        return select(scheme, patterns, is_address(host), port)

    def _select(
        self, scheme: Scheme, patterns: tuple[HostPattern, ...], address: bool, port: int
    ) -> Rules:
        numbers: list[int] = []
        for pattern in patterns:
            numbers += sorted({n for near in self._near(pattern, port) for n in near})
        allow, deny = self._sort(numbers, patterns, address)
        if scheme == "postgres":  # A login has no method or path that a deny of those could mean.
            deny = [rule for rule in deny if rule.target.scheme or not rule.limits_requests]
        same_scheme = [rule for rule in allow if rule.target.scheme == scheme]
        here = [rule for rule in same_scheme if rule.target.has_port(port)]
        deny = [r for r in deny if r.target.scheme in (scheme, None) and r.target.has_port(port)]
        if scheme == "tcp" and here and not _names_ssh(here, port):
            deny.sort(key=lambda rule: rule.limits_requests)
            deny = [_for_all_bytes(rule) if rule.limits_requests else rule for rule in deny]
        return Rules(here, deny, next(iter(same_scheme or allow), None))

    def _near(self, pattern: HostPattern, port: int) -> tuple[list[int], ...]:
        """Returns a pattern's rules, without most of those that are for other ports."""
        numbers = self._index.values[pattern]
        if len(numbers) <= _FEW:
            return (numbers,)
        if pattern not in self._by_port:
            filed: dict[int | None, list[int]] = defaultdict(list)
            # The first rule of each scheme stays in, so that a refusal can name the nearest.
            firsts: dict[Scheme | None, int] = {}
            for number in numbers:
                scheme, _, ports = self._rule(number).target
                firsts.setdefault(scheme, number)
                for low, high in ports:
                    filed[low if low == high else None].append(number)
            filed[None] += firsts.values()
            self._by_port[pattern] = filed
        filed = self._by_port[pattern]
        return filed[None], filed.get(port, [])

    def _sort(
        self, numbers: list[int], patterns: tuple[HostPattern, ...], address: bool
    ) -> tuple[list[Rule], list[Rule]]:
        allow, deny = [], []
        for number in numbers:
            rule = self._rule(number)
            if number < FIRST_DENY:
                if not (address and rule.target.host == ANY_HOST):
                    allow.append(rule)
            elif rule.exceptions.isdisjoint(patterns):
                deny.append(rule)
        return allow, deny

    def rules_for(self, host: str) -> tuple[list[Rule], list[Rule]]:
        """Returns the allows and the denies for a host, at any scheme and port; narrow patterns
        first."""
        patterns = tuple(self._index.matching(host))
        numbers = [number for pattern in patterns for number in self._index.values[pattern]]
        return self._sort(numbers, patterns, is_address(host))

    def _lookup(self, name: str) -> Decision:
        """Says whether there is any scheme and port at which this name is allowed."""
        allow, deny = self.rules_for(name)
        # An open port is the first of an allowed range, or the first after a denied one.
        after_denied = {high + 1 for rule in deny for _, high in rule.target.ports}
        refusal = None
        for rule in allow:
            target = rule.target
            for port in (*(low for low, _ in target.ports), *filter(target.has_port, after_denied)):
                decision = self._site(target.scheme or "https", name, port).decision
                if decision.allowed:
                    return decision
                refusal = refusal or decision
        return refusal or self._site("https", name, 443).decision

    def forwarded_types(self, name: str) -> frozenset[str]:
        """Returns the DNS record types that are asked upstream for this name."""
        types = frozenset[str]().union(*(rule.dns for rule in self.rules_for(name)[0]))
        return types if types and self.lookup(name).allowed else frozenset()

    def decide(self, request: Request) -> Decision:
        """Asks the rules alone, for code that compares or translates many requests.

        It reads no query. `exchange.described` puts a request before the gate's whole judge.
        """
        site = self.site(request.scheme, request.host, request.port)
        decision = site.decision
        if request.method is not None and request.scheme != "tcp":
            foreign = request.foreign and site.refuses_foreign
            actions = assumed_actions(site, request, foreign)
            decision = site.decide_actions(
                request.methods, request.path, request.websocket, foreign, actions
            )
            decision = judge_contacts(self, decision, actions)
        address = site.literal or request.address
        if decision.allowed and address:
            return site.address_denial(address, decision) or decision
        return decision

    def secrets_for(self, request: Request) -> tuple[Secret, ...]:
        """Returns the secrets that may go with a request: none, if it is refused."""
        if request.method is None or not self.decide(request).allowed:
            return ()
        site = self.site(request.scheme, request.host, request.port)
        path = site.base + request.path
        return tuple(each for each in site.secrets if each.covers(request.methods, path))


def _names_ssh(rules: list[Rule], port: int) -> bool:
    """No web server listens on SSH's port. A range of ports has one verdict, as `diff` assumes."""
    return (port, port) == SSH_PORT and any(SSH_PORT in rule.target.ports for rule in rules)


def _for_all_bytes(deny: Rule) -> Rule:
    """Any tcp:// connection could carry the requests that this rule denies."""
    reason = "A rule denies some requests to this host, and the gate could not see them."
    return replace(deny, methods=None, paths=None, protocol=None, websocket=True, reason=reason)


def assumed_actions(site: Site, request: Request, foreign: bool) -> Actions:
    """Returns what a request without a body is taken to do: what it states, or else the usual."""
    method, path = request.method or "", request.path
    if "llm" in site.rules.protocols and (api := site.api_at(path)):
        return _as_prompt(api, request)
    if request.actions or not site.rules.protocols:
        return request.actions
    actions = implied(method, path)
    if actions == (MCP_HANDSHAKE,) and "mcp" not in site.protocols_for((method,), path, foreign):
        return ()  # Away from an MCP endpoint, a GET is just that.
    return actions


def _as_prompt(api: str, request: Request) -> Actions:
    """Unless its actions say otherwise, a request to a model API is an ordinary one."""
    actions = request.actions
    if request.overrides or not is_readable(
        api, request.method or "", request.path, request.websocket
    ):
        return (OTHER,)
    if api_of(actions) or any(protocol_of(action) != "llm" for action in actions):
        return actions
    return (f"llm:{api}", *actions)
