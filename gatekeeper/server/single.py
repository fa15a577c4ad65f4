"""A gate in one process."""

import asyncio
import signal
from collections.abc import Callable

from gatekeeper.policy import Policy
from gatekeeper.server.watch import PolicyWatcher, follow
from gatekeeper.server.worker import Worker

# Told of each reload once it is in force, with its problem if it failed.
Announce = Callable[[str | None], None]


class Signals:
    """The first SIGTERM or SIGINT drains, and a second one hurries."""

    def __init__(self, *numbers: signal.Signals) -> None:
        self.stop, self.hurry = asyncio.Event(), asyncio.Event()
        for number in numbers:
            asyncio.get_running_loop().add_signal_handler(number, self.ask_to_stop)

    def ask_to_stop(self) -> None:
        (self.hurry if self.stop.is_set() else self.stop).set()


async def run_single(
    worker: Worker,
    watch: PolicyWatcher[Policy],
    patience: float,
    ready: Callable[[], None],
    announce: Announce,
) -> None:
    signals = Signals(signal.SIGTERM, signal.SIGINT)
    hangup = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, hangup.set)

    async def follow_policy() -> None:
        async for asked, problem in follow(watch, hangup):
            if asked:
                worker.recorder.reopen()
            worker.reloaded(None if problem else watch.current)
            announce(problem)

    await worker.start()
    # If following fails, the group ends the gate: it must not run on under a stale policy.
    async with asyncio.TaskGroup() as tasks:
        following = tasks.create_task(follow_policy())
        ready()
        await signals.stop.wait()
        await worker.stop(patience, signals.hurry)
        following.cancel()
