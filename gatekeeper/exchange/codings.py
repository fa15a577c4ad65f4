"""Scrubs bodies whose bytes are not their content: compressed ones, and ones in frames."""

from abc import ABC, abstractmethod
from collections import deque

from zlib_ng import zlib_ng

from gatekeeper.exchange.refusal import Refusal
from gatekeeper.exchange.scrub import Matcher, Scrubber
from gatekeeper.limits import KIB, MIB, Limits
from gatekeeper.reasons import Reason

_SLICE = 32 * KIB
_INFLATE_STEP = 256 * KIB
_INFLATER_BYTES = 48 * KIB  # zlib keeps a window and its tables.
_MAX_WAITING_BYTES = MIB
_MAX_WAITING_FRAMES = 4096
_MAX_CONTROL_BYTES = 125


class Inflating:
    """Passes compressed bytes on untouched, once all that they decode to is known to be clean."""

    def __init__(self, matcher: Matcher, limits: Limits) -> None:
        self._scrubber = Scrubber(matcher)
        self._limits = limits
        self._inflater: zlib_ng._Decompress | None = None
        # Each piece waits with the offset at which its decoded text ends.
        self._waiting: deque[tuple[int, bytes]] = deque()
        self._waiting_bytes = self._read = self._decoded = 0
        self._ended_once = False

    @property
    def found(self) -> bool:
        return self._scrubber.found

    @property
    def buffered(self) -> int:
        return _INFLATER_BYTES + self._waiting_bytes + self._scrubber.buffered

    def feed(self, data: bytes, last: bool) -> bytes:
        self._read += len(data)
        # The end of each gzip member copies what follows it, so the input comes in slices.
        for start in range(0, len(data), _SLICE):
            self._inflate(data[start : start + _SLICE])
        self._waiting.append((self._decoded, data))
        self._waiting_bytes += len(data)
        clean = self._decoded if last else self._decoded - len(self._scrubber.held)
        released = []
        while self._waiting and self._waiting[0][0] <= clean:
            released.append(self._waiting.popleft()[1])
            self._waiting_bytes -= len(released[-1])
        if self._waiting_bytes > _MAX_WAITING_BYTES:
            raise Refusal(Reason.UNREADABLE_RESPONSE, "too much of it decodes to nothing")
        return b"".join(released)

    def _inflate(self, data: bytes) -> None:
        budget = self._limits.inflate_bytes + self._limits.inflate_ratio * self._read
        more = False
        while data or more:
            if self._inflater is None:
                # Zeros may pad the end of a gzip member.
                if self._ended_once and not (data := data.lstrip(b"\0")):
                    return
                # "deflate" comes with or without zlib's wrapper (RFC 9110 section 8.4.1.2).
                wrapped = data[0] == 0x1F or data[0] & 0x0F == 8
                self._inflater = zlib_ng.decompressobj(47 if wrapped else -15)
            try:
                plain = self._inflater.decompress(data, _INFLATE_STEP)
            except zlib_ng.error:  # type: ignore[misc]  # its stubs do not say that it is one
                raise Refusal(Reason.UNREADABLE_RESPONSE, "its compression is damaged") from None
            self._decoded += len(plain)
            self._scrubber.feed(plain, False)
            if self._scrubber.found:
                raise Refusal(Reason.SECRET_IN_RESPONSE)
            if self._decoded > budget:
                raise Refusal(Reason.INFLATE_LIMIT)
            data, more = self._inflater.unconsumed_tail, len(plain) == _INFLATE_STEP
            if self._inflater.eof:
                data, more, self._inflater = self._inflater.unused_data, False, None
                self._ended_once = True


class Framed(ABC):
    """Scrubs payloads across frames, and holds nothing back at the end of a message."""

    def __init__(self, matcher: Matcher) -> None:
        self._message = Scrubber(matcher)
        self._control = Scrubber(matcher)  # A control frame may interrupt a message.
        self._current = self._message
        self._header = b""
        self._remaining = 0
        self._final = True
        # Each item due on the wire is either literal bytes or a count of the message's bytes.
        self._due: deque[bytes | int] = deque()

    @property
    def found(self) -> bool:
        return self._message.found or self._control.found

    @property
    def buffered(self) -> int:
        return self._message.buffered + len(self._due) * _MAX_CONTROL_BYTES

    @property
    def is_between_messages(self) -> bool:
        """Says whether all that it has passed on ends where a message does."""
        return self._final and not (self._remaining or self._header or self._due)

    @abstractmethod
    def _header_size(self, start: bytes) -> int:
        """Returns the size of the header that begins with `start`, as far as that tells."""

    @abstractmethod
    def _read_header(self, header: bytes) -> tuple[int, bool, bool]:
        """Returns the payload's size, whether it ends a message, and whether it is a control
        frame."""

    def feed(self, data: bytes, last: bool) -> bytes:
        out: list[bytes] = []
        position = 0
        while position < len(data):
            if not self._remaining:
                position = self._take_header(data, position)
                if self._header:
                    continue
            payload = data[position : position + self._remaining]
            position += len(payload)
            self._remaining -= len(payload)
            clean = self._current.feed(payload, self._final and not self._remaining)
            if self._current is self._control:
                self._due.append(clean)
                clean = b""
            elif payload:
                self._due.append(len(payload))
            self._release(clean, out)
        if last and (self._remaining or self._header or self._due):
            raise Refusal(Reason.UPSTREAM_CLOSED, "it ended in the middle of a message")
        return b"".join(out)

    def _take_header(self, data: bytes, position: int) -> int:
        wanted = self._header_size(self._header) - len(self._header)
        self._header += data[position : position + wanted]
        if len(self._header) == self._header_size(self._header):
            self._remaining, self._final, control = self._read_header(self._header)
            self._current = self._control if control else self._message
            self._due.append(self._header)
            self._header = b""
        return min(position + wanted, len(data))

    def _release(self, clean: bytes, out: list[bytes]) -> None:
        due = self._due
        while due:
            item = due.popleft()
            if isinstance(item, bytes):
                out.append(item)
                continue
            out.append(clean[:item])
            if len(clean) < item:
                due.appendleft(item - len(clean))
                break
            clean = clean[item:]
        if len(due) > _MAX_WAITING_FRAMES:
            raise Refusal(Reason.UNREADABLE_RESPONSE, "too many frames interrupt one message")


class WebSocketFrames(Framed):
    """Reads the frames of RFC 6455 section 5.2."""

    def _header_size(self, start: bytes) -> int:
        return 2 if len(start) < 2 else {126: 4, 127: 10}.get(start[1] & 0x7F, 2)

    def _read_header(self, header: bytes) -> tuple[int, bool, bool]:
        if header[0] & 0x70 or header[1] & 0x80:
            raise Refusal(Reason.UNREADABLE_RESPONSE, "a WebSocket frame is compressed or masked")
        size = int.from_bytes(header[2:] or header[1:])
        final, control = bool(header[0] & 0x80), bool(header[0] & 0x08)
        if control and (size > _MAX_CONTROL_BYTES or not final):  # Section 5.5 forbids both.
            raise Refusal(Reason.UNREADABLE_RESPONSE, "a WebSocket control frame is long or split")
        return size, final, control


class GrpcMessages(Framed):
    """Reads messages that follow a flag byte and a length, as in gRPC, gRPC-Web and Connect."""

    def _header_size(self, start: bytes) -> int:
        return 5

    def _read_header(self, header: bytes) -> tuple[int, bool, bool]:
        if header[0] & 1:
            raise Refusal(Reason.UNREADABLE_RESPONSE, "a gRPC message is compressed")
        return int.from_bytes(header[1:]), True, False
