"""No port of the host's loopback leads a sandbox to another gatekeeper process."""

import re
from contextlib import closing

import pytest

from tests.run.user import Session
from tests.support.origins import Origins
from tests.verify.lab import GATEKEEPER

# The lab's box has a loopback of its own, and these tests run one at a time.
PROXY, CONTROL, METRICS = 18431, 18432, 18433
GET = "curl -sm 10 -o /dev/null"
TOKEN = "made-up-control-token-0123456789abcdef"


@pytest.fixture
def start(user):
    started = []

    def start(*words, until):
        env = user.env | {"GATEKEEPER_CONTROL_TOKEN": TOKEN}
        started.append(user.lab.start(user.command(*GATEKEEPER, *words), env))
        return started[-1].says(until)

    yield start
    for each in started:
        each.popen.terminate()
        each.popen.wait()


@pytest.fixture
def service(user, pki):
    with closing(Origins(pki)) as origins:
        yield user.lab.box.call(origins.http)


@pytest.mark.parametrize("host", ["127.0.0.1", "0.0.0.0", "[::]"])
def test_no_listener_of_a_gateway_that_starts_later_is_reached(user, start, service, host):
    ports = PROXY, CONTROL, METRICS
    user.policy.write_text("allow: [{host: 'http://127.0.0.0/8', ports: [1024-65535]}]")
    flags = [f"--host-port={port}" for port in (*ports, service.port)]
    sessions = Session(user, flags=flags), Session(user)
    user.host("mkdir ~/policies")
    start(
        *("serve", "--policies", user.home / "policies", "--state-dir", user.home / "other"),
        *("--resolver", user.lab.setup["resolver"], "--workers", "1"),
        *("--listen", f"{host}:{PROXY}", "--advertise", f"127.0.0.1:{PROXY}"),
        *("--control", f"127.0.0.1:{CONTROL}", "--metrics", f"{host}:{METRICS}"),
        until="gatekeeper: ready",
    )
    by_port, by_proxy = sessions
    proxied = 'curl -sm 10 --noproxy "" -x $GATEKEEPER_PROXY'
    for port in ports:
        user.host(f"{GET} 127.0.0.1:{port}/")
        assert not by_port.works(f"{GET} localhost:{port}/")
        assert by_proxy.works(f"{proxied} 127.0.0.1:{port}/ | grep forbidden_address")
    assert by_port.works(f"{GET} localhost:{service.port}/")
    assert by_proxy.works(f"{proxied} 127.0.0.1:{service.port}/")
    assert len(service.requests) == 2
    assert "forbidden_address" in by_port.end()
    by_proxy.end()


def test_a_gates_port_is_refused_at_the_start_until_that_gate_ends(user, start):
    gate = start(
        *("serve", "--policy", user.policy, "--resolver", user.lab.setup["resolver"]),
        *("--listen", f"127.0.0.1:{PROXY}", "--workers", "1"),
        until="gatekeeper: ready",
    )
    flags = [f"--host-port={PROXY}"]
    assert "another gatekeeper" in user.refusal(flags=flags)
    gate.popen.kill()
    gate.popen.wait()
    user.sh("true", flags=flags)


def test_the_consoles_port_does_not_lead_to_the_console(user, start):
    console = start("console", until="http://")
    address, port = re.search(r"http://([\d.]+):(\d+)", console.stdout + console.stderr).groups()
    user.host(f"{GET} -f {address}:{port}/")
    user.policy.write_text(f"allow: ['tcp://127.0.0.0/8:{port}']")
    direct = [f"{GET} -f {host}:{port}/" for host in ("localhost", address)]
    tunnel = f'{GET} -f --noproxy "" -px $GATEKEEPER_PROXY {address}:{port}/'
    user.check(cannot=[*direct, tunnel], flags=[f"--host-port={port}"])
