"""Starts a gate, and says what it is doing."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import uvloop

from gatekeeper.console import say
from gatekeeper.net import ca
from gatekeeper.policy import Policy, format_authority
from gatekeeper.proxy import mitm
from gatekeeper.server.jobs import Order, worker_jobs
from gatekeeper.server.listeners import Listeners, address_of, bind, is_loopback
from gatekeeper.server.policy_files import read_policy
from gatekeeper.server.settings import Address, Settings, StartError
from gatekeeper.server.single import run_single
from gatekeeper.server.supervisor import Supervisor
from gatekeeper.server.tuning import tune
from gatekeeper.server.watch import PolicyWatcher
from gatekeeper.server.worker import Keys, Worker
from gatekeeper.state import StateError

_CA_WARNING = timedelta(days=90)


def serve(
    settings: Settings,
    load: Callable[[], Policy],
    addresses: dict[str, list[Address]],
    *,
    workers: int = 1,
    export_dir: Path | None = None,
    advertise: str | None = None,
) -> None:
    """Returns once it has been told to stop. Raises StartError or PolicyError."""
    watch = PolicyWatcher[Policy](partial(read_policy, load))
    keys = Keys.open(settings)
    if missing := keys.missing_secrets(watch.current):
        raise StartError("\n".join(missing))
    if export_dir is not None:  # it has to follow a rotation of the CA
        watch.include(settings.state / name for name in ca.FILES)
    listeners = bind(addresses, workers)
    patience = settings.limits.drain_timeout
    proxy_url = advertise or format_authority(*address_of(listeners[0].proxy[0]))

    def export() -> None:
        if export_dir is not None:
            _export(export_dir, settings, watch.current, proxy_url)

    def ready() -> None:
        announce_ready(settings, keys, listeners[0], admits=bool(settings.clients))

    def announce(problem: str | None) -> None:
        if problem:
            say(f"policy not reloaded, keeping {watch.current.digest}: {problem}")
            return
        for missing in keys.missing_secrets(watch.current):
            say(f"{missing}; requests that need it are refused")
        try:
            export()
        except StartError as error:
            say(str(error))
        say(f"policy reloaded ({watch.current.digest})")

    def make_worker(number: int, own: Listeners) -> Worker:
        return Worker(settings, keys, watch.current, own)

    async def alone() -> None:
        await run_single(make_worker(0, listeners[0]), watch, patience, ready, announce)

    def tend(supervisor: Supervisor, hangup: bool) -> None:
        if hangup or watch.changed():
            problem = watch.reload(hangup)
            policy = watch.current
            parts = (policy.allow, policy.deny, tuple(policy.secrets.values()))
            supervisor.tell_all(Order(hangup, None if problem else parts, failed=bool(problem)))
            keys.vault.keep([policy])  # ours, which a restarted worker would inherit
            announce(problem)

    export()
    if workers > 1 or settings.engine == "mitmproxy":  # to be shared, or sure to be needed
        mitm.load()
    tune()
    if workers == 1:
        uvloop.run(alone())
    else:
        Supervisor(worker_jobs(make_worker, listeners, patience), patience).run(ready, tend)


def _export(folder: Path, settings: Settings, policy: Policy, proxy_url: str) -> None:
    from gatekeeper.environment import ExportError, export

    if not (settings.state / ca.SIGNING).exists():  # or a CA that signs nothing would be made
        raise StartError(f"{folder} is left as it is: {settings.state} holds no CA")
    roots = settings.upstream_ca
    try:
        export(folder, policy=policy, state=settings.state, proxy_url=proxy_url, extra_roots=roots)
    except (ExportError, StateError) as error:
        raise StartError(str(error)) from None


def announce_ready(settings: Settings, keys: Keys, listeners: Listeners, admits: bool) -> None:
    """`admits`: some client that is not on loopback can be served."""
    for kind, sock in listeners.named():
        say(f"{kind} on {format_authority(*address_of(sock))}")
        if kind != "metrics" and not is_loopback(sock) and not admits:
            say(f"that {kind} listener refuses every client; admit some with --clients CIDR")
    if settings.observe:
        say("observing: what the policy would refuse is let through, and logged as would_deny")
    expiry = keys.authority.certificate.not_valid_after_utc
    if expiry - datetime.now(UTC) < _CA_WARNING:
        say(f"the CA expires on {expiry:%Y-%m-%d}; replace it with `gatekeeper ca prepare`")
    say("ready")
    _tell_systemd()


def _tell_systemd() -> None:
    """As sd_notify(3). Until then it counts the gate as starting, and holds reloads back."""
    if path := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
            sock.sendto(b"READY=1", f"\0{path[1:]}" if path.startswith("@") else path)
