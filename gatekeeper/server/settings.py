"""How a gate is set up, apart from its policy."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from gatekeeper.audit.privacy import PathFilter
from gatekeeper.identity import Network
from gatekeeper.limits import Limits
from gatekeeper.net.parent import Parent

Address = tuple[str, int]
Engine = Literal["express", "mitmproxy"]


class StartError(Exception):
    """The gate cannot start as asked. The text says why."""


@dataclass(frozen=True)
class Settings:
    state: Path
    resolver: Address | None = None
    upstream_ca: Path | None = None
    parent: Parent | None = None
    audit_log: Path | None = None
    engine: Engine = "express"
    observe: bool = False
    ask: bool = False
    approval_webhook: str | None = field(default=None, repr=False)
    clients: tuple[Network, ...] = ()
    balancers: tuple[Network, ...] = ()  # These must send a PROXY header, and nobody else may.
    limits: Limits = field(default_factory=Limits)
    omit_paths: PathFilter | None = None
    otlp: str | None = field(default=None, repr=False)  # This is the collector's URL for logs.
    host_ports: tuple[int, ...] = ()  # These ports of 127.0.0.1 are dialled without the parent.
    project: str = ""  # This is the working folder of a `run`.
    addons: tuple[str, ...] = ()
    addon_options: tuple[str, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class GatewaySettings:
    policies: Path
    token: str = field(default="", repr=False)
    previous_token: str = field(default="", repr=False)  # It is also accepted, during a rotation.
    ceiling: Path | None = None
    store: str | None = field(default=None, repr=False)
    store_grace: float = 30
    advertise: str | None = None
    advertise_tls: str | None = None
    tls_files: tuple[Path, Path] | None = None  # These are the certificate and its key.
    control_tls: bool = False
    protect: tuple[Address, ...] = ()
    command_sources: bool = False
