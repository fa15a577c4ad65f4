"""Judges a client's WebSocket messages, puts secrets into them, and sends them on in order."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from gatekeeper.exchange.exchange import Exchange
from gatekeeper.limits import KIB
from gatekeeper.proxy.body_queue import BodyQueue
from gatekeeper.proxy.offload import SMALL_BODY_BYTES, run_in_thread

if TYPE_CHECKING:
    from gatekeeper.exchange.websocket import Message, Swapper

ON_LOOP_BYTES = 8 * KIB  # The slowest message of this size takes a few milliseconds to read.


class MessageOwner(Protocol):
    """The transaction of the WebSocket."""

    exchange: Exchange

    def send_piece(self, piece: bytes, last: bool) -> None: ...

    def pause_body(self, paused: bool) -> None: ...

    def charge(self, size: int) -> None: ...

    def note_secrets(self, names: Iterable[str]) -> None: ...

    def apply_new_policy(self) -> None: ...

    def crashed(self, error: Exception) -> None: ...


class MessageSender:
    """A step of its task handles one small message or one frame. A thread reads a large message."""

    def __init__(
        self,
        owner: MessageOwner,
        swapper: "Swapper",
        spawn: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]],
    ) -> None:
        self._owner, self._swapper = owner, swapper
        self._queue = BodyQueue(owner.pause_body)
        self._unread_bytes = self._message_bytes = 0
        self._task = spawn(self._run())

    def put(self, data: bytes, last: bool) -> None:
        self._unread_bytes += len(data)
        self._charge()
        self._queue.put(data, last)

    def pause(self, paused: bool) -> None:
        self._queue.pause(paused)

    def cancel(self) -> None:
        self._task.cancel()

    def _charge(self) -> None:
        self._owner.charge(self._unread_bytes + self._swapper.messages.held + self._message_bytes)

    async def _run(self) -> None:
        try:
            last = False
            while not last:
                data, last = await self._queue.get()
                await self._pass_on(data)
                self._unread_bytes -= len(data)
                self._charge()
            self._owner.send_piece(b"", True)
        except Exception as error:
            self._owner.crashed(error)

    async def _pass_on(self, data: bytes) -> None:
        for item in self._swapper.messages.feed(data):
            if isinstance(item, bytes):  # A control frame passes as it is.
                await self._send(item)
            else:
                self._hold(item)
                await self._judge(item.content)
                item, names = await self._call(partial(self._swapper.swap, item), len(item.content))
                self._hold(item)
                await self._queue.wait_for_room()
                self._owner.note_secrets(names)
                for frame in self._swapper.messages.write_in_frames(item):
                    await self._send(frame)
                self._message_bytes = 0

    def _hold(self, message: "Message") -> None:
        self._message_bytes = len(message.content)
        self._charge()

    async def _send(self, frame: bytes) -> None:
        await self._queue.wait_for_room()
        self._owner.send_piece(frame, False)
        await asyncio.sleep(0)

    async def _judge(self, text: bytes) -> None:
        exchange = self._owner.exchange
        verdict, policy = exchange.verdict, exchange.sandbox.policy
        if (reader := verdict.prompt_reader) is None:
            return
        # The thread works on a copy, so that a new policy can end the WebSocket meanwhile.
        trial = copy(verdict)
        trial.action_reader = reader = copy(reader)
        size = len(text)
        try:
            if await self._call(partial(reader.feed_message, text), size):
                await self._call(trial.judge_messages, size, reader.is_quick_to_judge)
        finally:
            verdict.action_reader = trial.action_reader
            verdict.decision, verdict.waived = trial.decision, trial.waived
        if exchange.sandbox.policy is not policy:
            self._owner.apply_new_policy()

    async def _call[T](self, work: Callable[[], T], size: int, is_quick: bool = True) -> T:
        if is_quick and size <= ON_LOOP_BYTES:
            return work()
        sandbox = self._owner.exchange.sandbox
        return await run_in_thread(sandbox, work, small=size <= SMALL_BODY_BYTES)
