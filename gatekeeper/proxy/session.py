"""What an inspected connection from the sandbox does between requests, in any HTTP version."""

from collections.abc import Callable

from gatekeeper.exchange.client_info import ClientInfo
from gatekeeper.exchange.connection import review_session
from gatekeeper.exchange.events import connection_event
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.net.stream import Stream
from gatekeeper.proxy.activities import RESTART, Activity
from gatekeeper.proxy.gate import Gate


class Session(Activity):
    __slots__ = ("client_info", "gate", "stream")

    is_session = True

    def __init__(self, gate: Gate, stream: Stream, client_info: ClientInfo) -> None:
        self.gate = gate
        self.stream = stream
        self.client_info = client_info
        self.sandbox = client_info.sandbox
        self.deadline = RESTART
        gate.activities.add(self)

    @property
    def busy(self) -> bool:
        """Says whether a transaction is under way. That is an activity of its own."""
        raise NotImplementedError

    def timeout(self) -> float:
        return self.gate.limits.idle_timeout

    def call_soon(self, step: Callable[[], None]) -> None:
        """Takes the step in a later turn of the loop, unless the session has ended by then."""

        def take() -> None:
            try:
                if self in self.gate.activities:
                    step()
            except Exception as error:
                self.crashed(error)

        self.stream.account.run_soon(take)

    def record(self, refusal: Refusal, head: bytes = b"") -> None:
        """Logs a refusal that belongs to no transaction."""
        self.gate.recorder.record(connection_event(self.client_info, refusal, head=head))

    def unregister(self) -> None:
        self.gate.activities.discard(self)

    def close(self, *, linger: bool = False, complete: bool = True) -> None:
        self.unregister()
        self.stream.close(linger=linger, close_notify=complete)

    def review(self) -> None:
        if not self.busy:
            review_session(self.client_info, self.gate.observe)

    def drain(self) -> None:
        if not self.busy:
            self.close()
