"""Selects the events that a reader wants."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from gatekeeper.audit.event import Event

REFUSED = ("deny", "would_deny")

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_SPAN = r"(\d+(?:\.\d+)?) *([smhdw]) *"


def moment(text: str) -> datetime:
    """Parse an age such as `90m`, or a time in ISO 8601, which without a zone is local."""
    text = text.strip()
    with suppress(ValueError, OverflowError):
        if re.fullmatch(f"(?:{_SPAN})+", text):
            seconds = sum(float(n) * _SECONDS[unit] for n, unit in re.findall(_SPAN, text))
            return datetime.now(UTC) - timedelta(seconds=seconds)
        return datetime.fromisoformat(text.upper()).astimezone(UTC)
    raise ValueError(
        f"{text!r} is neither an age, as in 90s, 1h30m or 7d, "
        "nor a time, as in 2030-01-02 or 2030-01-02T15:04Z"
    )


@dataclass(frozen=True)
class Selection:
    sandboxes: frozenset[str] = frozenset()
    since: datetime | None = None
    until: datetime | None = None
    denied: bool = False
    flagged: bool = False
    control: bool = False
    secrets: frozenset[str] = frozenset()
    labels: tuple[tuple[str, str], ...] = ()
    hosts: tuple[str, ...] = ()  # Each is a normalised name or address, or is "*.NAME".

    def of(self, events: Iterable[Event]) -> Iterable[Event]:
        return events if self == Selection() else filter(self._wants, events)

    def _wants(self, event: Event) -> bool:
        return (
            (not self.sandboxes or event.sandbox in self.sandboxes)
            and (self.since is None or event.time >= self.since)
            and (self.until is None or event.time < self.until)
            and (not self.denied or event.verdict in REFUSED)
            and (not self.flagged or event.flagged)
            and (not self.control or event.protocol == "control")
            and (not self.secrets or not self.secrets.isdisjoint(event.secrets))
            and (
                not self.labels or all(map((event.labels or {}).items().__contains__, self.labels))
            )
            and (not self.hosts or self._wants_host((event.host or "").lower().rstrip(".")))
        )

    def _wants_host(self, host: str) -> bool:
        return any(
            host.endswith(each[1:]) if each.startswith("*.") else host == each
            for each in self.hosts
        )

    def __str__(self) -> str:
        parts = [
            self.sandboxes and f"sandbox {', '.join(sorted(self.sandboxes))}",
            self.secrets and f"secret {', '.join(sorted(self.secrets))}",
            self.labels and f"label {', '.join(map('='.join, self.labels))}",
            self.hosts and f"host {', '.join(self.hosts)}",
            self.since and f"since {self.since:%Y-%m-%d %H:%M:%S %Z}",
            self.until and f"before {self.until:%Y-%m-%d %H:%M:%S %Z}",
            self.denied and "refusals",
            self.flagged and "flagged attempts",
        ]
        return "; ".join(part for part in parts if isinstance(part, str))
