"""One command behind a gate of its own.

This process is the gate. It stays outside, and holds sockets that were bound inside.
"""

import asyncio
import os
import resource
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import uvloop

from gatekeeper.operator_output import say
from gatekeeper.policy.errors import printable
from gatekeeper.sandbox.guards import Guards
from gatekeeper.sandbox.host import SetupError
from gatekeeper.sandbox.job_control import JobControl
from gatekeeper.sandbox.journal import finish_earlier_runs, unfinished_journals
from gatekeeper.sandbox.monitor import MountMonitor
from gatekeeper.sandbox.mounts import Mounts
from gatekeeper.sandbox.policy_trust import PolicyReading, refuse_changed
from gatekeeper.sandbox.prepare import PreparedSandbox, open_keys, prepare
from gatekeeper.sandbox.process import SandboxCommand, SandboxProcess
from gatekeeper.sandbox.profiles.plan import RunPlan
from gatekeeper.sandbox.run_folder import RunFolder
from gatekeeper.sandbox.summary import Summary
from gatekeeper.sandbox.terminal import Terminal
from gatekeeper.sandbox.venv import VenvPrograms
from gatekeeper.server.settings import Settings
from gatekeeper.server.tuning import room_for_connections, tune
from gatekeeper.state import note_last_run, placeholder_key

if TYPE_CHECKING:
    from gatekeeper.live.local import LocalGate

_FORWARDED = (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_INCONCLUSIVE = 3


def run(plan: RunPlan, reading: PolicyReading, settings: Settings) -> tuple[int, Summary]:
    """Returns the exit code and the summary. Raises only if the command has not started."""
    open_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    room_for_connections()
    state, policy, shares = settings.state, plan.live_policy.current, plan.shares
    placeholder_key(state)  # This makes the state folder, or says why it cannot.
    with ExitStack() as stack:
        with _setting_up():
            warnings = []
            for warning in finish_earlier_runs(state):
                say(printable(warning))
                warnings.append(warning)
            running = [journal.policy_digests for journal in unfinished_journals(state)]
            refuse_changed(policy.files, reading, running, state)
            log = _create_log(settings)
            settings = replace(settings, audit_log=log, host_ports=tuple(plan.host_ports))
            settings = replace(settings, project=str(shares.folder))
            folder = stack.enter_context(RunFolder.create(state))
            sandbox = prepare(plan.arguments, plan.variables, policy, settings, shares, folder)
        view = sandbox.journal.view
        if log.resolve() in view.guards:
            # Rotating it would leave both the old file and the new one unprotected.
            limits = replace(settings.limits, audit_file_bytes=sys.maxsize)
            settings = replace(settings, limits=limits)
        with _setting_up():
            note_last_run(state, log)
        summary = Summary(policy, log)
        summary.warnings += warnings
        summary.warnings += [
            f"{path} holds a real secret, so the command saw a copy without it."
            " To let it change that file, take the secret out"
            for path in view.redacted
        ]
        command = SandboxCommand(
            plan.arguments, sandbox.variables, shares.folder, open_files, plan.host_ports
        )
        venv_programs = VenvPrograms(view)
        code, logged = _run_command(command, sandbox, plan, settings, summary)
        warnings, check = sandbox.journal.finish()
        summary.warnings += [*sandbox.git.warnings(), *warnings, *venv_programs.warnings()]
    return code or (0 if check.conclusive and logged else _INCONCLUSIVE), summary


def _run_command(
    command: SandboxCommand,
    sandbox: PreparedSandbox,
    plan: RunPlan,
    settings: Settings,
    summary: Summary,
) -> tuple[int, bool]:
    """Returns the command's exit code, and whether every event reached the audit log."""
    terminal, policy = Terminal(), plan.live_policy.current
    if terminal.keyless:
        command = replace(command, variables={"PAGER": "cat", **command.variables})
    with Mounts() as mounts, SandboxProcess() as process, ExitStack() as stack:
        with _setting_up():
            sandbox.add_mounts(mounts)
            configs = sandbox.git.configs
            guards = stack.enter_context(Guards(sandbox.journal, mounts.mounted, configs, process))
        process.start(command, mounts, terminal)
        if plan.published:
            process.publish(plan.published)
        # This import is slow, so it runs while bubblewrap mounts. The command is held back until
        # the gate serves.
        from gatekeeper.server.live import api_of_one_worker
        from gatekeeper.server.worker import Worker

        keys = replace(sandbox.keys or open_keys(policy, settings), authority=sandbox.authority)
        tune()
        monitor = MountMonitor(guards, process)
        job = JobControl(process, monitor, terminal)

        async def serve() -> bool:
            worker = Worker(settings, keys, policy, process.listeners)
            worker.recorder.subscribe(summary.add)
            await worker.start()
            described = _described(plan, settings, process, summary)
            try:
                async with (
                    plan.live_policy.following(sandbox.journal.view, worker, summary),
                    api_of_one_worker(settings, keys, described, worker),
                ):
                    await _supervise(process, monitor, job)
            finally:
                process.kill()
                logged = await worker.stop(0)
            return logged

        with terminal.relaying():
            try:
                with _setting_up():
                    process.wait_until_ready()
                    guards.mount_links()
                    sandbox.journal.save()
                logged = uvloop.run(serve())
            finally:
                code = process.kill()
                # A second Ctrl-C must not skip the final check.
                for number in signal.SIGINT, *_FORWARDED:
                    signal.signal(number, signal.SIG_IGN)
        guards.finish()
    summary.warnings += [*guards.warnings.values(), *monitor.warnings]
    summary.interrupt = job.interrupt(code)
    if monitor.failure:
        summary.warnings.append(f"stopped the command: {monitor.failure}")
    return code, logged


def _described(
    plan: RunPlan, settings: Settings, process: SandboxProcess, summary: Summary
) -> "LocalGate":
    from gatekeeper.live.local import LocalGate

    def revoke(caller: str) -> None:
        summary.warnings.append(f"stopped the command: {caller} revoked the sandbox")
        process.abort()

    live, command = plan.live_policy, tuple(plan.arguments)
    return LocalGate(
        lambda: live.current, settings.audit_log, command, plan.shares.folder, live.add, revoke
    )


async def _supervise(process: SandboxProcess, monitor: MountMonitor, job: JobControl) -> None:
    """Releases the command, and returns when it has ended."""
    loop, ended = asyncio.get_running_loop(), asyncio.Event()
    for number in _FORWARDED:
        if signal.getsignal(number) is not signal.SIG_IGN:  # nohup ignores SIGHUP.
            loop.add_signal_handler(number, process.send_signal, number)
    loop.add_reader(process.ended, ended.set)
    with monitor, job:
        monitor.start()
        if not monitor.failure:
            process.release()
        await ended.wait()
    loop.remove_reader(process.ended)


@contextmanager
def _setting_up() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        what = f"use {printable(error.filename)}" if error.filename else "make the sandbox"
        raise SetupError(f"cannot {what}: {error.strerror}") from None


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
