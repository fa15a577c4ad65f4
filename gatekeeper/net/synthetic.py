"""The addresses that the gate's DNS hands out.

They come from the benchmarking ranges (RFC 2544, RFC 5180), which no public host has, so a
connection to one can only be captured. TLS and HTTP then say which name was meant, and all such
names share one address. Opaque TCP says nothing, so each `tcp://` name has an address of its own.
"""

import hashlib
import weakref
from collections import Counter
from ipaddress import ip_network
from typing import Literal

from gatekeeper.policy import BadName, Policy, normalise_host

Family = Literal[4, 6]

NETWORKS = {4: ip_network("198.18.0.0/15"), 6: ip_network("2001:2::/48")}
_SHARED = {family: str(network[1]) for family, network in NETWORKS.items()}
_ROUNDS = 64


class _Table:
    def __init__(self, names: frozenset[str]) -> None:
        self.addresses = {family: _assign(names, family) for family in NETWORKS}
        self.names = {
            address: name for table in self.addresses.values() for name, address in table.items()
        }


# The key is the identity of a set of names, since comparing large sets would be slow.
_tables: dict[int, _Table] = {}


def address_for(policy: Policy, name: str, family: Family) -> str:
    """The address for a normalised name that the policy allows."""
    if name not in policy.tcp_names:
        return _SHARED[family]
    return _table(policy).addresses[family].get(name, _SHARED[family])


def name_for(policy: Policy, address: str) -> str | None:
    """The `tcp://` name that was given this address."""
    if not policy.tcp_names:
        return None
    try:
        return _table(policy).names.get(normalise_host(address))
    except BadName:
        return None


def _table(policy: Policy) -> _Table:
    names = policy.tcp_names
    key = id(names)
    if key not in _tables:
        _tables[key] = _Table(names)
        weakref.finalize(names, _tables.pop, key)
    return _tables[key]


def _assign(names: frozenset[str], family: int) -> dict[str, str]:
    """Hash each name to an address.

    Names that collide all move on and leave that address unused, so when a reload adds a name, a
    client that remembers the old address is refused rather than led to the wrong host.
    """
    network = NETWORKS[family]
    assigned: dict[str, str] = {}
    taken = {0, 1, network.num_addresses - 1}
    waiting = list(names)
    for attempt in range(_ROUNDS):
        offsets = {name: _hash(name, attempt) % network.num_addresses for name in waiting}
        claims = Counter(offsets.values())
        for name, offset in offsets.items():
            if claims[offset] == 1 and offset not in taken:
                assigned[name] = str(network[offset])
        taken.update(claims)
        waiting = [name for name in waiting if name not in assigned]
    return assigned


def _hash(name: str, attempt: int) -> int:
    return int.from_bytes(hashlib.sha256(f"{attempt} {name}".encode()).digest())
