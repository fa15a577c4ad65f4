"""Pairs the lines of open exchanges with their final events."""

from collections.abc import Iterable, Iterator

from gatekeeper.audit.event import Event


def each_once(events: Iterable[Event]) -> Iterator[Event]:
    """Yield the final events, and then the last line of each exchange that has no final event.

    Such an exchange is still open, or its gate was killed. An exchange's lines must come in the
    order in which they were written.
    """
    unfinished: dict[str | None, Event] = {}
    for event in events:
        if event.count:
            if unfinished:
                unfinished.pop(event.id, None)
            yield event
        elif event.protocol != "log":  # A line about the log itself is no exchange.
            unfinished[event.id] = event
    yield from unfinished.values()
