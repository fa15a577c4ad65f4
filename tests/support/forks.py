"""Starts `python -m gatekeeper` without its imports, which are most of what a start costs.

During a test, a Popen of exactly that command gets a fork of a process that has done the imports.
The fork is a child of the test, with the given arguments, variables, folder and streams.

A new interpreter is still started for a command that another wraps, one with variables that an
interpreter reads as it starts, one in a fixture that outlasts a test, and in tests marked `slow` or
`no_fork`. Mark a test `no_fork` if it looks at a gate's memory, imports or /proc/PID/environ.
"""

import ctypes
import inspect
import marshal
import os
import re
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.support.gate import GATEKEEPER

_COMMANDS = "allow approvals ca console env log policy report sandbox secret serve token watch"
_GATE = (
    *(f"gatekeeper.cli.{name}" for name in ("main", *_COMMANDS.split())),
    *("gatekeeper.server.serve", "gatekeeper.server.live"),
)
# These have a server of their own, so that other gates lack them as they would in use.
_GATEWAY = (
    *_GATE,
    *(f"gatekeeper.proxy.mitm.{name}" for name in ("hello", "http1", "http2")),
    *("gatekeeper.server.gateway", "gatekeeper.server.controller"),
)
_READ_AT_START = re.compile(
    r"PYTHON(?!UNBUFFERED|DONTWRITEBYTECODE)|LD_|LC_|LANG=(?!C\.UTF-8)|OPENSSL_"
)
_UNSUPPORTED = "executable preexec_fn pass_fds shell gid gids uid"
_PR_SET_CHILD_SUBREAPER = 36
_execute_child = subprocess.Popen._execute_child


@contextmanager
def _adopting_orphans():
    prctl = ctypes.CDLL(None).prctl
    assert prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
    try:
        yield
    finally:
        prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


def _umask():
    return int(re.search(r"Umask:\s*(\d+)", Path("/proc/self/status").read_text())[1], 8)


class ForkServers(ExitStack):
    def __init__(self):
        super().__init__()
        self._channels, self._lock = {}, threading.Lock()

    def _start(self, modules):
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        script = Path(__file__).with_name("fork_server.py")
        with theirs:
            command = [sys.executable, "-P", script, str(theirs.fileno()), *modules]
            self.enter_context(subprocess.Popen(command, env={}, pass_fds=[theirs.fileno()]))
        return self.enter_context(ours)  # The server ends when this closes.

    def fork(self, arguments, variables, folder, streams, new_session):
        """Returns the id of the new child."""
        modules = _GATEWAY if "--policies" in arguments else _GATE
        order = marshal.dumps((arguments, variables, folder, _umask(), new_session))
        with self._lock:
            # After a failure, an answer that is still to come must not pass for the next one.
            channel = self._channels.pop(modules, None) or self._start(modules)
            with _adopting_orphans():
                socket.send_fds(channel, [order], streams)
                # The fork sends its id, and the server a 0 once the fork is ours, in either order.
                pid = max(int(channel.recv(16)) for _ in range(2))
            self._channels[modules] = channel
        return pid


def _can_fork(call, variables):
    return (
        sys.platform == "linux"
        and isinstance(call["args"], list | tuple)
        and tuple(call["args"][: len(GATEKEEPER)]) == GATEKEEPER
        and not any(call[option] for option in _UNSUPPORTED.split())
        and call["umask"] == call["process_group"] == -1
        and not any(_READ_AT_START.match(f"{name}={value}") for name, value in variables.items())
    )


@pytest.fixture(scope="session")
def fork_servers():
    with ForkServers() as servers:
        yield servers


@pytest.fixture(autouse=True)
def forks(request, fork_servers):
    def execute_child(process, *arguments):
        call = inspect.signature(_execute_child).bind(process, *arguments).arguments
        variables = os.environ if call["env"] is None else call["env"]
        if not _can_fork(call, variables):
            return _execute_child(process, *arguments)
        streams = call["p2cread"], call["c2pwrite"], call["errwrite"]
        process.pid = fork_servers.fork(
            [os.fsdecode(word) for word in call["args"][len(GATEKEEPER) :]],
            {name: os.fsdecode(value) for name, value in variables.items()},
            os.path.abspath(call["cwd"] or "."),
            [number if fd == -1 else fd for number, fd in enumerate(streams)],
            call["start_new_session"],
        )
        process._child_created = True
        pipes = "p2cread", "p2cwrite", "c2pread", "c2pwrite", "errread", "errwrite"
        return process._close_pipe_fds(*(call[end] for end in pipes))

    with pytest.MonkeyPatch.context() as monkeypatch:
        if not any(map(request.node.get_closest_marker, ("slow", "no_fork"))):
            monkeypatch.setattr(subprocess.Popen, "_execute_child", execute_child)
        yield
