"""Whole WebSocket messages, for whatever must read or change them."""

import json
import re
from codecs import getincrementaldecoder
from collections.abc import Iterator
from io import BytesIO
from typing import NamedTuple

from wsproto.frame_protocol import Frame, FrameProtocol, Opcode, ParseFailed

from gatekeeper.exchange.refusal import Refusal
from gatekeeper.limits import KIB, MIB
from gatekeeper.reasons import Reason

FRAME_BYTES = 256 * KIB
_MOST_GROWTH = MIB  # A message may repeat a short placeholder whose value is long.
_LONGEST_ESCAPE = len(r"\u002f")


class Message(NamedTuple):
    content: bytes
    is_text: bool


class Messages:
    """One direction of a WebSocket whose extensions were not offered. Text and binary messages
    come out whole; control frames come out as the bytes to pass on."""

    def __init__(self, from_client: bool, limit: int) -> None:
        self._reader = FrameProtocol(client=not from_client, extensions=[])
        self._writer = FrameProtocol(client=from_client, extensions=[])
        self._limit = limit
        self._message = BytesIO()  # Unlike a bytearray, it turns into bytes without a copy.
        self._closed = False

    @property
    def held(self) -> int:
        return self._message.tell()

    def feed(self, data: bytes) -> Iterator[Message | bytes]:
        if self._closed:  # wsproto would buffer what follows a close, and never read it.
            return
        self._reader.receive_bytes(data)
        for frame in self._frames():
            payload = frame.payload
            if isinstance(payload, tuple):
                self._closed = True
                yield bytes(self._writer.close(*payload))
                continue
            payload = payload.encode() if isinstance(payload, str) else bytes(payload)
            if frame.opcode.iscontrol():
                answer = self._writer.ping if frame.opcode is Opcode.PING else self._writer.pong
                yield bytes(answer(payload))
                continue
            self._message.write(payload)
            if self.held > self._limit:
                raise Refusal(Reason.BODY_TOO_LARGE)
            if frame.message_finished:
                yield Message(self._take(), frame.opcode is Opcode.TEXT)

    def _take(self) -> bytes:
        message, self._message = self._message, BytesIO()
        return message.getvalue()

    def _frames(self) -> Iterator[Frame]:
        try:
            yield from self._reader.received_frames()
        except ParseFailed:
            raise Refusal(Reason.BODY_UNREADABLE, "a WebSocket frame is malformed") from None

    def write(self, message: Message) -> bytes:
        content = message.content.decode() if message.is_text else message.content
        return bytes(self._writer.send_data(content))

    def write_in_frames(self, message: Message) -> Iterator[bytes]:
        """A large message is fragmented, so that no frame takes long to make."""
        content, decode = message.content, getincrementaldecoder("utf-8")().decode
        for start in range(0, len(content) or 1, FRAME_BYTES):
            piece, last = content[start : start + FRAME_BYTES], start + FRAME_BYTES >= len(content)
            payload = decode(piece, last) if message.is_text else piece
            yield bytes(self._writer.send_data(payload, last))


def _in_json(placeholder: bytes) -> re.Pattern[bytes]:
    """PHP, Gson and .NET escape some of the marks that a placeholder may have."""

    def spellings(byte: int) -> bytes:
        plain = rb"\\?/" if byte == ord("/") else re.escape(bytes([byte]))
        return rb"(?:%b|(?i:\\u%04x))" % (plain, byte) if byte in b"/+=" else plain

    return re.compile(b"".join(map(spellings, placeholder)))


class Swapper:
    """Reads the client's messages, and puts secrets into those that are text."""

    def __init__(self, secrets: dict[str, tuple[bytes, bytes]], limit: int) -> None:
        """`secrets` gives each name's placeholder and value."""
        self.secrets = secrets
        self._patterns = {name: _in_json(pair[0]) for name, pair in secrets.items()}
        self.used: dict[str, None] = {}  # The driver adds those that it sends.
        self.messages = Messages(from_client=True, limit=limit)

    def swap(self, message: Message) -> tuple[Message, list[str]]:
        """Also names the secrets that it has put in. It may run in a thread."""
        text, names = message.content, []
        most = len(text) + _MOST_GROWTH
        for name in self.secrets if message.is_text else ():
            if (swapped := self._swap_one(name, text, most)) is not None:
                text = swapped
                names.append(name)
        return message._replace(content=text), names

    def _swap_one(self, name: str, text: bytes, most: int) -> bytes | None:
        placeholder, value = self.secrets[name]
        out, view, done = BytesIO(), memoryview(text), 0
        for match in _find(self._patterns[name], text, len(placeholder) * _LONGEST_ESCAPE):
            if not done and text.lstrip().startswith((b"{", b"[", b'"')):
                value = json.dumps(value.decode())[1:-1].encode()
            out.writelines((view[done : match.start()], value))
            done = match.end()
            if out.tell() + len(text) - done > most:
                raise Refusal(Reason.BODY_TOO_LARGE)
        if not done:
            return None
        out.write(view[done:])
        return out.getvalue()


def _find(pattern: re.Pattern[bytes], text: bytes, longest: int) -> Iterator[re.Match[bytes]]:
    """Searches in slices, since other threads can run only between two searches."""
    start = 0
    while start < len(text):
        if match := pattern.search(text, start, start + FRAME_BYTES + longest):
            yield match
        start = match.end() if match else start + FRAME_BYTES
