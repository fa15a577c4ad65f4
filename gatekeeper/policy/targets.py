"""Where a rule applies: a scheme, a host pattern and ports."""

import re
from collections.abc import Iterable
from functools import lru_cache
from ipaddress import IPv6Network, ip_network
from typing import Literal, NamedTuple

from gatekeeper.policy.addresses import Network, span
from gatekeeper.policy.errors import Invalid
from gatekeeper.policy.names import is_address, normalise_host, parse_port

type Scheme = Literal["https", "http", "tcp", "ssh", "postgres"]
type Ports = tuple[tuple[int, int], ...]  # The ranges are inclusive, sorted and apart.

SCHEMES: tuple[Scheme, ...] = ("https", "http", "tcp")
# In these, the gate ends the client's session and logs in to the origin itself. See `logins`.
LOGIN_SCHEMES: tuple[Scheme, ...] = ("ssh", "postgres")
DEFAULT_PORT: dict[str | None, int] = {"https": 443, "http": 80, "ssh": 22, "postgres": 5432}
ALL_PORTS: Ports = ((1, 65535),)
SSH_PORT = (DEFAULT_PORT["ssh"],) * 2  # This is a range, as in Ports.

_TARGET = re.compile(
    r"(?:(?P<scheme>[A-Za-z][A-Za-z0-9+.-]*+)://)?"
    r"(?P<host>\[[^\]]*\](?:/\d+)?"  # [IPv6], [IPv6/64] or [IPv6]/64
    r"|[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:.]*(?:/\d+)?"  # IPv6, when no port follows
    r"|[0-9.]+/\d+(?=:|$)"  # an IPv4 range
    r"|[^:/?#]*)"
    r"(?::(?P<port>[^/?#]*))?(?P<rest>[/?#].*)?",
    re.DOTALL,
)


class HostPattern(NamedTuple):
    """`a.test` (name), `*.a.test` (subdomains), `.a.test` (domain), `*` (any), or a network."""

    kind: Literal["name", "subdomains", "domain", "any", "network"]
    name: str  # It is "" for any host, "10.0.0.0/8" for a network, and "10.0.0.1" for one address.

    def __str__(self) -> str:
        return {"subdomains": "*.", "domain": ".", "any": "*"}.get(self.kind, "") + self.name

    @property
    def network(self) -> Network:
        return ip_network(self.name)

    @property
    def is_single(self) -> bool:
        return self.kind == "name" or (self.kind == "network" and "/" not in self.name)

    def matches(self, host: str) -> bool:
        return self.contains(HostPattern("network" if is_address(host) else "name", host))

    def contains(self, other: "HostPattern") -> bool:
        if self.kind == "network" or other.kind == "network":
            if self.kind != other.kind:
                return False
            ours, theirs = span(self.name), span(other.name)
            return ours.start <= theirs.start and theirs.stop <= ours.stop
        if self.kind == "any" or self == other:
            return True
        if self.name == other.name:
            return self.kind == "domain"
        return self.kind != "name" and other.name.endswith("." + self.name)

    def overlaps(self, other: "HostPattern") -> bool:
        return self.contains(other) or other.contains(self)


ANY_HOST = HostPattern("any", "")


class Target(NamedTuple):
    scheme: Scheme | None  # On a deny, None is every scheme.
    host: HostPattern
    ports: Ports

    def has_port(self, port: int) -> bool:
        for low, high in self.ports:  # noqa: SIM110 (a generator costs more than the loop)
            if low <= port <= high:
                return True
        return False

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host.name else str(self.host)
        default = DEFAULT_PORT.get(self.scheme)
        if self.ports != (((default, default),) if default else ALL_PORTS):
            host += ":" + ",".join(map(format_range, self.ports))
        return f"{self.scheme}://{host}" if self.scheme else host


class Written(NamedTuple):
    """A target as it was written, before defaults apply."""

    scheme: Scheme | None
    host: HostPattern
    ports: Ports | None
    path: str  # It has no final slash, so it is "" for the root.


@lru_cache(1024)  # A host often has many rules.
def parse_target(text: str) -> Written:
    if "@" in text and "@" in text.split("://")[-1].partition("/")[0]:
        # The text is not repeated: it may hold a password.
        raise Invalid("a host cannot hold a user name or password", "Declare it under secrets:.")
    match = _TARGET.fullmatch(text)
    if match is None:
        raise Invalid(f"{text!r} is not a host", "Write [scheme://]host[:port].")
    scheme, host, port, rest = match.groups()
    if rest and ("?" in rest or "#" in rest):
        raise Invalid(f"the URL of {host!r} has a query or fragment", "Remove it.")
    return Written(
        parse_scheme(scheme) if scheme else None,
        parse_host_pattern(host),
        None if port is None else (parse_range(port),),
        rest.rstrip("/") if rest else "",
    )


def parse_scheme(text: str) -> Scheme:
    for scheme in SCHEMES + LOGIN_SCHEMES:
        if scheme == text.lower().replace("postgresql", "postgres"):
            return scheme
    fixes = {
        "wss": "Write https://, which covers WebSockets.",
        "ws": "Write http://, which covers WebSockets.",
    }
    other = "Write https://, http://, ssh://, postgres://, or tcp://host:port for anything else."
    raise Invalid(f"{text}:// is not a scheme of the policy", fixes.get(text.lower(), other))


def parse_host_pattern(text: str) -> HostPattern:
    if text == "*":
        return ANY_HOST
    if "/" in text:
        return parse_network(text)
    name = text[2:] if text.startswith("*.") else text.removeprefix(".")
    if "*" in name:
        raise Invalid(
            f"the wildcard in {text!r} is not a whole first label", "Write it as '*.example.com'."
        )
    if " " in name or "," in name:
        fix = "Repeat the flag, or in a file put each on a line of its own."
        raise Invalid(f"{text!r} is not one host", fix)
    host = normalise_host(name)
    if name == text:
        return HostPattern("network" if is_address(host) else "name", host)
    if is_address(host):
        raise Invalid(f"the address in {text!r} has no subdomains", "Write a range: 10.0.0.0/8.")
    return HostPattern("subdomains" if text[0] == "*" else "domain", host)


def parse_network(text: str) -> HostPattern:
    bare = text.replace("[", "").replace("]", "")
    try:
        network = ip_network(bare.partition("%")[0], strict=False)
    except ValueError:
        raise Invalid(f"{text!r} is not an address range", "Write it as 10.20.0.0/16.") from None
    first = bare.partition("/")[0]
    if str(network.network_address) != first and (
        normalise_host(first) != normalise_host(str(network.network_address))
    ):
        raise Invalid(f"{text!r} is not the start of its range", f"Write {network} or {first}.")
    if isinstance(network, IPv6Network) and (mapped := network.network_address.ipv4_mapped):
        network = ip_network((mapped, network.prefixlen - 96))
    single = network.prefixlen == network.max_prefixlen
    return HostPattern("network", str(network.network_address if single else network))


def parse_range(text: str) -> tuple[int, int]:
    first, dash, last = text.partition("-")
    low = parse_port(first.strip())
    high = parse_port(last.strip()) if dash else low
    if low > high:
        raise Invalid(f"the port range {text} runs backwards", f"Write {high}-{low}.")
    return low, high


def format_range(ports: tuple[int, int]) -> str:
    return str(ports[0]) if ports[0] == ports[1] else f"{ports[0]}-{ports[1]}"


def merge_ports(ranges: Iterable[tuple[int, int]]) -> Ports:
    merged: list[tuple[int, int]] = []
    for low, high in sorted(ranges):
        if merged and low <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(high, merged[-1][1]))
        else:
            merged.append((low, high))
    return tuple(merged)


def shared_ports(ours: Ports, theirs: Ports) -> Ports:
    return tuple(
        (max(a, c), min(b, d)) for a, b in ours for c, d in theirs if max(a, c) <= min(b, d)
    )
