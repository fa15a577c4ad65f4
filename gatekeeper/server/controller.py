"""A gateway's control process. It alone speaks to the store, reads the policies and has the API."""

import asyncio
import gc
import signal
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from multiprocessing.connection import Connection
from socket import socket

import uvicorn
from msgspec.structs import replace

from gatekeeper.console import say
from gatekeeper.control.api import application
from gatekeeper.control.catalog import Catalog
from gatekeeper.control.database import Database
from gatekeeper.control.feed import Hub
from gatekeeper.control.grants import Grants
from gatekeeper.control.guard import Guard
from gatekeeper.control.keys import StoreKey
from gatekeeper.control.meters import Rows
from gatekeeper.control.records import StateDelta, StoreError
from gatekeeper.control.registry import Registry
from gatekeeper.control.replica import Replica
from gatekeeper.control.store import Store
from gatekeeper.net.ca import fingerprint
from gatekeeper.net.resolver import Resolver
from gatekeeper.net.rotation import Follower
from gatekeeper.policy import PolicyError
from gatekeeper.proxy.gate import report
from gatekeeper.server.jobs import Order, take_orders
from gatekeeper.server.listeners import BACKLOG
from gatekeeper.server.plan import Plan
from gatekeeper.server.policy_files import LoadedFolder, read_folder
from gatekeeper.server.settings import StartError
from gatekeeper.server.single import Signals
from gatekeeper.server.tuning import collect_garbage
from gatekeeper.server.watch import PolicyWatcher, follow

_SQLITE_FILE = "gateway.db"
_LAST_CALLS_SECONDS = 2


class Controller:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._hub, self._catalog = Hub(Rows(plan.ledger)), Catalog()
        self._ca = Follower(plan.settings.state, plan.keys.authority, say)
        self._hangup = asyncio.Event()
        try:
            # Afresh: after a restart of this process, the first reading could be long out of date.
            self._watch = PolicyWatcher[LoadedFolder](partial(read_folder, plan.gateway.policies))
        except PolicyError as error:
            raise StartError(str(error)) from None
        self._publish_policies()
        self._say_problems()

    async def run(self, sockets: list[socket], pipe: Connection) -> None:
        plan, signals = self._plan, Signals(signal.SIGTERM)
        guard = Guard(plan.listeners, plan.gateway.protect, Resolver(plan.settings.resolver))
        try:
            database = Database(plan.gateway.store or plan.settings.state / _SQLITE_FILE)
            database.migrate()
            guard.note_store(database.addresses)
            await guard.resolve()
            store = Store(database, StoreKey(plan.store_key), plan.keys.placeholders)
            replica = Replica(store, self._hub, guard, self._fingerprints, say)
            await replica.join()
        except StoreError as error:
            raise StartError(str(error)) from None

        def obey(order: Order) -> None:
            self._hangup.set()

        # If one of these fails, the group ends the process, and the supervisor starts another.
        async with asyncio.TaskGroup() as group:
            work = (replica.run(), guard.run(), self._hub.serve(plan.line), self._follow_policies())
            tasks = [group.create_task(each) for each in (*work, collect_garbage())]
            async with self._api(sockets, store, replica, group):
                gc.freeze()
                take_orders(pipe, signals, obey)
                await signals.stop.wait()
            for task in tasks:
                task.cancel()
        await replica.leave()
        database.close()

    def _fingerprints(self) -> list[str]:
        return list(map(fingerprint, self._ca.current().trusted))

    @asynccontextmanager
    async def _api(
        self, sockets: list[socket], store: Store, replica: Replica, group: asyncio.TaskGroup
    ) -> AsyncIterator[None]:
        plan, gateway = self._plan, self._plan.gateway
        roots = plan.settings.upstream_ca
        grants = Grants(store.key, plan.keys.placeholders, self._ca, roots, plan.plain, plan.tls)
        registry = Registry(store, self._catalog, grants)
        files = gateway.tls_files if gateway.control_tls else None
        config = uvicorn.Config(
            application(registry, replica.settle, gateway.token, say, report),
            interface="asgi3",
            http="h11",  # which bounds a request's head
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="critical",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=BACKLOG,
            timeout_graceful_shutdown=_LAST_CALLS_SECONDS,
            ssl_certfile=files[0] if files else None,
            ssl_keyfile=files[1] if files else None,
        )
        server = _Server(config)
        serving = group.create_task(server.serve(sockets))
        yield
        server.should_exit = True
        await serving

    async def _follow_policies(self) -> None:
        async for _, problem in follow(self._watch, self._hangup):
            if problem:
                self._hub.publish(StateDelta(shelf=replace(self._watch.current.shelf, sound=False)))
                say(f"policies not reloaded: {problem}")
                continue
            changed = self._publish_policies()
            await self._hub.obeyed()
            self._say_problems()
            self._plan.keys.vault.keep(named.sample for named in self._catalog.named.values())
            for name in sorted(changed):
                if named := self._catalog.named.get(name):
                    for missing in self._plan.keys.missing_secrets(named.sample):
                        say(f"{missing}; requests that need it are refused")
                    say(f"policy {name} reloaded")
                else:
                    say(f"policy {name} removed; its sandboxes are refused everything")

    def _publish_policies(self) -> set[str]:
        shelf = self._watch.current.shelf
        self._hub.publish(StateDelta(shelf=shelf))
        return self._catalog.restock(shelf)

    def _say_problems(self) -> None:
        for name, problem in self._watch.current.problems.items():
            known = name in self._catalog.named
            outcome = "not reloaded, keeping the last good one" if known else "not loaded"
            say(f"policy {name} {outcome}: {problem}")


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they are the controller's
