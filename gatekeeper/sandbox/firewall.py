"""Builds nftables rules that leave the gate as the only way out.

`sidecar` and `gateway` return a ruleset's text, and `apply` loads it in one transaction. No rule
accepts a packet because its connection is established: one that was opened before the rules would
stay open for good.
"""

import re
import socket
import subprocess
from collections.abc import Sequence
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path

from gatekeeper.sandbox.host import SetupError, find_program

TABLE = "inet gatekeeper"
Endpoint = tuple[str, int]

# The first address translation wins, so this precedes those of Docker and kube-proxy at -100.
_CAPTURE_PRIORITY = -110
# This bit of the conntrack mark says that a connection is the gate's.
_GATE_MARK = "0x20"
# Docker's resolver also listens on a random port of this address, and forwards from outside.
_DOCKER_RESOLVER = "127.0.0.11"
_TCP = "meta l4proto tcp"
_TCP_OR_UDP = "meta l4proto { tcp, udp }"
# By name, nft would look ICMPv6 up in /etc/protocols, which slim images lack.
_ICMP = "{ 1, 58 }"
_DNS = f"{_TCP_OR_UDP} th dport 53"
_NEIGHBOUR_DISCOVERY = (
    "icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert, nd-router-solicit,"
    " mld-listener-report, mld2-listener-report }"
)
_COUNTERS = (
    "captured_tcp",
    "captured_dns",
    "rejected_tcp",
    "rejected_udp",
    "rejected_icmp",
    "rejected_other",
    "spoofed",
)
_REJECT = "reject with icmpx admin-prohibited"
# This setting exists only in the machine's own network namespace, even if a container shares that.
_ONLY_IN_FIRST_NAMESPACE = Path("/proc/sys/net/core/netdev_max_backlog")


def sidecar(
    transparent: Endpoint,
    dns: Endpoint,
    user: int | None,
    inbound: Sequence[int] = (),
    host_ports: Sequence[int] = (),
) -> str:
    """Returns rules for a network namespace that the sandbox shares with the gate's listeners.

    `user` is the gate's user id. With None nobody is exempt, which suits an empty namespace whose
    listeners were handed to a gate outside it. That gate also gets what is sent to `host_ports`
    at 127.0.0.1.
    """
    if user is not None and not 0 < user < 2**32 - 1:
        raise SetupError(
            f"the gate cannot be exempt as user id {user}: give it an id of its own, above 0"
        )
    for host, _ in transparent, dns:
        if not (_address(host).is_loopback or _address(host).is_unspecified):
            raise SetupError(f"a sidecar listens on loopback or on [::], not on {host}")
    gate = [] if user is None else [f"meta skuid {user}"]
    return _table(
        _chain(
            "capture",
            f"nat hook output priority {_CAPTURE_PRIORITY}",
            *(f"{owner} return" for owner in gate),
            # A local resolver could leak names, so this precedes the exemption for local traffic.
            _capture(_DNS, "captured_dns", dns),
            *(
                _capture(f"ip daddr 127.0.0.1 tcp dport {_port(port)}", "captured_tcp", transparent)
                for port in host_ports
            ),
            "fib daddr type local return",
            _capture(_TCP, "captured_tcp", transparent),
        ),
        # This makes the client a loopback one, so a wildcard DNS socket replies from that address.
        _chain(
            "from_loopback",
            "nat hook postrouting priority 90",
            *(f"{owner} return" for owner in gate),
            "ct status dnat ip daddr 127.0.0.0/8 snat ip to 127.0.0.1",
            "ct status dnat ip6 daddr ::1 snat ip6 to ::1",
        ),
        _chain(
            "output",
            "filter hook output priority 0; policy drop",
            *(f"{owner} ct mark set ct mark | {_GATE_MARK}" for owner in gate),
            *(f"{owner} accept" for owner in gate),
            f"{_to_listener(_TCP_OR_UDP, dns)} accept",
            f"{_DNS} goto refuse",
            f"ip daddr {_DOCKER_RESOLVER} goto refuse",
            "fib daddr type local accept",
            *_inbound_replies(inbound),
            "meta skuid >= 0 goto refuse",
            # What is left has no owner: the kernel's own packets, and the tail of a closed socket.
            *(f"meta l4proto tcp ct mark & {_GATE_MARK} != 0 accept" for _ in gate),
            f"{_NEIGHBOUR_DISCOVERY} accept",
            "goto refuse",
        ),
        _chain("forward", "filter hook forward priority 0; policy drop", "goto refuse"),
    )


def gateway(
    transparent: Endpoint,
    dns: Endpoint,
    interfaces: Sequence[str],
    proxy: Endpoint | None = None,
    inbound: Sequence[int] = (),
) -> str:
    """Returns rules for a router with sandboxes behind `interfaces`, which may end in *."""
    if not interfaces:
        raise SetupError("name the interface that the sandboxes are behind, with --interface")
    for name in interfaces:
        if not re.fullmatch(r"[A-Za-z0-9_.-]{1,15}|[A-Za-z0-9_.-]{1,14}\*", name):
            raise SetupError(f"{name!r} is not an interface's name")
    for host, _ in filter(None, (transparent, dns, proxy)):
        if _address(host).is_loopback:
            raise SetupError(
                f"routed clients cannot reach {host}: use [::] or the gateway's own address"
            )
    to_proxy = [_to_listener(_TCP, proxy)] if proxy else []

    def from_sandboxes(name: str, hook: str, *rules: str) -> str:
        jumps = (f'iifname "{interface}" jump sandbox_{name}' for interface in interfaces)
        return _chain(f"sandbox_{name}", None, *rules) + _chain(name, hook, *jumps)

    return _table(
        # A forged source would borrow another identity, or have a DNS answer sent outside.
        from_sandboxes(
            "source",
            "filter hook prerouting priority -300",
            f"{_NEIGHBOUR_DISCOVERY} accept",
            "fib saddr . iif oif missing counter name spoofed drop",
        ),
        from_sandboxes(
            "capture",
            f"nat hook prerouting priority {_CAPTURE_PRIORITY}",
            _capture(_DNS, "captured_dns", dns),
            *(f"{match} accept" for match in to_proxy),
            _capture(_TCP, "captured_tcp", transparent),
        ),
        from_sandboxes(
            "input",
            "filter hook input priority 0",
            f"{_to_listener(_TCP_OR_UDP, dns)} accept",
            f"{_to_listener(_TCP, transparent)} accept",
            *(f"{match} accept" for match in to_proxy),
            *_inbound_replies(inbound),
            f"{_NEIGHBOUR_DISCOVERY} accept",
            "goto refuse",
        ),
        from_sandboxes(
            "forward", "filter hook forward priority 0", *_inbound_replies(inbound), "goto refuse"
        ),
    )


def check_interfaces(interfaces: Sequence[str]) -> None:
    """Refuses names that no routed packet would match: their rules would load and stop nothing."""
    present = [name for _, name in socket.if_nameindex()]
    for name in interfaces:
        if name.endswith("*"):
            matches = [found for found in present if found.startswith(name[:-1])]
        elif name in present:
            matches = [name]
        else:
            raise SetupError(f"there is no interface {name}; there are: {', '.join(present)}")
        for match in matches:
            master = Path("/sys/class/net", match, "master")
            if master.exists() and master.resolve().name not in interfaces:
                raise SetupError(
                    f"{match} is a port of {master.resolve().name}: name that interface instead"
                )


def check_namespace() -> None:
    """Refuses the machine's own network namespace, which a sidecar's rules would cut off."""
    if _ONLY_IN_FIRST_NAMESPACE.exists():
        raise SetupError(
            "this is the machine's own network namespace, where a sidecar's rules would cut off"
            " every other user, SSH included. Run this in the sandbox's namespace, or add"
            " --whole-machine if the machine is the sandbox"
        )


def apply(ruleset: str) -> None:
    """Loads `ruleset` into the calling thread's network namespace: all of it, or none."""
    nft = find_program("nft", "nftables")
    done = subprocess.run([nft, "-f", "-"], input=ruleset, text=True, capture_output=True)
    if done.returncode:
        raise SetupError(
            "nft did not load the rules, and nothing changed. It needs CAP_NET_ADMIN and a kernel"
            f" with nftables NAT. It said:\n{done.stderr.strip()}"
        )


def _address(host: str) -> IPv4Address | IPv6Address:
    try:
        return ip_address(host)
    except ValueError:
        raise SetupError(f"a listener needs an address here, not the name {host!r}") from None


def _port(port: int) -> int:
    if not 0 < port < 65536:
        raise SetupError(f"a port must be from 1 to 65535, not {port}")
    return port


def _family(address: IPv4Address | IPv6Address) -> str:
    """Matches what a listener on `address` can accept; [::] takes both families."""
    return "" if address == IPv6Address("::") else f"meta nfproto ipv{address.version} "


def _capture(match: str, counter: str, listener: Endpoint) -> str:
    address, port = _address(listener[0]), _port(listener[1])
    if address.is_unspecified:
        action = f"redirect to :{port}"
    elif address.version == 4:
        action = f"dnat ip to {address}:{port}"
    else:
        action = f"dnat ip6 to [{address}]:{port}"
    return f"{_family(address)}{match} counter name {counter} {action}"


def _to_listener(protocols: str, listener: Endpoint) -> str:
    """Matches packets on their way to `listener`, captured or sent straight to it."""
    address = _address(listener[0])
    header = "ip" if address.version == 4 else "ip6"
    where = _family(address) if address.is_unspecified else f"{header} daddr {address} "
    return f"fib daddr type local {where}{protocols} th dport {_port(listener[1])}"


def _inbound_replies(ports: Sequence[int]) -> list[str]:
    return [f"tcp sport {_port(port)} ct direction reply accept" for port in ports]


def _chain(name: str, hook: str | None, *rules: str) -> str:
    lines = [f"type {hook};", *rules] if hook else rules
    return f"\n  chain {name} {{\n" + "".join(f"    {line}\n" for line in lines) + "  }\n"


def _table(*chains: str) -> str:
    refuse = _chain(
        "refuse",
        None,
        "meta l4proto tcp counter name rejected_tcp reject with tcp reset",
        f"meta l4proto udp counter name rejected_udp {_REJECT}",
        f"meta l4proto {_ICMP} counter name rejected_icmp {_REJECT}",
        f"counter name rejected_other {_REJECT}",
    )
    counters = "".join(f"  counter {name} {{}}\n" for name in _COUNTERS)
    # Declaring the table first lets the delete succeed on the first run too.
    return (
        f"table {TABLE} {{}}\ndelete table {TABLE}\n"
        f"table {TABLE} {{\n{counters}{refuse}{''.join(chains)}}}\n"
    )
