"""Notices when the host replaces a guarded path, as the kernel then drops the guard's mount.

It freezes the sandbox, waits for the host to finish, restores the guards, and thaws the sandbox.
If a guard cannot be restored, it kills the sandbox. So it does for an unsafe new submodule.
"""

import os
import select
import threading
import time
from contextlib import ExitStack, suppress

from gatekeeper.sandbox.freeze import Freeze
from gatekeeper.sandbox.git.checker import UnsafeRepository
from gatekeeper.sandbox.guards import GuardLost, Guards
from gatekeeper.sandbox.process import SandboxProcess
from gatekeeper.server import inotify

_CREATE = 0x100
_KINDS = _CREATE | inotify.MOVED_FROM | inotify.MOVED_TO | inotify.DELETE | inotify.CLOSE_WRITE
# Polling catches what inotify misses, as on a network file system or past the user's quota.
_POLL_SECONDS = 0.05
# An editor or git takes several steps to save a file, and would be disturbed between them.
_QUIET_SECONDS = 0.1
# Another run in the same folder answers our fresh copy of a file with its own. If that appeared
# after the thaw, we would answer it in turn, and so on without end.
_OTHER_RUNS_SECONDS = 0.25
_MOST_FROZEN_SECONDS = 30
_SUBMODULE_SECONDS = 0.1


class MountMonitor(ExitStack):
    """It has a thread of its own, because the command could keep the gate's loop busy."""

    def __init__(self, guards: Guards, process: SandboxProcess) -> None:
        super().__init__()
        self._guards, self._process = guards, process
        self._names = {os.fsencode(path.name) for path in guards.paths}
        self.lock = threading.RLock()  # It is held while the sandbox is frozen.
        self.failure: str | None = None  # This says why the sandbox was killed.

    def start(self) -> None:
        """Call it before the command is released."""
        self._poller = select.poll()
        self._closed = os.eventfd(0, os.EFD_CLOEXEC)
        self.callback(os.close, self._closed)
        self._poller.register(self._closed, select.POLLIN)
        self._events = inotify.open_queue()
        if self._events is not None:
            self.callback(os.close, self._events)
            self._poller.register(self._events, select.POLLIN)
        self._watch_folders()
        self.repair()
        # Git can be slow to list an index, which must not delay a repair.
        for target in self._monitor, self._check_submodules:
            thread = threading.Thread(target=target, daemon=True)
            thread.start()
            self.callback(thread.join)
        self.callback(os.eventfd_write, self._closed, 1)

    def _monitor(self) -> None:
        try:
            while not self.failure and self._wait():
                self.repair()
        finally:
            self._process.abort()  # The command must never run without a monitor.

    def _check_submodules(self) -> None:
        closed = select.poll()
        closed.register(self._closed, select.POLLIN)
        try:
            submodules = self._guards.new_submodules()
            while not closed.poll(_SUBMODULE_SECONDS * 1000):
                submodules.check()
        except UnsafeRepository as why:
            self.failure = f"{why}, and `git status` on the host would enter that submodule"
        finally:
            self._process.abort()

    def _wait(self) -> bool:
        """Waits until a guarded path may have changed. Returns False once the monitor is closed."""
        deadline = time.monotonic() + _POLL_SECONDS
        while (left := deadline - time.monotonic()) > 0:
            for fd, _ in self._poller.poll(left * 1000):
                if fd == self._closed:
                    return False
                if any(name in self._names for _, _, name in inotify.changes(fd)):
                    return True
        return True

    def repair(self, freeze: Freeze | None = None) -> None:
        """A caller that has already frozen the sandbox passes its `freeze`."""
        with self.lock:
            if not self.failure and self._guards.changed():
                self._freeze_and_restore(freeze)

    def _freeze_and_restore(self, freeze: Freeze | None) -> None:
        with ExitStack() as thaw:
            try:
                if freeze is None:
                    freeze = thaw.enter_context(self._process.frozen())
                with self._guards.noting_open_files():
                    self._restore_when_quiet()
                freeze.verify()
            except (GuardLost, OSError) as error:
                self.failure = getattr(error, "strerror", None) or str(error)
                self._process.abort()
        self._watch_folders()

    def _restore_when_quiet(self) -> None:
        deadline = time.monotonic() + _MOST_FROZEN_SECONDS
        while changed := self._guards.changed():
            if time.monotonic() > deadline:
                raise GuardLost(f"{next(iter(changed))} kept changing")
            time.sleep(_QUIET_SECONDS)
            if self._guards.changed() == changed:
                with suppress(InterruptedError):
                    if self._guards.restore(changed):
                        time.sleep(_OTHER_RUNS_SECONDS)

    def _watch_folders(self) -> None:
        if self._events is not None:
            for folder in {path.parent for path in self._guards.paths}:
                inotify.watch(self._events, folder, _KINDS)
