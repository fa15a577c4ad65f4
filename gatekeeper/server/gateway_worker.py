"""A gateway's worker, which serves the many sandboxes of a Fleet."""

import asyncio
import math
import ssl
from dataclasses import dataclass
from socket import socket

from gatekeeper.audit.shares import LogShares
from gatekeeper.audit.status import GetSnapshots
from gatekeeper.control.fleet import Fleet
from gatekeeper.control.records import PolicySet, StateDelta
from gatekeeper.identity import Directory, SandboxIdentity
from gatekeeper.operator_output import say
from gatekeeper.policy import Policy
from gatekeeper.proxy.errors import report
from gatekeeper.proxy.gate import Gate
from gatekeeper.server.context import GatewayContext
from gatekeeper.server.listeners import Listeners
from gatekeeper.server.worker import Worker

_TICK_SECONDS = 0.1


@dataclass(frozen=True)
class _DnsDirectory:
    """Knows no client while the store is lost, because it may have missed a revocation."""

    fleet: Fleet
    gate: Gate
    has_tokens = False

    def by_address(self, client_ip: str) -> SandboxIdentity | None:
        return None if self.gate.admission.unavailable else self.fleet.by_address(client_ip)

    def by_token(self, user: str, password: str) -> None:
        return None


def _log_shares(context: GatewayContext) -> LogShares:
    log, limits = context.settings.audit_log, context.settings.limits
    rotates = log is not None and log.is_file()
    room = limits.audit_file_bytes * (limits.audit_files + 1) if rotates else math.inf
    return LogShares(limits.audit_share_bytes, room / context.quota_table.workers)


class GatewayWorker(Worker):
    def __init__(self, context: GatewayContext, number: int, listeners: Listeners) -> None:
        super().__init__(context.settings, context.keys, Policy(), listeners)
        self._context = context
        self.recorder.replica = context.replica_name
        self._log_shares = _log_shares(context)
        self.recorder.share_between_sandboxes(self._log_shares)
        key, grace = context.keys.placeholders, context.gateway.store_grace
        self._fleet = Fleet(self._gate, key, grace, say, context.quota_table, number)
        self._apply_delta(context.state.snapshot())
        self._fleet.tick()  # Before it serves, it must know whether the store is lost.

    async def start(self, all_metrics: GetSnapshots | None = None) -> None:
        self._tasks.append(self._gate.spawn(self._keep_ticking()))
        await super().start(all_metrics)

    def apply(self, order: object) -> object:
        if not isinstance(order, StateDelta):
            return super().apply(order)
        if order.policies is not None:
            return self._reload(order, order.policies)
        self._apply_delta(order)
        return None

    async def _reload(self, delta: StateDelta, policies: PolicySet) -> None:
        """The supervisor sends policies alone, and awaits each answer, so none is overtaken."""
        await self._fleet.prepare(policies)
        self._apply_delta(delta)
        await self._fleet.caught_up()

    def _apply_delta(self, delta: StateDelta) -> None:
        if delta.protected is not None:
            self._gate.dialler.protect(delta.protected)
        self._log_shares.note_sandboxes(record.uid for record in delta.records)
        self._fleet.apply(delta)
        self.recorder.metrics.store_read_at = self._fleet.read_at
        if (policies := delta.policies) is not None:
            if delta.is_snapshot and policies.all_loaded:
                self.recorder.metrics.set_policy(policies.digest)
            else:
                self.recorder.metrics.reloaded(policies.all_loaded, policies.digest)

    def _directory(self, sock: socket) -> Directory:
        is_dns = any(sock is tcp for _, tcp in self._listeners.dns)
        return _DnsDirectory(self._fleet, self._gate) if is_dns else self._fleet

    def _own_context(self) -> ssl.SSLContext:
        context = self._context
        assert context.tls is not None
        if context.certificate:
            return context.certificate.context()
        return self._gate.leaves.context(context.tls[0], None)

    async def _keep_ticking(self) -> None:
        while True:
            try:
                self._fleet.tick()
            except Exception as error:  # The next expiry must still be enforced.
                report(error)
            await asyncio.sleep(_TICK_SECONDS)
