"""How much one sandbox may use, and how much it has."""

from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class Rate:
    """Allows up to `amount` at once, and refills evenly over `seconds`."""

    amount: int
    seconds: float


@dataclass(frozen=True)
class Quota:
    connections: int | None = None
    requests: Rate | None = None
    bytes_sent: Rate | None = None


class Exceeded(Exception):
    def __init__(self, what: str, retry_seconds: float) -> None:
        self.what = what
        self.retry_seconds = retry_seconds


class Meter(Protocol):
    """Counts for one sandbox. A call that would pass a limit raises Exceeded instead."""

    def connect(self) -> None: ...

    def disconnect(self) -> None: ...

    def request(self) -> None: ...

    def send(self, size: int, announced: int = 0) -> None:
        """Count `size` bytes. Refuse now, not half-way, if `announced` more would not fit."""
