"""Starts a gate, and says what it is doing."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import uvloop

from gatekeeper.live.local import LocalGate
from gatekeeper.net import ca
from gatekeeper.operator_output import say
from gatekeeper.policy import Policy, format_authority
from gatekeeper.policy.loading.conflicts import overruled_relays
from gatekeeper.proxy.accept import preload
from gatekeeper.server.listeners import Listeners, address_of, bind, is_loopback
from gatekeeper.server.live import api_of_one_worker
from gatekeeper.server.policy_files import read_policy
from gatekeeper.server.settings import Address, Settings, StartError
from gatekeeper.server.single import run_single
from gatekeeper.server.stderr import never_block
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
) -> bool:
    """Serve until a signal comes, and return whether the gate stopped without loss.

    Raises StartError or PolicyError.
    """
    watcher = PolicyWatcher[Policy](partial(read_policy, load))
    keys = Keys.open(settings)
    if missing := keys.missing_secrets(watcher.current):
        raise StartError("\n".join(missing))
    if export_dir is not None:  # The exported files have to follow a rotation of the CA.
        watcher.include(settings.state / name for name in ca.FILES)
    listeners = bind(addresses, workers)
    drain_timeout = settings.limits.drain_timeout
    proxy_url = advertise or format_authority(*address_of(listeners[0].proxy[0]))

    local_gate = LocalGate(lambda: watcher.current, settings.audit_log)

    def export() -> None:
        if export_dir is not None:
            _export(export_dir, settings, watcher.current, proxy_url)

    def warn_of_overruled_relays() -> None:
        for _, problem in overruled_relays(watcher.current):
            say(f"warning: {problem}")

    def on_ready() -> None:
        warn_of_overruled_relays()
        announce_ready(settings, keys, listeners[0], admits=bool(settings.clients))

    def on_reload(problem: str | None) -> None:
        if problem:
            say(f"policy not reloaded, keeping {watcher.current.digest}: {problem}")
            return
        for missing in keys.missing_secrets(watcher.current):
            say(f"{missing}; requests that need it are refused")
        warn_of_overruled_relays()
        try:
            export()
        except StartError as error:
            say(str(error))
        say(f"policy reloaded ({watcher.current.digest})")

    def make_worker(number: int, own: Listeners) -> Worker:
        return Worker(settings, keys, watcher.current, own)

    async def run_alone() -> bool:
        worker = make_worker(0, listeners[0])
        async with api_of_one_worker(settings, keys, local_gate, worker):
            return await run_single(worker, watcher, drain_timeout, on_ready, on_reload)

    export()
    if workers > 1 or settings.engine == "mitmproxy":
        preload()  # Workers share what is loaded before they fork, and that engine needs it.
    tune()
    never_block()
    if workers == 1:
        return uvloop.run(run_alone())
    from gatekeeper.server.several import run_several  # One worker starts sooner without it.

    return run_several(
        settings, keys, local_gate, watcher, make_worker, listeners, on_ready, on_reload
    )


def _export(folder: Path, settings: Settings, policy: Policy, proxy_url: str) -> None:
    from gatekeeper.environment import ExportError, export

    # Exporting would otherwise make a new CA, with which the gate signs nothing.
    if not (settings.state / ca.SIGNING).exists():
        raise StartError(f"{folder} is left as it is: {settings.state} holds no CA")
    roots = settings.upstream_ca
    try:
        export(folder, policy=policy, state=settings.state, proxy_url=proxy_url, extra_roots=roots)
    except (ExportError, StateError) as error:
        raise StartError(str(error)) from None


def announce_ready(settings: Settings, keys: Keys, listeners: Listeners, admits: bool) -> None:
    """Print the listeners. `admits` says that clients beyond loopback can be served."""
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
    """Do as sd_notify(3).

    Until then systemd counts the gate as starting, and holds reloads back.
    """
    if path := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
            sock.sendto(b"READY=1", f"\0{path[1:]}" if path.startswith("@") else path)
