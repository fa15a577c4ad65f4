"""Records the nonces that arrive. Only the key's holder can open a session, which bounds it."""

from __future__ import annotations

import secrets
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from gatekeeper.verify.report import WitnessReport
from gatekeeper.verify.witness_config import NONCE, Arrival, WitnessConfig

_SESSIONS = 256
# Each listener is a transport and a field of Ports.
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
    """The listener on which some bytes arrived, and their sender."""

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
        self._sessions: dict[str, _SessionRecord] = {}
        self._reached: set[tuple[str, str, int]] = set()
        self._asked = self._delegated = False

    def open(self, session: str) -> None:
        with self._lock:
            self._sessions.setdefault(session, _SessionRecord(secrets.token_hex(8)))
            if len(self._sessions) > _SESSIONS:
                del self._sessions[next(iter(self._sessions))]

    def record(self, data: bytes, channel: str, source: ArrivalSource, decoy: bool = False) -> bool:
        """Notes each nonce in `data`, and says whether there was one."""
        found = False
        for match in NONCE.finditer(data):
            nonce = match[0].decode().lower()
            arrival = Arrival(
                nonce, channel, source.listener, source.family, source.server_name, decoy
            )
            with self._lock:
                session = self._sessions.get(match[1].decode().lower())
                if session is None:
                    continue
                found = True
                self._reached.add((source.transport, source.listener, source.family))
                if arrival in session.arrivals:
                    continue
                session.arrivals.add(arrival)
            with suppress(OSError):  # A closed log must not stop the recording.
                self._on_arrival(arrival, source.peer)
        return found

    def note_query(self, recursion_desired: bool) -> None:
        with self._lock:
            self._asked = True
            self._delegated |= not recursion_desired

    def note_gap(self) -> None:
        """Notes that a connection was closed unread. It may have been any session's probe."""
        with self._lock:
            for session in self._sessions.values():
                session.gap = "The witness was too busy to read every connection."

    def report(self, session: str) -> WitnessReport:
        ports = self._config.ports._asdict()
        families = sorted({6 if ":" in address else 4 for address in self._config.addresses})
        with self._lock:
            found = self._sessions.get(session) or _SessionRecord("")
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
