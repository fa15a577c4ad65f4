"""What one kind of discovery is given, and what it adds to a policy."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gatekeeper.policy import Policy
from gatekeeper.sandbox.earlier_runs import WritablePaths
from gatekeeper.server.settings import Settings

# These are for a host that the user has named. They leave out loopback and link-local addresses.
PRIVATE_RANGES = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7"]

type Sections = dict[str, Any]  # This is a policy as plain data.


@dataclass(frozen=True)
class Search:
    """Where discovery looks, and what for."""

    settings: Settings
    writable: WritablePaths
    folder: Path
    push: bool = False
    for_file: bool = False  # What is found will be saved, and used by other processes.


@dataclass(frozen=True)
class ProfileFinding:
    sections: Sections = field(default_factory=dict)
    description: str = ""  # It completes the sentence "It allows ...".
    notes: list[str] = field(default_factory=list)
    narrow: Callable[[Policy], Policy] | None = None  # Each policy of the run passes through it.
