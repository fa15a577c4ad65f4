"""Starts a gateway: a control process, and workers that follow it."""

import asyncio
import math
import ssl
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing.connection import Connection
from socket import socket

from gatekeeper.audit.share import Share
from gatekeeper.console import say
from gatekeeper.control import feed
from gatekeeper.control.catalog import Named
from gatekeeper.control.fleet import Fleet
from gatekeeper.control.meters import Ledger
from gatekeeper.control.records import StateDelta
from gatekeeper.environment import ExportError, GateAddress
from gatekeeper.identity import Directory, Sandbox
from gatekeeper.net.tls import OwnCertificate
from gatekeeper.policy import Policy, format_authority
from gatekeeper.proxy import mitm
from gatekeeper.proxy.gate import Gate, report
from gatekeeper.server.jobs import Job, Order, worker_jobs
from gatekeeper.server.listeners import Listeners, address_of, bind
from gatekeeper.server.plan import Plan
from gatekeeper.server.policy_files import read_folder
from gatekeeper.server.serve import announce_ready
from gatekeeper.server.settings import Address, GatewaySettings, Settings, StartError
from gatekeeper.server.supervisor import Supervisor
from gatekeeper.server.tuning import tune
from gatekeeper.server.worker import Keys, Worker
from gatekeeper.state import StateError, store_key

_TICK_SECONDS = 0.1
_FIRST_NEWS_SECONDS = 5.0


def serve_gateway(
    settings: Settings, gateway: GatewaySettings, addresses: dict[str, list[Address]], workers: int
) -> None:
    """Returns once it has been told to stop. Raises StartError or PolicyError."""
    reading = read_folder(gateway.policies, None, lambda file: False)
    if reading.problems:
        raise StartError("\n".join(reading.problems.values()))
    keys = Keys.open(settings)
    samples = [Named(template).sample for template in reading.shelf.templates.values()]
    if missing := [line for policy in samples for line in keys.missing_secrets(policy)]:
        raise StartError("\n".join(dict.fromkeys(missing)))
    try:
        key = store_key(settings.state)
    except StateError as error:
        raise StartError(str(error)) from None
    certificate = _certificate(gateway)
    listeners = bind(addresses | {"control": []}, workers)
    (control,) = bind({"control": addresses["control"]}, 1)
    first = listeners[0]
    everything = replace(first, control=control.control)
    has_api = bool(control.control)
    plan = Plan(
        settings,
        gateway,
        keys,
        key,
        feed.Line(),
        Ledger(workers),
        [address_of(sock) for _, sock in everything.named()],
        plain=_reached_at(first.proxy, gateway.advertise, "--advertise") if has_api else None,
        tls=_reached_at(first.tls, gateway.advertise_tls, "--advertise-tls"),
        certificate=certificate,
    )

    async def run_control(pipe: Connection) -> None:
        from gatekeeper.server.controller import Controller  # only this process pays for it

        await Controller(plan).run(control.control, pipe)

    def tend(supervisor: Supervisor, hangup: bool) -> None:
        if hangup:
            supervisor.tell_all(Order(hangup))

    mitm.load()  # before the workers fork, so that they share it
    tune()
    patience = settings.limits.drain_timeout
    jobs = worker_jobs(partial(GatewayWorker, plan), listeners, patience)
    supervisor = Supervisor(jobs, patience, [Job("control process", run_control, control.control)])
    supervisor.run(lambda: announce_ready(settings, keys, everything, admits=True), tend)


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


@dataclass(frozen=True)
class _WhileInformed:
    """For DNS. A replica that may have missed a revocation no longer knows whose an address is."""

    fleet: Fleet
    gate: Gate
    has_tokens = False

    def by_address(self, client_ip: str) -> Sandbox | None:
        return None if self.gate.unavailable else self.fleet.by_address(client_ip)

    def by_token(self, user: str, password: str) -> None:
        return None


class GatewayWorker(Worker):
    def __init__(self, plan: Plan, number: int, listeners: Listeners) -> None:
        super().__init__(plan.settings, plan.keys, Policy(), listeners)
        self._plan = plan
        key, grace = plan.keys.placeholders, plan.gateway.store_grace
        self._fleet = Fleet(self._gate, key, grace, say, plan.ledger, number)
        self._informed = asyncio.Event()

    def _directory(self, sock: socket) -> Directory:
        is_dns = any(sock is tcp for _, tcp in self._listeners.dns)
        return _WhileInformed(self._fleet, self._gate) if is_dns else self._fleet

    def _own_context(self) -> ssl.SSLContext:
        plan = self._plan
        assert plan.tls is not None
        if plan.certificate:
            return plan.certificate.context()
        return self._gate.leaves.context(plan.tls[0], http2=None)

    async def start(self, share: Share | None = None) -> None:
        self._chores += [self._gate.spawn(self._follow()), self._gate.spawn(self._keep_time())]
        # Clients wait in the listeners' queues meanwhile, rather than be taken for strangers.
        with suppress(TimeoutError):
            await asyncio.wait_for(self._informed.wait(), _FIRST_NEWS_SECONDS)
        await super().start(share)

    async def _follow(self) -> None:
        while True:
            try:
                await feed.follow(self._plan.line, self._obey)
            except Exception as error:
                report(error)
                self._fleet.heard = -math.inf  # what we hold may be half of a change
            await asyncio.sleep(_TICK_SECONDS)

    async def _keep_time(self) -> None:
        while True:
            try:
                self._fleet.tick()
            except Exception as error:  # the next expiry must still be seen to
                report(error)
            await asyncio.sleep(_TICK_SECONDS)

    def _obey(self, news: StateDelta) -> None:
        if news.protected is not None:
            self._gate.dialler.protect(news.protected)
        self._fleet.obey(news)
        if news.shelf is not None:
            if news.whole and news.shelf.sound:
                self.recorder.metrics.set_policy(news.shelf.digest)
            else:
                self.recorder.metrics.reloaded(news.shelf.sound, news.shelf.digest)
        self._informed.set()
