"""Whole WebSocket messages, for whatever must read or change them."""

import json
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from wsproto.frame_protocol import FrameProtocol, Opcode, ParseFailed

from gatekeeper.exchange.refusal import Refusal
from gatekeeper.reasons import Reason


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
        self._message = bytearray()
        self._closed = False

    @property
    def held(self) -> int:
        return len(self._message)

    def feed(self, data: bytes) -> Iterator[Message | bytes]:
        if self._closed:  # wsproto would buffer what follows a close, and never read it.
            return
        self._reader.receive_bytes(data)
        try:
            frames = list(self._reader.received_frames())
        except ParseFailed:
            raise Refusal(Reason.BODY_UNREADABLE, "a WebSocket frame is malformed") from None
        for frame in frames:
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
            self._message += payload
            if len(self._message) > self._limit:
                raise Refusal(Reason.BODY_TOO_LARGE)
            if frame.message_finished:
                content, self._message = bytes(self._message), bytearray()
                yield Message(content, frame.opcode is Opcode.TEXT)

    def write(self, message: Message) -> bytes:
        content = message.content.decode() if message.is_text else message.content
        return bytes(self._writer.send_data(content))

    def rewrite(self, data: bytes, change: Callable[[Message], Message]) -> bytes:
        items = self.feed(data)
        return b"".join(i if isinstance(i, bytes) else self.write(change(i)) for i in items)


def _in_json(placeholder: bytes) -> re.Pattern[bytes]:
    """PHP, Gson and .NET escape some of the marks that a placeholder may have."""

    def spellings(byte: int) -> bytes:
        plain = rb"\\?/" if byte == ord("/") else re.escape(bytes([byte]))
        return rb"(?:%b|(?i:\\u%04x))" % (plain, byte) if byte in b"/+=" else plain

    return re.compile(b"".join(map(spellings, placeholder)))


class Swapper:
    """Has the client's messages judged, and puts secrets into those that are text."""

    def __init__(
        self,
        secrets: dict[str, tuple[bytes, bytes]],
        limit: int,
        judge: Callable[[bytes], None] | None = None,
    ) -> None:
        """`secrets` gives each name's placeholder and value. `judge` may raise a Refusal."""
        self._judge = judge
        self.secrets = secrets
        self._patterns = {name: _in_json(pair[0]) for name, pair in secrets.items()}
        self.used: dict[str, None] = {}
        self.messages = Messages(from_client=True, limit=limit)

    def feed(self, data: bytes) -> bytes:
        return self.messages.rewrite(data, self._swap)

    def _swap(self, message: Message) -> Message:
        text = message.content
        if self._judge:
            self._judge(text)
        for name, (_, value) in self.secrets.items():
            if message.is_text and self._patterns[name].search(text):
                if text.lstrip().startswith((b"{", b"[", b'"')):
                    value = json.dumps(value.decode())[1:-1].encode()
                text = value.join(self._patterns[name].split(text))
                self.used[name] = None
        return message._replace(content=text)
