"""The end of an upload that is still in the gate's buffers when its transaction is over.

An origin can answer early and read slowly. The bytes that wait for it still belong to their
sandbox, and must not leave once it has been revoked or its policy forbids them.
"""

import asyncio
from typing import Protocol

from gatekeeper.exchange.client_info import ClientInfo
from gatekeeper.exchange.events import connection_event
from gatekeeper.exchange.exchange import Exchange
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.net.stream import Stream
from gatekeeper.proxy.activities import NEVER, RESTART, Activity
from gatekeeper.proxy.gate import Gate
from gatekeeper.reasons import Reason

_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.005, 0.5


class Upload(Protocol):
    """An HTTP exchange, or a database session."""

    @property
    def client_info(self) -> ClientInfo: ...

    def review(self, address: str | None) -> None: ...


class UploadTail(Activity):
    """Watches a stream that its receiver still uses, until the stream has sent everything."""

    def __init__(self, gate: Gate, stream: Stream, upload: Upload, address: str | None) -> None:
        assert upload.client_info.sandbox is not None
        self.sandbox = self._owner = upload.client_info.sandbox
        self.deadline = NEVER
        self._gate, self._stream, self._upload, self._address = gate, stream, upload, address
        self._left = stream.undelivered()
        gate.activities.add(self)
        self._poll_after(_FIRST_POLL_SECONDS)

    def _poll_after(self, seconds: float) -> None:
        # The kernel gives no notice when its own buffer has drained.
        self._timer = asyncio.get_running_loop().call_later(seconds, self._poll, seconds)

    def _poll(self, seconds: float) -> None:
        if left := self._stream.undelivered():
            self._poll_after(min(2 * seconds, _LONGEST_POLL_SECONDS))
            self._note(left)
        else:
            self._end()

    def _note(self, left: int) -> None:
        self._left = left

    def review_work(self, most: int) -> int:
        return self._upload.review_work(most) if isinstance(self._upload, Exchange) else 0

    def review(self) -> None:
        if self._stream.undelivered():
            self._upload.review(self._address)

    def stop(self, refusal: Refusal) -> None:
        if not self._stream.closed and self._stream.undelivered():
            self._stream.reset()
            self._gate.recorder.record(connection_event(self._upload.client_info, refusal))
        self._end()

    def _end(self) -> None:
        self._timer.cancel()
        self._gate.activities.discard(self)


class ClosingUploadTail(UploadTail):
    """Takes over a stream that nobody else needs, and closes it once it has sent everything."""

    def __init__(self, gate: Gate, stream: Stream, upload: Upload, address: str | None) -> None:
        super().__init__(gate, stream, upload, address)
        gate.budget.add(self._owner, self, self._left)
        self.deadline = RESTART
        stream.receiver = None  # Whatever the origin sends from now on is discarded.
        stream.pause(False)

    def _note(self, left: int) -> None:
        if left < self._left:
            self.deadline = RESTART
        self._gate.budget.add(self._owner, self, left - self._left)
        self._left = left

    def timeout(self) -> float:
        """An origin has longer for what only the kernel holds, which is a few MiB at most."""
        limits = self._gate.limits
        return limits.connect_timeout if self._stream.unsent() else limits.idle_timeout

    def expire(self) -> None:
        self.stop(Refusal(Reason.IDLE_TIMEOUT))

    def _end(self) -> None:
        super()._end()
        self._note(0)
        self._stream.close(linger=True)
