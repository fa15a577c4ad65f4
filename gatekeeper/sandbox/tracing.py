"""Holds every thread of a sandbox still with ptrace, for as long as the gate is suspended.

No monitor runs then, so SIGSTOP is not enough: a process can set a timer that sends it SIGCONT.
A traced thread stays stopped until its tracer lets it go.
"""

import ctypes
import os
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from gatekeeper.sandbox.freeze import process_status

_SEIZE, _INTERRUPT = 0x4206, 0x4207
_MOST_SECONDS = 5.0


@contextmanager
def held(ancestor: int, inner_proc: int) -> Iterator[None]:
    """Holds all descendants of a process. Raises OSError if one cannot be held.

    `inner_proc` is a descriptor of the sandbox's own /proc.
    """
    # The tracer is a thread of its own, because the kernel releases all its tracees when it ends.
    with ThreadPoolExecutor(1) as tracer:
        proc = os.open("/proc", os.O_RDONLY | os.O_DIRECTORY)
        try:
            tracer.submit(_hold_all, proc, str(ancestor), inner_proc).result()
        finally:
            os.close(proc)
        yield


def _hold_all(proc: int, ancestor: str, inner_proc: int) -> None:
    seized: set[str] = set()
    deadline = time.monotonic() + _MOST_SECONDS
    while time.monotonic() < deadline:
        inside, processes = _pids(inner_proc), _descendants(proc, ancestor)
        threads = {thread for pid in processes for thread in _threads(pid)}
        new = threads - seized
        seized.update(thread for thread in new if _seize(proc, thread))
        # A thread that is still running may be in the middle of making another.
        running = any(process_status(proc, thread).state == "R" for thread in threads)
        if not (new or running) and len(processes) == len(inside) and inside == _pids(inner_proc):
            return
        time.sleep(0.001)
    raise OSError(0, "its processes kept changing")


def _pids(proc: int) -> set[str]:
    return set(filter(str.isdecimal, os.listdir(proc)))


def _descendants(proc: int, ancestor: str) -> list[str]:
    children = defaultdict(list)
    for pid in _pids(proc):
        with suppress(PermissionError):
            children[process_status(proc, pid).parent].append(pid)
    found = children.pop(ancestor, [])
    for pid in found:
        found += children.pop(pid, [])
    return found


def _threads(pid: str) -> list[str]:
    try:
        return os.listdir(f"/proc/{pid}/task")
    except (FileNotFoundError, ProcessLookupError):
        return []


def _seize(proc: int, thread: str) -> bool:
    """Returns False if the thread has gone."""
    ptrace = ctypes.CDLL(None, use_errno=True).ptrace
    if not any(ptrace(request, int(thread), None, None) for request in (_SEIZE, _INTERRUPT)):
        return True
    error, state = ctypes.get_errno(), process_status(proc, thread).state
    if state not in "ZX":
        raise OSError(error, f"ptrace: {os.strerror(error)}")
    return state == "Z"
