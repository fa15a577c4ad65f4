"""A gate in one process, which has no supervisor and so no channel."""

import asyncio
import signal
from collections.abc import Callable

from gatekeeper.policy import Policy
from gatekeeper.server.messages import NewPolicy, ReloadFailed, ReopenLog
from gatekeeper.server.signals import StopSignals
from gatekeeper.server.watch import PolicyWatcher, follow
from gatekeeper.server.worker import Worker


async def run_single(
    worker: Worker,
    watcher: PolicyWatcher[Policy],
    drain_timeout: float,
    on_ready: Callable[[], None],
    on_reload: Callable[[str | None], None],
) -> bool:
    """Return whether it stopped without loss. `on_reload` gets the problem of a failed reload."""
    signals = StopSignals(signal.SIGTERM, signal.SIGINT)
    hangup = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, hangup.set)

    async def follow_policy() -> None:
        async for had_hangup, problem in follow(watcher, hangup, asyncio.to_thread):
            if had_hangup:
                worker.apply(ReopenLog())
            await worker.put_in_force(ReloadFailed() if problem else NewPolicy(watcher.current))
            on_reload(problem)

    await worker.start()
    # If following fails, the group ends the gate, which must not run on under a stale policy.
    async with asyncio.TaskGroup() as tasks:
        following = tasks.create_task(follow_policy())
        on_ready()
        await signals.stop.wait()
        clean = await worker.stop(drain_timeout, signals.hurry)
        following.cancel()
    return clean
