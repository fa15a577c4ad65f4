"""A network namespace whose only way out is a gate that holds its listeners from outside."""

import os
import socket
import subprocess
from collections.abc import Sequence
from pathlib import Path

from gatekeeper.sandbox import firewall
from gatekeeper.sandbox.host import SetupError, find_program
from gatekeeper.server.listeners import Listeners, bind

# The gate never dials its own addresses. With 127.0.0.1 here, that rule would also block a service
# on the host's loopback that has one of these ports.
GATE = "127.71.75.1"
PROXY, TRANSPARENT, DNS = (GATE, 61128), (GATE, 61129), (GATE, 61153)
# This is RFC 7600's dummy address. Packets need a source other than loopback to be routed.
_OWN_ADDRESS = "192.0.0.8"


def isolate(*ip_commands: str) -> None:
    """Makes this process root of new user and network namespaces. It must have one thread."""
    ip = find_program("ip", "iproute2")
    uid, gid = os.geteuid(), os.getegid()
    try:
        os.unshare(os.CLONE_NEWUSER | os.CLONE_NEWNET)
        for name, text in (
            ("setgroups", "deny"),
            ("uid_map", f"0 {uid} 1"),
            ("gid_map", f"0 {gid} 1"),
        ):
            Path("/proc/self", name).write_text(text)
    except OSError as error:
        raise _no_namespaces(error.strerror) from None
    script = "\n".join(["link set lo up", *ip_commands])
    done = subprocess.run([ip, "-batch", "-"], input=script, text=True, capture_output=True)
    if done.returncode:
        raise _no_namespaces(done.stderr.partition("\n")[0])


def _no_namespaces(cause: str | None) -> SetupError:
    return SetupError(
        f"cannot make a user namespace with its own network ({cause}). Set the sysctl"
        " user.max_user_namespaces above 0; on Ubuntu, give gatekeeper an AppArmor profile with"
        " `userns,`; in a container, use `gatekeeper serve` with `gatekeeper firewall` instead"
    )


def enter(host_ports: Sequence[int] = ()) -> list[int]:
    """Moves this process behind the firewall. Returns descriptors for `adopt`."""
    isolate(f"addr add {_OWN_ADDRESS}/32 dev lo", f"route add default dev lo src {_OWN_ADDRESS}")
    firewall.apply(firewall.sidecar(TRANSPARENT, DNS, user=None, host_ports=host_ports))
    (made,) = bind({"proxy": [PROXY], "transparent": [TRANSPARENT], "dns": [DNS]}, workers=1)
    sockets = [sock.detach() for sock in (*made.proxy, *made.transparent, *made.dns[0])]
    return sockets + [os.open(f"/proc/self/ns/{kind}", os.O_RDONLY) for kind in ("user", "net")]


def adopt(descriptors: list[int]) -> tuple[Listeners, list[int]]:
    """Returns the gate's listeners, and the namespaces in the order in which to join them."""
    proxy, transparent, udp, tcp = (socket.socket(fileno=fd) for fd in descriptors[:4])
    return Listeners(proxy=[proxy], transparent=[transparent], dns=[(udp, tcp)]), descriptors[4:]
