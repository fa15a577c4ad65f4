"""Starts a gateway: a supervisor that reads the policies, a control process, and workers."""

import asyncio
import ssl
from collections.abc import Awaitable
from dataclasses import replace
from functools import partial
from pathlib import Path
from socket import socket
from typing import Any

import msgspec

from gatekeeper.control.catalog import Catalog
from gatekeeper.control.deltas import ReplicaState
from gatekeeper.control.meters import QuotaTable
from gatekeeper.control.records import CEILING, PolicySet, StateDelta
from gatekeeper.environment import ExportError, GateAddress
from gatekeeper.net.tls import OwnCertificate
from gatekeeper.operator_output import say
from gatekeeper.policy import Policy, format_authority
from gatekeeper.proxy.accept import preload
from gatekeeper.server.children import ChildSpec
from gatekeeper.server.context import GatewayContext
from gatekeeper.server.gateway_worker import GatewayWorker
from gatekeeper.server.listeners import Listeners, address_of, bind
from gatekeeper.server.messages import Events, ReopenLog, Subscribe, ToWorkers
from gatekeeper.server.policy_files import LoadedFolder, read_folder
from gatekeeper.server.serve import announce_ready
from gatekeeper.server.settings import Address, GatewaySettings, Settings, StartError
from gatekeeper.server.stderr import never_block
from gatekeeper.server.supervisor import Supervisor
from gatekeeper.server.tuning import tune
from gatekeeper.server.watch import QUICK_POLL_SECONDS, PolicyWatcher, follow
from gatekeeper.server.worker import Keys
from gatekeeper.server.worker_process import worker_specs
from gatekeeper.state import StateError, store_key


def serve_gateway(
    settings: Settings, gateway: GatewaySettings, addresses: dict[str, list[Address]], workers: int
) -> bool:
    """Serve until a signal comes, and return whether the gateway stopped without loss.

    Raises StartError or PolicyError.
    """
    if gateway.ceiling and settings.observe:
        raise StartError("--observe would let through what --ceiling refuses; give one of them")
    read = partial(
        read_folder,
        gateway.policies,
        ceiling=gateway.ceiling,
        own_paths=_own_paths(settings, gateway),
        command_sources=gateway.command_sources,
    )
    watcher = PolicyWatcher[LoadedFolder](read)
    keys, catalog = Keys.open(settings), Catalog()
    catalog.replace_all(watcher.current.policies)
    # One team's mistake closes its own policy, and must not keep a replica from starting.
    for line in _problems(watcher.current.policies, catalog):
        say(line)
    for entry in catalog.entries.values():
        for line in _missing_secrets(keys, entry.sample):
            say(line)
    try:
        key = store_key(settings.state)
    except StateError as error:
        raise StartError(str(error)) from None
    certificate = _certificate(gateway)
    listeners = bind(addresses | {"control": []}, workers)
    api_sockets = bind({"control": addresses["control"]}, 1)[0].control
    first = listeners[0]
    everything = replace(first, control=api_sockets)
    context = GatewayContext(
        settings,
        gateway,
        keys,
        key,
        ReplicaState(),
        QuotaTable(workers),
        [address_of(sock) for _, sock in everything.named()],
        plain=_reached_at(first.proxy, gateway.advertise, "--advertise") if api_sockets else None,
        tls=_reached_at(first.tls, gateway.advertise_tls, "--advertise-tls"),
        certificate=certificate,
    )
    preload()  # The workers share what is loaded before they fork.
    tune()
    never_block()
    running = _Gateway(context, watcher, catalog, listeners, api_sockets)
    on_ready = partial(announce_ready, settings, keys, everything, admits=True)
    return running.supervisor.run(on_ready, running.follow_policies)


class _Gateway:
    """What the supervisor does for a gateway: it passes on changes of sandboxes and policies."""

    def __init__(
        self,
        context: GatewayContext,
        watcher: PolicyWatcher[LoadedFolder],
        catalog: Catalog,
        listeners: list[Listeners],
        api_sockets: list[socket],
    ) -> None:
        async def run_controller(sock: socket) -> bool:
            from gatekeeper.server.controller import Controller  # Only this process pays for it.

            await Controller(context).run(api_sockets, sock)
            return True

        self._context, self._watcher, self._catalog = context, watcher, catalog
        context.state.apply(StateDelta(policies=watcher.current.policies))
        drain_timeout = context.settings.limits.drain_timeout
        workers = worker_specs(partial(GatewayWorker, context), listeners, drain_timeout)
        controller = ChildSpec("control process", run_controller, api_sockets)
        self.supervisor = Supervisor(workers, drain_timeout, controller, self._on_message)
        self._events_dropped = 0

    def _on_message(self, message: object) -> Awaitable[Any]:
        supervisor = self.supervisor
        match message:
            case StateDelta():
                return self._publish(message)
            case ToWorkers(order):
                return supervisor.order(order)
            case Subscribe(wanted):
                return (supervisor.subscribe if wanted else supervisor.unsubscribe)(self._pass_on)
        return supervisor.order_controller(message)  # A worker speaks to the approval queue.

    def _pass_on(self, batch: Events) -> None:
        dropped = self._events_dropped + batch.dropped
        sent = self.supervisor.offer_controller(Events(batch.events, dropped))
        self._events_dropped = 0 if sent else dropped + len(batch.events)

    def _publish(self, delta: StateDelta) -> asyncio.Future[Any]:
        self._context.state.apply(delta)
        return self.supervisor.order(delta)

    async def _publish_policies(self, policies: PolicySet) -> None:
        """The API learns of them last, so that it gives no sandbox a policy that a worker lacks."""
        await self._publish(delta := StateDelta(policies=policies))
        await self.supervisor.order_controller(delta)

    async def follow_policies(self) -> None:
        supervisor, watcher = self.supervisor, self._watcher
        reloads = follow(watcher, supervisor.hangup, supervisor.in_thread, QUICK_POLL_SECONDS)
        async for had_hangup, problem in reloads:
            if had_hangup:
                await supervisor.order(ReopenLog())
                await supervisor.order_controller(ReopenLog())
            policies = watcher.current.policies
            if problem:
                failed = msgspec.structs.replace(policies, all_loaded=False)
                await self._publish_policies(failed)
                say(f"policies not reloaded: {problem}")
            else:
                await self._publish_policies(policies)
                for line in await supervisor.in_thread(self._describe_reload):
                    say(line)

    def _describe_reload(self) -> list[str]:
        keys, policies = self._context.keys, self._watcher.current.policies
        changed = self._catalog.replace_all(policies)
        entries, lines = self._catalog.entries, _problems(policies, self._catalog)
        # A restarted worker would inherit this process's sources.
        keys.secret_store.keep(entry.sample for entry in entries.values())
        for name in sorted(changed):
            if name in entries:
                lines += _missing_secrets(keys, entries[name].sample)
                lines.append(f"policy {name} reloaded")
            else:
                lines.append(f"policy {name} removed; its sandboxes are refused everything")
        return lines


def _problems(policies: PolicySet, catalog: Catalog) -> list[str]:
    lines = []
    for name, problem in policies.problems.items():
        kept = name in catalog.entries or name == CEILING
        outcome = "not reloaded, keeping the last good one" if kept else "not loaded"
        lines.append(f"{'ceiling' if name == CEILING else f'policy {name}'} {outcome}: {problem}")
    return lines


def _missing_secrets(keys: Keys, policy: Policy) -> list[str]:
    return [f"{each}; requests that need it are refused" for each in keys.missing_secrets(policy)]


def _own_paths(settings: Settings, gateway: GatewaySettings) -> list[Path]:
    paths = [settings.state]
    if gateway.tls_files:
        paths.append(gateway.tls_files[1])
    if gateway.store and gateway.store.startswith("sqlite:///"):
        paths.append(Path(gateway.store.removeprefix("sqlite:///")))
    return paths


def _certificate(gateway: GatewaySettings) -> OwnCertificate | None:
    try:
        return OwnCertificate(*gateway.tls_files) if gateway.tls_files else None
    except OSError as error:
        pem = "they are not a PEM certificate and its unencrypted key"
        cause = pem if isinstance(error, ssl.SSLError) else error.strerror
        raise StartError(f"cannot use --tls-cert and --tls-key: {cause}") from None


def _reached_at(sockets: list[socket], advertised: str | None, flag: str) -> Address | None:
    if not sockets:
        return None
    text = (advertised or format_authority(*address_of(sockets[0]))).strip()
    if flag == "--advertise-tls":
        text = text.removeprefix("https://")
    try:
        proxy = GateAddress.parse(text)
    except ExportError as error:
        raise StartError(str(error).replace("--advertise http://", f"{flag} ")) from None
    return proxy.host, proxy.port
