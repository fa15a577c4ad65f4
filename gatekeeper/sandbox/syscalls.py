"""The system calls that reach past namespaces, and the seccomp filter that refuses them."""

import ctypes
import errno
import os
import socket
import termios
from collections.abc import Iterator

from gatekeeper.sandbox.host import SetupError
from gatekeeper.state import nameless_file

_ALLOW, _ERRNO = 0x7FFF0000, 0x00050000
_EQUAL, _GREATER, _MASKED_EQUAL = 4, 6, 7
_INT = 0xFFFFFFFF  # The kernel ignores the upper half of an int argument.
_SOCKET_TYPE = 0xF


class _Comparison(ctypes.Structure):
    _fields_ = (
        ("argument", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("first", ctypes.c_uint64),
        ("second", ctypes.c_uint64),
    )


def _refusals(unix_sockets: bool) -> Iterator[tuple[str, int, _Comparison | None]]:
    for request in termios.TIOCSTI, termios.TIOCLINUX:
        yield "ioctl", errno.EPERM, _Comparison(1, _MASKED_EQUAL, _INT, request)
    # The user's keyrings are inherited, and io_uring makes sockets without calling socket().
    for name in "add_key", "keyctl", "request_key", "io_uring_setup":
        yield name, errno.ENOSYS, None
    # Other families, such as vsock, are not confined by a network namespace.
    families = {socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK}
    if unix_sockets:
        families.add(socket.AF_UNIX)
    else:
        # A datagram pair can be pointed at any path. For this family, raw means datagram.
        for kind in socket.SOCK_DGRAM, socket.SOCK_RAW:
            yield "socketpair", errno.EACCES, _Comparison(1, _MASKED_EQUAL, _SOCKET_TYPE, kind)
    yield "socket", errno.EAFNOSUPPORT, _Comparison(0, _GREATER, max(families))
    for family in set(range(max(families))) - families:
        yield "socket", errno.EAFNOSUPPORT, _Comparison(0, _EQUAL, family)


def seccomp_filter(unix_sockets: bool) -> bytes:
    """Returns the compiled filter, which kills a program that uses another architecture's calls."""
    try:
        library = ctypes.CDLL("libseccomp.so.2")
    except OSError:
        raise SetupError("libseccomp was not found: install the libseccomp2 package") from None
    library.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.seccomp_init(_ALLOW))

    def check(result: int) -> None:
        if result:
            raise SetupError(
                f"cannot filter system calls ({os.strerror(-result)}): update libseccomp"
            )

    try:
        for name, code, test in _refusals(unix_sockets):
            number = library.seccomp_syscall_resolve_name(name.encode())
            tests = (1, ctypes.byref(test)) if test else (0, None)
            check(library.seccomp_rule_add_array(context, _ERRNO | code, number, *tests))
        with open(nameless_file("filter"), "rb") as file:
            check(library.seccomp_export_bpf(context, file.fileno()))
            file.seek(0)
            return file.read()
    finally:
        library.seccomp_release(context)
