"""Options of TCP sockets, and what the kernel knows about them."""

import fcntl
import socket
import struct
import sys
from contextlib import suppress

# Common NATs and load balancers forget a silent connection after four minutes or more.
KEEP_ALIVE_SECONDS = 60
_KEEP_ALIVE = {"TCP_KEEPIDLE": KEEP_ALIVE_SECONDS, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 8}
_LINGER = {reset: struct.pack("ii", reset, 0) for reset in (False, True)}
_SIOCOUTQNSD = 0x894B
_ZERO = bytes(4)
_TCP_CLOSE = b"\x07"


def keep_alive(sock: socket.socket) -> None:
    """Turns on TCP keep-alive. The connections that a listener accepts inherit it."""
    with suppress(OSError):  # It may not be a TCP socket.
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _KEEP_ALIVE.items():
            if option := getattr(socket, name, None):
                sock.setsockopt(socket.IPPROTO_TCP, option, value)


def reset_on_close(sock: socket.socket, reset: bool) -> None:
    """Chooses between a reset and an orderly close.

    The choice also holds when the kernel does the closing, for a process that was killed.
    """
    with suppress(OSError, AttributeError):  # The socket may be gone already.
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _LINGER[reset])


def unsent_in_kernel(sock: socket.socket) -> int:
    """Counts the bytes that wait for the peer's window. Only Linux can tell."""
    if sys.platform != "linux":
        return 0
    try:  # Every upload comes here, and `suppress` would cost more than the system call.
        count = fcntl.ioctl(sock.fileno(), _SIOCOUTQNSD, _ZERO)
        # A reset discards the bytes, but leaves their count.
        if count == _ZERO or sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1) == _TCP_CLOSE:
            return 0
    except (OSError, ValueError):
        return 0
    return int.from_bytes(count, sys.byteorder)
