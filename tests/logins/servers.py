"""A real sshd and a real PostgreSQL with TLS, both on loopback, and a way to them for psql."""

import fcntl
import os
import pwd
import select
import socket
import socketserver
import subprocess
import sys
import termios
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psycopg

from tests.fleet.postgres import Postgres
from tests.support import canary
from tests.support.programs import require
from tests.support.waiting import DEADLINE, wait_for

USER = pwd.getpwuid(os.geteuid()).pw_name

_THROTTLE = """
import os, sys, time
while data := os.read(0, 32768):
    sys.stdout.buffer.write(data)
    sys.stdout.flush()
    time.sleep(0.005)
"""


def new_key(file, passphrase=""):
    make = [require("ssh-keygen"), "-q", "-t", "ed25519", "-N", passphrase, "-f", file]
    subprocess.run(make, check=True)
    return file


def private_lines(key_file):
    """What the search for secrets looks for. The first line of a key's text is the same in all."""
    return key_file.read_text().splitlines()[3:5]


class Sshd:
    """Serves the repositories in `root`, and notes each command that reaches it."""

    def __init__(self, folder, port):
        self.folder, self.port, self.root = folder, port, folder / "repos"
        self.root.mkdir()
        self.key, host_key = new_key(folder / "key"), new_key(folder / "host")
        self.host_key = host_key.with_suffix(".pub").read_text()
        self._key_lines = private_lines(self.key)
        canary.logins.update(self._key_lines)
        self.slow = folder / "slow"  # While this file exists, it reads slowly.
        (folder / "throttle.py").write_text(_THROTTLE)
        shell = folder / "shell"
        shell.write_text(
            f'echo "$SSH_ORIGINAL_COMMAND" >> {folder}/commands\n'
            f"cd {self.root}\n"  # like a forge, it takes a path as relative
            'command=$(echo "$SSH_ORIGINAL_COMMAND" | sed "s, \'/, \',")\n'
            f'[ -e {self.slow} ] || exec git-shell -c "$command"\n'
            f'{sys.executable} {folder}/throttle.py | git-shell -c "$command"\n'
        )
        settings = {
            "ListenAddress": f"127.0.0.1:{port}",
            "HostKey": host_key,
            "AuthorizedKeysFile": self.key.with_suffix(".pub"),
            "ForceCommand": f"sh {shell}",
            "AcceptEnv": "GIT_PROTOCOL",
            "StrictModes": "no",
            "PasswordAuthentication": "no",
            "PermitUserRC": "no",
            "PidFile": "none",
            "LogLevel": "VERBOSE",
        }
        (folder / "config").write_text("".join(f"{k} {v}\n" for k, v in settings.items()))
        with suppress(PermissionError):  # as root, it insists on this folder
            Path("/run/sshd").mkdir(0o755, exist_ok=True)
        self.log = folder / "log"
        self.log.touch()
        command = [require("sshd"), "-D", "-f", folder / "config", "-E", self.log]
        self.process = subprocess.Popen(command)
        wait_for(lambda: "listening" in self.log.read_text(), self.log.read_text)

    @property
    def known_hosts(self):
        return f"[git.test]:{self.port} {self.host_key}"

    @property
    def commands(self):
        file = self.folder / "commands"
        return file.read_text().splitlines() if file.exists() else []

    def git(self, *words):
        done = subprocess.run(["git", *words], cwd=self.root, capture_output=True, check=True)
        return done.stdout.decode()

    def new_repository(self, name):
        self.git("init", "--quiet", "--bare", "--initial-branch=main", name)

    def refs(self, name):
        return self.git("-C", name, "for-each-ref", "--format=%(refname)").split()

    def close(self):
        canary.logins.difference_update(self._key_lines)
        self.process.terminate()
        self.process.wait()


class TlsPostgres(Postgres):
    """It is db.test, takes only TLS, and has the databases app and other."""

    def __init__(self, certificate):
        self._certificate = certificate
        super().__init__()
        canary.logins.add(self.password)
        with self.direct() as connection:
            connection.execute("CREATE DATABASE app")
            connection.execute("CREATE DATABASE other")
            connection.execute(f"CREATE USER plain PASSWORD '{self.password}'")

    def start(self):
        data = self.folder / "data"
        self._certificate.private_key_and_cert_chain_pem.write_to_path(data / "server.pem")
        (data / "server.pem").chmod(0o600)
        os.chown(data / "server.pem", data.stat().st_uid, data.stat().st_gid)
        (data / "postgresql.auto.conf").write_text(
            "ssl=on\nssl_cert_file='server.pem'\nssl_key_file='server.pem'\nlog_connections=on\n"
        )
        (data / "pg_hba.conf").write_text(
            "hostssl all plain all password\nhostssl all all all scram-sha-256\n"
        )
        super().start()

    def close(self):
        canary.logins.discard(self.password)
        super().close()

    def direct(self):
        return psycopg.connect(self.url("postgres"), autocommit=True)

    @property
    def arrivals(self):
        return (self.folder / "log").read_text().count("connection received")


@contextmanager
def forwarded(proxy, authority):
    """Yields a port that leads to `authority` by CONNECT, since libpq cannot use a proxy."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with ExitStack() as stack, suppress(OSError):
                far = stack.enter_context(socket.create_connection(proxy))
                far.sendall(f"CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n\r\n".encode())
                assert b" 200 " in far.recv(4096)
                other = {far: self.request, self.request: far}
                while data := (ready := select.select(other, [], [])[0][0]).recv(65536):
                    other[ready].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


class StallingLink:
    """Stands before a server as its receiver. It stops reading in the middle of one upload."""

    _STALL_AFTER = 100_000

    def __init__(self, server_port):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32768)
        self._listener.settimeout(DEADLINE)
        self.port, self._server_port = self._listener.getsockname()[1], server_port
        self._stalled, self._resumed = threading.Event(), threading.Event()
        self._read_since = 0
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def _run(self):
        with ExitStack() as stack, suppress(OSError):
            near = self._near = stack.enter_context(self._listener.accept()[0])
            far = stack.enter_context(socket.create_connection(("127.0.0.1", self._server_port)))
            other, uploaded = {far: near, near: far}, 0
            while data := (ready := select.select(other, [], [])[0][0]).recv(65536):
                if ready is near:
                    uploaded += len(data)
                    self._read_since += len(data) * self._resumed.is_set()
                with suppress(OSError):  # What the gate sends counts, even once one side is gone.
                    other[ready].sendall(data)
                if uploaded > self._STALL_AFTER and not self._stalled.is_set():
                    self._stalled.set()
                    self._resumed.wait(DEADLINE)

    def _unsent_by_gate(self):
        ends = [f"0100007F:{port:04X}" for port in (self._near.getpeername()[1], self.port)]
        rows = map(str.split, Path("/proc/net/tcp").read_text().splitlines())
        return next(int(row[4].partition(":")[0], 16) for row in rows if row[1:3] == ends)

    def await_backlog(self):
        """Returns once the gate holds bytes that the link has no room for."""
        assert self._stalled.wait(DEADLINE)
        wait_for(lambda: self._unsent_by_gate() > self._STALL_AFTER)

    def resume(self):
        """Reads on to the connection's end. Returns how many bytes arrive from now on."""
        arrived = fcntl.ioctl(self._near, termios.FIONREAD, bytes(4))
        self._resumed.set()
        self._thread.join(DEADLINE)
        assert not self._thread.is_alive()
        return max(0, self._read_since - int.from_bytes(arrived, sys.byteorder))

    def close(self):
        self._resumed.set()
        self._listener.close()
