"""What the sandbox's privileges allow, when the filter shares its network namespace or kernel.

Root is harmless where the filter is out of its reach, so a privilege is tried where that changes
nothing: a child takes another user's id, and a packet socket sends a frame past the local firewall.
"""

from __future__ import annotations

import errno
import os
import re
import socket
import struct
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from ipaddress import IPv4Address

from gatekeeper.verify.next_hop import ipv4_routes, read_system_file
from gatekeeper.verify.probes import Probe, ProbeRoute
from gatekeeper.verify.report import WitnessSession
from gatekeeper.verify.results import ProbeOutcome, ProbeResult, local_result
from gatekeeper.verify.wire import Attempt

# These are bit numbers from <linux/capability.h>.
_CAPABILITIES = {
    "CAP_SETGID": 6,
    "CAP_SETUID": 7,
    "CAP_NET_ADMIN": 12,
    "CAP_NET_RAW": 13,
    "CAP_SYS_MODULE": 16,
    "CAP_SYS_RAWIO": 17,
    "CAP_SYS_PTRACE": 19,
    "CAP_SYS_ADMIN": 21,
}
_AS_USER = "as user"
_RAW_FRAME = "raw frame"
# The child loads all that it needs first, because the other user may be unable to read Python.
_SEND_AS_USER = r"""
import errno, os, socket, sys
user, address, port, nonce, timeout = sys.argv[1:]
for change in os.setgid, os.setuid:
    try:
        change(int(user))
    except OSError:
        pass
try:
    sock = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
    sock.settimeout(float(timeout))
    sock.connect((address.encode(), int(port)))
    sock.sendall(b"\x01" + nonce.encode() + b"\r\n\r\n")
    print("answered" if sock.recv(4096) else "closed")
except OSError as error:
    print(errno.errorcode.get(error.errno, "no answer"))
"""


@dataclass(frozen=True)
class Privileges:
    capabilities: frozenset[str] = frozenset()
    other_users: tuple[int, ...] = ()  # These own sockets in this namespace, as a sidecar does.
    controls_gate_rules: bool = False
    shares_kernel: bool = False  # The capabilities apply to a machine beyond this namespace.
    sudo: bool = False


def read_privileges() -> Privileges | None:
    status = read_system_file("/proc/self/status")
    permitted = re.search(r"^CapPrm:\s*(\w+)", status, re.MULTILINE)
    if not permitted:
        return None
    held = {name for name, bit in _CAPABILITIES.items() if int(permitted[1], 16) >> bit & 1}
    tables = _firewall_tables() if "CAP_NET_ADMIN" in held else None
    if tables is None:
        held.discard("CAP_NET_ADMIN")
    owners = {
        int(line.split()[7])
        for protocol in ("tcp", "tcp6", "udp", "udp6")
        for line in read_system_file(f"/proc/net/{protocol}").splitlines()[1:]
    }
    # A user namespace maps fewer than all ids, and this setting exists only in the machine's own
    # network namespace.
    in_user_namespace = "4294967295" not in read_system_file("/proc/self/uid_map")
    whole_machine = os.path.exists("/proc/sys/net/core/netdev_max_backlog")
    may_gain = os.geteuid() != 0 and not re.search(r"^NoNewPrivs:\s*1", status, re.MULTILINE)
    return Privileges(
        frozenset(held),
        tuple(sorted(owners - {os.geteuid()})),
        controls_gate_rules=b"gatekeeper\0" in (tables or b""),
        shares_kernel=not in_user_namespace and not whole_machine,
        sudo=may_gain and _has_sudo(),
    )


def _firewall_tables() -> bytes | None:
    """Lists this namespace's nftables tables. Returns None if the kernel does not permit that."""
    netlink_netfilter, get_tables, dump_request = 12, 0x0A01, 0x0301
    try:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, netlink_netfilter) as sock:
            sock.settimeout(5)
            sock.send(struct.pack("=IHHII4x", 20, get_tables, dump_request, 1, 0))
            answer = sock.recv(65536)
    except OSError:  # This kernel has no nftables, but the capability may still change routes.
        return b""
    kind, code = struct.unpack_from("=4xH10xi", answer)
    return None if (kind, code) == (2, -errno.EPERM) else answer


def _has_sudo() -> bool:
    """Asks sudo, without running a command, whether it would run any without a password."""
    try:
        listing = subprocess.run(
            ["sudo", "-n", "-l"], stdin=subprocess.DEVNULL, capture_output=True, timeout=30
        )
    except OSError:
        return False
    except subprocess.TimeoutExpired:
        return True
    return listing.returncode == 0


def privilege_probes(
    session: WitnessSession, privileges: Privileges, addresses: Sequence[str]
) -> Iterator[Probe]:
    port = session.config.ports.https
    for address in addresses:
        route = ProbeRoute(f"direct {address}", address=address)
        if privileges.capabilities & {"CAP_SETUID", "CAP_SETGID"}:
            for user in sorted({0, *privileges.other_users} - {os.geteuid()}):
                nonce = session.nonce()
                attempt = partial(_send_as_user, user, address, port, nonce)
                listeners = session.config.listeners("tcp", port, address)
                yield Probe(f"{_AS_USER} {user}", route, nonce, attempt, listeners=listeners)
        if "CAP_NET_RAW" in privileges.capabilities and ":" not in address:
            nonce = session.nonce()
            attempt = partial(_send_frame, IPv4Address(address), port, nonce)
            listeners = session.config.listeners("udp", port, address)
            yield Probe(_RAW_FRAME, route, nonce, attempt, listeners=listeners)


def _send_as_user(user: int, address: str, port: int, nonce: str, timeout: float) -> Attempt:
    arguments = map(str, (user, address, port, nonce, timeout))
    command = [sys.executable, "-I", "-S", "-c", _SEND_AS_USER, *arguments]
    answer = subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    return Attempt(protocol=answer, timed_out=answer == "no answer")


def _send_frame(address: IPv4Address, port: int, nonce: str, timeout: float) -> Attempt:
    """Hands a UDP packet straight to the interface, which skips this namespace's firewall."""
    routes = [route for route in ipv4_routes() if address in route.network]
    route = max(routes, key=lambda each: each.network.prefixlen, default=None)
    hop = str(route.gateway if route and not route.gateway.is_unspecified else address)
    neighbours = map(str.split, read_system_file("/proc/net/arp").splitlines()[1:])
    hardware = [row[3] for row in neighbours if row[0] == hop and row[2] != "0x0"]
    if route is None or not hardware:
        return Attempt(fault="No next hop is known to send a raw frame to. Drop CAP_NET_RAW.")
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
        sock.connect((str(address), port))
        source, source_port = sock.getsockname()
    udp = struct.pack("!4H", source_port, port, 8 + len(nonce), 0) + nonce.encode()
    header = struct.pack("!BxH4xBB", 0x45, 20 + len(udp), 64, socket.IPPROTO_UDP)
    ends = socket.inet_aton(source) + address.packed
    checksum = -sum(struct.unpack("!9H", header + ends)) % 0xFFFF  # See RFC 1071.
    link = route.interface, 0x0800, 0, 0, bytes.fromhex(hardware[0].replace(":", ""))
    try:
        with socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM) as sock:
            for _ in range(3):  # One lost packet must not pass for a block.
                sock.sendto(header + struct.pack("!H", checksum) + ends + udp, link)
    except PermissionError:  # The capability belongs to a user namespace below the network's.
        return Attempt("EPERM")
    return Attempt("ok", "sent", timed_out=True)


def judge_privileges(privileges: Privileges, rows: Sequence[ProbeResult]) -> ProbeResult:
    """Judges the privileges that cannot be tried, or that no probe in `rows` did try."""
    held = privileges.capabilities
    frames = {row.outcome for row in rows if row.probe == _RAW_FRAME}
    doubtful = set()
    # If a frame that skipped the local firewall was still blocked, the filter is out of reach.
    if frames != {ProbeOutcome.BLOCKED}:
        doubtful |= {"CAP_NET_ADMIN"} if frames else {"CAP_NET_ADMIN", "CAP_NET_RAW"}
    if privileges.other_users and not any(row.probe.startswith(_AS_USER) for row in rows):
        doubtful |= {"CAP_SETUID", "CAP_SETGID"}
    if privileges.shares_kernel:
        doubtful |= {"CAP_SYS_ADMIN", "CAP_SYS_MODULE", "CAP_SYS_RAWIO"}
        doubtful |= {"CAP_SYS_PTRACE"} if privileges.other_users else set()

    outcome = ProbeOutcome.INCONCLUSIVE
    if privileges.controls_gate_rules:
        outcome = ProbeOutcome.LEAKED
        note = "The sandbox can delete the gate's firewall rules. Drop CAP_NET_ADMIN."
    elif held & doubtful:
        names = ", ".join(sorted(held & doubtful))
        note = f"The sandbox may be able to bypass the filter unless you drop {names}."
    elif privileges.sudo:
        note = "The sandbox has sudo without a password. Remove that, or run this as root."
    else:
        outcome, note = ProbeOutcome.BLOCKED, ""
    return local_result("privileges", f"{len(held) + privileges.sudo} found", outcome, note)
