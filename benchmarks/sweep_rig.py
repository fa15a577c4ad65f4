"""The sweep's list of rows, and the gates, origins and meter that a row is given."""

import os
import resource
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.processes import Process
from tests.broker.conftest import ENV as NO_METADATA
from tests.fleet.gateway import Gateway
from tests.support import canary
from tests.support.gate import GATEKEEPER, Gate
from tests.support.origins import Origins, Pki
from tests.support.resolver import StubResolver

KIB = 1024
KEYS = {f"KEY_{n}": f"made-up-{n:02}-Hs4Vb9Qe2Lw7Xk1Zp6Nc3Ty8Rg5" for n in range(50)}


class Row(NamedTuple):
    title: str
    size: int  # 0: the job has no size
    prepare: Callable  # (rig, size) -> a function that does the job once, and checks the answer


ROWS = []


def row(title, size=0, **options):
    def add(prepare):
        ROWS.append(Row(title, size, lambda rig, n: prepare(rig, n, **options)))
        return prepare

    return add


def prose(size):
    line = b'{"id": 48213, "role": "user", "text": "Say what the failing test expects, and why."}\n'
    return (line * (size // len(line) + 1))[:size]


def expect(reply, body=b"ok"):
    assert (reply.status, reply.complete, reply.body == body) == (200, True, True), reply.headers


def ask(wire, times=1):
    with closing(wire):
        for _ in range(times):
            expect(wire.request())


def there_and_back(wire, data):
    with closing(wire):
        assert wire.send(data).read(len(data)) == data


def command(rig, *arguments, codes=(0,), **env):
    env |= {"PATH": os.defpath, "HOME": str(rig.home)}
    done = subprocess.run(
        [*GATEKEEPER, *arguments],
        cwd=rig.folder,
        env=env,
        input="",
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode in codes and "Traceback" not in done.stderr, done.stderr or done.stdout
    return done.stdout


class Rig:
    """`metered` is a process: the gate that a row last asked for. Without one, commands are."""

    def __init__(self, folder):
        self._root, self._lasting, self._made = folder, ExitStack(), {}
        self.pki, self.home = Pki(folder), self.new_folder()
        self.resolver = self.lasting(StubResolver())

    def close(self):
        self._lasting.close()

    def new_folder(self):
        return Path(tempfile.mkdtemp(dir=self._root))

    def lasting(self, thing):
        """Closes it when the sweep ends. `stack` is for what ends with the row."""
        return self._lasting.enter_context(closing(thing))

    def once(self, make, *arguments):
        """make(rig, *arguments), shared by the rows that ask for the same."""
        if (make, arguments) not in self._made:
            self._made[make, arguments] = make(self, *arguments)
        return self._made[make, arguments]

    @contextmanager
    def fresh(self):
        self.metered, self.folder, self._uncounted = None, self.new_folder(), 0
        with ExitStack() as self.stack:
            self.origins = self.stack.enter_context(closing(Origins(self.pki)))
            yield
        canary.received.clear()

    def meter(self, gate):
        self.metered = gate.process
        self.stack.callback(gate.hang_up)
        return gate

    def gate(self, *flags, **policy):
        return self.meter(self.once(_gate, *flags).load(**policy))

    def gateway(self, *flags):
        return self.meter(self.once(_gateway, *flags))

    def own(self, kind, *arguments, **env):
        """A Gate or a Gateway that ends with the row, for a job that leaves state behind."""
        options = {"resolver": self.resolver, "pki": self.pki, "env": KEYS | NO_METADATA | env}
        gate = kind(self.new_folder(), *arguments, **options)
        return self.meter(self.stack.enter_context(closing(gate)).start())

    @contextmanager
    def uncounted(self):
        """For what a job has to set up each time."""
        before = self.cpu_seconds()
        yield
        self._uncounted += self.cpu_seconds() - before

    def cpu_seconds(self):
        if not self.metered:
            used = resource.getrusage(resource.RUSAGE_CHILDREN)
            return used.ru_utime + used.ru_stime - self._uncounted
        time.sleep(0.03)  # for the audit log's last write
        return Process(self.metered, self.folder).cpu_seconds() - self._uncounted


def _start(rig, kind, *arguments):
    env = KEYS | NO_METADATA
    gate = kind(rig.new_folder(), *arguments, resolver=rig.resolver, pki=rig.pki, env=env)
    return rig.lasting(gate).start()


def _gate(rig, *flags):
    return _start(rig, Gate, None, "--dns=127.0.0.1:0", *flags)


def _gateway(rig, *flags):
    return _start(rig, Gateway, "--listen=127.0.0.1:0", "--listen-tls=127.0.0.1:0", *flags)
