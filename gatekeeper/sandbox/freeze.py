"""Holds every thread of a sandbox still, as an ordinary user may have no cgroup to freeze.

SIGSTOP is not enough, because a process can set a timer that sends it SIGCONT. A traced thread
stays stopped until its tracer lets it go, and its parent does not see it stop.
"""

import ctypes
import os
import re
import signal
import time
from collections import defaultdict
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple, Self

_SEIZE, _INTERRUPT = 0x4206, 0x4207
_MOST_SECONDS = 5.0
_STOPPED, _ENDED = "Tt", "ZX"  # These are states in /proc/PID/stat.


class ProcessStatus(NamedTuple):
    state: str
    parent: str


class Freeze(ExitStack):
    """Entering it holds all descendants of a process, or raises OSError.

    ptrace cannot take a thread that a debugger inside already traces. Such a thread gets SIGSTOP,
    and `verify` tells afterwards whether that held it.
    """

    def __init__(self, ancestor: int, inner_proc: int) -> None:
        """`inner_proc` is a descriptor of the sandbox's own /proc."""
        super().__init__()
        self._ancestor, self._inner_proc = str(ancestor), inner_proc
        self._seized: set[str] = set()
        self.signalled: dict[str, list[str]] = {}  # This maps a thread to its context switches.

    def __enter__(self) -> Self:
        from concurrent.futures import ThreadPoolExecutor

        # The tracer is a thread of its own, because the kernel releases its tracees when it ends.
        tracer = self.enter_context(ThreadPoolExecutor(1))
        try:
            tracer.submit(self._hold_all).result()
        except BaseException:
            self.close()
            raise
        return self

    def verify(self) -> None:
        """Raises OSError if a thread has run since the freeze began."""
        for thread, switches in self.signalled.items():
            if process_status(thread).state not in _STOPPED or _switches(thread) != switches:
                raise OSError(0, "a traced process went on running while the command was paused")

    def _hold_all(self) -> None:
        deadline = time.monotonic() + _MOST_SECONDS
        while time.monotonic() < deadline:
            inside, processes = _pids(self._inner_proc), _descendants(self._ancestor)
            threads = [thread for pid in processes for thread in _threads(pid)]
            was_held = [self._hold(thread) for thread in threads]
            unchanged = len(processes) == len(inside) and inside == _pids(self._inner_proc)
            if all(was_held) and unchanged:
                return
            time.sleep(0.001)
        raise OSError(0, "the command could not be paused, as its processes kept changing")

    def _hold(self, thread: str) -> bool:
        """Returns whether the thread was already held, and so cannot be making another."""
        state = process_status(thread).state
        if state in _ENDED:
            self.signalled.pop(thread, None)
            is_known = thread in self._seized
            self._seized.add(thread)
            return is_known
        if thread in self._seized:
            return state != "R"
        if thread not in self.signalled and _seize(thread):
            self._seized.add(thread)
            return False
        before, self.signalled[thread] = self.signalled.get(thread), _switches(thread)
        if state not in _STOPPED:
            _send(thread, signal.SIGSTOP)
            self.callback(_send, thread, signal.SIGCONT)
        return state in _STOPPED and before == self.signalled[thread]


def process_status(pid: int | str) -> ProcessStatus:
    try:
        state, parent, *_ = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return ProcessStatus("X", "")
    return ProcessStatus(state.decode(), parent.decode())


def _switches(thread: str) -> list[str]:
    with suppress(FileNotFoundError, ProcessLookupError):
        status = Path(f"/proc/{thread}/status").read_text("latin-1")
        return re.findall(r"(?m)^\w+_ctxt_switches:.*", status)
    return []


def _pids(proc: int | str) -> set[str]:
    return set(filter(str.isdecimal, os.listdir(proc)))


def _descendants(ancestor: str) -> list[str]:
    """Parents come first."""
    children = defaultdict(list)
    for pid in _pids("/proc"):
        with suppress(PermissionError):
            children[process_status(pid).parent].append(pid)
    found = children.pop(ancestor, [])
    for pid in found:
        found += children.pop(pid, [])
    return found


def _threads(pid: str) -> list[str]:
    try:
        return os.listdir(f"/proc/{pid}/task")
    except (FileNotFoundError, ProcessLookupError):
        return []


def _seize(thread: str) -> bool:
    ptrace = ctypes.CDLL(None).ptrace
    return not any(ptrace(request, int(thread), None, None) for request in (_SEIZE, _INTERRUPT))


def _send(thread: str, number: int) -> None:
    """The kernel prefers the named thread for the signal."""
    with suppress(ProcessLookupError):
        os.kill(int(thread), number)
