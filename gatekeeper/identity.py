"""Who a client is: a sandbox, with its policy and its placeholders."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network, ip_address
from typing import Any, Protocol

from gatekeeper.broker.placeholders import Keyring
from gatekeeper.policy import Policy
from gatekeeper.policy.asking import approvable
from gatekeeper.policy.cache_budget import CacheShare
from gatekeeper.quota import Meter

LOCAL = "local"

Network = IPv4Network | IPv6Network


class SandboxIdentity:
    def __init__(
        self,
        name: str,
        policy: Policy,
        key: bytes,
        labels: dict[str, str] | None = None,
        uid: str | None = None,
        project: str = "",
    ) -> None:
        self.name = name
        # Placeholders derive from this. A gateway's names are reused; its uids never are.
        self.uid = uid or name
        self.labels = labels
        self.policy_name: str | None = None  # Only a gateway's policies have names.
        self.meter: Meter | None = None
        # The control API handed these over for this sandbox alone. The key is the secret's name.
        self.values: Mapping[str, bytes] = {}
        self.suspended = False
        self.asks_all = False  # It is set by --ask.
        # Every `run` has the same uid, so its sealed values are bound to its folder as well.
        self._key, self._project = key, project
        self.adopt(policy)

    @property
    def approvable(self) -> Policy | None:
        """Returns the policy of all that a person could let through, if anybody is ever asked."""
        return approvable(self.policy, self.asks_all)

    def adopt(self, policy: Policy) -> None:
        self.keyring = Keyring(self._key, self.uid, policy.secrets.values(), self._project)
        self.policy = policy
        # `exchange.caches` keeps these here, so that the secrets in them go with the policy.
        self.fetched: dict[Any, Any] = {}
        self.fetched_share = CacheShare(self.fetched.clear)
        self.matchers: dict[tuple[bytes, ...], Any] = {}
        self.matchers_share = CacheShare(self.matchers.clear)


class Directory(Protocol):
    """Identifies the clients of one listener."""

    @property
    def has_tokens(self) -> bool: ...

    def by_address(self, client_ip: str) -> SandboxIdentity | None: ...

    def by_token(self, user: str, password: str) -> SandboxIdentity | None: ...


@dataclass(frozen=True)
class OneSandbox:
    """Takes the clients in `networks` for the one sandbox. None admits all, as on loopback."""

    sandbox: SandboxIdentity
    networks: Sequence[Network] | None = None
    has_tokens = False

    def by_address(self, client_ip: str) -> SandboxIdentity | None:
        if self.networks is None:
            return self.sandbox
        address = ip_address(client_ip)
        if address.version == 6 and address.ipv4_mapped:
            address = address.ipv4_mapped
        return self.sandbox if any(address in network for network in self.networks) else None

    def by_token(self, user: str, password: str) -> SandboxIdentity | None:
        return None
