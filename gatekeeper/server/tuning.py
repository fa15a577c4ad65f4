"""Tunes the process's allocator, garbage collector and descriptor limit for a busy gate."""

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
_COLLECT_SHARE = 0.002  # Collecting may take at most this share of the time.


def _call_glibc(function: str, *arguments: int) -> None:
    if sys.platform == "linux":
        with suppress(AttributeError):  # C libraries other than glibc lack these functions.
            getattr(_LIBC, function)(*arguments)


def tune() -> None:
    # glibc would map and unmap each large buffer, which doubles the cost of a download.
    _call_glibc("mallopt", _M_MMAP_THRESHOLD, 4 * MIB)
    _call_glibc("mallopt", _M_TRIM_THRESHOLD, 16 * MIB)
    # A core file would hold every secret.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # After each system call, the loop waits this long for a thread that is parsing.
    sys.setswitchinterval(0.0005)
    gc.freeze()
    # A collection holds up every sandbox, so the young ones are small and the full ones rare.
    gc.set_threshold(2_500, 4, 100)
    gc.enable()  # The commands turn the collector off while they import.


def release_memory() -> None:
    """Free the memory that the thresholds above would keep for hours, or for good."""
    gc.collect()  # Old policies and sandboxes are reference cycles.
    # This returns holes in the heap, such as those that many connections' buffers leave.
    _call_glibc("malloc_trim", 0)


async def collect_garbage() -> None:
    spent = 0.0
    while True:
        await asyncio.sleep(max(_COLLECT_SECONDS, spent / _COLLECT_SHARE))
        began = time.thread_time()
        release_memory()
        spent = time.thread_time() - began


def room_for_connections() -> int:
    """Raise the limit on descriptors as far as we may, and return how many clients it allows."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    wanted = _MOST_DESCRIPTORS if hard == resource.RLIM_INFINITY else hard
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    room = resource.getrlimit(resource.RLIMIT_NOFILE)[0] - _SPARE_DESCRIPTORS
    # An idle client needs no origin, and a dial that finds no descriptor is answered with a 502.
    return max(1, room // 2, room - _POOLED_ORIGINS)
