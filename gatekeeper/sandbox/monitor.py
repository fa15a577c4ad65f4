"""Notices when the host replaces a guarded path, as the kernel then drops the guard's mount.

It freezes the sandbox, waits for the host to finish, restores the guards, and thaws the sandbox.
If a guard cannot be restored, it kills the sandbox. So it does for an unsafe new submodule.
"""

import os
import threading
import time
from contextlib import ExitStack, suppress

from gatekeeper.sandbox.freeze import Freeze
from gatekeeper.sandbox.guards import GuardLost, Guards
from gatekeeper.sandbox.path_events import PathEvents, Wakening
from gatekeeper.sandbox.process import SandboxProcess

# Polling catches what inotify misses, as on a network file system or past the user's quota.
_POLL_SECONDS, _SUBMODULE_SECONDS = 0.05, 0.1
# An editor or git takes several steps to save a file, and would be disturbed between them.
_QUIET_SECONDS = 0.1
# Another run in the same folder answers our fresh copy of a file with its own. If that appeared
# after the thaw, we would answer it in turn, and so on without end.
_OTHER_RUNS_SECONDS = 0.25
_MOST_FROZEN_SECONDS = 30


class MountMonitor(ExitStack):
    """It has a thread of its own, because the command could keep the gate's loop busy."""

    def __init__(self, guards: Guards, process: SandboxProcess) -> None:
        super().__init__()
        self._guards, self._process = guards, process
        self.lock = threading.RLock()  # It is held while the sandbox is frozen.
        self.failure: str | None = None  # This says why the sandbox was killed.
        self.warnings: list[str] = []

    def start(self) -> None:
        """Call it before the command is released."""
        self._closed = os.eventfd(0, os.EFD_CLOEXEC)
        self.callback(os.close, self._closed)
        self._events = self.enter_context(PathEvents(self._guards.view, self._closed))
        self._watch_guards()
        self.repair()
        # Git can be slow to list an index, which must not delay a repair.
        for target in self._monitor, self._check_submodules:
            thread = threading.Thread(target=target, daemon=True)
            thread.start()
            self.callback(thread.join)
        self.callback(os.eventfd_write, self._closed, 1)

    def _monitor(self) -> None:
        try:
            while not self.failure:
                if (wakening := self._events.wait(_POLL_SECONDS)) is Wakening.CLOSED:
                    return
                self.repair()
                # A folder on the way to a guarded path may be new, even if no guard has changed.
                while wakening is Wakening.CHANGED and self._watch_guards():
                    self.repair()
        finally:
            self._process.abort()  # The command must never run without a monitor.

    def _watch_guards(self) -> bool:
        with self.lock:
            return self._events.watch(self._guards.paths)

    def _check_submodules(self) -> None:
        try:
            with PathEvents(self._guards.view, self._closed) as events:
                self._follow_submodules(events)
        finally:
            self._process.abort()

    def _follow_submodules(self, events: PathEvents) -> None:
        submodules, wakening = self._guards.new_submodules(), Wakening.CHANGED
        while wakening is not Wakening.CLOSED:
            before = submodules.entries
            for pointer, why in submodules.check():
                self.failure = f"{why}, and `git status` on the host would enter that submodule"
                self._process.abort()
                self.warnings += submodules.quarantine(pointer, why)
            if self.failure:
                return
            is_stale = wakening is Wakening.CHANGED or submodules.entries != before
            is_new = is_stale and events.watch(submodules.entries, submodules.contents)
            wakening = events.wait(0 if is_new else _SUBMODULE_SECONDS)
            if is_new and wakening is Wakening.TIMED_OUT:
                wakening = Wakening.CHANGED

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
