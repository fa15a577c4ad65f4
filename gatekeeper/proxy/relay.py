"""Carries opaque bytes between two sockets, inside the kernel where the platform allows."""

import asyncio
import fcntl
import os
import socket
import weakref
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import ClassVar

from gatekeeper.exchange.client_info import ClientInfo
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.limits import KIB, MIB
from gatekeeper.net.descriptors import require_spare
from gatekeeper.net.stream import reset_on_close
from gatekeeper.policy import Site
from gatekeeper.proxy.gate import MOVED, OPEN_LINE_SECONDS, Activity, Gate, open_line, refusal_for
from gatekeeper.quota import Meter
from gatekeeper.reasons import Reason

_STEP = MIB
_SPARE_PIPES = 16
# A bulk transfer that arrives in small pieces is left to gather for a moment: waking up is most
# of a relay's cost. Nothing waits until so much has gone one way without an answer.
_BULK = MIB
_SMALL_PIECES = range(8 * KIB, 256 * KIB)
_GATHER_SECONDS = 0.001


class _Bucket:
    """Bytes on their way, in our memory."""

    def __init__(self, data: bytes = b"") -> None:
        self._data = memoryview(data)

    def fill(self, source: socket.socket) -> int:
        self._data = memoryview(source.recv(_STEP // 4))
        return len(self._data)

    def pour(self, sink: socket.socket, size: int) -> int:
        sent = sink.send(self._data)
        self._data = self._data[sent:]
        return sent

    def put_back(self) -> None:
        """Nothing to keep."""


class _Pipe:
    """Bytes on their way, in the kernel. An idle relay holds no pipe."""

    spare: ClassVar[list["_Pipe"]] = []

    def __init__(self) -> None:
        self._out, self._in = os.pipe()
        for end in (self._out, self._in):
            weakref.finalize(self, os.close, end)
        require_spare(self._in)
        with suppress(OSError):  # past a user's quota it stays small
            fcntl.fcntl(self._in, fcntl.F_SETPIPE_SZ, _STEP)

    def fill(self, source: socket.socket) -> int:
        return os.splice(source.fileno(), self._in, _STEP, flags=os.SPLICE_F_NONBLOCK)

    def pour(self, sink: socket.socket, size: int) -> int:
        return os.splice(self._out, sink.fileno(), size, flags=os.SPLICE_F_NONBLOCK)

    def put_back(self) -> None:
        if len(self.spare) < _SPARE_PIPES:
            self.spare.append(self)


def _carrier() -> _Bucket | _Pipe:
    if _Pipe.spare:
        return _Pipe.spare.pop()
    if hasattr(os, "splice"):
        with suppress(OSError):  # out of descriptors
            return _Pipe()
    return _Bucket()


class _Run:
    """How much has gone one way since anything went the other."""

    source: socket.socket | None = None
    size = 0

    def add(self, source: socket.socket, size: int) -> int:
        self.source, self.size = source, size + (self.size if source is self.source else 0)
        return self.size


class _Direction:
    def __init__(
        self,
        source: socket.socket,
        sink: socket.socket,
        moved: Callable[[Exception | None], None],
        meter: Meter | None,
        run: _Run,
    ) -> None:
        self._meter = meter
        self._run = run
        self.nap: asyncio.TimerHandle | None = None
        self.count = 0
        self.done = False
        self._source, self._sink = source, sink
        self._moved = moved
        self._loop = asyncio.get_running_loop()
        self._carrier: _Bucket | _Pipe = _Bucket()
        self._size = 0
        self._watched: socket.socket | None = None

    def start(self, first: bytes) -> None:
        self._carrier, self._size = _Bucket(first), len(first)
        self._step()

    def _step(self) -> None:
        try:
            # Reading straight after the write saves two changes of what the loop waits for.
            if self._size:
                self._write()
            piece = 0 if self._size else self._read()
            bulk = piece and self._run.add(self._source, piece) >= _BULK
            self._wait(bool(bulk) and piece in _SMALL_PIECES and not self._size)
        except Exception as error:
            self._moved(error)
        else:
            self._moved(None)

    def _read(self) -> int:
        try:
            piece = self._size = self._fill()
        except BlockingIOError:
            return 0
        if self._meter:
            self._meter.send(self._size)
        if self._size:
            self._write()
        else:
            self.done = True
            self._sink.shutdown(socket.SHUT_WR)
        return piece

    def _fill(self) -> int:
        carrier = self._carrier = _carrier()
        try:
            if size := carrier.fill(self._source):
                return size
        except BlockingIOError:
            pass
        carrier.put_back()
        # A splice also stops at TCP's urgent mark, so only recv can say that there is no more.
        self._carrier = _Bucket()
        return self._carrier.fill(self._source)

    def _write(self) -> None:
        try:
            sent = self._carrier.pour(self._sink, self._size)
        except BlockingIOError:
            return
        self._size -= sent
        self.count += sent
        if not self._size:
            self._carrier.put_back()

    def _wait(self, gather: bool) -> None:
        self.nap = self._loop.call_later(_GATHER_SECONDS, self._step) if gather else None
        wanted = None if self.done or gather else self._sink if self._size else self._source
        if wanted is not self._watched:
            loop, self._watched = self._loop, wanted
            loop.remove_reader(self._source)
            loop.remove_writer(self._sink)
            if wanted is not None:
                (loop.add_writer if self._size else loop.add_reader)(wanted, self._step)


class Relay(Activity):
    def __init__(
        self,
        gate: Gate,
        client_info: ClientInfo,
        site: Site,
        address: str | None,
        waived: Refusal | None,
        sockets: tuple[socket.socket, socket.socket],
    ) -> None:
        self.sandbox, self.deadline = client_info.sandbox, MOVED
        self._gate, self._client_info, self._site = gate, client_info, site
        self._address, self._waived, self._sockets = address, waived, sockets
        self._started = monotonic()
        self.open_line_at = self._started + OPEN_LINE_SECONDS
        self._event_id: str | None = None
        client, origin = sockets
        meter = self.sandbox.meter if self.sandbox else None
        run = _Run()
        self._up = _Direction(client, origin, self._moved, meter, run)
        self._down = _Direction(origin, client, self._moved, None, run)

    def start(self, to_origin: bytes, on_close: Callable[[bool], None]) -> None:
        self._gate.activities.add(self)
        self._on_close = on_close
        for sock in self._sockets:  # neither end may take a broken stream for a whole one
            reset_on_close(sock, True)
        try:
            self.review()  # the policy may have changed while we dialled
            if self.sandbox and self.sandbox.meter:
                self.sandbox.meter.send(len(to_origin))
        except Exception as error:
            self.crashed(error)
            return
        self._up.start(to_origin)
        if self in self._gate.activities:
            self._down.start(b"")

    def _moved(self, error: Exception | None) -> None:
        if error is not None:
            # A reset is one of the ways in which peers end a connection.
            self._close(None if isinstance(error, OSError) else refusal_for(error), reset=True)
        elif self._up.done and self._down.done:
            self._close(None, reset=False)
        else:
            self.deadline = MOVED

    def patience(self) -> float:
        return self._gate.limits.idle_timeout

    def log_open(self) -> None:
        event = open_line(
            self._client_info.event(None, self._site.decision.rule, self._waived), None
        )
        self._event_id = event.id
        self._gate.recorder.record(event)

    def expire(self) -> None:
        self.stop(Refusal(Reason.IDLE_TIMEOUT))

    def review(self) -> None:
        assert self.sandbox is not None
        old = self._site
        site = self._site = self.sandbox.policy.site(old.scheme, old.host, old.port)
        decision = site.decision
        if not self._gate.observe:
            if not decision.allowed:
                raise Refusal.of(decision)
            if site.scheme == "https" and not site.passthrough:
                raise Refusal(Reason.UNKNOWN_PROTOCOL)
        if self._address and (verdict := site.check_address(decision, self._address)) != decision:
            raise Refusal.of(verdict)

    def stop(self, refusal: Refusal) -> None:
        self._close(refusal, reset=True)

    def _close(self, refusal: Refusal | None, reset: bool) -> None:
        gate = self._gate
        if self not in gate.activities:
            return
        gate.activities.discard(self)
        self._on_close(reset)
        loop = asyncio.get_running_loop()
        for nap in filter(None, (self._up.nap, self._down.nap)):
            nap.cancel()
        for sock in self._sockets:
            loop.remove_reader(sock)
            loop.remove_writer(sock)
            if not reset:
                reset_on_close(sock, False)
            sock.close()
        event = self._client_info.event(refusal, self._site.decision.rule, self._waived)
        event.id = self._event_id
        event.bytes_sent, event.bytes_received = self._up.count, self._down.count
        event.duration_ms = round((monotonic() - self._started) * 1000, 2)
        del self._up, self._down  # with their pipes, and whatever those still hold
        gate.recorder.record(event)
