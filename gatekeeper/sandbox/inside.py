"""Runs inside the sandbox. It finishes the set-up after bubblewrap, and then starts the command.

Its text is run by a bare interpreter, so it imports only the standard library.
"""

import ctypes
import errno
import json
import os
import resource
import signal
import socket
import struct
import sys
from contextlib import suppress

# These numbers are the same on every architecture.
_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_VERSION = _PATH_BENEATH = 1
_REFER, _RESOLVE_UNIX = 1 << 13, 1 << 16
_FIRST_WITH_UNIX = 9


def _syscall(number: int, *arguments: int | bytes | None) -> int:
    words = [ctypes.c_long(a) if isinstance(a, int) else a for a in (number, *arguments)]
    result: int = ctypes.CDLL(None, use_errno=True).syscall(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def pidfd_open(pid: int) -> int:
    """A Python that was built against an old C library, as conda's is, has no call for pidfds."""
    return _syscall(_PIDFD_OPEN, pid, 0)


def pidfd_send_signal(pidfd: int, number: int) -> None:
    _syscall(_PIDFD_SEND_SIGNAL, pidfd, number, None, 0)


def can_scope_sockets() -> bool:
    """Tells whether Landlock can tell the sandbox's own Unix sockets from the host's."""
    try:
        return _syscall(_CREATE_RULESET, None, 0, _VERSION) >= _FIRST_WITH_UNIX
    except OSError:
        return False


def _scope_sockets() -> None:
    ruleset = _syscall(_CREATE_RULESET, struct.pack("Q", _RESOLVE_UNIX | _REFER), 8, 0)
    # Any ruleset forbids moving files between folders, unless it grants that.
    everywhere = struct.pack("=Qi", _REFER, os.open("/", os.O_PATH))
    _syscall(_ADD_RULE, ruleset, _PATH_BENEATH, everywhere, 0)
    _syscall(_RESTRICT_SELF, ruleset, 0)


def main(channel_fd: int, options_fd: int) -> int:
    with open(options_fd) as file:
        options = json.load(file)
    if options["scope_sockets"]:
        _scope_sockets()
    if options["input"]:
        path, offset = options["input"]
        os.dup2(os.open(path, os.O_RDONLY), 0)
        os.lseek(0, offset, os.SEEK_SET)
    if options["terminal"] is None:
        os.setsid()
    else:
        # Bubblewrap leads the terminal's session. The kernel would not stop a leader on Ctrl-Z.
        os.setpgid(0, 0)
        before = signal.signal(signal.SIGTTOU, signal.SIG_IGN)
        os.tcsetpgrp(options["terminal"], os.getpid())
        signal.signal(signal.SIGTTOU, before)
    with socket.socket(fileno=channel_fd) as channel:
        released = b""
        with suppress(ConnectionError):
            socket.send_fds(channel, [b"ready"], [pidfd_open(1)])
            released = channel.recv(1)
    if not released:  # The gate did not start.
        return 1
    os.closerange(3, resource.getrlimit(resource.RLIMIT_NOFILE)[0])
    resource.setrlimit(resource.RLIMIT_NOFILE, options["open_files"])
    for number in signal.SIGPIPE, signal.SIGXFSZ:  # Python ignores these, and exec would too.
        signal.signal(number, signal.SIG_DFL)
    command = options["command"]
    try:
        os.execvpe(command[0], command, options["variables"])
    except OSError as error:
        missing = error.errno == errno.ENOENT
        hint = ". If it lies outside the sandbox, add its folder with --read" if missing else ""
        print(f"gatekeeper: cannot run {command[0]!r}: {error.strerror}{hint}", file=sys.stderr)
        return 127 if missing else 126


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
