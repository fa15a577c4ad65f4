"""One command behind a gate of its own.

This process is the gate. It stays outside, and holds sockets that were bound inside.
"""

import asyncio
import os
import resource
import signal
import stat
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import uvloop

from gatekeeper.console import say
from gatekeeper.environment import login_files, placeholders_for
from gatekeeper.environment.logins import HOME
from gatekeeper.environment.trust import BUNDLE, trust_files
from gatekeeper.identity import LOCAL, Sandbox
from gatekeeper.net.ca import Authority
from gatekeeper.policy import Policy
from gatekeeper.policy.errors import printable
from gatekeeper.sandbox import network
from gatekeeper.sandbox.copies import SecretCopies
from gatekeeper.sandbox.git.baseline import Baseline
from gatekeeper.sandbox.git.final_check import FinalCheck
from gatekeeper.sandbox.git.journal import CheckJournal, finish_pending_checks
from gatekeeper.sandbox.git.user_settings import user_settings
from gatekeeper.sandbox.host import SetupError
from gatekeeper.sandbox.layout import Shares, lay_out
from gatekeeper.sandbox.monitor import MountMonitor
from gatekeeper.sandbox.mounts import Mounts
from gatekeeper.sandbox.paths import resolve_path
from gatekeeper.sandbox.process import SandboxCommand, SandboxProcess
from gatekeeper.sandbox.scan import guard_hard_links
from gatekeeper.sandbox.secret_values import FetchedValues, fetch_values, sources_to_fetch
from gatekeeper.sandbox.summary import Summary
from gatekeeper.sandbox.terminal import Terminal
from gatekeeper.sandbox.variables import TRUST, variables_for
from gatekeeper.sandbox.view import FilesystemView, Mode
from gatekeeper.server.settings import Settings
from gatekeeper.server.tuning import room_for_connections, tune

if TYPE_CHECKING:
    from gatekeeper.server.worker import Keys

_FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_INCONCLUSIVE = 3
# Programs on GnuTLS, such as wget and apt, read no variable.
_SYSTEM_ROOTS = (
    "/etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt /etc/ssl/ca-bundle.pem"
)


def run(
    arguments: Sequence[str],
    policy: Policy,
    settings: Settings,
    shares: Shares,
    asked_variables: Sequence[str] = (),
    ports: Mapping[int, int] | None = None,
) -> tuple[int, Summary]:
    """Returns the exit code and the summary. Raises only if the command has not started."""
    open_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    room_for_connections()
    authority = Authority.open(settings.state)
    placeholders = placeholders_for(policy, settings.state)
    variables = variables_for(policy, placeholders, asked_variables)
    logins = login_files(policy, placeholders)
    earlier_warnings = []
    for warning in finish_pending_checks(settings.state):
        say(printable(warning))
        earlier_warnings.append(warning)
    try:
        log = _create_log(settings)
        settings = replace(settings, audit_log=log)
        if shares.home:
            shares.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        view, home, git_folders, bare_folders, hooks = lay_out(shares, policy, settings)
        # This follows `lay_out`, which takes writable folders off the PATH of a secret's command.
        keys, fetched = _read_sources(policy, settings, view)
        copies = SecretCopies(policy, placeholders, fetched)
        copies.refuse(arguments, variables)
        copies.redact(view, git_folders)
        if view.redacted:
            guard_hard_links(view, view.writable_roots())
        baseline = Baseline.take(view, git_folders | bare_folders, hooks)
        git_settings = user_settings(shares.folder, view)
    except OSError as error:
        raise SetupError(f"cannot use {printable(error.filename)}: {error.strerror}") from None
    if log.resolve() in view.guards:
        # Rotating it would leave both the old file and the new one unprotected.
        settings = replace(settings, limits=replace(settings.limits, audit_file_bytes=sys.maxsize))
    variables = {"HOME": str(home), "PWD": str(shares.folder)} | git_settings.variables | variables
    if not any(os.path.isfile(shares.folder / name) for name in (".git", ".git/HEAD")):
        # Go would take the stub .git for a broken repository, and refuse to build.
        variables.setdefault("GOFLAGS", "-buildvcs=false")
    # Husky's install step writes git's hooks, which would fail or get the repository stopped.
    variables.setdefault("HUSKY", "0")
    defaults = {Path(name).relative_to(HOME): content for name, content in logins.items()}
    view.substitutes |= {home / path: content for path, content in defaults.items()}
    summary, terminal = Summary(policy, log), Terminal()
    if terminal.keyless:
        variables.setdefault("PAGER", "cat")

    summary.warnings += earlier_warnings
    with CheckJournal(settings.state) as journal:
        with Mounts() as mounts, SandboxProcess() as process:
            mounts.add(view)
            _check_streams(mounts)
            trust = trust_files(authority.trusted, settings.upstream_ca)
            for name, content in (trust | logins).items():
                mounts.add_file(TRUST / name, content)
            for path in {Path(name).resolve() for name in _SYSTEM_ROOTS.split()}:
                if path.exists() and view.shows(path):
                    mounts.add_file(path, trust[BUNDLE])
            if git_settings.home_config and not (shares.home and home == Path.home().resolve()):
                defaults.setdefault(Path(".gitconfig"), git_settings.home_config)
            for path, content in git_settings.files.items():
                mounts.add_file(path, content)
            for path, content in defaults.items():
                mounts.add_default(home, path, content, view)
            # Any resolver would be captured, but the host's search domains would fill the log.
            resolver = Path("/etc/resolv.conf").resolve()
            if resolver.exists() or view.mode(resolver) is Mode.SCRATCH:
                mounts.add_file(resolver, f"nameserver {network.GATE}\n".encode())
            process.start(
                SandboxCommand(arguments, variables, shares.folder, open_files), mounts, terminal
            )
            if ports:
                process.publish(ports)
            # This import is slow, so it runs while bubblewrap mounts. The command is held back
            # until the gate serves.
            from gatekeeper.server.worker import Worker

            keys = replace(keys or _open_keys(policy, settings), authority=authority)
            tune()

            async def serve() -> Sequence[Path]:
                worker = Worker(settings, keys, policy, process.listeners)
                worker.recorder.subscribe(summary.add)
                await worker.start()
                try:
                    return await _supervise(process, mounts, terminal)
                finally:
                    process.kill()
                    await worker.stop(0)

            with terminal.relaying():
                try:
                    process.wait_until_ready()
                    journal.write(view, baseline)
                    replaced = uvloop.run(serve())
                finally:
                    code = process.kill()
                    for number in _FORWARDED:  # A second Ctrl-C must not skip the final check.
                        signal.signal(number, signal.SIG_IGN)
        check = FinalCheck(view, baseline, replaced)
        summary.warnings += check.run()
        if check.finished:
            journal.remove()
    summary.warnings += [
        f"{path} holds a real secret, so the command saw a read-only copy without it."
        " To let it change that file, take the secret out"
        for path in view.redacted
    ]
    summary.warnings += [_replacement_warning(path, view) for path in replaced]
    return code or (0 if check.conclusive else _INCONCLUSIVE), summary


def _read_sources(
    policy: Policy, settings: Settings, view: FilesystemView
) -> tuple["Keys | None", FetchedValues]:
    """Opens the secrets' sources now if the set-up needs them. Otherwise that waits, for speed."""
    if sources_to_fetch(policy):
        keys = _open_keys(policy, settings)
        return keys, uvloop.run(fetch_values(keys.vault, Sandbox(LOCAL, policy, keys.placeholders)))
    # A source's file must be read before its guard is mounted, which may create an empty stub.
    files = (path for secret in policy.secrets.values() for path in secret.source_files)
    guarded = any(view.mode(resolve_path(path).end) is Mode.HIDDEN for path in files)
    return _open_keys(policy, settings) if guarded else None, {}


def _replacement_warning(path: Path, view: FilesystemView) -> str:
    if view.protected.get(path) is Mode.HIDDEN:
        risk = "read or changed it: replace any secret in it, and keep it outside shared folders"
    else:
        risk = "changed it: check it before you run again"
    return (
        f"stopped the command: {path} was replaced from outside, which ends its protection."
        f" In that moment the command could have {risk}"
    )


def _open_keys(policy: Policy, settings: Settings) -> "Keys":
    from gatekeeper.server.worker import Keys

    keys = Keys.open(settings)
    if missing := keys.missing_secrets(policy):
        raise SetupError("\n".join(missing))
    return keys


async def _supervise(process: SandboxProcess, mounts: Mounts, terminal: Terminal) -> Sequence[Path]:
    """Lets the command run until it ends or guarded paths are replaced. Returns those."""
    loop, ended = asyncio.get_running_loop(), asyncio.Event()
    for number in _FORWARDED:
        if signal.getsignal(number) is not signal.SIG_IGN:  # nohup ignores SIGHUP.
            loop.add_signal_handler(number, process.send_signal, number)
    loop.add_signal_handler(signal.SIGWINCH, terminal.resize)
    # A gate that is suspended could not monitor the command, which would go on running.
    loop.add_signal_handler(signal.SIGTSTP, lambda: None)
    terminal.resize()
    loop.add_reader(process.ended, ended.set)
    with MountMonitor() as monitor:
        monitor.start(mounts.guarded, process.abort)
        if not monitor.replaced:
            process.release()
        await ended.wait()
    loop.remove_reader(process.ended)
    return monitor.replaced


def _create_log(settings: Settings) -> Path:
    log = settings.audit_log
    if log is None:
        log = settings.state / "runs" / f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{os.getpid()}.jsonl"
        log.parent.mkdir(exist_ok=True)
    if not os.path.lexists(log):
        log.touch(0o600)
    if not log.is_file():
        raise SetupError(f"--audit-log takes a regular file here, which {log} is not")
    return log.absolute()


def _check_streams(mounts: Mounts) -> None:
    """Through /proc, the command can open a stream's file afresh, past every mount."""
    for fd, name in enumerate(("input", "output", "error")):
        status = os.fstat(fd)
        if stat.S_ISDIR(status.st_mode) or mounts.guarded_as(status):
            raise SetupError(f"standard {name} is a folder or a protected file. Use a pipe")
