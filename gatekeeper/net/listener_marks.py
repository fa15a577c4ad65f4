"""Lets a gate recognise the listeners of other gatekeeper processes, without connecting to them.

A mark is a shared lock on one byte of the network namespace's own file. So it is seen by just those
who share the loopback, whatever their user or state folder, and it ends with its process.
"""

import fcntl
import os
import struct
import sys
import zlib
from contextlib import suppress

from gatekeeper.net.dialler import is_local
from gatekeeper.policy.addresses import classify

_NAMESPACE = "/proc/self/ns/net"
_FLOCK = struct.Struct("hhqqi4x")
_EVERY_ADDRESS = ("0.0.0.0", "::")


def mark_listener(address: str, port: int) -> None:
    """Call it before listening. The descriptor is left open, so that child processes share it."""
    if sys.platform == "linux":
        # A kernel without these locks, such as gVisor, must not keep a gate from starting.
        with suppress(OSError):
            namespace = os.open(_NAMESPACE, os.O_RDONLY)
            fcntl.fcntl(namespace, fcntl.F_OFD_SETLK, _lock(fcntl.F_RDLCK, address, port))


def is_marked(address: str, port: int) -> bool:
    """Tells whether a connection would reach a marked listener. Raises OSError."""
    namespace = os.open(_NAMESPACE, os.O_RDONLY)

    def is_locked(bound: str) -> bool:
        found = fcntl.fcntl(namespace, fcntl.F_OFD_GETLK, _lock(fcntl.F_WRLCK, bound, port))
        return bool(_FLOCK.unpack(found)[0] != fcntl.F_UNLCK)

    try:
        if is_locked(address):
            return True
        return any(map(is_locked, _EVERY_ADDRESS)) and is_local(_canonical(address))
    finally:
        os.close(namespace)


def _lock(kind: int, address: str, port: int) -> bytes:
    offset = zlib.crc32(_canonical(address).encode()) << 16 | port
    return _FLOCK.pack(kind, os.SEEK_SET, offset, 1, 0)


def _canonical(address: str) -> str:
    """An IPv4-mapped address leads to an IPv4 listener."""
    return classify(address).spellings[0]
