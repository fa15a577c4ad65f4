"""Starts the sandbox, holds the command back until the gate is ready, and ends all processes."""

import fcntl
import json
import os
import select
import signal
import socket
import struct
import subprocess
import termios
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from gatekeeper.operator_output import say
from gatekeeper.sandbox import freeze, inside, network
from gatekeeper.sandbox.host import NO_UNIX_SOCKETS, SetupError, find_program
from gatekeeper.sandbox.mounts import Mounts
from gatekeeper.sandbox.paths import RUNTIME
from gatekeeper.sandbox.run_folder import SOURCES_INSIDE
from gatekeeper.sandbox.syscalls import seccomp_filter
from gatekeeper.sandbox.terminal import Terminal
from gatekeeper.sandbox.toolchains import interpreter
from gatekeeper.server.settings import StartError

_ISOLATION = (
    "--unshare-user --disable-userns --unshare-pid --unshare-ipc --unshare-uts --unshare-cgroup-try"
    " --cap-drop ALL --die-with-parent --proc /proc --dev /dev"
)
_INPUT = RUNTIME / "stdin"
_CREDENTIALS = struct.Struct("3i")


@dataclass(frozen=True)
class SandboxCommand:
    arguments: Sequence[str]
    variables: Mapping[str, str]
    folder: Path
    open_files: tuple[int, int]
    host_ports: Sequence[int] = ()


def _script(name: str) -> list[str]:
    return [str(interpreter()), "-I", "-S", "-c", Path(__file__).with_name(name).read_text()]


class SandboxProcess(ExitStack):
    """Start it before any thread. Closing it ends every process in the sandbox."""

    _init: int | None = None

    def start(self, command: SandboxCommand, mounts: Mounts, terminal: Terminal) -> None:
        bwrap = find_program("bwrap", "bubblewrap")
        scoped = inside.can_scope_sockets()
        if not scoped:
            say(NO_UNIX_SOCKETS)
        from_file = mounts.add_input(_INPUT)
        options_inside = {
            "command": command.arguments,
            "variables": command.variables,
            "open_files": command.open_files,
            "terminal": terminal.controlling,
            "scope_sockets": scoped,
            "input": (str(_INPUT), os.lseek(0, 0, os.SEEK_CUR)) if from_file else None,
        }
        self._channel, far = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.enter_context(self._channel).setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        options = [
            *_ISOLATION.split(),
            *("--uid", str(os.getuid()), "--gid", str(os.getgid())),
            *("--seccomp", mounts.data(seccomp_filter(unix_sockets=scoped))),
            *mounts.arguments,
            # A pager would find the terminal under this name, and wait there for keys.
            *(("--dev-bind", os.devnull, "/dev/console") if terminal.keyless else ()),
            *("--chdir", str(command.folder)),
        ]
        listed = mounts.data(b"".join(os.fsencode(option) + b"\0" for option in options))
        last_step = [
            *_script("inside.py"),
            str(far.fileno()),
            mounts.data(json.dumps(options_inside).encode()),
        ]

        def enter_network() -> None:
            if terminal.controlling is not None:
                fcntl.ioctl(terminal.controlling, termios.TIOCSCTTY, 0)
            try:
                socket.send_fds(far, [b"entered"], network.enter(command.host_ports))
            except (SetupError, StartError) as error:
                far.send(str(error).encode())
                os._exit(1)

        with far:
            self._bwrap = subprocess.Popen(
                [bwrap, "--args", listed, "--", *last_step],
                stdin=subprocess.DEVNULL if from_file else terminal.streams[0],
                stdout=terminal.streams[1],
                stderr=terminal.streams[2],
                env={},  # The command can read these, as bubblewrap stays in the sandbox.
                pass_fds=[far.fileno(), *mounts.descriptors],
                start_new_session=True,
                preexec_fn=enter_network,
            )
        self.callback(self.kill)
        self.ended = inside.pidfd_open(self._bwrap.pid)
        self.callback(os.close, self.ended)
        message, descriptors, _, _ = socket.recv_fds(self._channel, 65536, 64)
        if not descriptors:
            raise SetupError(message.decode())
        self.listeners, self._namespaces = network.adopt(descriptors)
        user_namespace = self._namespaces[0]
        self._helper = subprocess.Popen(
            [*_script("mount_helper.py"), str(user_namespace), str(SOURCES_INSIDE)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env={},
            pass_fds=[user_namespace],
            start_new_session=True,
        )
        self.enter_context(self._helper)

    def publish(self, ports: Mapping[int, int]) -> None:
        """`ports` maps each port of the host to a port of the sandbox."""
        with ExitStack() as stack:
            pairs = []
            for outer, inner in ports.items():
                try:
                    sock = stack.enter_context(socket.create_server(("127.0.0.1", outer)))
                except OSError as error:
                    raise SetupError(
                        f"cannot publish port {outer}: {os.strerror(error.errno or 0)}."
                        f" Choose another with --publish OTHER:{inner}"
                    ) from None
                pairs.append((sock.fileno(), inner))
            forwarder = subprocess.Popen(
                [*_script("publish.py"), json.dumps([self._namespaces, pairs])],
                stdin=subprocess.PIPE,
                env={},
                pass_fds=[*self._namespaces, *(fd for fd, _ in pairs)],
                start_new_session=True,
            )
        self.enter_context(forwarder)

    def wait_until_ready(self) -> None:
        message, extras, _, _ = self._channel.recvmsg(16, 256)
        if not message:
            raise SetupError(
                "bubblewrap could not make the sandbox, for the reason above. It needs the options"
                " --bind-fd and --disable-userns (0.10 has both), and leave to mount /proc"
            )
        found = {kind: data for _, kind, data in extras}
        # The kernel translates the sender's process id into our namespace.
        self._leader = _CREDENTIALS.unpack(found[socket.SCM_CREDENTIALS])[0]
        (self._init,) = struct.unpack("i", found[socket.SCM_RIGHTS])
        self._ask_helper(self._leader)
        self._root = os.open(f"/proc/{self._leader}/root", os.O_PATH)
        self.callback(os.close, self._root)
        self._proc = os.open("proc", os.O_RDONLY | os.O_DIRECTORY, dir_fd=self._root)
        self.callback(os.close, self._proc)

    def mount(self, source: str | None, path: Path, status: os.stat_result) -> None:
        """Mounts one of the run's sources at the path, or without one makes the path read-only.

        It raises OSError unless the path still leads to the file that has this status.
        """
        self._ask_helper([source, str(path), [status.st_dev, status.st_ino]])

    def has_mount(self, path: Path, status: os.stat_result) -> bool:
        """Tells whether the sandbox sees something else than the host's file at the path."""
        inner = os.lstat(path.relative_to("/"), dir_fd=self._root)
        return not os.path.samestat(inner, status) and os.path.samestat(path.lstat(), status)

    def frozen(self) -> freeze.Freeze:
        return freeze.Freeze(self._bwrap.pid, self._proc)

    def is_stopped(self) -> bool:
        return freeze.process_status(self._leader).state == "T"

    def _ask_helper(self, request: object) -> None:
        assert self._helper.stdin and self._helper.stdout
        self._helper.stdin.write(json.dumps(request).encode() + b"\n")
        if error := json.loads(self._helper.stdout.readline() or '"the mount helper has ended"'):
            raise OSError(0, error)

    def release(self) -> None:
        self._channel.send(b"!")

    def send_signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._leader, number)

    def abort(self) -> None:
        """Starts to end a sandbox that is ready. Any thread may call it, until `kill` is called."""
        if self._init is not None:
            with suppress(ProcessLookupError):
                inside.pidfd_send_signal(self._init, signal.SIGKILL)

    def kill(self) -> int:
        """Returns the command's exit code, once nothing that it started is left."""
        self._channel.close()  # A sandbox that is not yet released then ends by itself.
        if self._init is not None:
            self.abort()
            # A namespace's first process ends only after all the others.
            gone = select.poll()
            gone.register(self._init, select.POLLIN)
            gone.poll()
            os.close(self._init)
            self._init = None
        code = self._bwrap.wait()
        return code if code >= 0 else 128 - code
