"""The TLS of one `stream.Stream`.

It is pumped through memory buffers rather than by the event loop's own transport, so that pausing
acts on the socket, half-close works, and no buffered byte is lost when a peer closes.
"""

import asyncio
import ssl
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto

RECORD_BYTES = 16 * 1024
_SEALED_RECORD_BYTES = RECORD_BYTES + 512
# OpenSSL's buffers never shrink, so bulk data passes through them in slices.
SLICE_BYTES = 4 * RECORD_BYTES
_CLIENT_BYTES = 32 * 1024  # A client also keeps its peer's certificates. This was measured.


class TlsState(Enum):
    """What `decrypt` has found.

    OPEN ──> CLOSED or FAILED
    """

    OPEN = auto()
    CLOSED = auto()  # The peer has sent close_notify.
    FAILED = auto()


class TlsSession:
    """Is given the bytes that the transport has read, and writes to the transport itself."""

    __slots__ = (
        *("_incoming", "_largest_read", "_outgoing", "_read", "_ssl", "_transport", "_write"),
        *("error", "state"),
    )

    def __init__(
        self, transport: asyncio.Transport, context: ssl.SSLContext, server_name: str | None
    ) -> None:
        """Without a `server_name`, this end is the server."""
        self._transport = transport
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._ssl = context.wrap_bio(self._incoming, self._outgoing, not server_name, server_name)
        # SSLObject's own two methods only call these, at the cost of a Python call for each record.
        inner = self._ssl._sslobj  # type: ignore[attr-defined]
        self._read: Callable[[int], bytes] = inner.read
        self._write: Callable[[bytes | memoryview], int] = inner.write
        self.state = TlsState.OPEN
        self.error: ssl.SSLError | None = None  # It may say why the state is FAILED.
        self._largest_read = 0  # OpenSSL's buffer for input has grown to this size.

    def memory(self) -> int:
        """Estimates what it takes beyond an idle server's session."""
        return self._largest_read + (0 if self._ssl.server_side else _CLIENT_BYTES)

    def selected_alpn_protocol(self) -> str | None:
        return self._ssl.selected_alpn_protocol()

    def continue_handshake(self, data: bytes | memoryview) -> bool:
        """Returns True once the handshake is complete. Raises SSLError if it fails."""
        self._incoming.write(data)
        try:
            self._ssl.do_handshake()
        except ssl.SSLWantReadError:
            return False
        finally:
            if self._outgoing.pending:
                self._transport.write(self._outgoing.read())
        return True

    def decrypt(self, data: bytes | memoryview, congested: bool) -> bytes:
        """Returns the plain text of the records that are complete, even if `state` then changes."""
        pieces: list[bytes] = []
        if (size := len(data)) > self._largest_read:
            self._largest_read = min(size, SLICE_BYTES + _SEALED_RECORD_BYTES)
        try:
            if size <= SLICE_BYTES:
                self._incoming.write(data)
            else:
                for part in _slices(data):
                    # A slice ends within a record, and trying to read that would raise an error.
                    self._read_records(pieces, _SEALED_RECORD_BYTES)
                    self._incoming.write(part)
            self._read_records(pieces, 0)
        except ssl.SSLZeroReturnError:
            self.state = TlsState.CLOSED
            return b"".join(pieces)
        except ssl.SSLError as error:
            self.state, self.error = TlsState.FAILED, error.with_traceback(None)
            return b"".join(pieces)
        if self._outgoing.pending:
            # TLS has an answer of its own, as to a request to renegotiate. A peer that asks for
            # such answers without reading them is cut off.
            if congested:
                self.state = TlsState.FAILED
            self._transport.write(self._outgoing.read())
        return b"".join(pieces)

    def _read_records(self, pieces: list[bytes], left: int) -> None:
        """Adds to `pieces` until at most `left` bytes of input are unread."""
        incoming, read = self._incoming, self._read
        try:
            while incoming.pending > left:
                if not (piece := read(RECORD_BYTES)):
                    raise ssl.SSLZeroReturnError
                pieces.append(piece)
        except ssl.SSLWantReadError:
            pass

    def send(self, pieces: list[bytes], size: int) -> None:
        """`size` is that of all the pieces, of which only the last can be large."""
        try:
            if size <= SLICE_BYTES:
                self._write(b"".join(pieces))
                self._transport.write(self._outgoing.read())
                return
            if start := b"".join(pieces[:-1]):  # A record of its own costs less than a copy.
                self._write(start)
            records = []
            for part in _slices(pieces[-1]):
                self._write(part)
                records.append(self._outgoing.read())
            self._transport.writelines(records)
        except ssl.SSLError:
            self._transport.abort()

    def send_close_notify(self) -> None:
        with suppress(ssl.SSLError):
            self._ssl.unwrap()
        self._transport.write(self._outgoing.read())


def _slices(data: bytes | memoryview) -> list[memoryview]:
    view = memoryview(data)
    return [view[start : start + SLICE_BYTES] for start in range(0, len(data), SLICE_BYTES)]
