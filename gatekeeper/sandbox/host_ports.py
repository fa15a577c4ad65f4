"""Ports of the host's loopback that the sandbox reaches as its own `localhost`.

The firewall sends them to the gate, which judges, relays and logs them as any `tcp://` rule's.
"""

from collections.abc import Collection, Sequence

from gatekeeper.net.listener_marks import is_marked
from gatekeeper.policy import Policy, loads
from gatekeeper.sandbox import network
from gatekeeper.sandbox.host import SetupError

_LOOPBACK = "127.0.0.1"
_GATES_OWN = {53, *(port for _, port in (network.PROXY, network.TRANSPARENT, network.DNS))}


def rules(ports: Sequence[int]) -> list[Policy]:
    return [
        loads(f"allow: ['tcp://{_LOOPBACK}:{port}']", "--host-port")
        for port in dict.fromkeys(ports)
        if port not in _GATES_OWN
    ]


def reached_ports(policy: Policy, asked: Sequence[int], published: dict[int, int]) -> list[int]:
    """Returns the ports that were asked for, and each single one that a tcp:// rule names."""
    taken: Collection[int] = {*_GATES_OWN, *published, *published.values()}
    for port in asked:
        if port in taken:
            whose = "the gate's own" if port in _GATES_OWN else "published from the sandbox"
            raise SetupError(f"cannot reach the host's port {port}: that port is {whose}")
        if is_marked(_LOOPBACK, port):
            raise SetupError(
                f"cannot reach the host's port {port}: another gatekeeper process listens there"
            )
    targets = (rule.target for rule in policy.allow)
    named = {
        low
        for scheme, host, ports in targets
        if scheme == "tcp" and host.name == _LOOPBACK
        for low, high in ports
        if low == high
    }
    return sorted(port for port in named if port not in taken)
