"""The states of the two sides of a `stream.Stream`."""

from enum import Enum, auto


class StreamState(Enum):
    """Our own side of a connection.

    OPEN ──close──> CLOSING ──> CLOSED      CLOSING lasts until what is queued has been sent.
      │                v
      └───abort───> ABORTED                 The peer sees a reset.

    A connection that is lost, or is detached, goes from OPEN straight to CLOSED.
    """

    OPEN = auto()
    CLOSING = auto()
    ABORTED = auto()
    CLOSED = auto()


class Input(Enum):
    """The peer's side of a connection.

    OPEN ──> ENDED, TRUNCATED or FAILED
    """

    OPEN = auto()
    ENDED = auto()
    TRUNCATED = auto()  # TCP has ended, but TLS has sent no close_notify.
    FAILED = auto()  # TLS has failed, so any further bytes are ignored.
