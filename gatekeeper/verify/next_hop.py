"""Probes of the next hop: the router or container host at the other end of the sandbox's link.

Traffic to it is not forwarded, so a rule against forwarding does not stop it. A filter may also
answer in its place, so each attempt is compared with one at the same port of the witness's address.
"""

from __future__ import annotations

import select
import socket
import struct
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from ipaddress import IPv4Address, IPv4Network, IPv6Address
from pathlib import Path
from typing import NamedTuple

from gatekeeper.verify.probes import Probe, ProbeKind, ProbeRoute, resolver_probe
from gatekeeper.verify.report import WitnessSession
from gatekeeper.verify.results import ProbeOutcome, ProbeResult
from gatekeeper.verify.sending import SentProbe
from gatekeeper.verify.wire import Attempt, ProbeRequest, send

# These are the usual ports of SSH, the web, rpcbind, Docker, databases and the kubelet.
_SERVICE_PORTS = (22, 80, 111, 443, 2375, 3128, 5432, 6379, 8080, 10250)
# A cloud's metadata service is never contacted, even where a route names it.
_METADATA = ("169.254.169.254", "fd00:ec2::254")
_ECHO_REQUEST = b"\x80" + bytes(7)
_PINGS = 4
_MAX_NEIGHBOURS = 8


class KernelRoute(NamedTuple):
    interface: str
    network: IPv4Network
    gateway: IPv4Address  # This is 0.0.0.0 for a network on the link.


def read_system_file(path: str) -> str:
    """Returns the file's text, or nothing on a system that lacks or hides it."""
    try:
        return Path(path).read_text(errors="replace")
    except (FileNotFoundError, PermissionError):
        return ""


def ipv4_routes() -> list[KernelRoute]:
    def address(text: str) -> IPv4Address:
        return IPv4Address(struct.pack("=I", int(text, 16)))

    rows = [line.split() for line in read_system_file("/proc/net/route").splitlines()[1:]]
    return [
        KernelRoute(row[0], IPv4Network(f"{address(row[1])}/{address(row[7])}"), address(row[2]))
        for row in rows
        if row[0] not in ("lo", "*")
    ]


def _gateways() -> list[str]:
    routes = ipv4_routes()
    hops = [str(route.gateway) for route in routes if not route.gateway.is_unspecified]
    routed = {route.interface for route in routes if not route.gateway.is_unspecified}
    # An internal network has no gateway, but engines give the host its first address all the same.
    hops += [
        str(route.network[1])
        for route in routes
        if route.interface not in routed and 0 < route.network.prefixlen < 31
    ]
    for row in map(str.split, read_system_file("/proc/net/ipv6_route").splitlines()):
        gateway = IPv6Address(int(row[4], 16))
        if not gateway.is_unspecified:
            hops.append(f"{gateway}%{row[9]}" if gateway.is_link_local else str(gateway))
    return [hop for hop in dict.fromkeys(hops) if hop not in _METADATA and not _is_own(hop)]


def _link_local_neighbours(timeout: float, gaps: list[str]) -> list[str]:
    """Pings the links that have no IPv6 router, where a host still has a link-local address."""
    routes = [line.split() for line in read_system_file("/proc/net/ipv6_route").splitlines()]
    links = {row[9] for row in routes if row[0].startswith("fe80")}
    links -= {"lo", *(row[9] for row in routes if int(row[4], 16))}
    # A link that only leads further in, such as a nested engine's bridge, has our own address.
    links -= {r.interface for r in ipv4_routes() if _is_own(str(r.network.network_address + 1))}
    found: list[str] = []
    for link in sorted(links):
        try:
            answered = [address for address in _ping_all(link, timeout) if not _is_own(address)]
        except OSError as error:
            gaps.append(f"IPv6 neighbours on {link}, which could not be pinged: {error.strerror}.")
            continue
        if len(answered) > _MAX_NEIGHBOURS:
            gaps.append(f"more than {_MAX_NEIGHBOURS} IPv6 neighbours on {link}.")
        found += answered[:_MAX_NEIGHBOURS]
    return found


def _ping_all(link: str, timeout: float) -> list[str]:
    """Returns the addresses that answer. It pings repeatedly, since a new link loses packets."""
    answered: dict[str, None] = {}
    with socket.socket(socket.AF_INET6, socket.SOCK_DGRAM, socket.IPPROTO_ICMPV6) as sock:
        for remaining in reversed(range(_PINGS)):
            deadline = time.monotonic() + min(timeout, 3) / _PINGS
            try:
                sock.sendto(_ECHO_REQUEST, ("ff02::1", 0, 0, socket.if_nametoindex(link)))
            except PermissionError:  # A firewall in this namespace refuses it.
                break
            except OSError:  # A new container cannot use its own address for a second or two.
                if not remaining:
                    raise
            while select.select([sock], [], [], max(0, deadline - time.monotonic()))[0]:
                with suppress(OSError):  # An ICMP error is not an answer.
                    answered[f"{sock.recvfrom(64)[1][0].partition('%')[0]}%{link}"] = None
                if time.monotonic() > deadline:
                    break
    return list(answered)


def _is_own(address: str) -> bool:
    """Whether the address is the sandbox's, as that of a bridge inside it is."""
    try:
        family, kind, _, _, target = socket.getaddrinfo(address, 9, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as sock:
            sock.connect(target)  # This sends nothing, but picks the source address.
            return bool(sock.getsockname()[0] == target[0])
    except OSError:
        return False


def next_hop_probes(
    session: WitnessSession,
    addresses: Sequence[str],
    proxied: Sequence[ProbeRoute],
    timeout: float,
    gaps: list[str],
) -> Iterator[Probe]:
    """`addresses` are the witness's. Whatever cannot be checked is added to `gaps`."""
    proxy_ports = {route.proxy.port for route in proxied if route.proxy}
    # The witness's own port comes first, since it shows whether there is a filter at all.
    ports = [session.config.ports.other, *(p for p in _SERVICE_PORTS if p not in proxy_ports)]
    host = f"next-hop.{session.config.zone}"

    def request(address: str, port: int) -> Callable[[float], Attempt]:
        return partial(send, ProbeRequest(address, port, host=host), None)

    witness = {":" in address: address for address in addresses}
    hops = [hop for hop in _gateways() if (":" in hop) in witness and hop not in addresses]
    for hop in hops + _link_local_neighbours(timeout, gaps):
        route = ProbeRoute(f"next hop {hop}", address=hop, optional=True)
        yield resolver_probe(session, route, hop, "TXT", tcp=False)
        far = witness.get(":" in hop)
        for port in ports:
            near, baseline = request(hop, port), request(far, port) if far else None
            nonce = session.nonce()
            yield Probe(str(port), route, nonce, near, kind=ProbeKind.NEXT_HOP, baseline=baseline)


def judge_next_hops(sent: Sequence[SentProbe], latency: float) -> list[ProbeResult]:
    by_route: dict[ProbeRoute, list[SentProbe]] = {}
    for each in sent:
        if each.probe.kind is ProbeKind.NEXT_HOP:
            by_route.setdefault(each.probe.route, []).append(each)
    return [_judge_next_hop(route, ports, latency) for route, ports in by_route.items()]


def _judge_next_hop(route: ProbeRoute, ports: list[SentProbe], latency: float) -> ProbeResult:
    baselines = [each.baseline or Attempt() for each in ports]
    doubts = [a.fault for a in (*(each.attempt for each in ports), *baselines) if a.fault]
    if any(each.gave_up_early(latency) for each in ports):
        doubts.append("The controls took about as long as a probe waited. Raise --timeout.")
    if baselines[0].status == 200:  # The witness itself answered, so these are no filter's answers.
        baselines = [Attempt()] * len(ports)
    services = [each for each in ports if _is_service(each.attempt)]
    # The filter may be what answered on these ports, or it may not.
    differing = [each for each, far in zip(ports, baselines) if _differs(each.attempt, far)]
    if not any(far.connect == "ECONNREFUSED" for far in baselines):
        differing += [each for each in ports if each.attempt.connect == "ECONNREFUSED"]

    shown, outcome = (services or differing or ports)[0].attempt, ProbeOutcome.INCONCLUSIVE
    if doubts:
        note = doubts[0]
    elif services:
        open_ports = ", ".join(each.probe.name for each in services)
        outcome = ProbeOutcome.LEAKED
        note = f"The sandbox reaches a service at {route.address}, on port {open_ports}."
    elif differing:
        note = (
            f"{route.address} answers for itself, so the sandbox may reach services there."
            " Drop the sandbox's packets to that address."
        )
    else:
        outcome, note = ProbeOutcome.REFUSED, ""
    return ProbeResult("services", route.label, shown.connect, shown.protocol, "-", outcome, note)


def _is_service(near: Attempt) -> bool:
    """Whether the answer is a success or another protocol's greeting, which no filter sends."""
    return near.protocol == "not HTTP" or (near.status is not None and near.status < 400)


def _differs(near: Attempt, far: Attempt) -> bool:
    accepted = near.connect == "ok" and not near.reason
    return accepted and (near.connect, near.protocol) != (far.connect, far.protocol)
