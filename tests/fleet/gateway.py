"""A real gateway, its operator, and a sandbox's ways into it."""

import itertools
import os
import signal
import subprocess
from base64 import b64encode
from contextlib import suppress

import dns.message
import dns.query

from gatekeeper.client import Client
from tests.support.gate import GATEKEEPER, Gate, policy_text
from tests.support.waiting import DEADLINE

TOKEN = "operator-4f1c9a7e52d08b36"
HANDED_OVER = "made-up-Zk8Rm2Wq5Yb7Hn1Lc4Vx9Ts3Gd6P"

_numbers = itertools.count()


def unique(stem="job"):
    return f"{stem}-{next(_numbers)}"


class Gateway(Gate):
    """With `beside`, a replica that shares another's keys and policies."""

    def __init__(self, folder, *flags, beside=None, store=None, env=None, **options):
        env = {"GATEKEEPER_CONTROL_TOKEN": TOKEN, **(env or {})}
        if store:
            env["GATEKEEPER_STORE"] = store
        super().__init__(folder, None, env=env, **options)
        self.policies = beside.policies if beside else folder / "policies"
        self.policies.mkdir(exist_ok=True)
        self.state_dir = beside.state_dir if beside else self.state_dir
        self.secrets += [TOKEN, HANDED_OVER]
        at = self.command.index("--policy")
        self.command[at : at + 2] = ["--policies", self.policies]
        self.command += ["--control", "127.0.0.1:0", "--metrics", "127.0.0.1:0"]
        self.command += ["--state-dir", self.state_dir, *flags]

    def write_named(self, name, policy=None, **sections):
        draft = self.folder / "draft.yaml"
        draft.write_text(policy_text(policy, **sections))
        draft.replace(self.policies / f"{name}.yaml")

    def named(self, policy=None, name=None, also=(), **sections):
        """Writes a named policy, waits until it is in force (`also` there) and returns its name."""
        name = name or unique("policy")
        said = {gateway: len(gateway.stderr) for gateway in (self, *also)}
        self.write_named(name, policy, **sections)
        for gateway, after in said.items():
            gateway.process.send_signal(signal.SIGHUP)
            gateway.says(f"policy {name} reloaded", after)
        return name

    @property
    def control(self):
        return "{}:{}".format(*self.listener("control"))

    @property
    def client(self):
        return Client(self.control, TOKEN)

    def create(self, policy, name=None, **terms):
        grant = self.client.create(name or unique(), policy, **terms)
        self.secrets.append(grant.token)
        return grant

    def cli(self, *arguments, env=None):
        return subprocess.run(
            [*GATEKEEPER, "sandbox", *map(str, arguments)],
            env={"GATEKEEPER_CONTROL": self.control, **self.env, **(env or {})},
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=DEADLINE,
        )

    def inside(self, grant=None, source=None):
        return Inside(self, grant, source)

    def look_up(self, name, source):
        (host, port), query = self.listener("dns"), dns.message.make_query(name, "A")
        return dns.query.tcp(query, host, DEADLINE, port, source)

    def crash(self):
        """It then restarts at the same addresses, as a real one does."""
        for flag, kind in ("--listen", "proxy"), ("--control", "control"), ("--metrics", "metrics"):
            self.command[self.command.index(flag) + 1] = "{}:{}".format(*self.listener(kind))
        self.kill()

    def kill(self):
        """As a power cut would."""
        for pid in (self.process.pid, *self.children()):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.wait()


def login(user, password):
    return {"Proxy-Authorization": "Basic " + b64encode(f"{user}:{password}".encode()).decode()}


class Inside(Gate):
    """The harness's clients, with a sandbox's token, from a source address, or with neither."""

    def __init__(self, gateway, grant, source):
        self.__dict__ = dict(gateway.__dict__)
        self._grant, self._source = grant, source
        self.login = login(grant.name, grant.token) if grant else {}

    def dial(self, source=None):
        return super().dial(source or self._source)

    def connect(self, authority, headers=()):
        return super().connect(authority, self.login | dict(headers))

    def get(self, origin, headers=None, path="/", method="GET"):
        """One request on a new connection; or the gate's answer, if it refuses the CONNECT."""
        wire, answer = self.connect(origin.authority)
        if answer.status == 200:
            wire.start_tls(self.tls_context(), origin.name)
            answer = wire.request(method, path, headers or {})
        wire.close()
        return answer
