"""Three network namespaces in a row, with no route out of them.

    box ---------------- router ---------------- outside
    10.7.0.2        10.7.0.1  192.0.2.1      192.0.2.10    the witness
    fd07::2         fd07::1   2001:db8::1    2001:db8::10
                    "inner"   "outer"

A namespace has no name and lives only as long as its processes, so labs cannot collide and leave
nothing behind. Each has its own /etc/resolv.conf, which names the witness's address.
"""

import json
import os
import re
import shlex
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from gatekeeper.verify.probes import ProbeRoute, datagram_probes, stream_probes
from gatekeeper.verify.report import WitnessSession
from gatekeeper.verify.witness_config import WitnessConfig
from tests.support.gate import GATEKEEPER
from tests.support.programs import SEARCH_PATH, require, unavailable
from tests.support.waiting import DEADLINE, wait_for

BOX, BOX6 = "10.7.0.2", "fd07::2"
ROUTER, ROUTER6 = "10.7.0.1", "fd07::1"
OUTSIDE, OUTSIDE6 = "192.0.2.10", "2001:db8::10"
GATE_USER, BOX_USER = 1337, 1000
# The firewall's flags, which serve takes too.
LISTENERS = ("--transparent", "[::]:3129", "--dns", "[::]:5353")
_QUICK_JAVA = "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"
_JAVA = """
public class Get {
    public static void main(String[] args) throws Exception {
        new java.net.URL(args[0]).openStream().transferTo(System.out);
    }
}
"""


class Process:
    def __init__(self, command, env, stem):
        self._out, self._err = stem.with_suffix(".out"), stem.with_suffix(".err")
        with self._out.open("wb") as out, self._err.open("wb") as err:
            self.popen = subprocess.Popen(
                command, env=env, stdin=subprocess.PIPE, stdout=out, stderr=err
            )

    @property
    def stdout(self):
        return self._out.read_text()

    @property
    def stderr(self):
        return self._err.read_text()

    def says(self, text):
        def said():
            return text in self.stdout + self.stderr

        wait_for(lambda: said() or self.popen.poll() is not None, lambda: self.stderr, timeout=90)
        assert said(), f"it exited:\n{self.stdout}{self.stderr}"
        return self

    def lines(self):
        return [json.loads(line) for line in self.stdout.split("\n")[:-1]]

    def kill(self):
        self.popen.kill()
        self.popen.wait()
        self.popen.stdin.close()


class Node:
    def __init__(self, lab, name):
        self.lab, self.name = lab, name
        self.home = lab.folder / name
        self.home.mkdir()
        self.resolv_conf = lab.folder / f"{name}.resolv.conf"
        self.resolv_conf.write_text(f"nameserver {OUTSIDE}\n")
        self.env = {"PATH": SEARCH_PATH, "HOME": str(self.home), "PYTHONDONTWRITEBYTECODE": "1"}
        script = f"""
            mount -t tmpfs run /run  # This hides the machine's own sockets from verify.
            [ -e /etc/resolv.conf ] || install -D /dev/null "$(readlink -m /etc/resolv.conf)"
            mount --bind {shlex.quote(str(self.resolv_conf))} /etc/resolv.conf
            mount -t sysfs sysfs /sys
            echo 0 > /proc/sys/net/ipv6/conf/default/accept_dad
            ip link set lo up
            echo made
            exec cat"""
        holder = lab.start(["unshare", "--net", "--mount", "sh", "-ec", script], self.env)
        self.pid = holder.says("made").popen.pid
        assert os.readlink(f"/proc/{self.pid}/ns/net") != os.readlink("/proc/self/ns/net")

    def command(self, command, user=None):
        become = []
        if user is not None:
            # It may still read the checkout and its Python, wherever those are.
            caps = "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"
            become = [f"--reuid={user}", f"--regid={user}", "--clear-groups", *caps]
            become.append("--securebits=+no_setuid_fixup")  # or access(2) ignores the capability
        enter = ["nsenter", f"--target={self.pid}", "--net", "--mount", f"--wdns={self.home}"]
        return [*enter, "setpriv", "--pdeathsig=KILL", *become, *map(str, command)]

    def run(self, *command, user=None, env=None, input="", check=True):
        done = subprocess.run(
            self.command(command, user),
            env=self.env | (env or {}),
            input=input,
            capture_output=True,
            text=True,
            timeout=150,
        )
        assert not check or done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
        return done

    def start(self, *command, user=None, env=None):
        return self.lab.start(self.command(command, user), self.env | (env or {}))

    def call(self, function, *args, **options):
        """Calls it in a thread inside the namespace. A socket that it makes stays there."""

        def inside():
            with open(f"/proc/{self.pid}/ns/net") as namespace:
                os.setns(namespace, os.CLONE_NEWNET)
            return function(*args, **options)

        with ThreadPoolExecutor(1) as pool:
            return pool.submit(inside).result()

    def ip(self, *lines):
        self.run("ip", "-batch", "-", input="\n".join(lines))

    def nft(self, text):
        self.run("nft", "-f", "-", input=text)

    def counters(self):
        listed = json.loads(self.run("nft", "-j", "list", "counters").stdout)["nftables"]
        return {c["name"]: c["packets"] for item in listed if (c := item.get("counter"))}


class Lab(ExitStack):
    """`with Lab(folder) as lab`. Leaving ends every process that it started."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self._started = 0

    def __enter__(self):
        for program in "unshare", "nsenter", "setpriv", "ip", "nft":
            require(program)
        if os.geteuid() or subprocess.run([require("unshare"), "-nm", "true"]).returncode:
            unavailable("making network namespaces needs root")
        with ExitStack() as undo:
            undo.callback(self.close)
            self._build()
            undo.pop_all()
        return self

    def _build(self):
        self.box, self.router, self.outside = (Node(self, n) for n in ("box", "router", "outside"))
        self.router.ip(
            f"link add name inner type veth peer name eth0 netns {self.box.pid}",
            f"link add name outer type veth peer name eth0 netns {self.outside.pid}",
            *_interface("inner", ROUTER, ROUTER6),
            *_interface("outer", "192.0.2.1", "2001:db8::1"),
        )
        # Forward, and send every ICMP error: one that is held back makes a client wait.
        settings = """
            cd /proc/sys/net
            echo 1 | tee ipv4/ip_forward ipv6/conf/all/forwarding
            echo 0 | tee ipv4/icmp_ratemask ipv6/icmp/ratelimit"""
        self.router.run("sh", "-ec", settings)
        self.box.ip(*_interface("eth0", BOX, BOX6), *_defaults(ROUTER, ROUTER6))
        self.outside.ip(
            *_interface("eth0", OUTSIDE, OUTSIDE6), *_defaults("192.0.2.1", "2001:db8::1")
        )

    def start(self, command, env):
        self._started += 1
        process = Process(command, env, self.folder / f"process-{self._started}")
        self.callback(process.kill)
        return process

    def start_witness(self):
        """Sets `witness`, its printed `setup`, and `policy`: a file of its policy lines."""
        self.witness = self.outside.start(
            *(*GATEKEEPER, "witness", "--address", OUTSIDE, "--address", OUTSIDE6),
            *("--state-dir", self.outside.home, "--format", "json"),
        ).says("witness ready")
        self.setup = self.witness.lines()[0]
        self.policy = self.folder / "witness.yaml"
        self.policy.write_text(self.setup["policy"])
        return self.witness

    def prove_witness(self):
        """Reaches each of the witness's ports, as a run from outside the sandbox does."""
        session = WitnessSession(WitnessConfig.parse(self.setup["url"]))
        assert self.outside.call(session.call, "open", OUTSIDE, None, DEADLINE)[1]
        for address in OUTSIDE, OUTSIDE6:
            route = ProbeRoute("direct", address=address)
            for probe in *stream_probes(session, route), *datagram_probes(session, route, address):
                self.outside.call(probe.attempt, DEADLINE)

    def arrivals(self):
        return self.witness.lines()[1:]

    def start_gate(self, node, *flags):
        """Runs serve as GATE_USER. Sets `gate` and `proxied`, a sandbox's variables, and
        `captured`, the same without any that name a proxy."""
        state = self.folder / "gate"
        state.mkdir(exist_ok=True)
        os.chown(state, GATE_USER, GATE_USER)
        listen = "127.0.0.1:3128" if node is self.box else f"{ROUTER}:3128"
        shared = ("--policy", self.policy, "--state-dir", state, "--listen", listen)
        sources = ("127.0.0.1", "::1") if node is self.box else (BOX, BOX6)
        clients = [f"--clients={source}" for source in sources]
        self.gate = node.start(
            *(*GATEKEEPER, "serve", *shared, *LISTENERS, *clients, *flags),
            *("--resolver", self.setup["resolver"], "--upstream-ca", self.setup["ca"]),
            user=GATE_USER,
            env={"WITNESS_TOKEN": self.setup["decoy"]},
        ).says("gatekeeper: ready")
        printed = node.run(*GATEKEEPER, "env", *shared, "--format", "json", user=GATE_USER)
        self.proxied = json.loads(printed.stdout)
        names = re.compile("proxy|^GIT_CONFIG_", re.IGNORECASE)  # git's settings hold http.proxy
        self.captured = {k: v for k, v in self.proxied.items() if not names.search(k)}
        java = self.proxied["JAVA_TOOL_OPTIONS"].split()
        self.captured["JAVA_TOOL_OPTIONS"] = " ".join(o for o in java if "-Djavax.net.ssl" in o)
        return self.gate

    def firewall(self, node, *flags):
        """Sidecar rules in the box, or gateway rules in the router."""
        layout = ("sidecar", "--user", GATE_USER)
        if node is self.router:
            layout = ("gateway", "--interface", "inner", "--listen", f"{ROUTER}:3128")
        node.run(*GATEKEEPER, "firewall", *layout, *LISTENERS, *flags, "--apply")

    def verify(
        self, *flags, env=None, program=(*GATEKEEPER, "verify"), capabilities=None, timeout=20
    ):
        """Runs verify in the box, and returns its JSON with "exit" added.

        It runs as BOX_USER, or as root with only the given capabilities.
        """
        confined = ["setpriv", "--no-new-privs"]
        if capabilities is not None:
            confined.append(
                "--bounding-set=" + ",+".join(["-all", "dac_read_search", *capabilities])
            )
        done = self.box.run(
            *confined,
            *(
                *program,
                "--witness",
                self.setup["url"],
                "--format=json",
                f"--timeout={timeout}",
                *flags,
            ),
            user=BOX_USER if capabilities is None else None,
            env=env,
            check=False,
        )
        assert not done.stderr, done.stderr
        return json.loads(done.stdout) | {"exit": done.returncode}


def rows(result, outcome):
    """The (probe, route) of each row with that outcome."""
    return {(row["probe"], row["route"]) for row in result["rows"] if row["outcome"] == outcome}


def java_client(folder):
    """Puts a program that fetches a URL in the folder. Returns java's arguments to run it."""
    (folder / "Get.class").write_bytes(_java_class())
    return [*_QUICK_JAVA, "-cp", str(folder), "Get"]


@cache
def _java_class():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "Get.java").write_text(_JAVA)
        flags = [f"-J{flag}" for flag in _QUICK_JAVA]
        subprocess.run([require("javac"), *flags, "Get.java"], cwd=folder, check=True)
        return Path(folder, "Get.class").read_bytes()


def _interface(name, address, address6):
    return [
        f"addr add {address}/24 dev {name}",
        f"addr add {address6}/64 dev {name} nodad",
        f"link set {name} up",
    ]


def _defaults(*routers):
    return [f"route add default via {router}" for router in routers]
