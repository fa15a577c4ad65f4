"""A real `gatekeeper serve` process, and a sandbox's ways into it."""

import ipaddress
import json
import os
import re
import signal
import socket
import ssl
import subprocess
import sys
from collections import defaultdict
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path

import pytest
import yaml

from tests.support import canary
from tests.support.http2 import Http2
from tests.support.waiting import DEADLINE, wait_for
from tests.support.wire import Wire, head

ENGINES = ("express", "mitmproxy")
# The engines differ only in their parsers, so only tests of parsing need both.
both_engines = pytest.mark.parametrize("engine", ENGINES, indirect=True)
GATEKEEPER = (sys.executable, "-m", "gatekeeper")


def policy_text(policy=None, **sections):
    """Text stays as it is; a mapping, or sections by keyword, becomes a policy file."""
    if isinstance(policy, str):
        return policy
    plain = json.loads(json.dumps({"version": 1, **(policy or {}), **sections}))  # no YAML aliases
    return yaml.safe_dump(plain, sort_keys=False)


def _without_overridden(command):
    """The gate refuses a repeated option, so the harness's own gives way to a test's."""
    command = list(command)
    own = "policy policies engine state-dir resolver upstream-ca audit-log control"
    for flag in own.split():
        places = [n for n, word in enumerate(command) if str(word).split("=")[0] == f"--{flag}"]
        for at in reversed(places[:-1]):
            del command[at : at + (1 if "=" in command[at] else 2)]
    return command


class Gate:
    """Gate(...).start() runs it; close() ends it and sweeps for secrets.

    `flags` come last, so they override the harness's own. `env` adds to a scrubbed environment
    that holds canary.SECRETS. Add any other made-up secret to `secrets`, to have it swept for.
    """

    def __init__(
        self, folder, policy=None, *flags, resolver, pki, engine="express", env=None, limits=None
    ):
        self.folder, self.engine = folder, engine
        self.policy_file = folder / "policy.yaml"
        self.state_dir = folder / "state"
        self.export_dir = folder / "export"  # swept too, if a test passes it to --export-dir
        self.audit_file = folder / "audit.jsonl"
        self.secrets = list(canary.SECRETS.values())
        self.env = {"PATH": os.defpath, "HOME": str(folder), **canary.SECRETS, **(env or {})}
        self.command = [
            *GATEKEEPER,
            *("serve", "--policy", self.policy_file, "--engine", engine),
            *(() if "--listen" in flags else ("--listen", "127.0.0.1:0")),
            *("--state-dir", self.state_dir),
            *("--resolver", resolver.address, "--upstream-ca", pki.file),
            *("--audit-log", self.audit_file),
            *(f"--limit={name}={value}" for name, value in (limits or {}).items()),
            *flags,
        ]
        self.process = None
        self._swept, self._searches = {}, defaultdict(canary.RepeatedSearch)
        self._wires = []
        self._audit_start, self._since = 0, datetime.min.replace(tzinfo=UTC)
        self._loaded = None
        self.write_policy(policy)

    # The process

    def spawn(self):
        """Starts it without waiting, for a gate that is expected to exit."""
        with open(self.folder / "stdout", "ab") as out, open(self.folder / "stderr", "ab") as err:
            self._stderr_start = err.tell()
            self.process = subprocess.Popen(
                _without_overridden(self.command),
                env=self.env,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
        canary.gates.add(self)
        return self

    def start(self):
        self.spawn()
        self.says("gatekeeper: ready")
        self.host, self.port = self.listener("proxy")
        return self

    def listener(self, kind):
        """The (host, port) of "proxy", "dns", "transparent" or "metrics"."""
        host, port = re.search(rf"gatekeeper: {kind} on (\S+):(\d+)", self.stderr).groups()
        return host.strip("[]"), int(port)

    @property
    def url(self):
        return f"http://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"

    @property
    def stderr(self):
        return (self.folder / "stderr").read_bytes()[self._stderr_start :].decode(errors="replace")

    @property
    def stdout(self):
        return (self.folder / "stdout").read_text()

    def says(self, text, after=0):
        """Waits for `text` on standard error, past its first `after` characters."""
        wait_for(
            lambda: text in self.stderr[after:] or self.process.poll() is not None,
            lambda: f"{text!r} in:\n{self.stderr[after:]}",
        )
        assert text in self.stderr[after:], f"the gate exited:\n{self.stderr}"

    def children(self, pid=None):
        lists = Path(f"/proc/{pid or self.process.pid}/task").glob("*/children")
        return [int(child) for file in lists for child in file.read_text().split()]

    def _processes(self):
        return [Path(f"/proc/{pid}") for pid in (self.process.pid, *self.children())]

    def _memory(self, field):
        texts = ((process / "status").read_text() for process in self._processes())
        return sum(int(re.search(rf"{field}:\s*(\d+)", text)[1]) for text in texts) * 1024

    def rss(self):
        """Resident bytes of the gate and its workers."""
        return self._memory("VmRSS")

    def watch_memory(self):
        """Returns a function that gives how far, at its peak, rss() has risen since now."""
        for process in self._processes():
            (process / "clear_refs").write_text("5")  # the kernel forgets the earlier peak
        before = self.rss()
        return lambda: self._memory("VmHWM") - before

    def status(self, path):
        """The code and the whole answer to a GET at the metrics listener."""
        with socket.create_connection(self.listener("metrics"), DEADLINE) as sock:
            sock.sendall(f"GET {path} HTTP/1.0\r\n\r\n".encode())
            answer = sock.makefile().read()
        return int(answer.split()[1]), answer

    def stop(self):
        """Closes the harness's connections, sends SIGTERM and returns the exit code."""
        self.hang_up()
        self.process.terminate()
        try:
            return self.process.wait(DEADLINE)
        finally:
            self.kill()

    def kill(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def close(self):
        if self.process:
            canary.gates.discard(self)
            try:
                self._sweep_metrics()
            finally:
                self._stop_soon()
            self.sweep()

    def _stop_soon(self):
        """A request that the test left waiting would hold up the drain. A second signal ends it."""
        self.hang_up()
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(1)
        self.stop()

    def sweep(self):
        """Its folder is its home and its working folder, so all that it writes is there."""
        canary.sweep_received(self.secrets)
        for file in {*self.folder.rglob("*"), *self.state_dir.rglob("*")}:
            with suppress(FileNotFoundError):  # a draft, or a log as it rotates
                status = file.stat()
                seen = (status.st_ctime_ns, status.st_size, tuple(self.secrets))
                if file.is_file() and self._swept.get(file) != seen:
                    self._swept[file] = seen
                    self._searches[file].assert_clean(file.read_bytes(), file.name, self.secrets)

    def _sweep_metrics(self):
        """Once is enough: a label that has appeared stays."""
        if self.process.poll() is None and "metrics on" in self.stderr:
            with suppress(OSError), socket.create_connection(self.listener("metrics"), 2) as sock:
                sock.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
                canary.assert_clean(sock.makefile("rb").read(), "the metrics", self.secrets)

    # Policy

    def write_policy(self, policy=None, **sections):
        draft = self.folder / "draft.yaml"
        draft.write_text(policy_text(policy, **sections))
        draft.replace(self.policy_file)

    def policy(self):
        from gatekeeper.policy import load

        return load(self.policy_file)

    def load(self, policy=None, **sections):
        """Replaces the policy, and waits until the new one is in force."""
        before = self._loaded or self.policy().digest
        said = len(self.stderr)
        self.write_policy(policy, **sections)
        self._loaded = self.policy().digest
        if self._loaded != before:
            self.process.send_signal(signal.SIGHUP)
            try:
                self.says(f"policy reloaded ({self._loaded})", after=said)
            except AssertionError:
                self.kill()  # or every later test would wait for it too
                raise
        return self

    def placeholder(self, name="API_KEY"):
        from gatekeeper.broker.placeholders import placeholder
        from gatekeeper.identity import LOCAL
        from gatekeeper.state import placeholder_key

        return placeholder(placeholder_key(self.state_dir), LOCAL, self.policy().secrets[name])

    @property
    def ca_pem(self):
        from gatekeeper.net.ca import Authority

        return Authority.open(self.state_dir).certificate_pem.decode()

    @property
    def ca_file(self):
        file = self.folder / "gate-ca.pem"
        file.write_text(self.ca_pem)
        return file

    # Audit

    def forget_events(self, same_clock=True):
        if same_clock:  # earlier events may still be on their way to the file
            self._since = datetime.now(UTC)
        if self.audit_file.exists():
            self._audit_start = self.audit_file.read_bytes().rfind(b"\n") + 1

    def events(self, at_least=0, **fields):
        """The events that have these fields, once there are `at_least` of them.

        The lines of open exchanges are left out, unless `count=0` asks for them. So are the control
        plane's, unless `protocol="control"` does.
        """

        def matching():
            with suppress(FileNotFoundError), open(self.audit_file, "rb") as file:
                file.seek(self._audit_start)
                events = map(json.loads, file.read().split(b"\n")[:-1])
                events = (e for e in events if datetime.fromisoformat(e["time"]) >= self._since)
                events = (e for e in events if e.get("count") != 0 or fields.get("count") == 0)
                events = (e for e in events if e["protocol"] != "control" or "protocol" in fields)
                return [e for e in events if all(e.get(k) == v for k, v in fields.items())]
            return []

        wait_for(
            lambda: len(matching()) >= at_least,
            lambda: f"{at_least} events with {fields} among {self.events()[-10:]}",
            timeout=DEADLINE / 2,
        )
        return matching()

    def event(self, **fields):
        """Waits for an event that has these fields."""
        return self.events(1, **fields)[0]

    # Clients

    def dial(self, source=None):
        """A bare connection to the proxy port."""
        sock = socket.create_connection((self.host, self.port), DEADLINE, source and (source, 0))
        self._wires.append(Wire(sock, sandboxed=True))
        return self._wires[-1]

    def hang_up(self):
        while self._wires:
            self._wires.pop().close()

    def catch_up(self):
        """Waits until it has seen every close so far, since an event has the time of its end."""
        with closing(self.dial()) as wire:
            wire.half_close()
            wire.read_to_end()

    def connect(self, authority, headers=()):
        """Sends CONNECT. Returns the connection and the gate's answer."""
        wire = self.dial()
        wire.authority = authority
        wire.send(head(f"CONNECT {authority} HTTP/1.1", {"Host": authority, **dict(headers)}))
        return wire, wire.read_response("CONNECT")

    def tunnel(self, authority):
        wire, answer = self.connect(authority)
        assert answer.status == 200, answer
        return wire

    def socks(self, host, port, command=1):
        """Asks by SOCKS5. Returns the connection and the reply code, 0 for success."""
        wire = self.dial()
        wire.authority = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        assert wire.send(b"\x05\x01\x00").read(2) == b"\x05\x00"
        try:
            packed = ipaddress.ip_address(host).packed
            target = (b"\x01" if len(packed) == 4 else b"\x04") + packed
        except ValueError:
            target = bytes([3, len(host.encode())]) + host.encode()
        _, code, _, kind = wire.send(bytes([5, command, 0]) + target + port.to_bytes(2)).read(4)
        wire.read({1: 4, 4: 16}[kind] + 2)
        return wire, code

    def tls_context(self, alpn=("http/1.1",), trust=None):
        """Verifies strictly, and trusts only the gate, or only the CA file `trust`."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(trust, cadata=None if trust else self.ca_pem)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        context.set_alpn_protocols(alpn)
        return context

    def open(self, origin, name=None, **tls):
        """A connection ready for the origin, optionally under another name: absolute-form
        requests for http, CONNECT and TLS for https, a tunnel for tcp."""
        authority = f"{name}:{origin.port}" if name else origin.authority
        if origin.scheme == "http":
            wire = self.dial()
            wire.authority, wire.prefix = authority, f"http://{authority}"
            return wire
        wire = self.tunnel(authority)
        if origin.scheme == "https":
            wire.start_tls(self.tls_context(**tls), name or origin.name)
        return wire

    def open_h2(self, origin, name=None, window=65535):
        wire = self.open(origin, name, alpn=("h2",))
        assert wire.tls.selected_alpn_protocol() == "h2"
        return Http2(wire, window=window)
