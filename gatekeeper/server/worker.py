"""A worker is one event loop that serves a set of listeners."""

import asyncio
import ssl
import time
from collections.abc import Awaitable
from dataclasses import dataclass, replace
from functools import partial
from inspect import isawaitable
from socket import socket
from typing import TYPE_CHECKING, Any, Self

from gatekeeper.approvals.messages import Answered
from gatekeeper.audit.chain import Chain, signing_key
from gatekeeper.audit.metrics import MetricsSnapshot
from gatekeeper.audit.recorder import Recorder
from gatekeeper.broker.service_client import ServiceClient
from gatekeeper.broker.store import SecretStore
from gatekeeper.dns.server import DnsServer
from gatekeeper.identity import LOCAL, Directory, OneSandbox, SandboxIdentity
from gatekeeper.live.connections import open_connections
from gatekeeper.live.workers import ListConnections, RecordEvent
from gatekeeper.net.ca import Authority
from gatekeeper.net.dialler import Dialler
from gatekeeper.net.listener_marks import is_marked
from gatekeeper.net.resolver import Resolver
from gatekeeper.net.rotation import Follower
from gatekeeper.net.tls import Leaves, OriginTls
from gatekeeper.operator_output import say
from gatekeeper.policy import Policy
from gatekeeper.proxy.accept import accept
from gatekeeper.proxy.errors import report
from gatekeeper.proxy.gate import Gate
from gatekeeper.proxy.pool import UpstreamPool
from gatekeeper.proxy.transaction import HttpTransaction
from gatekeeper.server.listeners import BACKLOG, Listeners, address_of, is_loopback
from gatekeeper.server.messages import NewPolicy, ReloadFailed, ReopenLog
from gatekeeper.server.settings import Settings, StartError
from gatekeeper.server.stderr import dropped_messages
from gatekeeper.server.tuning import collect_garbage, room_for_connections
from gatekeeper.state import StateError, placeholder_key, webhook_key

if TYPE_CHECKING:
    from gatekeeper.audit.status import GetSnapshots
    from gatekeeper.proxy.addons import Addons

_DRAIN_POLL_SECONDS = 0.02
_CA_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class Keys:
    """These are read once, before any fork, so that all workers have the same."""

    authority: Authority
    placeholders: bytes
    origin_tls: OriginTls
    secret_store: SecretStore
    chain: Chain
    webhook: bytes = b""

    @classmethod
    def open(cls, settings: Settings) -> Self:
        try:
            origin_tls = OriginTls(settings.upstream_ca)
        except OSError as error:
            cause = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else None
            raise StartError(
                f"cannot use --upstream-ca {settings.upstream_ca}: {cause or error.strerror}"
            ) from None
        state = settings.state
        secret_store = SecretStore(
            ServiceClient(state, origin_tls.http1, settings.resolver, settings.parent)
        )
        try:
            webhook = webhook_key(state) if settings.approval_webhook else b""
            authority, key = Authority.open(state), placeholder_key(state)
            return cls(
                authority, key, origin_tls, secret_store, Chain(signing_key(key), state), webhook
            )
        except StateError as error:
            raise StartError(str(error)) from None

    def missing_secrets(self, policy: Policy) -> list[str]:
        return self.secret_store.problems(SandboxIdentity(LOCAL, policy, self.placeholders).keyring)


class Worker:
    """Make it inside the running loop."""

    def __init__(
        self, settings: Settings, keys: Keys, policy: Policy, listeners: Listeners
    ) -> None:
        self._settings = settings
        self._listeners = listeners
        self._servers: list[asyncio.AbstractServer | DnsServer] = []
        self._status: list[asyncio.AbstractServer] = []
        self._sandbox = SandboxIdentity(LOCAL, policy, keys.placeholders, project=settings.project)
        self._resolver = Resolver(settings.resolver)
        connections = min(settings.limits.connections, room_for_connections())
        limits = replace(settings.limits, connections=connections)
        try:
            self.recorder = Recorder(settings.audit_log, limits, settings.omit_paths, keys.chain)
        except OSError as error:
            raise StartError(str(error)) from None
        if settings.otlp:
            self.recorder.send_to_collector(settings.otlp)
        self.recorder.metrics.set_policy(policy.digest)
        self._ca = Follower(settings.state, keys.authority, say)
        self._addons: Addons | None = None
        self.announces = True  # Of several workers, only one prints what they all would.
        self._tasks: list[asyncio.Task[None]] = []
        own = [address_of(sock) for _, sock in listeners.named()]
        # Only `run` pays for this, since its sandbox shares a machine with the user's other gates.
        is_other_gate = is_marked if settings.project else None
        dialler = Dialler(
            self._resolver,
            own,
            settings.parent,
            host_ports=settings.host_ports,
            is_other_gate=is_other_gate,
        )
        self._gate = Gate(
            limits,
            self.recorder,
            keys.secret_store,
            dialler,
            Leaves(keys.authority),
            keys.origin_tls,
            express=settings.engine == "express",
            observe=settings.observe,
            asks_all=settings.ask,
        )
        self._sandbox.asks_all, self.approvals = settings.ask, self._gate.approvals

    def _directory(self, sock: socket) -> Directory:
        return OneSandbox(self._sandbox, None if is_loopback(sock) else self._settings.clients)

    def _own_context(self) -> ssl.SSLContext:
        raise NotImplementedError("only a gateway has a TLS port")

    async def _follow_ca(self) -> None:
        in_use = None
        while True:
            if (authority := self._ca.current()) is not in_use:
                self._gate.leaves.adopt(in_use := authority)
                expiry = authority.certificate.not_valid_after_utc
                self.recorder.metrics.ca_expiry = expiry.timestamp()
            await asyncio.sleep(_CA_POLL_SECONDS)

    async def start(self, all_metrics: "GetSnapshots | None" = None) -> None:
        """Without `all_metrics`, the status pages show this worker alone."""
        loop, gate, listeners = asyncio.get_running_loop(), self._gate, self._listeners
        loop.set_exception_handler(_unexpected)
        tasks = (gate.activities.sweep_forever(gate.limits), self._follow_ca(), collect_garbage())
        self._tasks += map(gate.spawn, tasks)
        if self._settings.addons:
            await self._start_addons()
        pool, balancers = UpstreamPool(gate), self._settings.balancers
        for sock in (*listeners.proxy, *listeners.tls, *listeners.transparent):
            captured = sock in listeners.transparent
            tls = self._own_context if sock in listeners.tls else None
            new_protocol = partial(accept, pool, self._directory(sock), captured, tls, balancers)
            self._servers.append(await loop.create_server(new_protocol, sock=sock, backlog=BACKLOG))
        for udp, tcp in listeners.dns:
            dns = DnsServer(
                self._directory(tcp), self.recorder, self._resolver, gate.observe, gate.scheduler
            )
            await dns.start(udp, tcp)
            self._servers.append(dns)
        for sock in listeners.metrics:
            from gatekeeper.audit.status import serve_status  # Its import is slow.

            self._status.append(await serve_status(sock, all_metrics or self._own_metrics))

    async def _start_addons(self) -> None:
        from gatekeeper.proxy.addons import AddonError, Addons

        try:
            self._addons = Addons(self._gate, self._settings.addons, say, self.announces)
            options, state_dir = self._settings.addon_options, self._settings.state
            await self._addons.start(options, self._sandbox.policy, state_dir)
        except AddonError as error:
            raise StartError(str(error)) from None

    async def _own_metrics(self) -> list[MetricsSnapshot]:
        return [self.snapshot()]

    def snapshot(self) -> MetricsSnapshot:
        snapshot, admission = self.recorder.snapshot(), self._gate.admission
        snapshot.messages_dropped = dropped_messages()
        if admission.draining:
            snapshot.refusing = "shutting down"
        elif admission.unavailable:
            snapshot.refusing = "the store is lost"
        return snapshot

    def put_in_force(self, order: object) -> Awaitable[object]:
        """Apply an order at once. Await the answer before you tell anybody that it holds.

        The loop closes an aborted socket only in its next turn, and until then the kernel goes
        on sending what it has.
        """
        answer = self.apply(order)
        return answer if isawaitable(answer) else asyncio.sleep(0, answer)

    def apply(self, order: object) -> object:
        """Apply an order, to open connections too. Return its answer, or an awaitable."""
        match order:
            case NewPolicy(policy):
                self._sandbox.adopt(policy)
                self._gate.activities.review(self._sandbox)
                self.approvals.wake([self._sandbox.uid])
                self._gate.secret_store.keep([policy])
                if self._addons:
                    self._addons.notice(policy)
                self.recorder.metrics.reloaded(True, policy.digest)
            case ReloadFailed():
                self.recorder.metrics.reloaded(False, self._sandbox.policy.digest)
            case ReopenLog():
                self.recorder.reopen()
                self._gate.secret_store.drop_stored_values()
            case Answered():
                self.approvals.hear(order)
            case RecordEvent(event):
                self.recorder.record_control(event)
            case ListConnections(labels):
                return open_connections(self._gate.activities, labels, self._settings.omit_paths)
            case _:
                raise TypeError(f"{type(order).__name__} is no order")
        return None

    def _is_busy(self) -> bool:
        """Return whether anything is open. The end of an upload can outlast its client."""
        gate = self._gate
        transacting = any(isinstance(each, HttpTransaction) for each in gate.activities)
        return bool(gate.admission.connections or gate.budget.total or transacting)

    async def stop(self, drain_timeout: float, hurry: asyncio.Event | None = None) -> bool:
        """Take nothing new, give what is open `drain_timeout` seconds, and end the rest.

        Return whether every event reached the audit log.
        """
        gate = self._gate
        for server in self._servers:
            server.close()
        gate.drain()
        deadline = time.monotonic() + drain_timeout
        while self._is_busy() and time.monotonic() < deadline and not (hurry and hurry.is_set()):
            await asyncio.sleep(_DRAIN_POLL_SECONDS)
        gate.stop()
        for task in self._tasks:
            task.cancel()
        for server in self._status:
            server.close()
        await asyncio.sleep(0)  # This lets the closing connections record their events.
        try:
            if self._addons:
                await self._addons.stop()
        finally:
            lost = self.recorder.close()
            await gate.secret_store.close()  # This comes last, as it may wait on other services.
        return not lost


def _unexpected(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    error = context.get("exception")
    if error is not None and not isinstance(error, ConnectionError):
        report(error)
