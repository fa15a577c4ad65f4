"""A gate in several processes.

The supervisor serves no client. It starts the children and replaces those that die or hang, and
it is the hub of their channels: it passes orders down, and gathers metrics and events.

A child must not inherit a running loop or thread. So `run` leaves the loop for each fork, and no
fork happens while `in_thread` is at work.
"""

import asyncio
import signal
import time
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from gatekeeper.audit.aggregate import MetricsAggregator
from gatekeeper.operator_output import say
from gatekeeper.server.channel import Encoded, Handler
from gatekeeper.server.children import Child, ChildSpec
from gatekeeper.server.messages import Events, GetMetrics, MetricsReport, Subscribe
from gatekeeper.server.settings import StartError

# A worker gets this long after its drain, so that a refresh token's exchange is not cut short.
_CLOSING_SECONDS = 90
_RESTART_PAUSE_SECONDS = 1.0


class Supervisor:
    def __init__(
        self,
        workers: Sequence[ChildSpec],
        drain_timeout: float,
        controller: ChildSpec | None = None,
        handle: Handler | None = None,
    ) -> None:
        """The controller starts first and stops last. `handle` takes all other messages."""
        # Each child's sockets stay open here, so that its clients can wait for its successor.
        self._specs = [*filter(None, [controller]), *workers]
        self._controller, self._handle = controller, handle
        self._drain_timeout = drain_timeout
        self._children: dict[int, Child] = {}  # The key is a position in `_specs`.
        self._metrics = MetricsAggregator[Child]()
        self._subscribers: list[Callable[[Events], None]] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._failure: BaseException | None = None
        self._stopping: list[Child] = []
        self._stop_asked = False
        self._restarts = 0
        self._wake = asyncio.Event()
        self._no_fork = asyncio.Lock()
        self.hangup = asyncio.Event()

    def run(
        self, on_ready: Callable[[], None], background: Callable[[], Coroutine[Any, Any, None]]
    ) -> bool:
        """Serve until a signal comes, and return whether every worker stopped without loss.

        `background` runs until the last child has ended, so that it still governs a drain.
        """
        with asyncio.Runner() as runner:
            loop = self._loop = runner.get_loop()
            loop.add_signal_handler(signal.SIGHUP, self.hangup.set)
            for number in (signal.SIGTERM, signal.SIGINT):
                loop.add_signal_handler(number, self._on_stop_signal)
            try:
                for index in range(len(self._specs)):
                    if problem := runner.run(self._fork(index).start_problem()):
                        raise StartError(problem)
                for child in self._children.values():
                    self._spawn(child.keep_pinging(lambda: self._stop_asked))
                self._spawn(background())
                on_ready()
                while (vacant := runner.run(self._next_vacancy())) is not None:
                    self._replace(vacant)
            finally:
                clean = runner.run(self._stop())
        if self._failure:
            raise self._failure
        return clean

    def order(self, message: object) -> asyncio.Future[Any]:
        """Send it to every worker now. The future is done when each has applied it, or is dead."""
        encoded = Encoded.of(message)
        return asyncio.gather(*(child.order(encoded) for child in self._workers()))

    async def order_one(self, message: object) -> None:
        """Send it to any one worker that is alive."""
        for child in self._workers():
            if not child.exited.done():
                await child.order(message)
                return

    def order_controller(self, message: object) -> Coroutine[Any, Any, Any]:
        assert self._controller is not None
        return self._children[0].order(message)

    def offer_controller(self, message: object) -> bool:
        return self._children[0].offer(message)

    def subscribe(self, subscriber: Callable[[Events], None]) -> asyncio.Future[Any]:
        """Workers send their events up only while somebody subscribes."""
        if subscriber not in self._subscribers:
            self._subscribers.append(subscriber)
        return self.order(Subscribe(True))

    def unsubscribe(self, subscriber: Callable[[Events], None]) -> asyncio.Future[Any]:
        self._subscribers = [each for each in self._subscribers if each != subscriber]
        return self.order(Subscribe(bool(self._subscribers)))

    async def in_thread[T](self, work: Callable[[], T]) -> T:
        """Do slow work without holding up the channels."""
        async with self._no_fork:
            with ThreadPoolExecutor(1) as thread:
                return await self._loop.run_in_executor(thread, work)

    def _workers(self) -> list[Child]:
        return [child for child in self._children.values() if child.spec is not self._controller]

    def _on_message(self, child: Child, message: object) -> object:
        match message:
            case MetricsReport(snapshot):
                self._metrics.update(child, snapshot)
            case GetMetrics():
                return self._metrics.snapshots(self._restarts)
            case Events():
                for subscriber in list(self._subscribers):
                    subscriber(message)
            case _:
                assert self._handle is not None
                return self._handle(message)
        return None

    def _fork(self, index: int) -> Child:
        spec = self._specs[index]
        sockets = {sock for other in self._specs for sock in other.sockets} - set(spec.sockets)
        sockets.update(child.sock for child in self._children.values())
        child = self._children[index] = Child(self._loop, spec, sockets, self._on_message)
        child.exited.add_done_callback(lambda _: self._on_exit(child))
        return child

    def _on_exit(self, child: Child) -> None:
        self._metrics.retire(child)
        pause = child.born + _RESTART_PAUSE_SECONDS - time.monotonic()
        self._loop.call_later(max(pause, 0), self._wake.set)

    async def _next_vacancy(self) -> int | None:
        """Return a child to replace, with `_no_fork` held, or None when it is time to stop."""
        while not self._stop_asked:
            self._wake.clear()
            for index, child in self._children.items():
                if child.exited.done() and time.monotonic() >= child.born + _RESTART_PAUSE_SECONDS:
                    await self._no_fork.acquire()
                    return index
            await self._wake.wait()
        return None

    def _replace(self, index: int) -> None:
        dead = self._children[index]
        self._restarts += 1
        say(f"{dead} ended ({dead.process.exitcode}); restarting it")
        try:
            child = self._fork(index)
        finally:
            self._no_fork.release()
        self._spawn(self._welcome(child))

    async def _welcome(self, child: Child) -> None:
        if self._subscribers and child.spec is not self._controller:
            await child.order(Subscribe(True))
        if problem := await child.start_problem():
            say(problem)
        else:
            await child.keep_pinging(lambda: self._stop_asked)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := self._loop.create_task(work))
        task.add_done_callback(self._on_task_done)

    def _on_task_done(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._failure = error  # The gate must not run on under a policy that may be stale.
            self._on_stop_signal()

    def _on_stop_signal(self) -> None:
        self._stop_asked = True
        self._wake.set()
        for child in self._stopping:  # A second signal tells them to hurry.
            child.process.terminate()

    async def _stop(self) -> bool:
        for spec in self._specs:
            for sock in spec.sockets:
                sock.close()
        clean = await self._terminate(self._workers())
        await self._terminate(list(self._children.values()))
        return clean

    async def _terminate(self, children: list[Child]) -> bool:
        self._stopping = [child for child in children if not child.exited.done()]
        if not self._stopping:
            return True
        for child in self._stopping:
            child.process.terminate()
        exits = [child.exited for child in self._stopping]
        await asyncio.wait(exits, timeout=self._drain_timeout + _CLOSING_SECONDS)
        for child in self._stopping:
            child.process.kill()
        await asyncio.wait(exits)
        failed = [child for child in self._stopping if child.has_served and child.process.exitcode]
        for child in failed:
            say(f"{child} did not stop cleanly ({child.process.exitcode})")
        return not failed
