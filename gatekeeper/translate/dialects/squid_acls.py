"""Turns Squid's access lines into entries. A line matches when all the ACLs that it names do."""

import re
from collections.abc import Iterator
from ipaddress import ip_network, summarize_address_range
from typing import Any, NamedTuple

from gatekeeper.policy.addresses import Network
from gatekeeper.policy.targets import (
    ALL_PORTS,
    ANY_HOST,
    SCHEMES,
    Ports,
    Scheme,
    merge_ports,
    parse_network,
    parse_range,
    shared_ports,
)
from gatekeeper.translate.dialects.squid_config import Directive, read_values
from gatekeeper.translate.dialects.squid_regex import as_host_pattern, matches_only_addresses
from gatekeeper.translate.model import AclEntry, PrefixMeaning
from gatekeeper.translate.ranges import LINK_LOCAL, LOOPBACK, without_networks, without_ports
from gatekeeper.translate.settings import Setting, fail
from gatekeeper.translate.vendor_policy import VendorPolicy

_NAME_KINDS = ("dstdomain", "ssl::server_name")
_REGEX_KINDS = ("dstdom_regex", "ssl::server_name_regex")
_READ_KINDS = (*_NAME_KINDS, *_REGEX_KINDS, "dst", "src", "port", "method", "at_step")
_SUBDOMAINS = {"*.": PrefixMeaning("subdomains", "subdomains")}


class _Acl(NamedTuple):
    kind: str
    values: list[Setting]


class LineMatch(NamedTuple):
    entries: list[AclEntry]
    denies_addresses: bool = False  # The line denies some requests that name a bare address.


class SquidAcls:
    def __init__(self, vendor: VendorPolicy) -> None:
        def built_in(kind: str, *words: str) -> _Acl:
            return _Acl(kind, [Setting(word, str(vendor.file)) for word in words])

        self._vendor = vendor
        self._roles = (vendor.role or "").lower().replace(",", " ").split()
        self._acls = {
            "all": built_in("all"),
            "manager": built_in("manager"),
            "localhost": built_in("src", "127.0.0.1", "::1"),
            "connect": built_in("method", "CONNECT"),
            "to_localhost": built_in("dst", *LOOPBACK),
            "to_linklocal": built_in("dst", *LINK_LOCAL),
        }

    def define(self, directive: Directive) -> None:
        name, kind, *words = directive.words
        acl = self._acls.setdefault(name.lower(), _Acl(kind.lower(), []))
        if {"--server-provided", "--consensus"} & set(words):
            self._acls[name.lower()] = _Acl("the server's certificate", [])
        elif acl.kind in _READ_KINDS:
            acl.values.extend(read_values(directive.where, words, self._vendor.file.parent))

    def check_role(self) -> None:
        for name in self._roles:
            if name not in self._acls or self._acls[name].kind != "src":
                fail("--role", f"there is no src ACL {name!r}")

    def match(
        self, line: Directive, allow: bool, step: int = 0, decrypted: bool = False
    ) -> LineMatch:
        """Returns what a line matches, at this step of ssl_bump or inside a decrypted tunnel."""
        hosts = everywhere = [AclEntry(allow, ANY_HOST, where=line.where)]
        ports: Ports = ALL_PORTS
        schemes: set[Scheme] = set(SCHEMES)
        uncertainty, only_addresses, only_names = "", False, False
        for word in map(str.lower, line.words[1:]):
            name, negated = word.removeprefix("!"), word.startswith("!")
            if name not in self._acls:
                fail(line.where, "this line names an ACL that is not defined")
            kind, values = acl = self._acls[name]
            if (holds := self._holds_for_sandbox(name, step)) is not None:
                if holds == negated:
                    return LineMatch([])
            elif kind == "port":
                listed = merge_ports(value.parse(parse_range, "a port") for value in values)
                ports = without_ports(ports, listed) if negated else shared_ports(ports, listed)
            elif kind == "method" and {value.text().upper() for value in values} == {"CONNECT"}:
                tunnels: set[Scheme] = set() if decrypted else {"https", "tcp"}
                schemes = schemes - tunnels if negated else schemes & tunnels
            elif (
                kind in _REGEX_KINDS
                and negated == allow
                and all(matches_only_addresses(value.text()) for value in values)
            ):
                only_addresses, only_names = not negated, negated
            elif hosts is everywhere and not (negated and allow) and _lists_hosts(acl):
                hosts = list(self._read_hosts(acl, allow))
                if negated:
                    exceptions = frozenset(entry.host for entry in hosts if not entry.uncertainty)
                    hosts = [everywhere[0]._replace(exceptions=exceptions)]
                if negated and kind == "dst":
                    uncertainty = f"gatekeeper cannot exempt the names that resolve into {name}"
            elif kind == "src":
                uncertainty = (
                    f"this depends on the client: if the sandbox is in {name}, pass --role {name}"
                )
            else:
                uncertainty = f"gatekeeper cannot state the ACL {name} ({kind}) here"
        if only_addresses:
            return LineMatch([], denies_addresses=True)
        listed_schemes = [None] if len(schemes) == len(SCHEMES) else sorted(schemes)
        entries = [
            host._replace(ports=ports, scheme=scheme, uncertainty=host.uncertainty or uncertainty)
            for host in hosts
            for scheme in listed_schemes
            if ports
        ]
        return LineMatch(list(map(unless_address, entries)) if only_names else entries)

    def _holds_for_sandbox(self, name: str, step: int) -> bool | None:
        """Decides an ACL that does not depend on the request. For any other, returns None."""
        kind, values = self._acls[name]
        if kind in ("all", "manager"):
            return kind == "all"
        if kind == "at_step" and step:
            return any(value.text().lower() == f"sslbump{step}" for value in values)
        if kind != "src":
            return None
        ranges = _ranges(values)
        if any(each.prefixlen == 0 and each.version == 4 for each in ranges):
            return True
        if not self._roles:
            return None
        # The sandbox is also in every ACL that contains one of those that --role names.
        roles = (_ranges(self._acls[role].values) for role in self._roles)
        return name in self._roles or any(role and _contains(ranges, role) for role in roles)

    def _read_hosts(self, acl: _Acl, allow: bool) -> Iterator[AclEntry]:
        for value in acl.values:
            if acl.kind in _REGEX_KINDS:
                prefixes = {**self._vendor.dialect.prefixes, **_SUBDOMAINS}
                pattern = value.replaced(as_host_pattern(value.text()))
                yield from self._vendor.read_host(pattern, allow, prefixes)
            elif acl.kind == "dst":
                for network in _ranges([value]):
                    yield from self._vendor.read_host(value.replaced(str(network)), allow)
            else:
                yield from self._vendor.read_host(value, allow)


def unless_address(entry: AclEntry) -> AclEntry:
    """Makes an allow uncertain if an expression for bare addresses may match its host."""
    like_ipv6 = entry.host.kind != "subdomains" and re.fullmatch(r"[\da-f]+", entry.host.name)
    if entry.allow and (entry.host.kind == "network" or like_ipv6):
        return entry._replace(uncertainty="Squid refuses hosts that look like a bare address")
    return entry


def _lists_hosts(acl: _Acl) -> bool:
    if acl.kind in _REGEX_KINDS:
        return all(as_host_pattern(value.text()) for value in acl.values)
    if acl.kind == "dst":
        # A name there stands for its addresses, and so for every other name at them.
        return all(_ranges([value]) for value in acl.values)
    return acl.kind in _NAME_KINDS


def _ranges(values: list[Setting]) -> list[Network]:
    """Returns the ranges of a src or dst ACL, or none if any value is not a range."""
    found: list[Network] = []
    try:
        for value in values:
            text = value.text().lower()
            first, _, last = ("0.0.0.0/0" if text == "all" else text).partition("-")
            ends: Any = [ip_network(each, strict=False) for each in (first, last or first)]
            found += summarize_address_range(ends[0][0], ends[1][-1])
    except (ValueError, TypeError):
        return []
    return found


def _contains(outer: list[Network], inner: list[Network]) -> bool:
    return not any(without_networks(parse_network(str(each)), outer) for each in inner)
