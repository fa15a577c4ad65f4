"""Pauses every process of a sandbox with signals, as an ordinary user may have no cgroup."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from gatekeeper.sandbox.inside import pidfd_send_signal

_STOPPED = "TtZX"  # These are the states in /proc/PID/stat in which a process cannot run.
_MOST_SECONDS = 2.0
# A process in the middle of a system call may be slow to stop, but it runs no more of its own code.
_GENERATION_SECONDS = 0.05


class ProcessStatus(NamedTuple):
    state: str
    parent: str


@contextmanager
def frozen(proc: int) -> Iterator[None]:
    """`proc` is a descriptor of the sandbox's /proc. Raises OSError if a process keeps running.

    Parents stop first and continue last. Otherwise a shell would see its job stop, and move on.
    """
    signalled: set[str] = set()
    deadline = time.monotonic() + _MOST_SECONDS
    with ExitStack() as thaw:
        while running := _running(proc, signalled):
            if time.monotonic() > deadline:
                raise OSError(0, "the command could not be paused")
            eldest = [pid for pid, status in running.items() if status.parent not in running]
            for pid in eldest:
                _send(proc, pid, signal.SIGSTOP)
                thaw.callback(_send, proc, pid, signal.SIGCONT)
            signalled.update(eldest)
            limit = time.monotonic() + _GENERATION_SECONDS
            for pid in eldest:
                while process_status(proc, pid).state not in _STOPPED and time.monotonic() < limit:
                    time.sleep(0.0001)
        yield


def _running(proc: int, signalled: set[str]) -> dict[str, ProcessStatus]:
    pids = (name for name in os.listdir(proc) if name.isdecimal() and name not in signalled)
    # A job that the user has stopped must stay so. A zombie may still have running threads.
    return {pid: status for pid in pids if (status := process_status(proc, pid)).state not in "TX"}


def process_status(proc: int, pid: str) -> ProcessStatus:
    try:
        with open(os.open(f"{pid}/stat", os.O_RDONLY, dir_fd=proc), "rb") as file:
            state, parent, *_ = file.read().rpartition(b")")[2].decode().split()
    except (FileNotFoundError, ProcessLookupError):
        return ProcessStatus("X", "")
    return ProcessStatus(state, parent)


def _send(proc: int, pid: str, number: int) -> None:
    with suppress(FileNotFoundError, ProcessLookupError):
        # The kernel takes a process's folder in /proc for a pidfd.
        folder = os.open(pid, os.O_RDONLY | os.O_DIRECTORY, dir_fd=proc)
        try:
            pidfd_send_signal(folder, number)
        finally:
            os.close(folder)
