"""A parent proxy that answers for every name itself, so nothing leaves the machine."""

import json
import socket
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

from tests.support import canary
from tests.support.gate import GATEKEEPER, policy_text
from tests.support.parents import copy
from tests.support.programs import CHECKOUT, SEARCH_PATH, require
from tests.support.wire import Reply, Wire

TOOLS = (CHECKOUT / ".tools").resolve()


class Internet:
    """`hosts[name]` is the Origin that gets a name's connections. `flags` lead a gate here."""

    def __init__(self, origins, pki, resolver, folder):
        self.hosts = {}
        self.dialled = []
        self.work = folder / "work"
        self.work.mkdir()
        self._folder = folder
        self._elsewhere = origins.https(lambda request: Reply(b"{}", status=404))
        parent = origins.tcp(self._connect)
        self.flags = (
            *("--upstream-proxy", f"http://127.0.0.1:{parent.port}", "--upstream-proxy-resolves"),
            *("--upstream-ca", pki.file, "--resolver", resolver.address),
        )

    def _connect(self, wire):
        name = wire.read_head().target.rpartition(":")[0]
        self.dialled.append(name)
        port = self.hosts.get(name, self._elsewhere).port
        with closing(Wire(socket.create_connection(("127.0.0.1", port)))) as far:
            wire.send("HTTP/1.1 200 OK\r\n\r\n")
            back = threading.Thread(target=copy, args=(far, wire), daemon=True)
            back.start()
            copy(wire, far)
            back.join()

    def run(self, policy, *command, env=(), input=""):
        """Runs a command under `gatekeeper run`, whose variables hold canary.SECRETS."""
        require("bwrap")
        (file := self._folder / "policy.yaml").write_text(policy_text(policy))
        shown = {TOOLS, Path(sys.prefix), Path(sys.base_prefix)}
        done = subprocess.run(
            [
                *(*GATEKEEPER, "run", "--policy", file, *self.flags),
                *("--state-dir", self._folder / "state", "--audit-log", self._folder / "audit"),
                *(word for path in shown for word in ("--read", path)),
                *(f"--env={name}={value}" for name, value in dict(env).items()),
                *("--", *command),
            ],
            cwd=self.work,
            env={
                "PATH": f"{TOOLS / 'bin'}:{SEARCH_PATH}",
                "HOME": str(self._folder),
                **canary.SECRETS,
            },
            input=input,
            capture_output=True,
            text=True,
            timeout=150,
        )
        canary.assert_clean((done.stdout + done.stderr).encode(), f"the output of {command[0]}")
        return done

    def events(self, **fields):
        events = map(json.loads, (self._folder / "audit").read_text().splitlines())
        return [each for each in events if fields.items() <= each.items()]
