"""Keeps a few file descriptors from traffic, so that a reload or the log never lacks one.

The kernel hands out the lowest free number, so a high one proves that all below it are taken.
"""

import errno
import os
import resource
import sys

_RESERVE = 16
_NOT_FOR_TRAFFIC = 64  # This adds listeners, files and spare pipes to the reserve.


def room_for_traffic() -> int:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return sys.maxsize if limit == resource.RLIM_INFINITY else limit - _NOT_FOR_TRAFFIC


def in_reserve(descriptor: int) -> bool:
    return 0 <= resource.getrlimit(resource.RLIMIT_NOFILE)[0] - descriptor <= _RESERVE


def require_spare(descriptor: int | None = None) -> None:
    """Raises OSError if traffic may not keep this descriptor, or else the next one."""
    if descriptor is None:
        os.close(descriptor := os.open(os.devnull, os.O_RDONLY))
    if in_reserve(descriptor):
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
