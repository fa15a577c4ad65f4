"""Subtracts ranges of addresses and ports, and picks examples that match a pattern."""

from collections.abc import Iterable
from ipaddress import summarize_address_range
from itertools import pairwise
from typing import Any

from gatekeeper.policy.addresses import Network
from gatekeeper.policy.targets import HostPattern, Ports, merge_ports, parse_network, shared_ports

PRIVATE = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7")
LOOPBACK = ("127.0.0.0/8", "::1/128")
LINK_LOCAL = ("169.254.0.0/16", "fe80::/10")
INTERNAL = (*PRIVATE, *LOOPBACK, *LINK_LOCAL)
WEB_PORTS: Ports = ((80, 80), (443, 443))


def without_ports(ports: Ports, removed: Ports) -> Ports:
    edges = [(0, 0), *merge_ports(removed), (65536, 65536)]
    gaps = tuple((a[1] + 1, b[0] - 1) for a, b in pairwise(edges))
    return shared_ports(ports, gaps)


def without_networks(host: HostPattern, holes: Iterable[Network]) -> list[HostPattern]:
    """Returns the ranges that remain of `host` when the holes are removed."""
    whole = host.network
    inside = sorted((int(hole[0]), int(hole[-1])) for hole in holes if whole.overlaps(hole))
    if not inside:
        return [host]
    address: Any = type(whole[0])
    start, end = int(whole[0]), int(whole[-1]) + 1
    left: list[Network] = []
    for first, last in (*inside, (end, end)):
        if start < first:
            left += summarize_address_range(address(start), address(first - 1))
        start = max(start, last + 1)
    return [parse_network(str(network)) for network in left]


def sample_host(host: HostPattern) -> str:
    """Returns a host that the pattern matches, written as in a URL."""
    if host.kind == "network":
        network = host.network
        address = str(network[min(1, network.num_addresses - 1)])
        if network.prefixlen == 0:  # No rule can allow the first addresses of this range.
            address = "203.0.113.1" if network.version == 4 else "2001:db8::1"
        return f"[{address}]" if network.version == 6 else address
    return {"name": host.name, "any": "any.example"}.get(host.kind) or f"x.y.{host.name}"


def sample_path(patterns: tuple[str, ...] | None) -> str:
    return (patterns or ("/",))[0].removesuffix("/**").replace("*", "x") or "/"
