"""Classes of addresses. The tables are ours because `is_global` differs between Pythons."""

from bisect import bisect
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_network
from typing import NamedTuple

from gatekeeper.policy.names import IPV4

type Address = IPv4Address | IPv6Address
type Network = IPv4Network | IPv6Network


def _networks(*ranges: str) -> tuple[Network, ...]:
    return tuple(map(ip_network, ranges))


FORBIDDEN = _networks(
    "169.254.169.0/24",  # Most clouds serve instance metadata here.
    "169.254.170.0/24",  # ECS task and EKS pod credentials
    "169.254.0.23",  # Tencent
    "169.254.42.42",  # Scaleway
    "100.100.100.200",  # Alibaba
    "168.63.129.16",  # Azure's host agent
    "192.0.0.192",  # Oracle
    "fd00:ec2::/64",  # AWS
    "fd20:ce::254",  # Google
    "fd00:42::42",  # Scaleway
    "fd00:c1::a9fe:a9fe",  # Oracle
    "fd00:a9fe:a9fe::1",  # Akamai
    "fe80::a9fe:a9fe",  # OpenStack
    # These name no one remote host. The unspecified addresses reach this machine.
    *("0.0.0.0/8", "::", "224.0.0.0/4", "ff00::/8", "255.255.255.255"),
)
# These come from IANA's special-purpose address registries.
NON_PUBLIC = _networks(
    *("0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16"),
    *("172.16.0.0/12", "192.0.0.0/24", "192.0.2.0/24", "192.88.99.0/24", "192.168.0.0/16"),
    *("198.18.0.0/15", "198.51.100.0/24", "203.0.113.0/24", "224.0.0.0/3"),
    *("::/3", "4000::/2", "8000::/1", "2001::/23", "2001:db8::/32", "3fff::/20"),
)
# NAT64's well-known prefix stands for an IPv4 address and nothing else.
_NAT64 = IPv6Network("64:ff9b::/96")
# The IPv4-compatible, SIIT and local NAT64 prefixes may stand for an IPv4 address.
_EMBEDDING = _networks("::/96", "::ffff:0:0:0/96", "64:ff9b:1::/48")
_ISATAP = (0x00005EFE, 0x02005EFE)
# This is a multiple of every range's size, so that ranks keep their prefixes.
_FIRST_IPV6 = 1 << 128


def rank(text: str) -> int:
    """Returns a canonical address as a number, in one order in which IPv4 comes first."""
    if octets := IPV4.fullmatch(text):  # This is several times faster than ipaddress.
        return int.from_bytes(map(int, octets.groups()))
    return _FIRST_IPV6 + int(IPv6Address(text))


def span(network: str) -> range:
    """Returns the ranks of a canonical range, or of one address."""
    first, _, length = network.partition("/")
    start = rank(first)
    size = 1 << (128 if ":" in first else 32) - int(length) if length else 1
    return range(start, start + size)


def _edges(networks: tuple[Network, ...]) -> list[int]:
    """A rank is within the networks when an odd number of these are at or below it."""
    edges: list[int] = []
    for each in sorted((span(str(network)) for network in networks), key=lambda each: each.start):
        if edges and each.start <= edges[-1]:
            edges[-1] = max(edges[-1], each.stop)
        else:
            edges += (each.start, each.stop)
    return edges


_FORBIDDEN_EDGES, _NON_PUBLIC_EDGES = _edges(FORBIDDEN), _edges(NON_PUBLIC)


def _destinations(address: IPv6Address) -> list[Address]:
    """Returns every address that a packet sent to this one may end up at."""
    last = IPv4Address(int(address) & 0xFFFFFFFF)
    if address in _NAT64:
        return [last]
    found: list[Address] = [address, *(address.teredo or ())]
    if address.sixtofour:
        found.append(address.sixtofour)
    embeds = int(address) > 1 and any(address in network for network in _EMBEDDING)
    if embeds or (int(address) >> 32) & 0xFFFFFFFF in _ISATAP:
        found.append(last)
    return found


class AddressClass(NamedTuple):
    # These are its canonical text, and that of each IPv4 address within it.
    spellings: tuple[str, ...]
    forbidden: bool  # No rule can grant it.
    non_public: tuple[str, ...]  # A rule has to grant these.


@lru_cache(8192)
def classify(text: str) -> AddressClass:
    ends = [text]
    if ":" in text:
        address = IPv6Address(text.partition("%")[0])
        if address.ipv4_mapped:
            return classify(str(address.ipv4_mapped))
        text, ends = str(address), list(map(str, _destinations(address)))
    forbidden, non_public = False, []
    for end in ends:
        number = rank(end)
        forbidden |= bisect(_FORBIDDEN_EDGES, number) % 2 == 1
        if bisect(_NON_PUBLIC_EDGES, number) % 2:
            non_public.append(end)
    return AddressClass(tuple(dict.fromkeys((text, *ends))), forbidden, tuple(non_public))
