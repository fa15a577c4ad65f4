"""What a gateway settles before it forks, so that all its processes have the same."""

from dataclasses import dataclass, field
from socket import gethostname

from gatekeeper.control.deltas import ReplicaState
from gatekeeper.control.meters import QuotaTable
from gatekeeper.net.tls import OwnCertificate
from gatekeeper.server.settings import Address, GatewaySettings, Settings
from gatekeeper.server.worker import Keys


@dataclass(frozen=True)
class GatewayContext:
    settings: Settings
    gateway: GatewaySettings
    keys: Keys = field(repr=False)
    store_key: bytes = field(repr=False)
    # The supervisor keeps this current. A child has it as it was at the fork.
    state: ReplicaState
    quota_table: QuotaTable
    listeners: list[Address]
    # Sandboxes reach the plain and the TLS proxy port at these addresses.
    plain: Address | None
    tls: Address | None
    certificate: OwnCertificate | None

    @property
    def replica_name(self) -> str:
        """The port tells apart the replicas of one machine."""
        return f"{gethostname()}:{self.listeners[0][1]}"
