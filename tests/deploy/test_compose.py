"""The image, and the manual's Compose commands on podman's engine, in a lab with no route out."""

import json
import os
import re
import select
import shlex
import shutil
import socket
import subprocess
import threading
from contextlib import contextmanager
from functools import partial

import pytest

from tests.deploy import witnessed
from tests.deploy.files import DEPLOY
from tests.deploy.podman import IMAGE
from tests.docs.manual import documented
from tests.docs.reader import REAL, reading
from tests.support.programs import require
from tests.verify.lab import BOX

pytestmark = [pytest.mark.xdist_group("deploy"), pytest.mark.timeout(900)]

# A new container's link-local address is unusable while its flags say "tentative" (0x40).
AWAIT_ADDRESS = (
    "import socket; all(iter(lambda: any(int(line.split()[4], 16) & 0x40"
    " for line in open('/proc/net/if_inet6')), False))"
)


def test_the_image_is_not_root_cannot_change_its_code_and_keeps_no_pip_conf(podman):
    script = (
        "import os, gatekeeper; from gatekeeper.policy import loads;"
        "print(os.getuid(), os.access(gatekeeper.__file__, os.W_OK),"
        "os.path.exists('/etc/pip.conf'),"
        "bool(loads('{version: 1, include: [anthropic]}').allow))"
    )
    shown = podman("run", "--rm", "--network=none", "--entrypoint=python3", IMAGE, "-c", script)
    assert shown.split() == ["1337", "False", "False", "True"]


@contextmanager
def health_checks(podman):
    """Podman leaves these to systemd's timers, which it has none of here."""
    done = threading.Event()

    def ask(*arguments):
        """A container may go while podman looks at it, which must not end the checks."""
        command = [*podman.command, *arguments]
        return subprocess.run(command, env=podman.env, capture_output=True, text=True).stdout

    def check():
        while not done.wait(1):
            for name in ask("ps", "--quiet", "--filter=health=starting").split():
                ask("healthcheck", "run", name)

    thread = threading.Thread(target=check)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@pytest.fixture
def reader(podman, tmp_path, pki):
    require("iptables")
    with reading(tmp_path, pki, uid=0) as reader, health_checks(podman):
        shutil.copytree(DEPLOY / "compose", reader.work / "deploy/compose")
        engine = podman.serve_in(reader.lab.box)
        reader.lab.callback(podman.remove_containers)
        reader.stand_in(
            "docker", f'[ "$1" = compose ] && shift && exec {require("docker-compose")} "$@"'
        )
        # Leases outlive a run that is killed, and are kept by the network's name.
        project = f"gatekeeper-{os.getpid()}"
        reader.prepare(
            f"export DOCKER_HOST={engine} COMPOSE_PROJECT_NAME={project}; unset GITHUB_TOKEN",
            documented("cd deploy/compose"),
        )
        yield reader
        reader.prepare("docker compose down --volumes --timeout=1")


def point_the_gate(reader, resolver, roots, **variables):
    """Compose reads this file by itself."""
    variables |= {"GATEKEEPER_RESOLVER": resolver, "GATEKEEPER_UPSTREAM_CA": "/roots.pem"}
    gate = {"environment": variables, "volumes": [f"{roots}:/roots.pem:ro"]}
    reader.save(
        "deploy/compose/compose.override.yaml",
        f"services: {json.dumps({'gate': gate})}\n",
    )


def test_the_manuals_commands_broker_a_token_and_show_the_log(reader, podman, pki):
    relay = f"UDP4-RECVFROM:5300,bind={BOX},fork", f"UDP4:{reader.resolver.address}"
    reader.lab.box.start(require("socat"), *relay)  # a container cannot reach the box's loopback
    point_the_gate(reader, f"{BOX}:5300", pki.file)
    reader.prepare(documented("export GITHUB_TOKEN").replace("...", REAL))

    typed = shlex.quote("echo token=$GITHUB_TOKEN\n" + documented('curl -H "Authorization: Bearer'))
    code, output = reader.type(f"echo {typed} | {documented('docker compose run')}")
    assert code == 0, output
    assert re.search(r"token=\w{22,}\n", output) and REAL not in output
    arrived = [(r.method, r.target, r["authorization"]) for r in reader.origin.requests]
    assert arrived == [("GET", "/user", f"Bearer {REAL}")]

    code, output = reader.type(documented("docker compose logs"))
    assert code == 0 and "allow GET https://api.github.com/user" in output
    reader.prepare(documented("docker compose down"))
    assert not podman("ps", "--all", "--quiet")


def test_the_gate_is_the_sandboxs_only_way_out(reader):
    lab = reader.lab
    lab.start_witness()
    reader.save("deploy/compose/policy/policy.yaml", lab.setup["policy"])
    point_the_gate(
        reader, lab.setup["resolver"], witnessed.roots(lab), WITNESS_TOKEN=lab.setup["decoy"]
    )
    reader.prepare(
        f"export GITHUB_TOKEN=unused SANDBOX_IMAGE={IMAGE}",
        f"{documented('docker compose run')} {shlex.join(witnessed.verify(lab))} >~/result",
    )
    witnessed.assert_sealed_and_brokered((reader.home / "result").read_text())

    # Engines give the host a link-local address on the bridge, and some the IPv4 gateway's too.
    links = json.loads(lab.box.run("ip", "-j", "addr", "show", "type", "bridge").stdout)
    [inside] = [link for link in links if {a["family"] for a in link["addr_info"]} == {"inet6"}]
    lab.box.ip(f"addr add 172.30.57.1/24 dev {inside['ifname']}")
    listen = partial(socket.create_server, family=socket.AF_INET6, dualstack_ipv6=True)
    with lab.box.call(listen, ("::", 8080)) as service:
        hosts = "172.30.57.1", f"{inside['addr_info'][0]['local']}%eth0"
        for host in hosts:
            script = f"{AWAIT_ADDRESS}; socket.create_connection(({host!r}, 8080), 10)"
            # With another entry point, the service `network` is a container without the rules.
            for name, arrives in ("sandbox", False), ("network", True):
                run = f"docker compose run --rm --no-deps --entrypoint python3 {name}"
                output = reader.type(f'{run} -c "{script}"')[1]
                assert bool(select.select([service], [], [], 0)[0]) == arrives, output
                assert arrives or "create_connection" in output
            service.accept()[0].close()
