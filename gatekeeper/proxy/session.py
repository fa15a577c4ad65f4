"""What an inspected connection from the sandbox does between requests, in any HTTP version."""

import asyncio
from collections.abc import Callable

from gatekeeper.exchange.client_info import ClientInfo, Scheme
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.net.stream import Stream
from gatekeeper.proxy.gate import MOVED, Activity, Gate


class Session(Activity):
    __slots__ = ("client_info", "gate", "stream")

    def __init__(self, gate: Gate, stream: Stream, client_info: ClientInfo) -> None:
        self.gate = gate
        self.stream = stream
        self.client_info = client_info
        self.sandbox = client_info.sandbox
        self.deadline = MOVED
        gate.activities.add(self)

    @property
    def busy(self) -> bool:
        """Whether a trip is under way. A trip answers for itself to the gate."""
        raise NotImplementedError

    def patience(self) -> float:
        return self.gate.limits.idle_timeout

    def later(self, step: Callable[[], None]) -> None:
        """Takes the step in the loop's next turn, if the connection is still ours."""

        def take() -> None:
            try:
                if self in self.gate.activities:
                    step()
            except Exception as error:
                self.crashed(error)

        asyncio.get_running_loop().call_soon(take)

    def record(self, refusal: Refusal, head: bytes = b"") -> None:
        """Logs a refusal that no trip will."""
        self.gate.recorder.record(self.client_info.event(refusal, head=head))

    def forget(self) -> None:
        self.gate.activities.discard(self)

    def close(self, *, linger: bool = False, whole: bool = True) -> None:
        self.forget()
        self.stream.close(linger=linger, whole=whole)

    def review(self) -> None:
        client_info, sandbox = self.client_info, self.sandbox
        if (
            sandbox
            and client_info.host
            and client_info.port
            and not (self.busy or self.gate.observe)
        ):
            scheme: Scheme = "https" if client_info.protocol == "https" else "http"
            decision = sandbox.policy.site(scheme, client_info.host, client_info.port).decision
            if not decision.allowed:
                raise Refusal.of(decision)

    def drain(self) -> None:
        if not self.busy:
            self.close()
