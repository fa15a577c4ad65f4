"""A gateway's control process. It alone speaks to the store, and it serves the API."""

import asyncio
import gc
import signal
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from socket import socket

import uvicorn

from gatekeeper.approvals.messages import Submission, Withdrawal
from gatekeeper.audit.event import Event
from gatekeeper.audit.recorder import Recorder
from gatekeeper.control.api import application
from gatekeeper.control.approvals import StoredQueue
from gatekeeper.control.audit import ControlLog, ControlReason
from gatekeeper.control.callers import OPERATOR, PREVIOUS_OPERATOR
from gatekeeper.control.catalog import Catalog
from gatekeeper.control.database import Database
from gatekeeper.control.deltas import DeltaPublisher
from gatekeeper.control.grants import Grants, describe
from gatekeeper.control.incidents import Incidents
from gatekeeper.control.keys import StoreKey
from gatekeeper.control.meters import RowAllocator
from gatekeeper.control.metrics import ControlMetrics
from gatekeeper.control.protected import ProtectedAddresses
from gatekeeper.control.records import (
    CEILING,
    EVERY_SECRET,
    PolicySet,
    Rejected,
    SandboxRecord,
    StateDelta,
    StoreError,
)
from gatekeeper.control.registry import SandboxRegistry
from gatekeeper.control.replica import Replica
from gatekeeper.control.routing import Services
from gatekeeper.control.store import Store
from gatekeeper.control.tokens import TokenRegistry
from gatekeeper.live.api import LiveApi
from gatekeeper.net.ca import fingerprint
from gatekeeper.net.resolver import Resolver
from gatekeeper.net.rotation import Follower
from gatekeeper.operator_output import say
from gatekeeper.proxy.errors import report
from gatekeeper.server.channel import Channel
from gatekeeper.server.children import connect_to_supervisor
from gatekeeper.server.context import GatewayContext
from gatekeeper.server.listeners import BACKLOG
from gatekeeper.server.live import SiblingWorkers, notifier
from gatekeeper.server.messages import Events, MetricsReport, ReopenLog, Started
from gatekeeper.server.settings import StartError
from gatekeeper.server.signals import StopSignals
from gatekeeper.server.tuning import collect_garbage

_SQLITE_FILE = "gateway.db"
_LAST_CALLS_SECONDS = 2
_POLL_SECONDS = 1.0
_REPORT_SECONDS = 0.25


class Controller:
    def __init__(self, context: GatewayContext) -> None:
        self._context, settings = context, context.settings
        self._catalog = Catalog()
        self._ca = Follower(context.settings.state, context.keys.authority, say)
        self._policies = context.state.snapshot().policies or PolicySet()
        self._catalog.replace_all(self._policies)
        try:
            recorder = Recorder(settings.audit_log, settings.limits, chain=context.keys.chain)
        except OSError as error:
            raise StartError(str(error)) from None
        recorder.replica = context.replica_name
        if settings.otlp:
            recorder.send_to_collector(settings.otlp)
        self._metrics = ControlMetrics()
        self._log = ControlLog(recorder, self._metrics, settings.limits)
        self._log_policies(())
        self._hangup = asyncio.Event()
        self._queue: StoredQueue | None = None  # It is set once the store has been read.

    def _on_message(self, message: object) -> object:
        match message:
            case Submission() | Withdrawal():
                return self._queue.handle(message) if self._queue else None
            case Events(events, dropped):
                if self._workers.sink:
                    self._workers.sink(events, dropped)
            case StateDelta() | ReopenLog():
                self._on_order(message)
        return None

    def _on_order(self, order: StateDelta | ReopenLog) -> None:
        if isinstance(order, ReopenLog):
            self._log.recorder.reopen()
            self._hangup.set()
        elif order.policies is not None:
            ceiling_changed = order.policies.ceiling != self._policies.ceiling
            self._policies = order.policies
            self._log_policies(self._catalog.replace_all(order.policies))
            if ceiling_changed:
                self._log.record(ControlReason.POLICY_RELOADED, policy_name=CEILING)

    def _log_policies(self, changed: Iterable[str]) -> None:
        for name in sorted(changed):
            if entry := self._catalog.entries.get(name):
                changes = {"files": list(entry.template.texts), "policies": self._policies.digest}
                self._log.record(ControlReason.POLICY_RELOADED, None, None, changes, name)
            else:
                self._log.record(ControlReason.POLICY_REMOVED, policy_name=name)
        for name, problem in self._policies.problems.items():
            self._log.record(
                ControlReason.POLICY_NOT_LOADED, None, None, {"problem": problem}, name
            )

    def _record_answer(self, event: Event) -> None:
        omitted = self._context.settings.omit_paths
        self._log.recorder.record_control(omitted.apply(event) if omitted else event)

    def _log_expired(self, records: list[SandboxRecord]) -> None:
        for sandbox in map(describe, records):
            changes = {"expires": sandbox.expires.isoformat()}
            self._log.record(ControlReason.SANDBOX_EXPIRED, None, sandbox, changes)

    async def _report_metrics(self, channel: Channel) -> None:
        while True:
            channel.send(MetricsReport(self._metrics.snapshot(self._policies)))
            await asyncio.sleep(_REPORT_SECONDS)

    async def _follow_ca(self) -> None:
        before = self._describe_ca()
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if (now := self._describe_ca()) != before:
                self._log.record(ControlReason.CA_CHANGED, changes=(before := now))

    def _describe_ca(self) -> dict[str, object]:
        signing = fingerprint(self._ca.current().certificate)
        return {"signing": signing, "trusted": self._fingerprints()}

    async def _end_expired(self, store: Store) -> None:
        """Workers cut expired sandboxes off by themselves. This puts each into the log, once."""
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            with suppress(StoreError):
                await asyncio.to_thread(store.end_expired)

    async def _pass_on_hangups(self, incidents: Incidents) -> None:
        """This replica's workers have dropped their cached secrets. Now the other replicas do."""
        while await self._hangup.wait():
            self._hangup.clear()
            try:
                await asyncio.to_thread(incidents.refresh, EVERY_SECRET)
            except Rejected as error:
                say(f"other replicas keep their cached secrets: {error}")
            else:
                self._log.record(ControlReason.SECRET_REFRESHED, changes={"signal": "SIGHUP"})

    async def run(self, api_sockets: list[socket], supervisor: socket) -> None:
        context, signals = self._context, StopSignals(signal.SIGTERM)
        channel = connect_to_supervisor(supervisor, self._on_message, signals)
        self._workers = workers = SiblingWorkers(channel, self._record_answer)
        workers.send_events_to(None)  # An earlier control process may have subscribed.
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
            loop = asyncio.get_running_loop()
            store.on_expired = lambda ended: loop.call_soon_threadsafe(self._log_expired, ended)
            name, grace = context.replica_name, context.gateway.store_grace
            replica = Replica(
                store, publisher, protected, self._fingerprints, say, self._metrics, name, grace
            )
            on_new = notifier(context.settings, context.keys)
            queue = StoredQueue(store, replica, workers.tell_all, on_new)
            replica.after_read = queue.refresh
            await replica.join()
            self._queue = queue
        except StoreError as error:
            raise StartError(str(error)) from None

        # If one of these fails, the group ends the process, and the supervisor starts another.
        async with asyncio.TaskGroup() as group:
            work = [replica.run(), protected.run(), collect_garbage(), self._follow_ca()]
            work += self._end_expired(store), self._pass_on_hangups(Incidents(store, self._catalog))
            work.append(queue.keep_watching())
            work.append(self._report_metrics(channel))
            tasks = [group.create_task(each) for each in work]
            live = LiveApi(queue, workers)
            self._log.recorder.subscribe(live.show)
            async with self._api(api_sockets, store, replica, live, group):
                gc.freeze()
                channel.send(Started())
                await signals.stop.wait()
            for task in tasks:
                task.cancel()
        await replica.leave()
        database.close()
        self._log.close()

    def _fingerprints(self) -> list[str]:
        return list(map(fingerprint, self._ca.current().trusted))

    @asynccontextmanager
    async def _api(
        self,
        sockets: list[socket],
        store: Store,
        replica: Replica,
        live: LiveApi,
        group: asyncio.TaskGroup,
    ) -> AsyncIterator[None]:
        context, gateway = self._context, self._context.gateway
        roots = context.settings.upstream_ca
        grants = Grants(
            store.key, context.keys.placeholders, self._ca, roots, context.plain, context.tls
        )
        services = Services(
            SandboxRegistry(store, self._catalog, grants),
            Incidents(store, self._catalog),
            TokenRegistry(store, self._catalog),
            self._log,
            replica.wait_in_force,
            replica.wait_ended,
            say,
            live,
        )
        operators = {gateway.previous_token: PREVIOUS_OPERATOR, gateway.token: OPERATOR}
        operators.pop("", None)
        files = gateway.tls_files if gateway.control_tls else None
        config = uvicorn.Config(
            application(services, operators, report),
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
        server = _ApiServer(config)
        serving = group.create_task(server.serve(sockets))
        yield
        live.end_streams()
        server.should_exit = True
        await serving


class _ApiServer(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The controller handles signals itself.
