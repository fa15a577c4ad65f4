"""Runs several workers of one policy under a supervisor."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from gatekeeper.approvals.messages import Outcome, Submission, Withdrawal
from gatekeeper.approvals.queue import ApprovalQueue
from gatekeeper.live.local import LocalGate
from gatekeeper.policy import Policy
from gatekeeper.server.listeners import Listeners
from gatekeeper.server.live import ChildWorkers, local_api, notifier
from gatekeeper.server.messages import NewPolicy, ReloadFailed, ReopenLog
from gatekeeper.server.settings import Settings
from gatekeeper.server.supervisor import Supervisor
from gatekeeper.server.watch import PolicyWatcher, follow
from gatekeeper.server.worker import Keys, Worker
from gatekeeper.server.worker_process import worker_specs


def run_several(
    settings: Settings,
    keys: Keys,
    local_gate: LocalGate,
    watcher: PolicyWatcher[Policy],
    make_worker: Callable[[int, Listeners], Worker],
    listeners: list[Listeners],
    on_ready: Callable[[], None],
    on_reload: Callable[[str | None], None],
) -> bool:
    """Serve until a signal comes, and return whether the gate stopped without loss."""
    drain_timeout = settings.limits.drain_timeout
    specs = worker_specs(make_worker, listeners, drain_timeout)

    def ask_queue(message: Submission | Withdrawal) -> Awaitable[Outcome | None]:
        return queue.handle(message)

    supervisor = Supervisor(specs, drain_timeout, handle=ask_queue)
    children = ChildWorkers(supervisor)
    queue = ApprovalQueue(children.tell_all, notifier(settings, keys, supervisor.in_thread))

    async def follow_policy() -> None:
        async for had_hangup, problem in follow(watcher, supervisor.hangup, supervisor.in_thread):
            order = ReloadFailed() if problem else NewPolicy(watcher.current)
            reopened = [supervisor.order(ReopenLog())] if had_hangup else []
            await asyncio.gather(*reopened, supervisor.order(order))
            # A restarted worker would inherit these sources.
            keys.secret_store.keep([watcher.current])
            await supervisor.in_thread(partial(on_reload, problem))

    async def supervise() -> None:
        async with local_api(settings, local_gate, children, queue):
            on_ready()
            await follow_policy()

    return supervisor.run(lambda: None, supervise)
