"""One child process of the supervisor: how it is forked, and both ends of its channel."""

import asyncio
import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from functools import partial
from socket import socket, socketpair
from typing import Any, NamedTuple

import uvloop

from gatekeeper.limits import MIB
from gatekeeper.operator_output import say
from gatekeeper.proxy.errors import report
from gatekeeper.server import stderr
from gatekeeper.server.channel import Channel, Handler, send_last
from gatekeeper.server.messages import Ping, Started, StartFailed
from gatekeeper.server.settings import StartError
from gatekeeper.server.signals import StopSignals

# A child that has not answered by then is killed, because it may be enforcing an old policy.
ANSWER_SECONDS = 30.0
# A ping needs no work, so it gets less time. That is less than a call of the API waits, so a
# revocation is still confirmed when a worker hangs.
PING_SECONDS = 0.5
MISSED_PINGS = 16


class ChildSpec(NamedTuple):
    name: str
    # This gets the child's end of the channel. It sends Started or raises StartError, and it
    # returns whether the child stopped without loss.
    run: Callable[[socket], Coroutine[Any, Any, bool]]
    sockets: list[socket]


class Child:
    """The supervisor's view of a child. Make it while the loop is not running."""

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        spec: ChildSpec,
        not_its_own: Iterable[socket],
        handle: Callable[["Child", Any], Any],
    ) -> None:
        self.spec, self._loop, self._handle = spec, loop, handle
        self.sock, theirs = socketpair()
        self.process = multiprocessing.get_context("fork").Process(
            target=_run_child, args=(spec, theirs, [self.sock, *not_its_own])
        )
        with theirs:
            self.process.start()
        self.born = time.monotonic()
        self.exited: asyncio.Future[None] = loop.create_future()
        self._started: asyncio.Future[str | None] = loop.create_future()
        self._channel = Channel(loop, self.sock, self._on_message, self._on_close)
        loop.add_reader(self.process.sentinel, self._on_exit)

    def __str__(self) -> str:
        return f"{self.spec.name} {self.process.pid}"

    @property
    def has_served(self) -> bool:
        return self._started.done() and self._started.result() is None

    async def start_problem(self) -> str | None:
        """Wait until it serves, and return None, or else why it does not."""
        await self._answer_or_exit(self._started)
        if self._started.done():
            return self._started.result()
        return f"a {self.spec.name} ended before it was ready"

    def order(self, message: object) -> Coroutine[Any, Any, Any]:
        """Send it now. The result is the answer once it is in force, or None if the child dies."""
        return self._answer_or_exit(self._channel.call(message))

    def offer(self, message: object) -> bool:
        """Send it unless the child has fallen behind, and return whether it was sent."""
        if keeps_up := self._channel.backlog < MIB:
            self._channel.send(message)
        return keeps_up

    async def keep_pinging(self, is_stopping: Callable[[], bool]) -> None:
        """Kill it if it hangs. Counting pings, not seconds, excuses a pause of the whole gate."""
        answer, missed = self._channel.call(Ping()), 0
        while not (self.exited.done() or is_stopping()):
            if answer.done():
                answer, missed = self._channel.call(Ping()), 0
            elif (missed := missed + 1) > MISSED_PINGS:
                self._kill_unanswering()
                return
            await asyncio.sleep(PING_SECONDS)

    def _kill_unanswering(self) -> None:
        self.process.kill()
        say(f"{self} does not answer; killing it")

    async def _answer_or_exit(self, answer: asyncio.Future[Any]) -> Any:
        either = (answer, self.exited)
        await asyncio.wait(either, timeout=ANSWER_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        if not (answer.done() or self.exited.done()):
            self._kill_unanswering()
            await asyncio.wait([self.exited])
        return answer.result() if answer.done() else None

    def _on_message(self, message: object) -> object:
        if not isinstance(message, Started | StartFailed):
            return self._handle(self, message)
        if not self._started.done():
            self._started.set_result(message.problem if isinstance(message, StartFailed) else None)
        return None

    def _on_close(self, error: BaseException | None) -> None:
        if error is not None:
            report(error)
            self.process.kill()

    def _on_exit(self) -> None:
        self._loop.remove_reader(self.process.sentinel)
        self.process.join()
        self._channel.drain()
        self._channel.close()
        self.sock.close()
        self.exited.set_result(None)


def _run_child(spec: ChildSpec, sock: socket, not_its_own: list[socket]) -> None:
    os.setpgid(0, 0)  # Signals then come from the supervisor alone, and so only once.
    signal.set_wakeup_fd(-1)  # That descriptor belongs to the supervisor's loop.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # It may still write to the terminal.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    for inherited in not_its_own:
        inherited.close()
    try:
        clean = uvloop.run(spec.run(sock))
    except StartError as error:
        with suppress(OSError):
            send_last(sock, StartFailed(str(error)))
        clean = False
    except Exception as error:  # A traceback's text could quote a secret.
        report(error)
        clean = False
    stderr.finish()
    raise SystemExit(0 if clean else 1)


def connect_to_supervisor(sock: socket, handle: Handler, signals: StopSignals) -> Channel:
    """Open the child's end of the channel."""

    def on_message(message: object) -> object:
        return None if isinstance(message, Ping) else handle(message)

    return Channel(asyncio.get_running_loop(), sock, on_message, partial(_on_cut_off, signals))


def _on_cut_off(signals: StopSignals, error: BaseException | None) -> None:
    # No revocation could reach this child any more, so nothing may stay open.
    signals.stop_at_once()
    if error is not None:
        report(error)
