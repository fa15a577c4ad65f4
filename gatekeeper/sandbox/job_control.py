"""Makes `run` behave in the user's shell as the command itself would, on Ctrl-Z and Ctrl-C."""

import asyncio
import os
import signal
from collections.abc import Callable
from enum import Enum, auto

from gatekeeper.operator_output import say
from gatekeeper.sandbox.monitor import MountMonitor
from gatekeeper.sandbox.process import SandboxProcess
from gatekeeper.sandbox.terminal import Terminal

# Nothing tells the gate that the command has stopped, or that `fg` has brought a running job back.
_POLL_SECONDS = 0.1


class Interrupt(Enum):
    KEY = auto()  # Only the command's terminal saw Ctrl-C, so the rest of the job had no signal.
    SIGNAL = auto()

    def pass_on(self) -> None:
        """Dies of SIGINT. A shell leaves a loop or a script for that, but not for an exit code."""
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.kill(0 if self is Interrupt.KEY else os.getpid(), signal.SIGINT)


class JobControl:
    def __init__(self, process: SandboxProcess, monitor: MountMonitor, terminal: Terminal) -> None:
        self._process, self._monitor, self._terminal = process, monitor, terminal
        self._signalled = False
        self._timer: asyncio.TimerHandle | None = None

    def __enter__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._handle(signal.SIGINT, self._interrupt)
        self._handle(signal.SIGTSTP, self._suspend)
        self._handle(signal.SIGWINCH, self._terminal.resize)
        self._terminal.resize()
        if self._terminal.controlling is not None or self._terminal.keyless:
            self._poll()

    def __exit__(self, *_: object) -> None:
        if self._timer:
            self._timer.cancel()
        self._loop.add_signal_handler(signal.SIGTSTP, lambda: None)

    def interrupt(self, code: int) -> Interrupt | None:
        """Returns how the user interrupted the command, if that is what ended it."""
        if code != 128 + signal.SIGINT:
            return None
        if self._terminal.interrupted:
            return Interrupt.KEY
        return Interrupt.SIGNAL if self._signalled else None

    def _handle(self, number: int, handler: Callable[[], None]) -> None:
        if signal.getsignal(number) is not signal.SIG_IGN:
            self._loop.add_signal_handler(number, handler)

    def _interrupt(self) -> None:
        self._signalled = True
        self._process.send_signal(signal.SIGINT)

    def _poll(self) -> None:
        self._terminal.attach()
        # The monitor may also send SIGSTOP, but only while it holds its lock.
        if self._terminal.controlling is not None and self._monitor.lock.acquire(blocking=False):
            try:
                if self._process.is_stopped():
                    self._suspend(whole_job=True)
            finally:
                self._monitor.lock.release()
        self._timer = self._loop.call_later(_POLL_SECONDS, self._poll)

    def _suspend(self, whole_job: bool = False) -> None:
        """Returns once the shell has continued the job."""
        try:
            with self._monitor.lock, self._process.frozen() as freeze:
                if freeze.signalled:  # No monitor would notice if such a process woke itself.
                    raise OSError(0, "a debugger is at work inside, or ptrace is forbidden")
                self._terminal.detach()
                _stop(whole_job)
                self._monitor.repair(freeze)  # The host may have replaced protected files.
                self._terminal.attach()
        except OSError as error:
            say(f"cannot suspend the command, so it goes on ({error.strerror})\r")
        self._process.send_signal(signal.SIGCONT)
        self._process.send_signal(signal.SIGWINCH)  # This has it draw its screen again.


def _stop(whole_job: bool) -> None:
    handler = signal.signal(signal.SIGTSTP, signal.SIG_IGN)
    if whole_job:  # The shell waits for a script around `run`, and for the rest of a pipeline.
        os.kill(0, signal.SIGTSTP)
    signal.signal(signal.SIGTSTP, signal.SIG_DFL)
    signal.raise_signal(signal.SIGTSTP)
    signal.signal(signal.SIGTSTP, handler)
