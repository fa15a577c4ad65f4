"""A gateway's control process. It alone speaks to the store, and it serves the API."""

import asyncio
import gc
import signal
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from socket import socket

import uvicorn

from gatekeeper.console import say
from gatekeeper.control.api import application
from gatekeeper.control.catalog import Catalog
from gatekeeper.control.database import Database
from gatekeeper.control.deltas import DeltaPublisher
from gatekeeper.control.grants import Grants
from gatekeeper.control.keys import StoreKey
from gatekeeper.control.meters import RowAllocator
from gatekeeper.control.protected import ProtectedAddresses
from gatekeeper.control.records import StateDelta, StoreError
from gatekeeper.control.registry import SandboxRegistry
from gatekeeper.control.replica import Replica
from gatekeeper.control.store import Store
from gatekeeper.net.ca import fingerprint
from gatekeeper.net.resolver import Resolver
from gatekeeper.net.rotation import Follower
from gatekeeper.proxy.errors import report
from gatekeeper.server.children import connect_to_supervisor
from gatekeeper.server.context import GatewayContext
from gatekeeper.server.listeners import BACKLOG
from gatekeeper.server.messages import Started
from gatekeeper.server.settings import StartError
from gatekeeper.server.signals import StopSignals
from gatekeeper.server.tuning import collect_garbage

_SQLITE_FILE = "gateway.db"
_LAST_CALLS_SECONDS = 2


class Controller:
    def __init__(self, context: GatewayContext) -> None:
        self._context = context
        self._catalog = Catalog()
        self._ca = Follower(context.settings.state, context.keys.authority, say)
        self._on_order(context.state.snapshot())

    def _on_order(self, delta: StateDelta) -> None:
        if delta.policies is not None:
            self._catalog.replace_all(delta.policies)

    async def run(self, api_sockets: list[socket], supervisor: socket) -> None:
        context, signals = self._context, StopSignals(signal.SIGTERM)
        channel = connect_to_supervisor(supervisor, self._on_order, signals)
        publisher = DeltaPublisher(channel.call, RowAllocator(context.quota_table))
        protected = ProtectedAddresses(
            context.listeners, context.gateway.protect, Resolver(context.settings.resolver)
        )
        try:
            database = Database(context.gateway.store or context.settings.state / _SQLITE_FILE)
            database.migrate()
            protected.note_store(database.addresses)
            await protected.resolve()
            store = Store(database, StoreKey(context.store_key), context.keys.placeholders)
            replica = Replica(store, publisher, protected, self._fingerprints, say)
            await replica.join()
        except StoreError as error:
            raise StartError(str(error)) from None

        # If one of these fails, the group ends the process, and the supervisor starts another.
        async with asyncio.TaskGroup() as group:
            work = (replica.run(), protected.run(), collect_garbage())
            tasks = [group.create_task(each) for each in work]
            async with self._api(api_sockets, store, replica, group):
                gc.freeze()
                channel.send(Started())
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
        context, gateway = self._context, self._context.gateway
        roots = context.settings.upstream_ca
        grants = Grants(
            store.key, context.keys.placeholders, self._ca, roots, context.plain, context.tls
        )
        registry = SandboxRegistry(store, self._catalog, grants)
        files = gateway.tls_files if gateway.control_tls else None
        config = uvicorn.Config(
            application(registry, replica.wait_in_force, gateway.token, say, report),
            interface="asgi3",
            http="h11",  # This parser bounds a request's head.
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


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The controller handles signals itself.
