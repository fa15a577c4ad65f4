"""Settings of the process that a busy gate needs."""

import asyncio
import ctypes
import gc
import resource
import sys
import time
from contextlib import suppress

from gatekeeper.limits import MIB

_LIBC = ctypes.CDLL(None)
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_MOST_DESCRIPTORS = 1 << 20
_SPARE_DESCRIPTORS = 64
_POOLED_ORIGINS = 1024
_COLLECT_SECONDS = 10
_COLLECT_SHARE = 0.002  # of the time, at most


def _tell_glibc(function: str, *arguments: int) -> None:
    if sys.platform == "linux":
        with suppress(AttributeError):  # another C library
            getattr(_LIBC, function)(*arguments)


def tune() -> None:
    # glibc would map and unmap each large buffer, which doubles the cost of a download.
    _tell_glibc("mallopt", _M_MMAP_THRESHOLD, 4 * MIB)
    _tell_glibc("mallopt", _M_TRIM_THRESHOLD, 16 * MIB)
    # A core file would hold every secret.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # After each system call, the loop waits this long for a thread that is parsing.
    sys.setswitchinterval(0.0005)
    gc.freeze()
    gc.set_threshold(10_000)
    gc.enable()  # the commands turn it off for their imports


def release_memory() -> None:
    """What the thresholds above would keep for hours, or for good."""
    gc.collect()  # old policies and sandboxes are cycles
    # Holes in the heap: a crowd's buffers, or a table that Python has rebuilt somewhere else.
    _tell_glibc("malloc_trim", 0)


async def collect_garbage() -> None:
    spent = 0.0
    while True:
        await asyncio.sleep(max(_COLLECT_SECONDS, spent / _COLLECT_SHARE))
        began = time.thread_time()
        release_memory()
        spent = time.thread_time() - began


def room_for_connections() -> int:
    """Takes all the descriptors that we may, and says how many clients they can serve."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    wanted = _MOST_DESCRIPTORS if hard == resource.RLIM_INFINITY else hard
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    room = resource.getrlimit(resource.RLIMIT_NOFILE)[0] - _SPARE_DESCRIPTORS
    # An idle client needs no origin, and a dial that finds no descriptor is answered with a 502.
    return max(1, room // 2, room - _POOLED_ORIGINS)
