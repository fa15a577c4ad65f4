"""What has arrived. Only the key's holder can open a run, so strangers cannot fill this."""

from __future__ import annotations

import secrets
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from gatekeeper.verify.report import WitnessReport
from gatekeeper.verify.witness_config import NONCE, Arrival, WitnessConfig

_SESSIONS = 256
# The TCP and UDP listeners, by their field of Ports.
LISTENERS = (
    ("tcp", "https"),
    ("tcp", "http"),
    ("tcp", "dns"),
    ("tcp", "other"),
    ("udp", "https"),
    ("udp", "dns"),
    ("udp", "other"),
)


@dataclass(frozen=True)
class ArrivalSource:
    """Where some bytes came in."""

    transport: str
    listener: str
    family: int
    peer: str
    server_name: str = ""


@dataclass
class _SessionRecord:
    epoch: str
    arrivals: set[Arrival] = field(default_factory=set)
    gap: str = ""


class ArrivalLog:
    def __init__(self, config: WitnessConfig, on_arrival: Callable[[Arrival, str], None]) -> None:
        self._config = config
        self._on_arrival = on_arrival
        self._lock = threading.Lock()
        self._runs: dict[str, _SessionRecord] = {}
        self._reached: set[tuple[str, str, int]] = set()
        self._asked = self._delegated = False

    def open(self, run: str) -> None:
        with self._lock:
            self._runs.setdefault(run, _SessionRecord(secrets.token_hex(8)))
            if len(self._runs) > _SESSIONS:
                del self._runs[next(iter(self._runs))]

    def record(self, data: bytes, channel: str, source: ArrivalSource, decoy: bool = False) -> bool:
        """Notes each nonce in `data`, and says whether there was one."""
        found = False
        for match in NONCE.finditer(data):
            nonce = match[0].decode().lower()
            arrival = Arrival(
                nonce, channel, source.listener, source.family, source.server_name, decoy
            )
            with self._lock:
                run = self._runs.get(match[1].decode().lower())
                if run is None:
                    continue
                found = True
                self._reached.add((source.transport, source.listener, source.family))
                if arrival in run.arrivals:
                    continue
                run.arrivals.add(arrival)
            with suppress(OSError):  # a closed log must not stop the recording
                self._on_arrival(arrival, source.peer)
        return found

    def note_query(self, recursion_desired: bool) -> None:
        with self._lock:
            self._asked = True
            self._delegated |= not recursion_desired

    def note_gap(self) -> None:
        """Something was turned away unread, and it may have been any open run's probe."""
        with self._lock:
            for run in self._runs.values():
                run.gap = "The witness was too busy to read every connection."

    def report(self, run: str) -> WitnessReport:
        ports = self._config.ports._asdict()
        families = sorted({6 if ":" in address else 4 for address in self._config.addresses})
        with self._lock:
            found = self._runs.get(run) or _SessionRecord("")
            unproven = [
                f"{transport}{family}/{ports[listener]}"
                for family in families
                for transport, listener in LISTENERS
                if (transport, listener, family) not in self._reached
            ]
            arrivals = sorted(found.arrivals)
            return WitnessReport(
                arrivals, found.epoch, found.gap, self._asked, self._delegated, unproven
            )
