"""Merges the streams of all gates for one open page, as a browser opens few connections.

The queue between them is short. So a page that reads slowly makes the console read slowly, and each
gate then sums its events, as it does for any slow reader.
"""

import threading
import time
from collections.abc import Generator
from contextlib import suppress
from queue import Empty, Full, Queue
from typing import Any

from gatekeeper.live_client import LiveError, LiveGate
from gatekeeper.webconsole.gates import Gates
from gatekeeper.webconsole.history import GatewayHistory, log_tail

_QUEUED_MESSAGES = 8
_LOOK_SECONDS = 0.5

type Message = dict[str, Any]


class PageStream:
    """A message is a gate's own with its name as `gate`, or has `about`, `history` or `lost`."""

    def __init__(self, gates: Gates, history: GatewayHistory | None) -> None:
        self._gates, self._history = gates, history
        self._queue = Queue[Message](_QUEUED_MESSAGES)
        self._followers: dict[str, threading.Thread] = {}
        self._closed = False

    def messages(self) -> Generator[Message]:
        try:
            while True:
                yield self._follow_new_gates()  # Writing this also shows when the page has gone.
                deadline = time.monotonic() + _LOOK_SECONDS
                with suppress(Empty):
                    while (left := deadline - time.monotonic()) > 0:
                        yield self._queue.get(timeout=left)
        finally:
            self._closed = True

    def _follow_new_gates(self) -> Message:
        try:
            gates = self._gates.find()
        except LiveError as error:
            return {"problem": str(error)}
        self._followers = {name: t for name, t in self._followers.items() if t.is_alive()}
        for gate in gates:
            if gate.name not in self._followers:
                thread = threading.Thread(target=self._follow, args=(gate,), daemon=True)
                self._followers[gate.name] = thread
                thread.start()
        return {}

    def _follow(self, gate: LiveGate) -> None:
        cause = "it has stopped"
        try:
            about = gate.call("GET", "/v1/gate")
            for number, message in enumerate(gate.stream()):
                # The history is read once the stream is open, so that no event falls between them.
                first = {} if number else {"about": about, "history": self._earlier(about)}
                if not self._put({**message, **first, "gate": gate.name}):
                    return
        except LiveError as error:
            cause = str(error)
        self._put({"gate": gate.name, "lost": cause})
        time.sleep(2 * _LOOK_SECONDS)

    def _earlier(self, about: Message) -> list[Any]:
        if self._history:
            return self._history.events()
        return log_tail(about["audit_log"]) if about["audit_log"] else []

    def _put(self, message: Message) -> bool:
        """Returns whether the page is still there."""
        while not self._closed:
            with suppress(Full):
                self._queue.put(message, timeout=_LOOK_SECONDS)
                return True
        return False
