"""A developer's machine in the lab's box: a clone from GitHub, a package mirror, and the agents.

Every host is a mock behind a parent proxy on the box's loopback, and the box has no route out.
"""

import json
import os
import re
import select
import subprocess
import termios
from contextlib import ExitStack, closing

from tests.agents.internet import TOOLS, Internet
from tests.agents.models import HOSTS, Models
from tests.agents.programs import NODE_MODULES, installed
from tests.clients.git_server import GitServer
from tests.clients.registry import WHEEL, basic, python_index, serving
from tests.run.user import UID
from tests.support.canary import SECRETS
from tests.support.origins import Origins
from tests.support.programs import require
from tests.support.resolver import StubResolver
from tests.support.waiting import wait_for
from tests.support.wire import Reply

KEY, TOKEN = SECRETS["API_KEY"], SECRETS["OTHER_KEY"]
INDEX, FILES = "index.example", "files.example"
_CONTROL = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\))|\s")
# Programs ask a terminal where the cursor is and what it can do, and wait for the answer.
_ANSWERS = {b"\x1b[6n": b"\x1b[1;1R", b"\x1b[c": b"\x1b[?62c"}


class Developer(ExitStack):
    def __init__(self, user, pki, folder):
        super().__init__()
        self.user = user
        self.origins = self.enter_context(closing(Origins(pki)))
        resolver = self.enter_context(closing(user.lab.box.call(StubResolver)))
        user.lab.box.call(self._serve, pki, resolver, folder)
        (ca := user.folder / "mock-ca.pem").write_bytes(pki.file.read_bytes())
        user.env |= {
            "GATEKEEPER_UPSTREAM_PROXY": self.internet.flags[1],
            "GATEKEEPER_UPSTREAM_PROXY_RESOLVES": "1",
            "GATEKEEPER_RESOLVER": resolver.address,
            "GATEKEEPER_UPSTREAM_CA": str(ca),
            "PATH": f"{user.home}/.npm-global/bin:{user.env['PATH']}",
        }
        self.forge.git("-C", "r.git", "bundle", "create", user.folder / "bundle", "--all")
        user.host(f"git clone -q {user.folder}/bundle .")
        user.host("git remote set-url origin git@github.com:acme/app.git")
        self.save(".config/pip/pip.conf", f"[global]\nindex-url = https://{INDEX}/simple\n")

    def _serve(self, pki, resolver, folder):
        origins = self.origins
        self.internet = Internet(origins, pki, resolver, folder)
        self.models = Models(origins)
        (root := folder / "forge").mkdir()
        self.forge = GitServer(root, origins, {basic("x-access-token", TOKEN)}.__contains__)
        for name in "app", "other":
            (root / "acme").mkdir(exist_ok=True)
            (root / f"acme/{name}.git").symlink_to("../r.git")
        self.api = origins.https(lambda request: Reply(b'{"default_branch": "main"}'))
        pages = python_index()
        links = pages["/simple/sample/"][0].replace('"/packages', f'"https://{FILES}/packages')
        self.index = origins.https(
            serving({f"/simple/{name}/": (links, "text/html") for name in ("sample", "pip")})
        )
        self.files = origins.https(serving({f"/packages/{WHEEL}": pages[f"/packages/{WHEEL}"]}))
        self.internet.hosts |= dict.fromkeys(HOSTS, self.models.origin)
        self.internet.hosts |= {"github.com": self.forge.origin, "api.github.com": self.api}
        self.internet.hosts |= {INDEX: self.index, FILES: self.files}

    def save(self, name, text, mode=0o644):
        """Writes a file below the home."""
        path = self.user.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text if isinstance(text, str) else json.dumps(text))
        path.chmod(mode)
        for each in path, *path.parents:
            if each.is_relative_to(self.user.home):
                os.chown(each, UID, UID)
        return path

    def stand_in(self, name, script='exec sh -ec "$*"'):
        """Installs a program in an agent's place. By default it runs its arguments as a script."""
        return self.save(f".npm-global/bin/{name}", f"#!/bin/sh\n{script}\n", 0o755)

    def install(self, agent):
        """Lays the real agent out as `npm install --global` does under a prefix of one's own."""
        prefix = self.save(".npm-global/bin/.keep", "").parent.parent
        (prefix / "lib").symlink_to(NODE_MODULES.parent)
        (prefix / "bin" / agent).symlink_to(installed(agent).resolve())
        self.user.env["PATH"] = f"{TOOLS}/nodejs/bin:{self.user.env['PATH']}"

    def activate_venv(self):
        self.user.host("python3 -m venv --without-pip --system-site-packages .venv")
        self.user.host("echo .venv >> .git/info/exclude")
        venv = self.user.work / ".venv"
        self.user.env |= {"VIRTUAL_ENV": str(venv), "PATH": f"{venv}/bin:{self.user.env['PATH']}"}

    def gatekeeper(self, *words, code=0):
        done = self.user.finish(self.user.command(*self.user.warm, *words))
        assert done.returncode == code, done.stdout + done.stderr
        return done

    def terminal(self, *words):
        command = self.user.command(*self.user.program, *words)
        return self.enter_context(closing(AgentTerminal(command, self.user.env)))

    @property
    def state(self):
        return self.user.home / ".local/state/gatekeeper"

    def events(self):
        logs = sorted((self.state / "runs").glob("*.jsonl"))
        return [json.loads(line) for log in logs for line in log.read_text().splitlines()]


class AgentTerminal:
    """A pseudo-terminal for a full-screen program. Text is compared without spaces or styles."""

    def __init__(self, command, env):
        self._near, self._far = os.openpty()
        termios.tcsetwinsize(self._near, (50, 160))
        self._output = b""
        self.popen = subprocess.Popen(
            [require("setsid"), "--ctty", *command],
            env=env | {"TERM": "xterm-256color"},
            **dict.fromkeys(("stdin", "stdout", "stderr"), self._far),
        )

    @property
    def text(self):
        while select.select([self._near], [], [], 0)[0]:
            self._output += (piece := os.read(self._near, 65536))
            for question, answer in _ANSWERS.items():
                os.write(self._near, answer * piece.count(question))
        return _CONTROL.sub("", self._output.decode(errors="replace"))

    def until(self, condition):
        def holds():
            ended, text, held = self.popen.poll() is not None, self.text, condition()
            assert held or not ended, text[-3000:]
            return held

        wait_for(holds, lambda: self.text[-3000:], timeout=120)

    def shows(self, text):
        self.until(lambda: _CONTROL.sub("", text) in self.text)

    def enter(self, line, until):
        """An agent takes an Enter that comes right after text for part of a paste, so the key is
        pressed until it has had its effect."""
        seen = len(self.text)
        os.write(self._near, line.encode())
        self.until(lambda: len(self.text) > seen)

        def press():
            if not until() and not select.select([self._near], [], [], 0.5)[0]:
                os.write(self._near, b"\r")
            return until()

        self.until(press)

    def quit(self, line):
        self.enter(line, lambda: self.popen.poll() is not None)
        assert self.popen.returncode == 0, self.text[-1300:]

    def close(self):
        self.popen.kill()
        self.popen.wait()
        os.close(self._near)
        os.close(self._far)
