"""A request body that is kept back until its verdict."""

from enum import Enum, auto
from io import BytesIO

from gatekeeper.exchange.refusal import Refusal
from gatekeeper.exchange.request import RequestVerdict


class Progress(Enum):
    NEEDS_MORE = auto()
    ALLOWED = auto()  # The start of the body has settled the verdict, so the rest can stream.
    COMPLETE = auto()  # All of the body is here, and is yet to be judged.


class HeldBody:
    __slots__ = ("_verdict", "data", "refusal")

    def __init__(self, verdict: RequestVerdict) -> None:
        self._verdict = verdict
        self.data = BytesIO()  # Unlike a bytearray, it turns into bytes without a copy.
        # git reads a refusal only once it has sent its whole pack. Until then the refusal waits
        # here, and the pack is discarded.
        self.refusal: Refusal | None = None

    def add(self, data: bytes, last: bool) -> Progress:
        if self.refusal is None:
            try:
                allowed = self._verdict.judge_body_start(data, last)
            except Refusal as refusal:
                if refusal.status != 200:  # Only a report in git's own protocol has this status.
                    raise
                self.refusal = refusal
            else:
                allowed = allowed or self._outgrows_limit(len(data))
                self.data.write(data)
                if allowed:
                    return Progress.ALLOWED
                return Progress.COMPLETE if last else Progress.NEEDS_MORE
        if last:
            raise self.refusal
        return Progress.NEEDS_MORE

    def _outgrows_limit(self, more: int) -> bool:
        """Raises a Refusal instead of returning True, if the verdict needs all of the body."""
        try:
            self._verdict.check_body_size(self.data.tell() + more)
        except Refusal:
            if self._verdict.may_stop_holding:
                return True
            raise
        return False
