"""What a gate did before the page was opened."""

import os
import stat
import threading
import time
from collections import deque
from contextlib import suppress
from typing import Any

import msgspec

from gatekeeper.audit.event import Event
from gatekeeper.limits import KIB
from gatekeeper.live_client import LiveError, LiveGate

MAX_EVENTS = 500
_TAIL_BYTES = 256 * KIB
_RETRY_SECONDS = 2


def log_tail(path: str) -> list[Any]:
    """Returns the last events in a local gate's log, or none if it cannot be read."""
    events = deque[Event](maxlen=MAX_EVENTS)
    with suppress(OSError):
        # Reading a pipe would take its lines from their real reader.
        if stat.S_ISREG((found := os.stat(path)).st_mode):
            with open(path, "rb") as file:
                file.seek(max(0, found.st_size - _TAIL_BYTES))
                for line in file.read(_TAIL_BYTES).splitlines():
                    with suppress(ValueError):  # The first and the last line may be cut.
                        events.append(msgspec.json.decode(line, type=Event))
    return list(msgspec.to_builtins(list(events)))


class GatewayHistory:
    """A gateway's log is on another machine, so this keeps its events from the console's start."""

    def __init__(self, gate: LiveGate) -> None:
        self._events = deque[Any](maxlen=MAX_EVENTS)
        threading.Thread(target=self._follow, args=(gate,), daemon=True).start()

    def events(self) -> list[Any]:
        return list(self._events)

    def _follow(self, gate: LiveGate) -> None:
        while True:
            with suppress(LiveError):
                # It is passive, or requests would wait for a person although no page is open.
                for message in gate.stream(passive=True):
                    self._events.extend(message.get("events", ()))
            time.sleep(_RETRY_SECONDS)
