"""What the API asks of the workers, whether they are in this process or beyond a channel."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Protocol

from gatekeeper.audit.event import Event

MAX_CONNECTIONS = 1000

# It takes events, and the number of further ones that were dropped on the way.
type EventSink = Callable[[list[Event], int], None]


@dataclass(frozen=True)
class ListConnections:
    """The answer is an event for each open exchange and relay, of sandboxes with these labels."""

    labels: dict[str, str]


@dataclass(frozen=True)
class RecordEvent:
    event: Event


class Workers(Protocol):
    def tell_all(self, order: object) -> Awaitable[list[Any]]:
        """Returns each worker's answer, or None for one that has died."""

    def record(self, event: Event) -> Awaitable[object]:
        """Has one worker write it to the audit log."""

    def send_events_to(self, sink: EventSink | None) -> Awaitable[object]:
        """With None, the workers stop passing events on, and so spend nothing on them."""
