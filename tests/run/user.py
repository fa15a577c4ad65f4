"""An unprivileged user, with a made-up home, who runs gatekeeper in a lab's box."""

import json
import os
import shlex
import stat
import subprocess
import sys
from pathlib import Path

from gatekeeper.sandbox.host import NO_UNIX_SOCKETS
from gatekeeper.sandbox.inside import can_scope_sockets
from tests.support.programs import CHECKOUT, require
from tests.support.waiting import wait_for
from tests.verify.lab import GATEKEEPER

UID = 61234  # in no user database
PYTHON = os.path.realpath(sys.executable)
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
# On an older kernel, every run starts with this line.
KERNEL_NOTICE = "" if can_scope_sockets() else f"gatekeeper: {NO_UNIX_SOCKETS}\n"

_ATTEMPTS = """
import json, subprocess, sys
tried = {line: subprocess.run(["sh", "-ec", line], capture_output=True) for line in sys.argv[1:]}
print(json.dumps({line: [done.returncode, done.stderr.decode()] for line, done in tried.items()}))
"""


def open_the_way(node, stage):
    """Lets anyone in the node reach Python and the checkout, though they be in root's home.

    A closed folder is covered, in the node's own mount namespace, with one that holds only these.
    """
    needed = sorted({Path(p).resolve() for p in (sys.base_prefix, sys.prefix, CHECKOUT)})
    needed += [Path(sys.base_prefix)] if Path(sys.base_prefix) not in needed else []
    closed = {}
    for path in needed:
        shut = [up for up in reversed(path.parents) if not up.stat().st_mode & stat.S_IXOTH]
        if shut:
            closed.setdefault(shut[0], []).append(path)
    for number, (folder, paths) in enumerate(closed.items()):
        cover = stage / f"cover-{number}"
        cover.mkdir()
        node.run("mount", "-t", "tmpfs", "-o", "mode=755", "cover", cover)
        for path in paths:
            node.run("mkdir", "-p", cover / path.relative_to(folder))
            node.run("mount", "--bind", path, cover / path.relative_to(folder))
        node.run("mount", "--rbind", cover, folder)


class User:
    def __init__(self, lab, folder, warm):
        self.lab, self.folder = lab, folder
        self.warm = warm  # set it to None where the gate's own process is under test
        self.home = folder / "home"
        self.work = self.home / "project"
        self.work.mkdir(parents=True)
        self.policy = folder / "policy.yaml"
        self.policy.write_text(lab.setup["policy"])
        self.ca = folder / "origin-ca.pem"
        self.ca.write_bytes(Path(lab.setup["ca"]).read_bytes())
        for path in folder, self.home, self.work:
            os.chown(path, UID, UID)
        self.secret = lab.setup["decoy"]
        self.env = {"PATH": SYSTEM_PATH, "HOME": str(self.home), "WITNESS_TOKEN": self.secret}
        for role in "AUTHOR", "COMMITTER":
            self.env |= {f"GIT_{role}_NAME": "test", f"GIT_{role}_EMAIL": "test@example.test"}
        self.env["PYTHONDONTWRITEBYTECODE"] = "1"
        self.program = GATEKEEPER
        self.before = ()  # a command that wraps the user's, as root

    def command(self, *words, cwd=None):
        become = f"--reuid={UID}", f"--regid={UID}", "--clear-groups", "--pdeathsig=KILL"
        enter = require("env"), "--default-signal", "-C", cwd or self.work
        return self.lab.box.command([*self.before, require("setpriv"), *become, *enter, *words])

    def forbid_namespaces(self):
        """From now on gatekeeper starts in a user namespace that may have no others below it."""
        script = 'echo 0 > /proc/sys/user/max_user_namespaces; exec "$@"'
        unshare = require("unshare"), "--map-current-user", "--keep-caps"
        self.program = *unshare, "sh", "-ec", script, "sh", *self.program

    def gatekeeper_run(self, *words, flags=(), cwd=None):
        gate = "--policy", self.policy, "--resolver", self.lab.setup["resolver"]
        gate += "--upstream-ca", self.ca
        plain = self.program is GATEKEEPER and not self.before
        program = self.warm if plain and self.warm else self.program
        return self.command(*program, "run", *gate, *flags, "--", *words, cwd=cwd)

    def finish(self, command, **options):
        options = {"stdin": subprocess.DEVNULL, "timeout": 150} | options
        done = subprocess.run(command, env=self.env, capture_output=True, text=True, **options)
        done.stderr = done.stderr.replace(KERNEL_NOTICE, "") if KERNEL_NOTICE else done.stderr
        return done

    def host(self, script, cwd=None):
        """Runs a script outside any sandbox, and returns its output."""
        done = self.finish(self.command("sh", "-ec", script, cwd=cwd))
        assert done.returncode == 0, done.stderr
        return done.stdout

    def run(self, *words, **options):
        return self.finish(self.gatekeeper_run(*words, **options))

    def sh(self, script, **options):
        """Runs a script inside, and returns its output."""
        done = self.run("sh", "-ec", script, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def start(self, script, **options):
        """Starts a script inside, and waits for it to print `started`."""
        command = self.gatekeeper_run("sh", "-ec", script, **options)
        return self.lab.start(command, self.env).says("started")

    def check(self, can=(), cannot=(), **options):
        """Tries shell lines in one sandbox: first those that must fail, then their twins."""
        done = self.run(PYTHON, "-c", _ATTEMPTS, *cannot, *can, **options)
        assert done.returncode == 0, done.stderr
        tried = json.loads(done.stdout)
        wrong = [line for line in cannot if tried[line][0] in (0, 127)]
        wrong += [line for line in can if tried[line][0]]
        assert not wrong, {line: tried[line] for line in wrong}

    def refusal(self, *words, **options):
        """The message of a run that must not start."""
        done = self.run("sh", "-c", "echo started", *words, **options)
        assert (done.returncode, done.stdout) == (2, ""), done.stderr
        assert "Traceback" not in done.stderr and self.secret not in done.stderr
        return done.stderr


class Session:
    """A shell that stays open in a run."""

    def __init__(self, user, **options):
        loop = (
            'while read line; do sh -ec "${line#* }" >&2 && r=0 || r=1; echo ${line%% *}=$r.; done'
        )
        self.running, self.count = user.start(f"echo started; {loop}", **options), 0

    def works(self, line):
        self.count += 1
        self.running.popen.stdin.write(f"line{self.count} {line}\n".encode())
        self.running.popen.stdin.flush()
        return f"line{self.count}=0." in self.running.says(f"line{self.count}=").stdout

    def comes_to(self, line):
        wait_for(lambda: self.works(line), lambda: f"{line}\n{self.running.stderr}")

    def end(self):
        self.running.popen.communicate()
        assert self.running.popen.returncode == 0, self.running.stderr
        return self.running.stderr


def python(code):
    """A shell line."""
    return shlex.join([PYTHON, "-c", code])


def rename(path):
    """A shell line. `mv` would fall back on copying and deleting."""
    return python(f"import os; os.rename('{path}', '{path}-moved')")
