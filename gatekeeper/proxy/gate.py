"""What the connections of one process share."""

import asyncio
from collections.abc import Coroutine
from dataclasses import dataclass, field
from typing import Any

from gatekeeper.approvals.waiters import Waiters
from gatekeeper.audit.recorder import Recorder
from gatekeeper.broker.store import SecretStore
from gatekeeper.identity import SandboxIdentity
from gatekeeper.limits import Limits
from gatekeeper.net.dialler import Dialler
from gatekeeper.net.shares import Account, Payer, Scheduler, create_task
from gatekeeper.net.stream import abort_unsent
from gatekeeper.net.tls import Leaves, OriginTls
from gatekeeper.proxy.activities import Activities
from gatekeeper.proxy.admission import Admission
from gatekeeper.proxy.budgets import MemoryBudget
from gatekeeper.proxy.capacity import Capacity
from gatekeeper.proxy.interfaces import LoadedAddons


@dataclass(eq=False, slots=True)
class Gate:
    limits: Limits
    recorder: Recorder
    secret_store: SecretStore
    dialler: Dialler
    leaves: Leaves
    origin_tls: OriginTls
    express: bool = True  # If false, mitmproxy parses all ClientHellos, fields and chunks.
    observe: bool = False
    asks_all: bool = False  # It is set by --ask.
    addons: LoadedAddons | None = None

    activities: Activities = field(default_factory=Activities)
    approvals: Waiters = field(init=False)
    scheduler: Scheduler = field(default_factory=Scheduler)
    capacity: Capacity = field(init=False)
    accepting: Account = field(init=False)  # It pays until a client's address is known.
    admission: Admission = field(init=False)
    budget: MemoryBudget = field(init=False)
    _tasks: set[asyncio.Task[None]] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.approvals = Waiters(self.limits.ask_timeout, self.activities.review_uids)
        self.admission = Admission(self.limits, self.recorder)
        self.budget = MemoryBudget(self.limits.held_total_bytes)
        self.capacity = Capacity(self.scheduler, self.limits, self.budget)
        self.accepting = self.scheduler.account("")

    def account(self, sandbox: SandboxIdentity) -> Account:
        return self.scheduler.account(sandbox, has_neighbours=sandbox.meter is not None)

    def spawn(
        self, work: Coroutine[Any, Any, None], payer: Payer | None = None
    ) -> asyncio.Task[None]:
        """Work that a sandbox has caused needs a `payer`, so that it counts in its share."""
        task = create_task(work, payer) if payer else asyncio.create_task(work)
        self._tasks.add(task)  # The event loop keeps only a weak reference to a task.
        task.add_done_callback(self._tasks.discard)
        return task

    def drain(self) -> None:
        """Lets what has begun finish, and begins nothing new."""
        self.admission.draining = True
        self.activities.drain()

    def stop(self) -> None:
        self.activities.stop()
        abort_unsent()
