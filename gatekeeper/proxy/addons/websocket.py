"""A WebSocket's messages, shown to the addons one at a time."""

import asyncio
from collections.abc import Callable

from mitmproxy.websocket import WebSocketData, WebSocketMessage
from wsproto.frame_protocol import FrameProtocol, Opcode

from gatekeeper.exchange.websocket import Message, Messages
from gatekeeper.limits import KIB
from gatekeeper.proxy.addons.hooks import FlowHooks
from gatekeeper.proxy.body_queue import BodyQueue, Write

HOOKS = frozenset({"websocket_start", "websocket_message", "websocket_end"})

# Of the messages before the present one, a flow keeps no more than this.
_KEPT_MESSAGES = 32
_KEPT_BYTES = 64 * KIB


class MessageHooks:
    def __init__(self, hooks: FlowHooks, limit: int, charge: Callable[[int], None]) -> None:
        self._hooks = hooks
        self._limit = limit
        self._charge = charge
        self._data = hooks.flow.websocket = WebSocketData()
        self._lock = asyncio.Lock()  # A hook finds its message at the end of a shared list.

    async def relay(self, queue: BodyQueue, from_client: bool, write: Write) -> None:
        messages = Messages(from_client, self._limit)
        held, last = 0, False
        while not last:
            data, last = await queue.get()
            self._charge(len(data))
            held += len(data)
            for item in messages.feed(data):
                if isinstance(item, Message):
                    out, passed = await self._show(item, from_client, messages), held
                else:
                    out, passed = item, min(held, len(item))
                    self._note_close(item, from_client)
                await queue.send(out, False, write)
                self._charge(-passed)
                held -= passed
        write(b"", True)

    async def _show(self, item: Message, from_client: bool, messages: Messages) -> bytes:
        kind = Opcode.TEXT if item.is_text else Opcode.BINARY
        message = WebSocketMessage(kind, from_client, item.content)
        async with self._lock:
            self._data.messages.append(message)
            await self._hooks.run("websocket_message")
            with self._hooks.validating():
                kept = self._data.messages[-_KEPT_MESSAGES:]
                while sum(len(each.content) for each in kept) > _KEPT_BYTES:
                    del kept[0]
                self._data.messages = kept
                if message.dropped:
                    return b""
                return messages.write(Message(message.content, message.is_text))

    def _note_close(self, frame: bytes, from_client: bool) -> None:
        data = self._data
        if frame[0] & 0x0F == Opcode.CLOSE and data.closed_by_client is None:
            reader = FrameProtocol(client=not from_client, extensions=[])
            reader.receive_bytes(frame)
            payload = next(reader.received_frames()).payload
            assert isinstance(payload, tuple)
            data.closed_by_client = from_client
            data.close_code, data.close_reason = payload
