"""A TCP connection, with or without TLS, whose receiver can be swapped."""

import asyncio
import socket
import ssl
from collections.abc import Callable
from typing import Protocol, cast

from gatekeeper.net.shares import Account
from gatekeeper.net.sockets import reset_on_close, unsent_in_kernel
from gatekeeper.net.stream_state import Input, StreamState
from gatekeeper.net.stream_turns import InputInTurns
from gatekeeper.net.tls_session import RECORD_BYTES, SLICE_BYTES, TlsSession, TlsState

_HIGH_WATER = 128 * 1024
_LINGER_SECONDS = 2.0
_IDLE_BYTES = 24 * 1024  # An idle connection with TLS was measured to take this much memory.


class Receiver(Protocol):
    def received(self, data: bytes) -> None: ...

    def ended(self, clean: bool) -> None:
        """The peer sends no more. It is not `clean` if TLS has sent no close_notify."""

    def lost(self) -> None:
        """The connection is gone."""

    def congested(self, full: bool) -> None:
        """Writes are piling up, or no longer are."""

    def crashed(self, error: Exception) -> None:
        """One of the calls above raised, or the stream is being evicted."""

    def buffered(self) -> int:
        """Estimates the bytes that it keeps in memory."""


_unflushed: list["Stream"] = []
_unsent: set["Stream"] = set()  # These are closing, and have bytes still to send.


def abort_unsent() -> None:
    """Resets the streams that an exit would cut short, so that no peer takes that for an end."""
    for stream in list(_unsent):
        if stream.unsent():
            stream.abort()


def _flush_all() -> None:
    try:
        for stream in _unflushed:
            stream.flush()
    finally:
        _unflushed.clear()


# The data path compares with these, since a global is found faster than an enum's member.
_OPEN, _INPUT_OPEN, _TLS_OPEN = StreamState.OPEN, Input.OPEN, TlsState.OPEN
_INPUT_OVER = Input.ENDED, Input.TRUNCATED


class Stream(InputInTurns):
    __slots__ = (
        *("_close_timeout", "_handshake", "_largest_write", "_loop", "_out", "_out_size"),
        *("_paused", "_resets_unless_closed", "_state", "_timer", "full", "input"),
        *("on_lost", "on_made", "receiver", "tls", "tls_error"),
    )

    def __init__(self, receiver: Receiver, close_timeout: float, account: Account) -> None:
        """`close_timeout` is how long a closing stream waits for a peer that does not read."""
        super().__init__(account)
        self.receiver: Receiver | None = receiver
        self.input = _INPUT_OPEN
        self.tls: TlsSession | None = None
        self.tls_error: ssl.SSLError | None = None  # It ended TLS after the handshake.
        self.full = False
        self.on_made: Callable[[], None] | None = None
        self.on_lost: Callable[[bool], None] | None = None  # It is told whether we aborted.
        self._state = _OPEN
        self._close_timeout = close_timeout
        self._loop = asyncio.get_running_loop()
        self._handshake: asyncio.Future[None] | None = None  # It is set until TLS is established.
        self._timer: asyncio.TimerHandle | None = None
        self._out: list[bytes] = []
        self._out_size = 0
        self._paused = self._resets_unless_closed = False
        self._largest_write = 0  # The buffers for writing have grown to this size.

    @property
    def closed(self) -> bool:
        """Says whether nothing more can be written."""
        return self._state is not _OPEN

    @property
    def peer_closed(self) -> bool:
        return self.input in _INPUT_OVER

    # The event loop calls these.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(_HIGH_WATER)
        if self.on_made:
            self.on_made()  # This may choose the account.
            self.on_made = None
        self.account.hold(self, 1)

    def _receive(self, data: bytes | memoryview) -> None:
        receiver = self.receiver
        if receiver is None or self.input is not _INPUT_OPEN:
            return
        try:
            if (tls := self.tls) is None:
                receiver.received(bytes(data))
                return
            if self._handshake is not None:
                if not self._continue_handshake(tls, data):
                    return
                data = b""  # What came behind the handshake is already in the session's buffer.
            if plain := tls.decrypt(data, self.full):
                receiver.received(plain)
            if tls.state is not _TLS_OPEN:
                self._tls_ended(tls)
        except Exception as error:
            receiver.crashed(error)

    def eof_received(self) -> bool:
        if self.closed:
            return False
        self._end(clean=self.tls is None)
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        self.account.release(self)
        if self._unread:  # An origin may refuse an upload and then reset the connection.
            self._receive(self._take_unread()[: self.account.piece_size()])
        if self._resets_unless_closed and self._state is StreamState.CLOSING:
            reset_on_close(self.raw_socket(), False)  # The loop closes the socket after this call.
        aborted = self._state is StreamState.ABORTED
        if not aborted:
            self._state = StreamState.CLOSED
        _unsent.discard(self)
        if self._timer:
            self._timer.cancel()
        self._fail_handshake()
        receiver, self.receiver, self.tls = self.receiver, None, None
        on_lost, self.on_lost = self.on_lost, None
        if on_lost:
            on_lost(aborted)
        if receiver:
            _notify(receiver, receiver.lost)

    def pause_writing(self) -> None:
        self._set_full(True)

    def resume_writing(self) -> None:
        self._set_full(False)

    def _set_full(self, full: bool) -> None:
        self.full = full
        if receiver := self.receiver:
            _notify(receiver, lambda: receiver.congested(full))

    def _end(self, clean: bool) -> None:
        if self._deferred or self._unread:
            self._due_end = clean or bool(self._due_end)
        elif self.input is _INPUT_OPEN:
            self.input = Input.ENDED if clean else Input.TRUNCATED
            self._fail_handshake()
            if receiver := self.receiver:
                _notify(receiver, lambda: receiver.ended(clean))

    # These serve the account's turns, and its count of memory.

    def _has_receiver(self) -> bool:
        return self.receiver is not None

    def _call(self, step: Callable[[], None]) -> None:
        if self.receiver:
            _notify(self.receiver, step)

    def _resume_unless_paused(self) -> None:
        if not (self._paused or self._transport.is_closing() or self.peer_closed):
            self._transport.resume_reading()

    def move_to(self, account: Account) -> None:
        if account is not self.account and self in self.account.holders:
            self.account.release(self)
            account.hold(self, 1)
        self.account = account

    def memory(self) -> int:
        size = _IDLE_BYTES + self._largest_write + self._unread_memory()
        size += self.tls.memory() if self.tls else 0
        return size + self.unsent() + (self.receiver.buffered() if self.receiver else 0)

    def evict(self, error: Exception) -> None:
        self.account.release(self)
        try:
            if self.receiver:
                self.receiver.crashed(error)
        finally:
            self.abort()

    # TLS.

    def start_tls(
        self, context: ssl.SSLContext, *, server_name: str | None = None, hello: bytes = b""
    ) -> asyncio.Future[None]:
        """Begins TLS as a client of `server_name`, or as a server that has already read `hello`."""
        self.flush()
        self.tls = TlsSession(self._transport, context, server_name)
        handshake = self._handshake = self._loop.create_future()
        if self.input is not _INPUT_OPEN or self.closed:
            self._fail_handshake()
        else:
            self._receive(hello)
        return handshake

    def _continue_handshake(self, tls: TlsSession, data: bytes | memoryview) -> bool:
        """Returns True once TLS is established."""
        try:
            if not tls.continue_handshake(data):
                return False
        except ssl.SSLError as error:
            self._fail_handshake(error)
            return False
        handshake, self._handshake = self._handshake, None
        if handshake and not handshake.done():
            handshake.set_result(None)
        return True

    def _fail_handshake(self, error: OSError | None = None) -> None:
        if self._handshake and not self._handshake.done():
            if self.input is _INPUT_OPEN:
                self.input = Input.FAILED
            self._handshake.set_exception(error or ConnectionResetError())
            self._handshake = None  # The error's traceback leads back here, which would be a cycle.

    def _tls_ended(self, tls: TlsSession) -> None:
        if tls.state is TlsState.FAILED:
            self.input, self.tls_error = Input.FAILED, tls.error
            self._transport.abort()
        else:
            self._take_unread()
            self._end(clean=True)

    # The receiver calls these.

    def write(self, data: bytes) -> None:
        """Writes of one turn of the loop leave together: a system call is the largest cost."""
        self._out.append(data)
        self._out_size += len(data)
        if self._out_size >= RECORD_BYTES:
            self.flush()
        elif len(self._out) == 1:
            if not _unflushed:
                self._loop.call_soon(_flush_all)
            _unflushed.append(self)

    def flush(self) -> None:
        pieces, size = self._out, self._out_size
        self._out, self._out_size = [], 0
        if not size or self._state is not _OPEN or self._transport.is_closing():
            return
        if size > self._largest_write:
            self._largest_write = min(size, SLICE_BYTES + RECORD_BYTES)
        if self.tls is None:
            self._transport.write(b"".join(pieces))
        else:
            self.tls.send(pieces, size)

    def pause(self, paused: bool) -> None:
        if paused != self._paused and not self.closed:
            self._paused = paused
            if paused:
                self._transport.pause_reading()
            elif not self._waiting:
                self._transport.resume_reading()

    def reset_unless_closed(self) -> None:
        """Makes any end but our own `close` a reset, for a peer that reads until the close."""
        self._resets_unless_closed = True
        reset_on_close(self.raw_socket(), True)

    def write_eof(self) -> None:
        """Closes our half of a stream without TLS."""
        self.flush()
        if not self.closed and not self._transport.is_closing():
            self._transport.write_eof()

    def close(self, *, linger: bool = False, close_notify: bool = True) -> None:
        """Sends what is queued, then closes.

        With `linger`, input is first discarded for a moment: closing with unread input makes
        the kernel send a reset, which can destroy our last bytes before they are read.
        """
        if self.closed:
            return
        self.receiver = None
        self.flush()
        self.pause(False)
        self._state = StreamState.CLOSING
        transport = self._transport
        if transport.is_closing():
            return
        if close_notify and self.tls is not None and self._handshake is None:
            self.tls.send_close_notify()
        if linger and self.input is _INPUT_OPEN:
            transport.write_eof()
        else:
            transport.close()
        if (unsent := self.unsent()) or not transport.is_closing():
            self._await_peer(unsent, 0)

    def _await_peer(self, unsent: int, stalled: float) -> None:
        def check() -> None:
            left = self.unsent()
            if not unsent:
                self._transport.close()
            elif left == unsent and stalled >= self._close_timeout:
                self.reset()
            else:
                self._await_peer(left, stalled + _LINGER_SECONDS if left == unsent else 0)

        (_unsent.add if unsent else _unsent.discard)(self)
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_later(_LINGER_SECONDS, check)

    def abort(self) -> None:
        """Drops what is queued and resets, so that the peer cannot take this for an end."""
        self.receiver = None
        self.reset()

    def abort_after(self, seconds: float) -> None:
        """Aborts later, unless the stream has been closed by then."""
        if not self.closed:
            self._timer = self._loop.call_later(seconds, self.abort)

    def reset(self) -> None:
        """Aborts, and tells the receiver that the connection is lost."""
        self._state = StreamState.ABORTED
        reset_on_close(self.raw_socket(), True)
        self._transport.abort()

    def unsent(self) -> int:
        return self._transport.get_write_buffer_size()

    def undelivered(self) -> int:
        """Counts all the bytes that `abort` would keep from the peer."""
        if self._transport.is_closing():
            return self.unsent()
        return self._out_size + self.unsent() + unsent_in_kernel(self.raw_socket())

    def raw_socket(self) -> socket.socket:
        sock: socket.socket = self._transport.get_extra_info("socket")
        return sock

    def peer(self) -> str | None:
        """Returns the peer's address, or None if it has left already."""
        name = self._transport.get_extra_info("peername")
        return name[0].removeprefix("::ffff:").partition("%")[0] if name else None

    async def detach(self) -> socket.socket:
        """Gives up the plain socket. What has been read so far is with the receiver."""
        self.flush()
        while not self.closed and self.unsent():
            await asyncio.sleep(0.001)
        if self.closed or self._transport.is_closing():
            raise ConnectionResetError
        self._receive(self._take_unread())
        sock = socket.socket(fileno=socket.dup(self.raw_socket().fileno()))
        sock.setblocking(False)
        self.receiver = None
        self._state = StreamState.CLOSED
        self._transport.abort()
        return sock


def _notify(receiver: Receiver, call: Callable[[], None]) -> None:
    try:
        call()
    except Exception as error:
        receiver.crashed(error)
